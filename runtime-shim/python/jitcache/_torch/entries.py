"""What the entries of graphs hold, and whether one fits this process.

One key can have several entries, whose guards admit different shapes or processors. They are
numbered, and a lookup goes through the numbers until the guards hold or there is no entry.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from .. import _key
from .._cached import Entry
from .._key import Bypass, Key
from .._library import Parts
from . import cpp, operators, settings
from .modifications import Changes

_MAX_VARIANTS = 32

# With these, timings choose among codes that are all right.
_BENCHMARKS = ("max_autotune", "max_autotune_gemm", "benchmark_fusion", "benchmark_combo_kernel")


def variants(key: Key) -> Iterator[Key]:
    yield key
    for number in range(1, _MAX_VARIANTS):
        yield key.with_options(f"failed-guards={number}")


def lowerings() -> dict[Any, Any]:
    return import_module("torch._inductor.lowering").lowerings  # type: ignore[no-any-return]


def _check(changes: Changes, used: set[str], table: dict[Any, Any]) -> None:
    changes.check(used)
    tables = [("the table of operators", table)]
    if dtensor := sys.modules.get("torch.distributed.tensor") if changes.is_traced else None:
        dispatcher = dtensor.DTensor._op_dispatcher
        for owner in (dispatcher, dispatcher.sharding_propagator):
            tables += [(f"DTensor's {name}", it) for name, it in vars(owner).items()]
    for label, found in tables:
        for modification in operators.in_table(label, found, used) if type(found) is dict else ():
            raise modification.bypass()


def fits(
    parts: Parts, changes: Changes, table: dict[Any, Any], holds: Callable[[str], Any]
) -> bool:
    """`table` has the lowerings or the decompositions, and `holds` judges the guards on shapes."""
    listed = json.loads(parts["operators"])
    _check(changes, set(listed), table)
    return (
        listed == operators.implementations(listed, table)
        and ("vectors" not in parts or parts["vectors"].decode() == cpp.instruction_set())
        and bool(holds(parts["guards"].decode()))
    )


class Guards:
    """A hit installs only the guards on its inputs' sizes. A build must have made no others."""

    def __init__(self, inputs: list[Any]) -> None:
        torch = sys.modules["torch"]
        context = torch._guards.TracingContext.try_get()
        self._shapes = context and context.fake_mode and context.fake_mode.shape_env
        if not self._shapes:
            raise Bypass("not-served", "the graph is compiled without torch's guards")
        sizes = (it.node.expr for it in inputs if isinstance(it, torch.SymInt))
        self._symbols = {it for it in sizes if it.is_Symbol}
        self._aliases = context.guards_context.aotautograd_guards
        self._before = len(self._shapes.guards), len(self._aliases)

    def check(self) -> None:
        if len(self._aliases) > self._before[1]:
            raise Bypass("custom-code", "the graph relies on how its inputs overlap")
        for guard in self._shapes.guards[self._before[0] :]:
            if not guard.expr.free_symbols <= self._symbols:
                raise Bypass("custom-code", f"the graph relies on a number: {guard.expr}")


def _parts(saved: Any, content: bytes, used: set[str], changes: Changes, table: Any) -> Parts:
    _check(changes, used, table)
    listed = json.dumps(operators.implementations(sorted(used), table))
    guards = saved.guards_expr or ""
    return {"entry": content, "guards": guards.encode(), "operators": listed.encode()}


def bare(code: str) -> bytes:
    """Comments hold paths, and number the graphs in the order of this process."""
    return _key.digest(re.sub(r"(?m)^\s*((#\s|//).*)?\n", "", code)).encode()


def of_compiled(saved: Any, content: bytes, used: set[str], sizes: list[int]) -> Entry:
    parts = _parts(saved, content, used, Changes(is_traced=False), lowerings())
    code = re.sub(r"(?m)^\s*(#\s|//).*\n", "", saved.source_code)
    folder = import_module("torch._inductor.runtime.runtime_utils").cache_dir()
    if folder in code:
        raise Bypass("holds-a-path", f"the compiled graph loads files from {folder}")
    if re.search(r"cpp_pybinding|async_compile\.cpp|CppWrapperCodeCache", code):
        parts["vectors"] = cpp.instruction_set().encode()
    stable = {"optimized graph": bare(saved.inductor_post_grad_graph_str)}
    if not any(settings.at(f"_inductor.config.{it}") for it in _BENCHMARKS):
        # The sizes that are seen first rightly change the code.
        stable[f"code for the sizes {sizes}" if sizes else "code"] = bare(code)
    return Entry(parts, stable, holds_builds=True)


def of_traced(saved: Any, content: bytes, used: set[str], decompositions: dict[Any, Any]) -> Entry:
    used = used | operators.dispatched()
    parts = _parts(saved, content, used, Changes(is_traced=True), decompositions)
    # The passes that follow may time their choices, and are judged by the compiled graphs.
    graph = saved.aot_joint_graph_str or saved.aot_forward_graph_str or ""
    inputs = [(it.mutates_data, it.mutates_metadata) for it in saved.runtime_metadata.input_info]
    outputs = [(it.output_type.name, it.base_idx) for it in saved.runtime_metadata.output_info]
    stable = {"traced graph": bare(graph), "mutations and aliases": f"{inputs}{outputs}".encode()}
    return Entry(parts, stable, holds_builds=True)
