"""The state of the process that tracing and Inductor can see: all of it, but for the harmless."""

from __future__ import annotations

import functools
import logging
import os
import re
import sys
from collections.abc import Iterator
from importlib import import_module, util
from typing import Any

from .. import _key, _origin
from .._key import Bypass
from .operators import ORIGIN

# These count whole, since a default may have come from a variable. Others count where they differ.
_CONFIGS = (
    "_inductor.config",
    "_inductor.config_comms",
    "_functorch.config",
    "_dynamo.config",
    "fx.experimental._config",
    "compiler.config",
)

_HARMLESS = re.compile(
    # Workers, places and other caches.
    r"_inductor\.config\.(compile_threads|worker_\w+|torchinductor_worker_logpath|\w+\.cutlass_dir"
    r"|autoheuristic_log_path|global_cache_dir|\w+_remote_cache|trace\.debug_dir)"
    r"|_functorch\.config\.enable_remote_autograd_cache|compiler\.config\.(job_id|pgo_\w+)"
    # When Dynamo gives up, and what it says.
    r"|_dynamo\.config\.(\w*(recompile|cache_size|cache)_limit\w*|suppress_errors|verbose)"
    r"|utils\.serialization\..*|.*\._(save_config_ignore|cache_config_\w+)"
)
# These have done their work by the time that Inductor has a graph.
_TRACING = re.compile(
    r"_functorch\.config\.(joint_custom_pass|activation_memory_budget_\w+)"
    r"|_inductor\.config\.(pre_grad_custom_pass|joint_custom_\w+_pass|custom_partitioner_fn)"
)
# Each makes a compile print or write what a hit would not.
_SIDE_EFFECTS = re.compile(
    r"_inductor\.config\.(debug|debug_fusion|save_args|verbose_progress|enabled_metric_tables"
    r"|autoheuristic_collect|reorder_for_peak_memory_debug|log_tlparse|benchmark_kernel"
    r"|trace\.(enabled|graph_diagram|draw_orig_fx_graph|log_url_for_graph_xform|compile_profile))"
    r"|_functorch\.config\.(debug_partitioner|visualize_memory_budget_pareto)"
    r"|_dynamo\.config\.repro_after"
)
# With any of these the compiler itself runs collectives. A rank that waited for a lease, or that
# hit while another missed, would never join them.
_COLLECTIVE = re.compile(
    r"_dynamo\.config\.enable_compiler_collectives"
    r"|_functorch\.config\._(sync_(cache_)?decision_cross_ranks|broadcast_rank0_decision)"
    r"|_inductor\.config\.(distributed_max_autotune_gemm|reorder_for_compute_comm_overlap"
    r"|aten_distributed_optimizations\.(enable_overlap_scheduling|spmd_check)"
    r"|test_configs\.aten_fx_overlap_scheduling)"
    r"|_inductor\.config_comms\.runtime_estimations_align_across_all_distributed_ranks"
)

_VARIABLES = r"TORCH(_|INDUCTOR_|DYNAMO_)|PYTORCH_|(AOT_?)?INDUCTOR_|ATEN_|(ONE)?DNNL?_|TENSORIFY_"
_HARMLESS_VARIABLES = (
    r"TORCH_(HOME|EXTENSIONS_DIR|LOGS\w*|TRACE|NCCL_\w+|CPP_LOG_LEVEL|SHOW_CPP_STACKTRACES"
    r"|DISTRIBUTED_DEBUG|CUDA_ARCH_LIST|COMPILE_(JOB_ID|DEBUG_DIR)|FR_\w+)|TORCHDYNAMO_VERBOSE"
    r"|PYTORCH_((CUDA_)?ALLOC_CONF|NVML_BASED_CUDA_CHECK|KERNEL_CACHE_PATH)"
    r"|TORCHINDUCTOR_(CACHE_DIR|COMPILE_THREADS|WORKER_\w+|REDIS_\w+|\w+_REMOTE_CACHE)"
)

