"""vllm_model.py FOLDER: vLLM's own compile path on the CPU, without its engine.

FOLDER has the model's `config.json`. The weights are random. It prints a hash of the first outputs,
and how often vLLM compiled ahead of time. It needs VLLM_TARGET_DEVICE=cpu.
"""

import functools
import hashlib
import os
import sys
import time

import counter  # noqa: F401
import torch
from vllm import ModelRegistry, distributed
from vllm import config as settings
from vllm.compilation.counter import compilation_counter
from vllm.compilation.passes.utility.fix_functionalization import (
    FixFunctionalizationPass,
)
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers import linear, quantization
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.platforms import current_platform
from vllm.plugins import load_general_plugins
from vllm.utils.torch_utils import set_default_torch_dtype

RANK, RANKS = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def attend(layer, query, key, value, cache, metadata, output=None, **_):
    """The wheel has no kernels for a CPU."""
    heads = [it.transpose(0, 1) for it in (query, key, value)]
    result = torch.nn.functional.scaled_dot_product_attention(*heads, enable_gqa=True)
    return output.copy_(result.transpose(0, 1))


def mix_experts(runner, hidden, *_):
    experts, logits = runner.routed_experts, runner.gate(hidden)[0]
    gates, values = torch.einsum("th,eih->eti", hidden, experts.w13_weight).chunk(2, -1)
    each = torch.einsum("eti,ehi->teh", gates.sigmoid() * gates * values, experts.w2_weight)
    shares, chosen = logits.softmax(-1).topk(2)
    return (each[torch.arange(len(hidden))[:, None], chosen] * shares[..., None]).sum(1)


class RoundedLinear(linear.UnquantizedLinearMethod):
    def apply(self, layer, values, bias=None):
        return torch.nn.functional.linear(values, (layer.weight * 16).round() / 16, bias)


@quantization.register_quantization_config("rounded")
class Rounded(quantization.QuantizationConfig):
    """vLLM's own quantizations need its kernels."""

    get_name = classmethod(lambda _: "rounded")
    get_supported_act_dtypes = classmethod(lambda _: [torch.float32])
    get_min_capability = classmethod(lambda _: 0)
    get_config_filenames = staticmethod(list)
    from_config = classmethod(lambda cls, _: cls())

    def get_quant_method(self, layer, prefix):
        return RoundedLinear() if isinstance(layer, linear.LinearBase) else None


def configure() -> settings.VllmConfig:
    type(current_platform).check_and_update_config = classmethod(lambda *_: None)
    model = settings.ModelConfig(
        sys.argv[1],
        dtype=os.environ.get("DTYPE", "float32"),
        quantization=os.environ.get("QUANTIZATION"),
        skip_tokenizer_init=True,
    )
    compilation = settings.CompilationConfig(
        mode=3,
        backend="inductor",
        custom_ops=["none"],
        compile_sizes=[],
        cudagraph_mode="NONE",
    )
    parallel = settings.ParallelConfig(tensor_parallel_size=RANKS)
    parallel.rank = RANK
    return settings.VllmConfig(
        model_config=model, compilation_config=compilation, parallel_config=parallel
    )


def build(config: settings.VllmConfig) -> torch.nn.Module:
    meeting = "file://" + os.environ.get(
        "MEETING", f"{os.environ['TMPDIR']}/{os.getpid()}"
    )
    distributed.init_distributed_environment(RANKS, RANK, meeting, RANK, backend="gloo")
    distributed.initialize_model_parallel(RANKS, backend="gloo")
    with set_default_torch_dtype(config.model_config.dtype):
        model = initialize_model(config)
    torch.manual_seed(int(os.environ.get("SEED", "0")) + RANK)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.1)
    for module in model.modules():
        if hasattr(module, "impl"):
            module.impl.forward = attend
        if hasattr(module, "routed_experts"):
            # As on a GPU, the graph calls the experts through an operator.
            module._forward_entry = torch.ops.vllm.moe_forward
            module._forward_impl = functools.partial(mix_experts, module)
        if hasattr(module, "weight") and hasattr(module, "quant_method"):
            module.cpu_linear = torch.nn.functional.linear
    return model


def main() -> None:
    load_general_plugins()
    FixFunctionalizationPass.__call__ = lambda *_: None
    if "NATIVE" in os.environ:
        ModelRegistry.register_model("LlamaForCausalLM", os.environ["NATIVE"])
    config, outputs = configure(), hashlib.sha256()
    with settings.set_current_vllm_config(config), torch.inference_mode():
        model = build(config)
        start = time.perf_counter()
        for count in 16, 5:
            with set_forward_context(None, config, num_tokens=count):
                hidden = model(torch.arange(count), torch.arange(count), None)
            assert hidden.isfinite().all()
            outputs.update(hidden.float().numpy().tobytes())
    print("seconds", time.perf_counter() - start, file=sys.stderr)
    print("result", outputs.hexdigest(), compilation_counter.num_aot_compiles)


main()
