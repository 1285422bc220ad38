"""What torch's keys leave out."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from importlib import import_module, util
from typing import Any

from .. import _key
from .._patch import Bypass

# With any of these the compiler itself runs collectives. A rank that waited for a lease, or that
# hit while another missed, would never join them.
_COLLECTIVE_SETTINGS = (
    "_dynamo.config.enable_compiler_collectives",
    "_dynamo.distributed._GUARD_PG",
    "_functorch.config._sync_decision_cross_ranks",
    "_functorch.config._broadcast_rank0_decision",
    "_functorch.config._sync_cache_decision_cross_ranks",
    "_inductor.config.distributed_max_autotune_gemm",
    "_inductor.config.reorder_for_compute_comm_overlap",
    "_inductor.config.aten_distributed_optimizations.enable_overlap_scheduling",
    "_inductor.config.aten_distributed_optimizations.spmd_check",
    "_inductor.config.test_configs.aten_fx_overlap_scheduling",
    "_inductor.config_comms.runtime_estimations_align_across_all_distributed_ranks",
)

# Tracing and code generation read these. Each release's key has only some.
_STATE = (
    "get_default_dtype",
    "backends.cuda.flash_sdp_enabled",
    "backends.cuda.mem_efficient_sdp_enabled",
    "backends.cuda.math_sdp_enabled",
    "backends.cuda.cudnn_sdp_enabled",
    "backends.cuda.fp16_bf16_reduction_math_sdp_allowed",
    "backends.cuda.matmul.allow_fp16_accumulation",
    "_C._get_sdp_priority_order",
    "backends.cudnn.enabled",
    "backends.cudnn.deterministic",
    "backends.cudnn.conv.fp32_precision",
    "backends.mkldnn.enabled",
    "backends.mkldnn.matmul.fp32_precision",
    "backends.opt_einsum.is_available",
    "backends.opt_einsum.enabled",
    "backends.opt_einsum.strategy",
)

_OWN_NAMESPACES = {"aten", "prims", "inductor", "mkldnn", "mkl", "onednn", "quantized", "rngprims"}
_OWN_NAMESPACES |= {"_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "c10d"}
_OWN_NAMESPACES |= {"_dtensor", "fsdp", "profiler"}
_OWN_PACKAGES = {"torch", "builtins", "_operator", "math", "einops"}


def _torch() -> Any:
    return sys.modules["torch"]


def _setting(path: str) -> Any:
    """None where this release has no such thing."""
    return functools.reduce(lambda it, name: getattr(it, name, None), path.split("."), _torch())


def has_other_ranks() -> bool:
    ranks = _torch().distributed
    return bool(ranks.is_available() and ranks.is_initialized() and ranks.get_world_size() > 1)


def check_ranks() -> None:
    if has_other_ranks():
        for path in filter(_setting, _COLLECTIVE_SETTINGS):
            name = path.replace(
                "_dynamo.distributed._GUARD_PG", "compiler.set_enable_guard_collectives"
            )
            raise Bypass("ranks-compile-together", f"torch.{name} is set")


@functools.cache
def installation() -> list[str]:
    folder = os.path.join(os.path.dirname(_torch().__file__), "lib")
    paths = [
        os.path.join(folder, f"lib{it}.so") for it in ("torch_cpu", "torch_cuda", "torch_python")
    ]
    sources = _key.digest(import_module("torch._inductor.codecache").torch_key())
    libraries = _key.files("torch's libraries", filter(os.path.exists, paths))
    return [f"torch {_torch().__version__} #{sources}", libraries, *_key.python()]


def cpp_compiler() -> list[str]:
    """Of a graph's entry, which needs none on a GPU. torch takes the first that is there."""
    choices = _setting("_inductor.config.cpp.cxx")
    choices = [choices] if isinstance(choices, str) else choices
    return [fact for choice in choices if choice for fact in _key.host_compiler(choice, "cc1plus")]


def _nodes(graph: Any) -> Iterator[Any]:
    for module in graph.modules():
        if isinstance(module, _torch().fx.GraphModule):
            yield from module.graph.nodes


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _tensors(item)
    elif isinstance(value, _torch().Tensor):
        yield value


def _results(node: Any) -> Iterator[Any]:
    return _tensors(node.meta.get("val", node.meta.get("example_value")))


def _shape(tensor: Any) -> str:
    kind = str(tensor.dtype).removeprefix("torch.")
    return f"{kind}[{','.join(map(str, tensor.shape))}]"


def _package(thing: Any) -> str:
    if isinstance(thing, functools.partial):
        return _package(thing.func)
    if getattr(thing, "__module__", None) == "functools":
        return _package(thing.__wrapped__)
    return str(getattr(thing, "__module__", None) or type(thing).__module__).partition(".")[0]


