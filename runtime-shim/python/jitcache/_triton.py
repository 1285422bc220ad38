"""Triton: kernels, launchers and autotuning results."""

from __future__ import annotations

import copy
import dataclasses
import functools
import json
import os
import shutil
import sys
import sysconfig
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from . import _amd, _cubin, _key
from ._api import Hit, Ticket
from ._flow import Job, take
from ._patch import Bypass, Call, Patcher, Scope, shielded, version_of

KERNEL, LAUNCHER, AUTOTUNE = "triton/kernel", "triton/launcher", "triton/autotune"

# The backends that we know, and what each calls an architecture.
_TARGETS = {"cuda": "sm_{}", "hip": "{}"}

# Benchmarks run the user's kernel, which may wait for the very ranks that wait for its timings.
_TUNING_DEADLINE_MILLIS = 15_000
# The kernels whose timings we waited for in vain.
_tuned_together: set[str] = set()


@dataclasses.dataclass
class _Compile(Job):
    # All but Triton's own key, which is not known yet.
    build: _key.Build


_compiling: Scope[_Compile] = Scope()
_tuning: Scope[_Compile] = Scope()


def hook_cache(patcher: Patcher) -> None:
    patcher.wrap("get_cache_manager", "key", _manager, may_have="")
    if hasattr(patcher.module, "triton_key"):
        patcher.wrap("triton_key", "", _installation_key, may_have="")


def hook_compiler(patcher: Patcher) -> None:
    patcher.wrap("compile", "src target options", _compile, may_have="_env_vars")
    if not hasattr(import_module("triton.runtime.cache"), "triton_key"):
        patcher.wrap("triton_key", "", _installation_key, may_have="")


def hook_build(patcher: Patcher) -> None:
    needs = "name src srcdir library_dirs include_dirs libraries"
    patcher.wrap("_build", needs, _build_launcher, may_have="ccflags language")
    patcher.wrap("platform_key", "", _platform_key, may_have="")


def hook_autotuner(patcher: Patcher) -> None:
    patcher.wrap("Autotuner.check_disk_cache", "self tuning_key", _autotune)


def _knobs() -> Any:
    return import_module("triton.knobs")


def _folder() -> str:
    return os.path.dirname(str(sys.modules["triton"].__file__))


def _is_cache_read_only() -> bool:
    """Then only what is there under Triton's own keys can be used, so they must stay."""
    folder = _knobs().cache.dir
    return os.path.isdir(folder) and not os.access(folder, os.W_OK)


@functools.cache
def _installation() -> str:
    facts: list[str | bytes] = []
    for folder, folders, names in os.walk(_folder(), followlinks=True):
        folders[:] = sorted(set(folders) - {"__pycache__", "include"})
        for name in sorted(names):
            if name.endswith(".py"):
                facts += [name, Path(folder, name).read_bytes()]
    library = str(import_module("triton._C.libtriton").__file__)
    return f"triton {version_of('triton')} #{_key.digest(*facts, _key.files('', [library]))}"


def _installation_key(call: Call) -> Any:
    """Triton hashes its library of 400 MB in every process. We have its build id."""
    with shielded(KERNEL):
        if not _is_cache_read_only():
            return _installation()
    return call.proceed()


def compiler(architecture: int | str) -> list[str]:
    """What turns a kernel into machine code. NVIDIA's architectures are numbers."""
    if isinstance(architecture, str):
        return [_installation(), *_amd.compiler()]
    backend = import_module("triton.backends.nvidia.compiler")
    choose = backend.get_ptxas
    ptxas = choose(architecture) if choose.__code__.co_argcount else choose()
    path = shutil.which(ptxas.path) or ptxas.path
    return [_installation(), _key.files(f"ptxas {ptxas.version}", [path])]


def settings() -> list[str]:
    knobs = _knobs()
    chosen = {
        "disable_line_info": knobs.compilation.disable_line_info,
        "store_binary_only": knobs.compilation.store_binary_only,
        "disable_ptxas_opt": knobs.nvidia.disable_ptxas_opt,
    }
    return _key.variables("TRITON_", "PTXAS_", "FINALIZER_") + [it for it in chosen if chosen[it]]


def _compile(call: Call) -> Any:
    job = source = None
    with shielded(KERNEL):
        job, source = _prepare(call)
    if job is None:
        with _compiling.holding(None):
            return call.proceed()
    with _compiling.holding(job), job.running():
        kernel = call.proceed(src=source)
    kernel.src = call["src"]
    return kernel


