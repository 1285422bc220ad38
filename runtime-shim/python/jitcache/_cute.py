"""CuTe DSL. Its front end runs, and the passes from its IR to machine code are spared."""

from __future__ import annotations

import io
import re
import sys
from importlib import import_module
from typing import Any

from . import _key
from ._cached import Entry, Miss, cached
from ._key import Bypass, Key
from ._library import Parts
from ._origin import Origin
from ._patch import Call, Patcher, Scope
from ._survey import Survey

MODULE = "cute/module"

_ORIGIN = Origin("cutlass")
_COMPILER = Survey(
    _ORIGIN, r"cutlass\.(base_dsl\.compiler|_mlir\.passmanager)", counted=r".*\.Compiler\.compile"
)
_DIAGNOSTICS = (
    "remark_filter warnings_filter remark_output collect_compiler_diagnostics warnings_as_errors"
)
_SIDE_EFFECT = re.compile(r"\b(dump|print|keep|remark|diagnos|verbose|tim(e|ing))[\w-]*=(?!false)")
_LINKED = re.compile(r"link-libraries=['\"]?([^'\"\s}]*)")
_VARIABLES = "CUTE_|CUTLASS_|MLIR_|NVVM_|LIBNVVM_|PTXAS_"
_HARMLESS_VARIABLES = (
    r"CUTE_(DSL|EXPERIMENTAL_DSL)_(LIBS|(CACHE|DUMP)_DIR|NO_CACHE|DISABLE_FILE_CACHING|LOG_\w+)"
)

_compiling: Scope[Call] = Scope()
_warnings: Scope[list[str]] = Scope()


def hook(patcher: Patcher) -> None:
    dsl, compiler, diagnostics = (
        Patcher(patcher.framework, import_module(f"cutlass.base_dsl.{it}"))
        for it in ("dsl", "compiler", "diagnostics")
    )
    dsl.wrap("BaseDSL._compile_or_jit_module", "self function_name", _compile)
    may_have = f"arch enable_debug_info enable_verifier {_DIAGNOSTICS}"
    compiler.wrap("Compiler.compile", "self module pipeline", _run_passes, may_have=may_have)
    diagnostics.wrap("CompilerDiagnosticSession.format_success", "self", _format_warnings)


def _compile(call: Call) -> Any:
    """This caller takes the module that is returned. Others may count on a change in place."""
    with _compiling.holding(call):
        return call.proceed()


def _format_warnings(call: Call) -> Any:
    text = call.proceed()
    if text and _warnings.current is not None:
        _warnings.current.append(f"{text}\n")
    return text


def _describe(call: Call, outer: Call) -> Key:
    pipeline, settings = call["pipeline"], outer["self"].envar
    if call.get("remark_output"):
        raise Bypass("side-effect", "remarks are written to a file")
    if found := _SIDE_EFFECT.search(pipeline):
        raise Bypass("side-effect", f"{found[0]} is among the options")
    if import_module("cutlass._mlir.ir")._GlobalDebug.flag:
        raise Bypass("side-effect", "the compiler is set to tell of its work")
    if "/" in _LINKED.sub("", pipeline):
        raise Bypass("hidden-input", "an option names a path")
    _COMPILER.check()
    if code := _ORIGIN.foreign([type(call["self"]), call["self"].passmanager.PassManager]):
        raise Bypass("custom-code", f"the module is compiled by {code}")
    linked = [it for names in _LINKED.findall(pipeline) for it in names.split(",") if it]
    has_lines = bool(
        settings.lineinfo or settings.debug or re.search(r"(line|debug)[\w-]*=true", pipeline)
    )
    text = call["module"].operation.get_asm(enable_debug_info=has_lines, print_generic_op_form=True)
    libraries = [it for name, it in list(sys.modules.items()) if name.endswith("._cutlass_ir")]
    compiler = [
        f"CuTe DSL {sys.modules['cutlass'].__version__}",
        _key.files("its compiler", [str(it.__file__) for it in libraries]),
        *(_key.files("linked", [it]) for it in linked),
    ]
    chip = re.search(r"cubin-chip=(\w+)", pipeline)
    diagnostics = [f"{name}={call.get(name)}" for name in _DIAGNOSTICS.split()]
    options = [*pipeline.split(), *diagnostics, f"module#{_key.digest(text)}"]
    return Key(
        MODULE,
        outer["function_name"][:100],
        [chip[1] if chip else ""],
        compiler,
        options,
        _key.variables(_VARIABLES, _HARMLESS_VARIABLES),
    )


def _run_passes(call: Call) -> Any:
    outer, compiler = _compiling.current, call["self"]
    if outer is None:
        return call.proceed()
    # It adds the wrapper for TVM-FFI, from facts that are not in the module.
    finish, lowered = compiler._post_compile_hook, io.BytesIO()
    code: list[str] = []
    warnings: list[str] = []

    def note(module: Any) -> None:
        module.operation.write_bytecode(lowered)
        code.append(module.operation.get_asm())

    def load(parts: Parts) -> Any:
        module = import_module("cutlass._mlir.ir").Module.parse(parts["module"])
        sys.stderr.write(parts["warnings"].decode())
        return module

    def build(miss: Miss) -> Any:
        compiler._post_compile_hook = note if miss.will_store else None
        try:
            with _warnings.holding(warnings):
                return call.proceed()
        finally:
            compiler._post_compile_hook = finish

    def capture(_: Any) -> Entry:
        parts = {"module": lowered.getvalue(), "warnings": "".join(warnings).encode()}
        return Entry(parts, {"code": _key.digest(*code).encode()})

    module = cached(MODULE, lambda: _describe(call, outer), load, build, capture)
    call.has_proceeded = True
    if finish:
        finish(module)
    return module
