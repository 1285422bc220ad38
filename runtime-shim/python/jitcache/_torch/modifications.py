"""Whether a program has changed the part of torch that a trace or a compile runs."""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
import types
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import _key
from .._survey import Findings, Modification, Survey
from . import operators
from .operators import ORIGIN

_PINNED = (
    *("lowering", "ir", "scheduler", "graph", "choices"),
    *("codegen.common", "codegen.cpp", "codegen.simd", "codegen.triton", "codegen.wrapper"),
)

_COMPILER = Survey(
    ORIGIN,
    # The modules that Inductor generates are named after `compile_tasks`.
    r"(?!.*\.compile_tasks\.)"
    r"torch\.(_inductor|fx|_subclasses|_prims_common|_higher_order_ops|utils\._sympy|_ops)(\..*)?",
    tables=r"torch\._inductor(\..*)?",
    pinned=rf"torch\._inductor\.({'|'.join(_PINNED)})",
    # Called with the result, counted by torch's key, or run before Inductor is.
    harmless=r".*\.(GraphLowering\.save_output_code|custom_backend_passes|_registered_caches)"
    r"|torch\._inductor(\.compile_fx)?\.(compile|compile_fx|standalone_compile)"
    r"|torch\.fx\.(_symbolic_trace\.)?(symbolic_trace|wrap)",
    counted=r".*\.fx_codegen_and_compile",
)
_TRACER = Survey(
    ORIGIN,
    r"torch\.(_functorch|_decomp|_refs|_prims|_meta_registrations|_dispatch|_library|autograd"
    r"|utils\.(checkpoint|_python_dispatch)"
    r"|distributed\.(tensor|device_mesh|_functional_collectives))(\..*)?",
    tables=r"torch\._decomp(\..*)?",
    pinned=r"torch\.(_refs|_decomp\.decompositions|_functorch\.partitioners)",
    harmless=r"torch\.autograd\.profiler.*",
)
_PUBLIC = r"torch(\.(functional|nn\.functional|linalg|fft|special))?"
_API = Survey(
    ORIGIN,
    rf"{_PUBLIC}|torch\._C\._(nn|linalg|fft|special)",
    pinned=_PUBLIC,
    harmless=r"torch\.(load|save|compile|seed|manual_seed"
    r"|Tensor\.__(repr|str|format|reduce_ex|deepcopy)__)",
)

# What calls torch's public functions. Those of Inductor's files run before it has a graph.
_TRACING_SOURCES = "_inductor _decomp _refs _prims _functorch _subclasses _higher_order_ops fx"
_BEFORE_INDUCTOR = re.compile(
    r"pre_grad|split_cat|group_batch_fusion|efficient_conv_bn_eval|numeric_utils|fuse_attention"
    r"|misc_patterns|decomposition|fuzzer"
)


# Libraries that change torch in every run, and count by their content. For the folder of each, what
# gives the lines that identify it.
ACCOUNTED: dict[str, Callable[[], list[str]]] = {}


def _is_accounted(modification: Modification) -> bool:
    return modification.code.startswith(tuple(ACCOUNTED))


