"""What JAX's key for an executable leaves out."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
import shutil
import sys
from importlib import import_module
from typing import Any

from .. import _key
from .._key import Bypass, Key
from .._origin import Origin
from .._patch import Call
from .._survey import Survey

BACKEND = "jax/executable"

# All that runs before these has left its mark on the module or the options, which are in the key.
_COMPILER = Survey(
    Origin("jax jaxlib numpy"),
    r"jax\._src\.(compiler|cache_key|compilation_cache)",
    harmless=r".*\.(custom_hook|compile_or_get_cached|get_compile_options|log_\w+)",
    counted=r".*\.backend_compile(_and_load)?",
)

# Where and how memory is reserved, and what is logged. XLA_FLAGS counts word by word.
_HARMLESS_VARIABLES = (
    r"XLA_(FLAGS|PYTHON_CLIENT_(PREALLOCATE|ALLOCATOR))"
    r"|TF_(CPP_MIN_LOG_LEVEL|CONFIG|FORCE_GPU_ALLOW_GROWTH|GPU_ALLOCATOR)"
)

# XLA and JAX's libraries partition these without calling a program's code.
_OWN_CALLS = re.compile(
    r"Sharding|SPMD\w+|xla\..*|mhlo\..*|stablehlo\..*|lapack_\w+|cu(solver|blas|sparse)?_\w+"
    r"|__(cu|gpu\$)\S+|mosaic_gpu\w*|ApproxTopK|LayoutConstraint|AllocateBuffer|annotate_\w+"
)

# The passes that programs have registered with XLA: the plug-in, if any, a name and a stage.
_transformations: set[tuple[Any, ...]] = set()
# XLA reads some settings once, as a backend starts.
_at_start: list[str] = []


def watch_transformations() -> None:
    library = getattr(import_module("jax._src.lib"), "_xla", None)
    if "jax.extend.xla" in sys.modules:
        _transformations.add(("one that may have been registered before jitcache was on", 0))
    for name in filter(re.compile("(register|clear)_xla_transform").match, dir(library)):
        setattr(library, name, functools.partial(_transform, name, getattr(library, name)))


def _transform(name: str, real: Any, *arguments: Any) -> Any:
    result = real(*arguments)
    if name.startswith("register"):
        _transformations.add(tuple(map(_label, arguments[:-1])))
    else:
        _transformations.discard(tuple(map(_label, arguments)))
    return result


def _label(argument: object) -> object:
    return argument if _key.is_plain(argument) else "a plug-in's"


def note_start() -> None:
    _at_start.extend(it for it in _settings() if it not in _at_start)


def _settings() -> list[str]:
    """A GPU's share of memory steers the scheduler, and the number of cores how sums are split."""
    variables = _key.variables("XLA_|TF_|NVIDIA_TF32_|(PJRT_)?NPROC$", _HARMLESS_VARIABLES)
    return [*variables, f"cores={len(os.sched_getaffinity(0))}"]


def _flags() -> list[str]:
    flags = os.environ.get("XLA_FLAGS", "").strip()
    if os.path.isfile(flags):
        with open(flags) as file:
            return file.read().split()
    return flags.split()


def describe(call: Call, theirs: str) -> Key:
    backend, module = call["backend"], call["computation"]
    overrides = [f"{name}={it}" for name, it in call["compile_options"].env_option_overrides]
    _check(call, [*_flags(), *overrides])
    on_cpu, now = backend.platform == "cpu", _settings()
    settings = now + [f"at the start, {it}" for it in _at_start if it not in now]
    settings += [f"since the start, {it}" for it in now if _at_start and it not in _at_start]
    # JAX's key has the path of a profile or of autotuning results, and not what is there.
    named = [it for flag in [*_flags(), *overrides] for it in flag.partition("=")[2].split(",")]
    name = module.operation.attributes["sym_name"].value
    return Key(
        BACKEND,
        name,
        device=[backend.local_devices()[0].device_kind],
        compiler=_jaxlib() if on_cpu else _jaxlib() + _cuda(),
        options=[*_arguments(module), f"{name}#{_key.digest(theirs)}"],
        environment=[
            *_flags(),
            *(_key.files("file", [path]) for path in named if os.path.isfile(path)),
            *(it for it in settings if on_cpu or "cores=" not in it),
        ],
        is_for_this_cpu=on_cpu,
    )


