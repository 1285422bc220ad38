"""The first steps of public models and kernel libraries, with random weights: `jobs.py NAME`.

Each job sets itself up, and returns its first steps as a function that returns numbers. They are
printed. The seconds that they took are left in the home, in the file `steps`.
"""

import hashlib
import itertools
import json
import os
import statistics
import sys
import time
from pathlib import Path


def seeded_torch():
    import torch

    torch.manual_seed(0)
    return torch


def norms(*tensors):
    return [it.float().norm().item() for it in tensors]


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch = seeded_torch()
    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_attention_heads": 8}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=8, vocab_size=4096, **sizes))
    return model.cuda(), torch.randint(4096, (4, 128)).cuda()


def training(model, loss_of):
    optimizer = seeded_torch().optim.SGD(model.parameters(), lr=0.01)
    model.compile()

    def step():
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return [loss.item(), sum(norms(*(it.grad for it in model.parameters())))]

    return lambda: step() + step()


def llama_training():
    model, words = llama()
    return training(model, lambda: model(input_ids=words, labels=words, use_cache=False).loss)


def llama_generating():
    """With a static cache, `generate` compiles its step, under CUDA graphs."""
    model, words = llama()
    options = {"max_new_tokens": 8, "do_sample": False, "cache_implementation": "static"}
    options |= {"output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
    return lambda: norms(*model.eval().generate(words[:1], **options).logits)


def flux():
    from diffusers import FluxTransformer2DModel

    torch = seeded_torch()
    sizes = {"num_attention_heads": 4, "joint_attention_dim": 256, "pooled_projection_dim": 64}
    model = FluxTransformer2DModel(num_layers=2, num_single_layers=4, **sizes).cuda().eval()
    shapes = {"hidden_states": (1, 256, 64), "encoder_hidden_states": (1, 32, 256)}
    shapes |= {"pooled_projections": (1, 64), "timestep": (1,)}
    shapes |= {"img_ids": (256, 3), "txt_ids": (32, 3)}
    inputs = {name: torch.rand(shape).cuda() for name, shape in shapes.items()}
    model.compile()
    torch.set_grad_enabled(False)
    return lambda: norms(*(model(**inputs).sample for _ in range(2)))


def timm():
    from timm import create_model

    torch = seeded_torch()
    model = create_model("vit_small_patch16_224", depth=6).cuda()
    images, labels = torch.rand(8, 3, 224, 224).cuda(), torch.arange(8).cuda()
    return training(model, lambda: torch.nn.functional.cross_entropy(model(images), labels))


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

    def steps():
        words = jax.random.randint(jax.random.key(0), (4, 129), 0, 4096)
        weights = model.init(jax.random.key(1), words[:, :-1])
        state = optimizer.init(weights)
        for _ in range(2):
            weights, state, loss = step(weights, state, words)
            yield float(loss)

    model, optimizer = Transformer(), optax.adamw(1e-4)
    jax.devices()
    return steps


def tuning(step):
    """Its later steps are timed too, by the GPU, to tell how good the autotuner's choices are."""
    cuda = seeded_torch().cuda

    def later():
        start, end = (cuda.Event(enable_timing=True) for _ in "se")
        # The GPU is busy while Python launches.
        cuda._sleep(10_000_000)
        start.record()
        step()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000

    def first():
        return norms(*step())

    first.later = later
    return first


def linear_attention():
    from fla.ops.gla import chunk_gla

    torch = seeded_torch()
    shape, normalize = (2, 1024, 4, 128), torch.nn.functional.normalize
    inputs = [normalize(torch.randn(shape), dim=-1).bfloat16() for _ in "qkv"]
    inputs = [it.cuda().requires_grad_() for it in (*inputs, -torch.rand(shape) / 16)]

    def step():
        result, _ = chunk_gla(*inputs)
        return result, *torch.autograd.grad(result.float().square().sum(), inputs)

    return tuning(step)


def autotuned_product(configs=None, sizes=(1024, 2048)):
    """A plain `@triton.autotune`, whose timings Triton does not keep."""
    import triton
    from triton_product import CONFIGS, product

    torch = seeded_torch()
    tuned = triton.autotune(configs or CONFIGS, key=["size"])(product)
    pairs = [torch.randint(-4, 5, (2, it, it), device="cuda").half() for it in sizes]
    results = [torch.empty_like(it[0], dtype=torch.float32) for it in pairs]

    def step():
        for (a, b), c in zip(pairs, results, strict=True):
            size = len(c)
            tuned[lambda it, n=size: (n // it["ROWS"], n // it["COLUMNS"])](a, b, c, size)
        return results

    return tuning(step)


def many_candidates():
    from triton import Config

    every = itertools.product((64, 128), (64, 128, 256), (32, 64), (2, 4), (2, 3, 4))
    return autotuned_product(
        [
            Config({"ROWS": rows, "COLUMNS": columns, "DEPTH": depth}, warps, stages)
            for rows, columns, depth, warps, stages in every
        ],
        sizes=[512],
    )


def deep_gemm():
    """It compiles a kernel for each of the 12 shapes. The result is a hash, so it must be exact."""
    from deep_gemm import bf16_gemm_nt

    torch = seeded_torch()
    kind = {"device": "cuda", "dtype": torch.bfloat16}
    shapes = itertools.product((64, 512, 4096), (2048, 7168), (512, 4096))
    each = [[torch.randn(it, **kind) for it in ((m, k), (n, k), (m, n))] for m, n, k in shapes]
    # The kernels that add up the results are loaded beforehand.
    each[0][2].view(torch.int16).sum().item()

    def products():
        for a, b, product in each:
            bf16_gemm_nt(a, b, product, compiled_dims="nk")
        sums = [product.view(torch.int16).sum().item() for _, _, product in each]
        return [int(hashlib.sha256(repr(sums).encode()).hexdigest()[:12], 16)]

    return products


def flashinfer():
    from flashinfer import single_decode_with_kv_cache

    torch = seeded_torch()
    inputs = [torch.randn(it).half().cuda() for it in ((32, 128), *[(2048, 8, 128)] * 2)]
    return lambda: norms(single_decode_with_kv_cache(*inputs))


def tilelang():
    """Small whole numbers, so that the product is exact."""
    torch = seeded_torch()
    a, b = torch.randint(-4, 5, (2, 256, 256), device="cuda").half()
    c, expected = torch.empty(256, 256, device="cuda"), 2 * a.float() @ b.float()
    sys.path.append(str(Path(__file__).parents[1]))
    import tilelang
    from tilelang_programs import product

    tilelang.set_log_level("ERROR")

    def multiply():
        for block in 32, 64, 128:
            tilelang.compile(product(block))(a, b, c.zero_())
            assert c.equal(expected)
        return norms(c)

    return multiply


def flex_attention():
    torch = seeded_torch()
    from torch.nn.attention.flex_attention import flex_attention

    def causal(score, batch, head, query, key):
        return torch.where(query >= key, score, -torch.inf)

    inputs, attend = torch.randn(3, 2, 8, 1024, 64).half().cuda(), torch.compile(flex_attention)
    return lambda: norms(attend(*inputs, score_mod=causal))


def liger():
    from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction
    from liger_kernel.ops.swiglu import LigerSiLUMulFunction

    torch = seeded_torch()
    x, weight = (torch.rand(it).cuda().requires_grad_() for it in ((512, 4096), 4096))
    labels = torch.arange(512).cuda()

    def step():
        hidden = LigerRMSNormFunction.apply(x, weight, 1e-6)
        logits = LigerSiLUMulFunction.apply(hidden, hidden * 2)
        loss = LigerCrossEntropyFunction.apply(logits, labels, None)[0]
        return norms(loss, *torch.autograd.grad(loss, [x, weight]))

    return step


def cupy_filters():
    import cupy
    import numpy
    from cupyx.scipy import ndimage

    image = cupy.asarray(numpy.random.default_rng(0).random((1024, 1024), dtype="float32"))
    filters = [
        (ndimage.gaussian_filter, 2),
        (ndimage.median_filter, 5),
        (ndimage.maximum_filter, 3),
        (ndimage.uniform_filter, 7),
        (ndimage.sobel, 0),
        (ndimage.rotate, 30),
        (ndimage.zoom, 1.5),
    ]
    return lambda: [float(abs(apply(image, size)).sum()) for apply, size in filters]


def main():
    first = globals()[sys.argv[1].replace("-", "_")]()
    start = time.perf_counter()
    print(*first())
    times = {"first": time.perf_counter() - start}
    if hasattr(first, "later"):
        times["later"] = statistics.median(first.later() for _ in range(30))
    Path(os.environ["HOME"], "steps").write_text(json.dumps(times))


main()