class Changes:
    """What the process has changed in torch, at one moment."""

    def __init__(self, is_traced: bool, surveys: list[Findings] | None = None) -> None:
        for name in _PINNED:
            import_module(f"torch._inductor.{name}")
        every = (_API, _COMPILER, _TRACER) if is_traced else (_API, _COMPILER)
        self.is_traced, self._surveys = is_traced, surveys or [it.findings() for it in every]
        self._public = self._surveys[0].modifications
        self._inner = [it for survey in self._surveys[1:] for it in survey.modifications]
        facts = [it.bindings for it in self._surveys]
        facts += [line for identify in ACCOUNTED.values() for line in identify()]
        for change in filter(_is_accounted, self._public + self._inner):
            facts.append(f"{change.owner} {change.key} {os.path.basename(change.code)}")
        self.bindings = f"bindings#{_key.digest(*sorted(facts))}"

    def of_compiler(self) -> Changes:
        return Changes(False, self._surveys[:2])

    def check(self, used: set[str]) -> None:
        """Refuses a change that bears on a build which uses these operators and functions."""
        for modification in self._bearing_on(used):
            if not _is_accounted(modification):
                raise modification.bypass()

    def _bearing_on(self, used: set[str]) -> Iterator[Modification]:
        yield from (it for it in self._inner if self._is_reached(it, used))
        yield from operators.overrides(used)
        yield from operators.patterns(used)
        for modification in self._public:
            names = _with_callers(modification)
            if self.is_traced and used & {name for _, name in names}:
                yield modification
            if any(_is_called(*it, self.is_traced) for it in names):
                yield modification

    def _is_reached(self, modification: Modification, used: set[str]) -> bool:
        key = modification.key
        if operators.is_operator(key):
            name = operators.name(key)
            if modification.owner.endswith(".lowerings"):
                # One lowering may call another.
                is_called = _mentions(rf"(lowerings|L)\[{name.replace('::', '.')}\b", False)
                return not self.is_traced and (name in used or is_called)
            return name in used
        if ".device_" in modification.owner and isinstance(key, str):
            return key in ("cpu", "cuda", "meta")
        return True


def _with_callers(modification: Modification) -> set[tuple[str, str]]:
    """The replaced function, and the public ones that may call it. Each has its owner."""
    found = {(modification.owner, modification.key)}
    owners: dict[str, Any] = {
        it: sys.modules[it] for it in ("torch.functional", "torch.nn.functional")
    }
    owners["torch.Tensor"] = sys.modules["torch"].Tensor
    functions = {
        (owner, name): _names(function)
        for owner, members in owners.items()
        for name, function in list(vars(members).items())
        if type(function) is types.FunctionType
    }
    while True:
        names = {name for _, name in found}
        callers = {place for place, called in functions.items() if called & names} - found
        if not callers:
            return found
        found |= callers


def _names(function: types.FunctionType) -> set[str]:
    cells = (it.cell_contents for it in function.__closure__ or ())
    inner = (it for it in cells if type(it) is types.FunctionType)
    return {name for it in (function, *inner) for name in it.__code__.co_names}


def _is_called(owner: str, name: str, is_traced: bool) -> bool:
    """Whether the sources of the tracer or of Inductor name a public function."""
    if name.startswith("__"):
        return True
    last = owner.rpartition(".")[2]
    before = {"Tensor": "", "functional": r"\b(F|functional|torch)"}.get(last, rf"\b{last}")
    return _mentions(rf"{before}\.{name}\b", is_traced)


@functools.cache
def _mentions(pattern: str, is_traced: bool) -> bool:
    """The pattern ends with a word, which is far quicker to look for."""
    word, search = re.findall(r"\w+", pattern.removesuffix(r"\b"))[-1], re.compile(pattern).search
    texts = (text for is_early, text in _sources() if is_traced or not is_early)
    # Comments and strings do not count.
    trees = (ast.parse(text) for text in texts if word in text and search(text))
    nodes = (it for tree in trees for it in ast.walk(tree))
    named = (it for it in nodes if isinstance(it, ast.Subscript) or getattr(it, "attr", "") == word)
    return any(search(ast.unparse(it)) for it in named)


@functools.cache
def _sources() -> list[tuple[bool, str]]:
    """Each file's text, and whether it has run by the time that Inductor has a graph."""
    root = os.path.dirname(str(sys.modules["torch"].__file__))
    paths = ((it, path) for it in _TRACING_SOURCES.split() for path in Path(root, it).rglob("*.py"))
    return [
        (folder != "_inductor" or bool(_BEFORE_INDUCTOR.search(path.name)), path.read_text("utf-8"))
        for folder, path in paths
    ]
