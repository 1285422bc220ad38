"""The first steps of public models, with random weights: `models.py NAME [DEVICE]`."""

import sys

DEVICE = sys.argv[2] if len(sys.argv) > 2 else "cuda"


def llama():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_attention_heads": 8}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=8, vocab_size=4096, **sizes))
    return model.to(DEVICE), torch.randint(4096, (4, 128)).to(DEVICE)


def train(model, loss_of):
    import torch

    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        print(loss.item(), sum(it.grad.norm().item() for it in model.parameters()))


def llama_training():
    model, words = llama()
    model.compile()
    train(model, lambda: model(input_ids=words, labels=words, use_cache=False).loss)


def llama_generating():
    """With a static cache, `generate` compiles its step, under CUDA graphs."""
    model, words = llama()
    options = {"max_new_tokens": 8, "do_sample": False, "cache_implementation": "static"}
    made = model.eval().generate(
        words[:1], output_logits=True, return_dict_in_generate=True, pad_token_id=0, **options
    )
    print(*(it.norm().item() for it in made.logits))


def flux():
    import torch
    from diffusers import FluxTransformer2DModel

    torch.manual_seed(0)
    sizes = {"num_attention_heads": 4, "joint_attention_dim": 256, "pooled_projection_dim": 64}
    model = FluxTransformer2DModel(num_layers=2, num_single_layers=4, **sizes).to(DEVICE).eval()
    shapes = {"hidden_states": (1, 256, 64), "encoder_hidden_states": (1, 32, 256)}
    shapes |= {"pooled_projections": (1, 64), "timestep": (1,)}
    shapes |= {"img_ids": (256, 3), "txt_ids": (32, 3)}
    inputs = {name: torch.rand(shape).to(DEVICE) for name, shape in shapes.items()}
    model.compile()
    with torch.no_grad():
        print(*(model(**inputs).sample.norm().item() for _ in range(2)))


def timm():
    import torch
    from timm import create_model

    torch.manual_seed(0)
    model = create_model("vit_small_patch16_224", depth=6).to(DEVICE)
    images, labels = torch.rand(8, 3, 224, 224).to(DEVICE), torch.arange(8).to(DEVICE)
    model.compile()
    train(model, lambda: torch.nn.functional.cross_entropy(model(images), labels))


def flax():
    import jax
    import optax
    from flax import linen

    class Transformer(linen.Module):
        @linen.compact
        def __call__(self, words):
            x, mask = linen.Embed(4096, 512)(words), linen.make_causal_mask(words)
            for _ in range(8):
                x += linen.MultiHeadDotProductAttention(8)(linen.LayerNorm()(x), mask=mask)
                x += linen.Dense(512)(linen.gelu(linen.Dense(2048)(linen.LayerNorm()(x))))
            return linen.Dense(4096)(linen.LayerNorm()(x))

    @jax.jit
    def step(weights, state, words):
        def loss_of(weights):
            logits = model.apply(weights, words[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, words[:, 1:]).mean()

        loss, gradients = jax.value_and_grad(loss_of)(weights)
        changes, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, changes), state, loss

    model, optimizer = Transformer(), optax.adamw(1e-4)
    words = jax.random.randint(jax.random.key(0), (4, 129), 0, 4096)
    weights = model.init(jax.random.key(1), words[:, :-1])
    state = optimizer.init(weights)
    for _ in range(2):
        weights, state, loss = step(weights, state, words)
        print(float(loss))


def linear_attention():
    import steps
    import torch
    from fla.ops.gla import chunk_gla

    torch.manual_seed(0)
    shape, normalize = (2, 1024, 4, 128), torch.nn.functional.normalize
    inputs = [normalize(torch.randn(shape), dim=-1).bfloat16() for _ in "qkv"]
    inputs.append(-torch.rand(shape) / 16)
    inputs = [it.to(DEVICE).requires_grad_() for it in inputs]
    results = []

    def step():
        result, _ = chunk_gla(*inputs)
        results[:] = result, *torch.autograd.grad(result.float().square().sum(), inputs)

    steps.measure(step)
    print(*(it.float().norm().item() for it in results))


def autotuned_product():
    """A plain `@triton.autotune`, whose timings Triton does not keep."""
    import steps
    import torch
    import triton
    from triton_product import CONFIGS, product

    torch.manual_seed(0)
    tuned = triton.autotune(CONFIGS, key=["size"])(product)
    pairs = [torch.randint(-4, 5, (2, it, it), device=DEVICE).half() for it in (1024, 2048)]
    results = [torch.empty_like(it[0], dtype=torch.float32) for it in pairs]

    def step():
        for (a, b), c in zip(pairs, results, strict=True):
            size = len(c)
            tuned[lambda it, n=size: (n // it["ROWS"], n // it["COLUMNS"])](a, b, c, size)

    steps.measure(step)
    print(*(it.double().abs().sum().item() for it in results))


globals()[sys.argv[1].replace("-", "_")]()