def _check(source: Any, target: Any, options: dict[str, Any]) -> None:
    knobs = _knobs()
    if target.backend not in _TARGETS:
        raise Bypass("unknown-device", str(target.backend))
    if not hasattr(source, "fn"):
        raise Bypass("not-a-kernel", "the source is a file of IR")
    if _is_cache_read_only():
        raise Bypass("read-only-folder", knobs.cache.dir)
    for knob in ("always_compile", "dump_ir", "use_ir_loc"):
        if getattr(knobs.compilation, knob, None):
            raise Bypass("side-effect", f"triton.knobs.compilation.{knob} is set")
    changes = {
        "ir_override": options.get("ir_override"),
        "TRITON_KERNEL_OVERRIDE": knobs.compilation.override,
        "instrumentation": getattr(knobs.compilation, "instrumentation_mode", None),
        "add_stages_inspection_hook": getattr(knobs.runtime, "add_stages_inspection_hook", None),
        **{
            name: True
            for name in os.environ
            if name.startswith(("TRITON_", "LLVM_")) and "PLUGIN" in name
        },
    }
    for name in filter(changes.get, changes):
        raise Bypass("side-effect", f"{name} is set")
    if target.backend == "hip":
        _amd.check()


def _prepare(call: Call) -> tuple[_Compile | None, Any]:
    """Runs the front end, since Triton's key misses what a kernel reads as `module.NAME`."""
    triton, source = import_module("triton.compiler.compiler"), call["src"]
    target = call.get("target") or triton.driver.active.get_current_target()
    given = dict(call.get("options") or {})
    _check(source, target, given)
    backend = triton.make_backend(target)
    options = backend.parse_options({**given, **source.parse_options()})
    theirs = source.hash()
    context = triton.ir.context()
    triton.ir.load_dialects(context)
    backend.load_dialects(context)
    arguments = [options, backend.get_codegen_implementation(options), backend.get_module_map()]
    if "target" in source.make_ir.__code__.co_varnames[:2]:
        arguments.insert(0, target)
    try:
        module = source.make_ir(*arguments, context)
    except Exception:
        # The kernel is at fault, and Triton will say so in its own way.
        return None, None
    code = _key.digest(theirs, module.str_nodebug())
    build = _key.Build(
        KERNEL,
        name=source.name,
        device=_TARGETS[target.backend].format(target.arch),
        compiler=compiler(target.arch),
        options=[*_arguments(source, vars(options)), f"{source.name}#{code}"],
        environment=settings() + (_amd.settings() if target.backend == "hip" else []),
    )
    # This copy has our key, and spares Triton a second run of the front end.
    source = copy.copy(source)
    source.hash = build.local_key
    source.make_ir = lambda *_, context=context: module
    return _Compile(build), source


def _arguments(source: Any, options: dict[str, Any]) -> list[str]:
    """Only for `why`. Triton's key holds them too."""
    names = source.fn.arg_names
    values = {**source.signature, **{names[at[0]]: it for at, it in source.constants.items()}}
    return [_key.word(*item) for item in {**values, **options}.items() if _key.is_plain(item[1])]


def _manager(call: Call) -> Any:
    """The first manager that a hooked call asks for is the one for its result."""
    if job := _compiling.current:
        _compiling.current = None
        manager = call.proceed()
        with shielded(KERNEL):
            _share_kernel(job, call["key"], manager)
        return manager
    if job := _tuning.current:
        _tuning.current = None
        manager = call.proceed(key=_key.digest(call["key"], job.build.local_key()))
        with shielded(AUTOTUNE):
            _share_timings(job, call["key"], manager)
        return manager
    return call.proceed()


def _with_key(job: _Compile, key: str) -> _key.Build:
    return dataclasses.replace(job.build, options=[*job.build.options, f"key#{key[:32]}"])