# The logs that a hit has too: those of Dynamo, of a running graph, and of the caches themselves.
_HARMLESS_LOGS = re.compile(
    r"graph(_breaks|_code\w*|_sizes|_region_expansion)?|recompiles\w*|(verbose_)?guards|side_effects"
    r"|bytecode|trace_(source|call|bytecode)|ddp_graphs|cudagraphs"
    r"|torch\.(_dynamo|distributed|nn|onnx|_inductor\.(\w+\.)?(remote_cache|codecache))(\..*)?"
    r"|.*\.autograd_cache"
)

# State that is reached by `__getattr__` or by a getter, and that no list of torch's names.
_GETTERS = (
    "get_default_dtype",
    "get_default_device",
    "get_float32_matmul_precision",
    "are_deterministic_algorithms_enabled",
    "is_deterministic_algorithms_warn_only_enabled",
    "is_inference_mode_enabled",
    "is_autocast_cache_enabled",
    "is_anomaly_enabled",
    "is_anomaly_check_nan_enabled",
    "_C._get_sdp_priority_order",
    "_C._is_view_replay_enabled",
    "backends.cuda.fp16_bf16_reduction_math_sdp_allowed",
    "backends.cuda.preferred_blas_library",
    "backends.cuda.preferred_linalg_library",
    "backends.cuda.matmul.allow_fp16_accumulation",
    "backends.cuda.matmul.fp32_precision",
    "backends.cudnn.conv.fp32_precision",
    "backends.mkldnn.conv.fp32_precision",
    "backends.mkldnn.matmul.fp32_precision",
    "backends.opt_einsum.is_available",
)
_BACKENDS = ("cuda", "cudnn", "mkldnn", "mha", "opt_einsum", "quantized")


def _torch() -> Any:
    return sys.modules["torch"]


def at(path: str) -> Any:
    """None where this release has no such thing."""
    return functools.reduce(lambda it, name: getattr(it, name, None), path.split("."), _torch())


def has_other_ranks() -> bool:
    ranks = _torch().distributed
    return bool(ranks.is_available() and ranks.is_initialized() and ranks.get_world_size() > 1)


@functools.cache
def installation() -> list[str]:
    folder = os.path.join(os.path.dirname(_torch().__file__), "lib")
    names = ("torch_cpu", "torch_cuda", "torch_python")
    paths = filter(os.path.exists, (os.path.join(folder, f"lib{it}.so") for it in names))
    sources = _key.digest(import_module("torch._inductor.codecache").torch_key())
    return [
        f"torch {_torch().__version__} #{sources}",
        _key.files("torch's libraries", paths),
        f"sympy {import_module('sympy').__version__}",
        *_key.python(),
    ]


def _values() -> Iterator[tuple[str, Any, bool]]:
    """Each setting's name and value, and whether that is its default."""
    kind = import_module("torch.utils._config_module").ConfigModule
    for name in filter(lambda it: f"torch.{it}" not in sys.modules, _CONFIGS):
        if util.find_spec(f"torch.{name}"):
            import_module(f"torch.{name}")
    modules = [it for it in sys.modules.copy().items() if issubclass(type(it[1]), kind)]
    for module, config in sorted(it for it in modules if it[0].startswith("torch.")):
        module = module.removeprefix("torch.")
        for name, entry in config._config.items():
            # To read a deprecated one would warn.
            if not (entry.alias or entry.hide or getattr(entry, "deprecated", False)):
                value = getattr(config, name)
                is_default = type(value) is type(entry.default) and value == entry.default
                if module in _CONFIGS or not is_default:
                    yield f"{module}.{name}", value, is_default


