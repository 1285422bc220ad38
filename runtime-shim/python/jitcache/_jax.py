"""JAX: executables.

JAX's own cache needs a folder, and keeps only long compiles of process 0. Every compile is kept
here, so that nobody who waited wakes to no entry.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import glob
import os
import re
import shutil
import sys
import threading
from importlib import import_module
from typing import Any

from . import _jax_loaded, _key
from ._api import Ticket
from ._flow import Job, take
from ._patch import Bypass, Call, Patcher, Scope, shielded, version_of

BACKEND = "jax/executable"


@dataclasses.dataclass
class _Compile(Job):
    # All but JAX's own key, which is not known yet.
    build: _key.Build
    local_key: str | None = None


_compiling: Scope[_Compile] = Scope()


def hook(patcher: Patcher) -> None:
    needs = "backend computation compile_options host_callbacks"
    patcher.wrap("compile_or_get_cached", needs, _compile)
    patcher.wrap("_cache_read", "cache_key compile_options backend executable_devices", _read)
    patcher.wrap("_cache_write", "cache_key backend executable", _write)


def hook_backends(patcher: Patcher) -> None:
    """Only a matter of speed, so a release may lack it."""
    with contextlib.suppress(AttributeError, TypeError):
        patcher.wrap("_init_backend", "platform", _start_backend)


def _start_backend(call: Call) -> Any:
    """A new node hashes the libraries while the program traces. XLA has threads by now anyway."""
    backend = call.proceed()
    if call["platform"] in ("cpu", "cuda"):
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=_hash_libraries, args=[call["platform"]], daemon=True).start()
    return backend


def _hash_libraries(platform: str) -> None:
    # The facts are dropped, since more may be loaded before the first compile.
    with contextlib.suppress(Exception):
        _jaxlib.__wrapped__()
        if platform == "cuda":
            _cuda.__wrapped__()


def _compile(call: Call) -> Any:
    job = None
    with shielded(BACKEND):
        _check(call)
        job = _Compile(_describe(call["backend"], call["computation"]))
    with _compiling.holding(job), (job or Job()).running():
        return call.proceed()


def _read(call: Call) -> Any:
    job = _compiling.current
    if job is None:
        return call.proceed()

    def load(parts: dict[str, bytes]) -> Any:
        devices, options = call["executable_devices"], call["compile_options"]
        executable = call["backend"].deserialize_executable(parts["executable"], devices, options)
        if job.build.is_for_this_cpu:
            _jax_loaded.remember(call["backend"], executable, parts["executable"])
        return executable

    with shielded(BACKEND):
        options = [*job.build.options, f"{job.build.name}#{_key.digest(call['cache_key'])}"]
        build = dataclasses.replace(job.build, options=options)
        job.local_key = f"{build.name}-{build.local_key()}"
        found = take(build.lookup(), load)
        if not isinstance(found, Ticket):
            return found, 0
        job.ticket = found
    if job.must_compile():
        return None, None
    return call.proceed(cache_key=job.local_key or call["cache_key"])


def _write(call: Call) -> Any:
    job = _compiling.current
    if job is None:
        return call.proceed()
    if job.ticket:
        with shielded(BACKEND):
            executable = call["executable"]
            # Older releases ask the backend.
            serialize = getattr(type(executable), "serialize", None)
            serialize = serialize or call["backend"].serialize_executable
            job.ticket.store({"executable": serialize(executable)} if job.must_compile() else {})
    return call.proceed(cache_key=job.local_key or call["cache_key"])


def _check(call: Call) -> None:
    backend, config = call["backend"], import_module("jax._src.config")
    if not config.enable_compilation_cache.value:
        raise Bypass("turned-off", "jax_enable_compilation_cache is false")
    if backend.platform not in ("cpu", "gpu") or "rocm" in backend.platform_version:
        raise Bypass("unknown-device", backend.platform)
    for setting in ("enable_pgle", "compilation_cache_expect_pgle", "share_binary_between_hosts"):
        if getattr(config, setting).value:
            raise Bypass("ranks-compile-together", f"jax_{setting} is set")
    if backend.platform == "gpu" and len(backend.devices()) > len(backend.local_devices()):
        raise Bypass("ranks-compile-together", "the processes of a job on GPUs autotune together")
    if call["host_callbacks"]:
        raise Bypass("host-callback", "the program calls back into Python")
    partitioning = sys.modules.get("jax._src.custom_partitioning")
    if partitioning and partitioning._sharding_callbacks:
        if "CustomSPMDPartitioning" in str(call["computation"]):
            raise Bypass("host-callback", "the compiler calls custom_partitioning's functions")
    flags = [*_flags(), *(name for name, _ in call["compile_options"].env_option_overrides)]
    if any("dump" in flag.partition("=")[0] for flag in flags):
        raise Bypass("side-effect", "XLA is asked to dump what it compiles")


def _flags() -> list[str]:
    flags = os.environ.get("XLA_FLAGS", "").strip()
    if os.path.isfile(flags):
        with open(flags) as file:
            return file.read().split()
    return flags.split()


def _describe(backend: Any, module: Any) -> _key.Build:
    on_cpu = backend.platform == "cpu"
    environment = _flags()
    # JAX's key has the path of a profile or of autotuning results, and not what is there.
    named = [flag.partition("=")[2] for flag in environment]
    environment += [_key.files("file", [path]) for path in named if os.path.isfile(path)]
    # A GPU's share of memory steers the scheduler, and the number of cores how sums are split.
    environment += _key.variables("XLA_PYTHON_CLIENT_MEM", "XLA_CLIENT_MEM", "NVIDIA_TF32_")
    environment += _key.variables("TF_CUDNN_", "TF_CUBLAS_", "TF_DETERMINISTIC_", "TF_XLA_")
    environment += [_key.word("cores", len(os.sched_getaffinity(0)))] if on_cpu else []
    return _key.Build(
        BACKEND,
        name=module.operation.attributes["sym_name"].value,
        device=backend.local_devices()[0].device_kind,
        compiler=_jaxlib() if on_cpu else _jaxlib() + _cuda(),
        options=_arguments(module),
        environment=environment,
        is_for_this_cpu=on_cpu,
    )


def _arguments(module: Any) -> list[str]:
    """Only for `why`. JAX's key holds them too."""
    for function in module.body.operations:
        if getattr(getattr(function, "sym_name", None), "value", None) == "main":
            types = (
                str(it).removeprefix("tensor<").removesuffix(">") for it in function.type.inputs
            )
            return [_key.word(f"argument{at}", it) for at, it in enumerate(types)]
    return []


@functools.cache
def _jaxlib() -> list[str]:
    (folder, *_) = import_module("jaxlib").__path__
    version = import_module("jaxlib.version").__version__
    libraries = _key.files("jaxlib", glob.glob(glob.escape(folder) + "/*.so"))
    return [f"jax {version_of('jax')}", f"jaxlib {version}", libraries]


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