def _is_custom_operator(target: Any) -> bool:
    operators = _torch()._ops
    target = target.overloadpacket if isinstance(target, operators.OpOverload) else target
    if not isinstance(target, operators.OpOverloadPacket):
        return False
    return target._qualified_op_name.partition("::")[0] not in _OWN_NAMESPACES


def check_lowerings(graph: Any) -> None:
    """The key has no part of a user's lowering. One that autotunes may also run collectives."""
    lowering = import_module("torch._inductor.lowering")
    for target in {node.target for node in _nodes(graph) if node.op == "call_function"}:
        if target in lowering.lowerings and target not in lowering.fallbacks:
            if (
                _is_custom_operator(target)
                or _package(lowering.lowerings[target]) not in _OWN_PACKAGES
            ):
                raise Bypass("custom-lowering", str(target))


def foreign_code(graph: Any, inputs: list[Any]) -> str | None:
    """Something that tracing this graph would run, and whose code is not in AOTAutograd's key."""
    for node in _nodes(graph):
        if node.op == "call_function":
            if _is_custom_operator(node.target) or _package(node.target) not in _OWN_PACKAGES:
                return f"the operator {getattr(node.target, '__name__', node.target)}"
        elif node.op == "call_module":
            if _package(node.graph.owning_module.get_submodule(node.target)) != "torch":
                return f"the module {node.target}"
    for tensor in _tensors(inputs):
        if _package(type(tensor)) != "torch":
            return f"the tensor class {type(tensor).__name__}"
    for kind in ("decomposition", "lowering"):
        table = getattr(import_module(f"torch._inductor.{kind}"), f"{kind}s")
        for operator, function in list(table.items()):
            if _package(function) not in _OWN_PACKAGES and not _is_custom_operator(operator):
                return f"the {kind} of {operator}"
    return None


def describe(backend: str, graph: Any, inputs: list[Any], key: str) -> _key.Build:
    torch, nodes = _torch(), list(_nodes(graph))
    tensors = [*_tensors(inputs), *(tensor for node in nodes for tensor in _results(node))]
    devices = {tensor.device for tensor in tensors}
    kinds = {device.type for device in devices} - {"meta"}
    if kinds - {"cpu", "cuda"} or torch.version.hip:
        raise Bypass("unknown-device", "ROCm" if torch.version.hip else " ".join(sorted(kinds)))
    calls = [node for node in nodes if node.op.startswith("call_")]
    # The graph's text does not show what a custom operator's fake implementation promised.
    custom = [
        f"{getattr(node.target, '_schema', '')} {getattr(node.target, 'tags', '')}"
        + str([(_shape(it), it.stride()) for it in _results(node)])
        for node in calls
        if _is_custom_operator(node.target)
    ]
    shapes = [_key.word(f"input{at}", _shape(it)) for at, it in enumerate(_tensors(inputs))]
    compiler, environment = installation() + cpp_compiler(), _state()
    environment += _key.variables("TORCHINDUCTOR_", "ATEN_", "ONEDNN_", "DNNL_")
    if "einops" in map(_package, (node.target for node in calls)):
        compiler += [f"einops {sys.modules['einops'].__version__}"]
    if "cpu" in kinds:
        # A kernel has a buffer per thread, and leaves their number open if it is the machine's.
        environment += [f"threads={torch.get_num_threads()}", f"cores={os.cpu_count()}"]
    gpus = [
        torch.cuda.get_device_properties(it) for it in sorted(devices, key=str) if it.type == "cuda"
    ]
    if gpus:
        compiler += [f"cuDNN {torch._C._cudnn.getCompileVersion()}"] if torch._C._has_cudnn else []
        if util.find_spec("triton"):
            from .. import _triton

            # torch does this before its first kernel, which on a hit may never come.
            import_module("torch._inductor.runtime.compile_tasks")._set_triton_ptxas_path()
            compiler += _triton.compiler(gpus[0].major * 10 + gpus[0].minor)
            environment += _triton.settings()
    return _key.Build(
        backend,
        name=_key.digest(*(str(getattr(node.target, "__name__", node.target)) for node in calls)),
        device="\n".join(f"{it.name}, {it.multi_processor_count} SMs" for it in gpus) or "CPU",
        compiler=compiler,
        options=[f"graph#{_key.digest(key, *custom)}", *_changed_settings(), *shapes],
        environment=environment,
        is_for_this_cpu=True,
    )


def _state() -> list[str]:
    torch, values = _torch(), {path: _setting(path) for path in _STATE}
    state = [_key.word(path, it() if callable(it) else it) for path, it in values.items()]
    casting = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return state + [_key.word(f"autocast.{it}", torch.get_autocast_dtype(it)) for it in casting]


def _changed_settings() -> list[str]:
    """Only for `why`. torch's key holds them too."""
    config = _setting("_inductor.config")
    return [
        _key.word(name, value)
        for name, value in config.save_config_portable().items()
        if _key.is_plain(value) and name in config._config and value != config._config[name].default
    ]