def _check(call: Call, flags: list[str]) -> None:
    backend, config = call["backend"], import_module("jax._src.config")
    if backend.platform not in ("cpu", "gpu") or "rocm" in backend.platform_version:
        raise Bypass("unknown-device", backend.platform)
    for setting in ("enable_pgle", "compilation_cache_expect_pgle", "share_binary_between_hosts"):
        if getattr(config, setting).value:
            raise Bypass("ranks-compile-together", f"jax_{setting} is set")
    if backend.platform == "gpu" and len(backend.devices()) > len(backend.local_devices()):
        raise Bypass("ranks-compile-together", "the processes of a job on GPUs autotune together")
    if call["host_callbacks"]:
        raise Bypass("host-callback", "the program calls back into Python")
    for transformation in sorted(_transformations, key=str):
        raise Bypass("modified-framework", f"XLA has a pass of the program's: {transformation[-2]}")
    _COMPILER.check()
    if call["compile_options"].num_partitions > 1:
        for target in _custom_calls(call["computation"]):
            if not _OWN_CALLS.fullmatch(target):
                raise Bypass("host-callback", f"the program's code may partition {target}")
    for name in (flag.partition("=")[0] for flag in flags):
        if "dump" in name:
            raise Bypass("side-effect", f"{name} is set")
        # XLA can crash when it is asked to serialize what these make.
        if "xla_cpu_experimental" in name:
            raise Bypass("not-serializable", f"{name} is set")
    for name in filter(os.environ.get, ("TF_CPP_VMODULE", "TF_CPP_MAX_VLOG_LEVEL")):
        raise Bypass("side-effect", f"{name} is set")


def _custom_calls(module: Any) -> set[str]:
    targets, advance = set(), import_module("jax._src.lib.mlir").ir.WalkResult.ADVANCE

    def visit(operation: Any) -> Any:
        if operation.name.endswith(".custom_call"):
            targets.add(operation.attributes["call_target_name"].value)
        return advance

    module.operation.walk(visit)
    return targets


def _arguments(module: Any) -> list[str]:
    """Only for `why`. JAX's key holds them too."""
    for function in module.body.operations:
        if getattr(getattr(function, "sym_name", None), "value", None) == "main":
            types = (str(it)[len("tensor<") : -1] for it in function.type.inputs)
            return [f"argument{at}={it}" for at, it in enumerate(types)]
    return []


def hash_libraries(platform: str) -> None:
    # The facts are dropped, since more may be loaded before the first compile.
    with contextlib.suppress(Exception):
        _jaxlib.__wrapped__()
        if platform == "cuda":
            _cuda.__wrapped__()


@functools.cache
def _jaxlib() -> list[str]:
    (folder, *_) = import_module("jaxlib").__path__
    version = import_module("jaxlib.version").__version__
    libraries = _key.files("jaxlib", glob.glob(glob.escape(folder) + "/*.so"))
    return [f"jax {sys.modules['jax.version'].__version__}", f"jaxlib {version}", libraries]


@functools.cache
def _cuda() -> list[str]:
    """An executable holds machine code from these, or their numbers for the algorithms it chose."""
    with open("/proc/self/maps") as lines:
        loaded = {line.split(maxsplit=5)[-1].rstrip("\n") for line in lines}
    facts = [_key.files("PJRT plug-in", [it for it in loaded if "xla_cuda_plugin" in it])]
    for name in ("cuda", "cudnn", "cublas", "nvJitLink"):
        paths = [it for it in loaded if re.match(rf"lib{name}\.so", os.path.basename(it))]
        facts += [_key.files(f"lib{name}", paths)] if paths else []
    given = [flag.partition("=")[2] for flag in _flags() if "xla_gpu_cuda_data_dir" in flag]
    roots = [*given, import_module("jax._src.lib").cuda_path, "/usr/local/cuda"]
    for tool in ("bin/ptxas", "bin/nvlink", "nvvm/libdevice/libdevice.10.bc"):
        name = os.path.basename(tool)
        places = [*(os.path.join(root, tool) for root in roots if root), shutil.which(name)]
        paths = [path for path in places if path and os.path.isfile(path)]
        # XLA takes the first of a version that it likes, so all count.
        facts += [_key.files(name, set(map(os.path.realpath, paths)))] if paths else []
    return facts