def identity(value: Any, place: str) -> str:
    """Of a pass, a function or a class. Another's code counts only if it names its own version."""
    if not isinstance(value, type) and callable(getattr(value, "uuid", None)):
        if version := value.uuid():
            return f"uuid {_key.text(version, repr)}"
    elif isinstance(value, (_torch().dtype, _torch().device, _torch()._ops.OperatorBase)):
        return str(value)
    elif isinstance(value, type) and hasattr(value, "uuid"):
        return identity(value(), place)
    elif callable(value) and not ORIGIN.foreign(value):
        return _origin.name(value)
    what = ORIGIN.foreign(value) or f"a {type(value).__name__}"
    raise Bypass("custom-code", f"torch.{place} is {what}, which has no uuid()")


@functools.cache
def _counts(name: str, is_traced: bool) -> bool:
    return not _HARMLESS.fullmatch(name) and (is_traced or not _TRACING.fullmatch(name))


def configuration(is_traced: bool) -> list[str]:
    """A hash of every setting, and for `why` those that were changed."""
    every, changed = [], []
    values = list(_values())
    is_set = [name for name, value, _ in values if _key.is_plain(value) and value]
    if has_other_ranks():
        if at("_dynamo.distributed._GUARD_PG"):
            raise Bypass("ranks-compile-together", "torch's guard collectives are on")
        for name in filter(_COLLECTIVE.fullmatch, is_set):
            raise Bypass("ranks-compile-together", f"torch.{name} is set")
    for name in filter(_SIDE_EFFECTS.fullmatch, is_set):
        raise Bypass("side-effect", f"torch.{name} is set")
    _check_logs()
    for name, value, is_default in values:
        # Dynamo's paths and its lists of functions are its own, and it has run.
        is_dynamos = name.startswith("_dynamo.") and not isinstance(value, (bool, int, float))
        if _counts(name, is_traced) and not is_dynamos:
            text = _key.text(value, functools.partial(identity, place=name))
            every.append(f"{name}={text}")
            changed += [] if is_default else [_key.setting(name.partition("config.")[2], text)]
    return [*changed, f"settings#{_key.digest(*every)}"]


def _check_logs() -> None:
    state = import_module("torch._logging._internal").log_state
    loud = [name for name, level in state.get_log_level_pairs() if level < logging.WARNING]
    for name in ("torch._inductor", "torch._functorch.aot_autograd"):
        loud += [name] if logging.NOTSET < logging.getLogger(name).level < logging.WARNING else []
    for name in [*sorted(state.artifact_names), *loud]:
        if not _HARMLESS_LOGS.fullmatch(name):
            raise Bypass("side-effect", f"torch's log {name} is on")


@functools.cache
def _switches() -> list[str]:
    """The properties and the `…_enabled` functions of `torch.backends`."""
    paths = []
    for name in _BACKENDS:
        module = import_module(f"torch.backends.{name}")
        kinds = vars(type(module)).items()
        paths += [f"backends.{name}.{it}" for it, value in kinds if hasattr(value, "__set__")]
        names = getattr(module, "m", module).__dict__
        paths += [f"backends.{name}.{it}" for it in names if it.endswith("_enabled")]
    # The older name for the precision warns, or raises beside the newer.
    is_newer = at("backends.cuda.matmul.fp32_precision") is not None
    unread = re.compile(r"\.(set_|_)" + ("|allow_tf32" if is_newer else ""))
    return [*_GETTERS, *(it for it in paths if not unread.search(it))]


def state() -> list[str]:
    torch, lines = _torch(), []
    for path in _switches():
        try:
            value = at(path)
            value = value() if callable(value) else value
        except RuntimeError:
            value = "unreadable"
        lines.append(f"{path}={value}")
    casting = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    lines += [f"autocast.{it}={torch.get_autocast_dtype(it)}" for it in casting]
    choices = import_module("torch._inductor.virtualized").V.choices
    if ORIGIN.foreign(type(choices)):
        lines.append(_key.setting("choices", identity(choices, "_inductor.virtualized.V.choices")))
    return lines + _key.variables(_VARIABLES, _HARMLESS_VARIABLES)