def _share_kernel(job: _Compile, key: str, manager: Any) -> None:
    get_group, put_group = manager.get_group, manager.put_group

    def get(group: str) -> Any:
        def restore(parts: dict[str, bytes]) -> dict[str, str]:
            del parts[_cubin.PART]
            json.loads(parts[group])
            if any("/" in name for name in parts):
                raise ValueError("a part's name is a path")
            paths = {name: manager.put(content, name) for name, content in parts.items()}
            put_group(group, paths)
            return paths

        with shielded(KERNEL):
            found = take(_with_key(job, key).lookup(), restore)
            if not isinstance(found, Ticket):
                return found
            job.ticket = found
        return None if job.must_compile() else get_group(group)

    def put(group: str, paths: dict[str, str]) -> Any:
        if job.ticket:
            with shielded(KERNEL):
                parts = {name: written[name] for name in paths}
                (cubin,) = (parts[name] for name in parts if name.endswith((".cubin", ".hsaco")))
                job.ticket.store(parts, stable={_cubin.PART: _cubin.instructions(cubin)})
        return put_group(group, paths)

    def put_file(data: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        # Not read back from the folder, where another process may have replaced it.
        data = data if isinstance(data, bytes) else str(data)
        written[filename] = data if isinstance(data, bytes) else data.encode(errors="replace")
        return real_put(data, filename, *args, **kwargs)

    written: dict[str, bytes] = {}
    real_put = manager.put
    manager.get_group, manager.put_group, manager.put = get, put, put_file


def _autotune(call: Call) -> Any:
    job = None
    with shielded(AUTOTUNE):
        driver = import_module("triton.runtime.driver").driver.active
        target = driver.get_current_target()
        if target.backend in _TARGETS and not _is_cache_read_only():
            gpu = driver.get_device_interface().get_device_name(driver.get_current_device())
            name, key = call["self"].base_fn.__name__, _key.word("key", call["tuning_key"])
            job = _Compile(
                _key.Build(AUTOTUNE, name, gpu, compiler(target.arch), [key], settings())
            )
    with _tuning.holding(job), (job or Job()).running():
        return call.proceed()


def _look_up_timings(build: _key.Build) -> Hit | Ticket:
    if build.name not in _tuned_together:
        start = time.monotonic()
        found = build.lookup(deadline_millis=_TUNING_DEADLINE_MILLIS)
        if isinstance(found, Hit) or time.monotonic() - start < 1:
            return found
        # Or each rank in turn would hold up the rest.
        found.free()
        _tuned_together.add(build.name)
    return build.lookup(no_lease=True)


def _share_timings(job: _Compile, key: str, manager: Any) -> None:
    get_file, put_file = manager.get_file, manager.put

    def get(name: str) -> Any:
        def restore(parts: dict[str, bytes]) -> Any:
            json.loads(parts["timings"])
            return put_file(parts["timings"], name)

        with shielded(AUTOTUNE):
            found = take(_look_up_timings(_with_key(job, key)), restore)
            if not isinstance(found, Ticket):
                return found
            job.ticket = found
        return None if job.must_compile() else get_file(name)

    def put(data: str, *args: Any, **kwargs: Any) -> Any:
        if job.ticket:
            with shielded(AUTOTUNE):
                job.ticket.store({"timings": data.encode()}, holds_builds=True)
        return put_file(data, *args, **kwargs)

    manager.get_file, manager.put = get, put


def _host_compiler(language: str | None = None) -> list[str]:
    cpp = language == "c++"
    names = ("g++", "clang++") if cpp else ("gcc", "clang")
    command = os.environ.get("CXX" if cpp else "CC") or next(filter(shutil.which, names), names[0])
    return [*_key.host_compiler(command, "cc1plus" if cpp else "cc1"), *_key.python()]


def _platform_key(call: Call) -> Any:
    theirs = call.proceed()
    with shielded(LAUNCHER):
        if not _is_cache_read_only():
            return ",".join([theirs, _installation(), *_host_compiler()])
    return theirs


def _build_launcher(call: Call) -> Any:
    target = Path(call["srcdir"], call["name"] + sysconfig.get_config_var("EXT_SUFFIX"))
    job = Job()
    with shielded(LAUNCHER):
        found = take(
            _describe_launcher(call).lookup(), lambda it: target.write_bytes(it["library"])
        )
        if not isinstance(found, Ticket):
            return str(target)
        job.ticket = found
    with job.running():
        built = call.proceed()
        if job.ticket:
            with shielded(LAUNCHER):
                job.ticket.store({"library": Path(built).read_bytes()})
        return built


def _describe_launcher(call: Call) -> _key.Build:
    build = _knobs().build
    if build.impl:
        raise Bypass("side-effect", "triton.knobs.build.impl is set")
    source = Path(call["src"]).read_bytes()
    beside = os.path.dirname(call["src"])
    folders = [*filter(None, call["include_dirs"]), *build.backend_dirs, beside]
    _key.check_includes(source, folders, roots=[_folder()])
    libraries = [f"-l{name}" for name in call["libraries"]]
    if any(name.endswith(".a") for name in libraries):
        raise Bypass("foreign-library", " ".join(libraries))
    return _key.Build(
        LAUNCHER,
        name=call["name"],
        device=os.uname().machine,
        compiler=[_installation(), *_host_compiler(call.get("language"))],
        options=[*(call.get("ccflags") or ()), *libraries, f"{call['name']}#{_key.digest(source)}"],
        is_for_this_cpu=any("native" in flag for flag in call.get("ccflags") or ()),
    )
