"""Which operators a compile uses, and whether torch still treats each as it does when installed.

Libraries register operators, lowerings and patterns as they are imported. So an entry lists the
operators that its build met, and only a change to one of those keeps a process from it.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import re
import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

from .. import _key, _origin
from .._origin import Origin
from .._patch import Call, Patcher, Scope
from .._survey import Modification

ORIGIN = Origin(
    "torch functorch torchgen triton sympy mpmath numpy networkx jinja2 typing_extensions"
    " filelock optree opt_einsum z3"
)

OWN_NAMESPACES = {
    *"aten prims inductor mkldnn mkl onednn quantized rngprims profiler fsdp _dtensor".split(),
    *"c10d c10d_functional _c10d_functional _c10d_functional_autograd".split(),
}

# Kernels for these are not run for a dense tensor on a CPU or an NVIDIA GPU.
_OTHER_DEVICES = re.compile("XPU|MPS|HPU|MTIA|XLA|IPU|MAIA|Lazy|PrivateUse|Sparse|Nested|inactive")

_recording: Scope[tuple[set[str], ...]] = Scope()


def hook(patcher: Patcher) -> None:
    patcher.wrap("PatternMatcherPass.apply", "self", _match_patterns)
    tracer = Patcher(patcher.framework, import_module("torch.fx.experimental.proxy_tensor"))
    tracer.wrap("maybe_handle_decomp", "op", _decompose)


@contextlib.contextmanager
def recording(used: set[str]) -> Iterator[None]:
    """Adds the operators that are traced, or are in a graph that patterns are tried on."""
    with _recording.holding((*(_recording.current or ()), used)):
        yield


def _match_patterns(call: Call) -> Any:
    if _recording.current:
        graph = list(call.arguments.arguments.values())[1]
        names = of_nodes(getattr(graph, "graph", graph).nodes)
        for used in _recording.current:
            used |= names
    return call.proceed()


def _decompose(call: Call) -> Any:
    for used in _recording.current or ():
        used.add(name(call["op"]))
    return call.proceed()


def is_operator(thing: object) -> bool:
    kinds = sys.modules["torch"]._ops
    return issubclass(type(thing), (kinds.OperatorBase, kinds.OpOverloadPacket))


def name(target: Any) -> str:
    """An operator's name stands for all its overloads."""
    target = getattr(target, "_overloadpacket", target) if is_operator(target) else target
    if type(target) is sys.modules["torch"]._ops.OpOverloadPacket:
        return str(target._qualified_op_name)
    return str(getattr(target, "__name__", target))


def is_custom(operator: str) -> bool:
    namespace, colons, _ = operator.partition("::")
    return bool(colons) and namespace not in OWN_NAMESPACES


def of_nodes(nodes: Iterable[Any]) -> set[str]:
    """A higher-order operator may be given another as its first argument."""
    calls = [node for node in nodes if node.op in ("call_function", "call_method")]
    given = {node.args[0] for node in calls if node.args and is_operator(node.args[0])}
    return set(map(name, {node.target for node in calls} | given))


def dispatched() -> set[str]:
    """All that this process has run on fake tensors, also within C++'s composite operators."""
    return set(map(name, list(sys.modules["torch"]._ops.get_cached_ops())))


def implementations(used: Iterable[str], table: dict[Any, Any]) -> dict[str, str]:
    """Which of torch's own functions a table has for each operator."""
    found: dict[str, set[str]] = {it: set() for it in used}
    for operator, function in list(table.items()):
        if name(operator) in found:
            # A fallback is registered when it is first needed, so it is the same as nothing.
            is_fallback = (
                getattr(getattr(function, "__wrapped__", None), "__name__", "") == "handler"
            )
            if not is_fallback:
                found[name(operator)].add(f"{operator} {_origin.name(function)}")
    return {it: _key.digest(*sorted(functions))[:8] for it, functions in found.items()}


def in_table(label: str, table: dict[Any, Any], used: set[str]) -> Iterator[Modification]:
    for operator, function in list(table.items()):
        if name(operator) in used and (code := ORIGIN.foreign(function)):
            yield Modification(label, operator, code)


def overrides(used: Iterable[str]) -> Iterator[Modification]:
    """The kernels that others have given torch's own operators, in Python or in C++."""
    torch = sys.modules["torch"]
    fakes = torch._library.simple_registry.singleton._data
    for operator in sorted(it for it in used if "::" in it and not is_custom(it)):
        for overload in overloads(operator):
            for key, file in _kernels(overload.name()):
                if not _is_own_kernel(operator, key, file):
                    yield Modification(str(overload), key, file)
            rules = [*overload.py_kernels.items(), *overload.python_key_table.items()]
            if entry := fakes.get(overload.name()):
                rules += [("fake", getattr(entry.fake_impl.kernel, "func", None))]
            for key, function in rules:
                # A rule for a mode or a tensor class of another's is run only beside that.
                if not ORIGIN.foreign(key) and (code := _foreign_rule(function)):
                    yield Modification(str(overload), key, code)


_foreign_rule = functools.lru_cache(maxsize=4096)(ORIGIN.foreign)


def overloads(operator: str) -> list[Any]:
    namespace, _, short = operator.partition("::")
    packet = getattr(getattr(sys.modules["torch"].ops, namespace), short, None)
    return [getattr(packet, it) for it in packet.overloads()] if packet else []


def _kernels(overload: str) -> list[tuple[str, str]]:
    return _parse(sys.modules["torch"]._C._dispatch_dump(overload))


@functools.cache
def _parse(dump: str) -> list[tuple[str, str]]:
    found = re.findall(r"(?m)^(?!debug)(.+?): registered at (.+?):\d+", dump)
    return [it for it in found if not _OTHER_DEVICES.search(it[0])]


@functools.cache
def _source_root() -> str:
    """Where torch's C++ was compiled."""
    dump = sys.modules["torch"]._C._dispatch_dump("aten::add.Tensor")
    return str(re.findall(r"debug: registered at (.*?)build/aten/", dump)[0])


def _is_own_kernel(operator: str, key: str, file: str) -> bool:
    if file.endswith((".cpp", ".cu", ".h", ".cc")):
        return file.startswith(_source_root())
    # Older releases name no file, and `torch.library` names itself for its callers. Of the
    # kernels that torch registers in these ways none can be replaced, and aten's are all Meta's.
    if file == "/dev/null" or re.search(r"/torch/(library\.py|_library/)", file):
        return key == "Meta" or not operator.startswith("aten::")
    return ORIGIN.is_own_file(file)


# By identity: each pattern, and where its code is if it is another's.
_patterns: dict[int, tuple[Any, str | None]] = {}


def patterns(used: set[str]) -> Iterator[Modification]:
    """Those of others in Inductor's own passes, if each of their operators is used."""
    for label, entries in _passes():
        for entry in entries:
            if id(entry) not in _patterns:
                _patterns[id(entry)] = entry, ORIGIN.foreign(entry)
            code = _patterns[id(entry)][1]
            if code and all(it & used for it in _choices(entry.pattern)):
                yield Modification(label, "pattern", code)


def _passes() -> Iterator[tuple[str, list[Any]]]:
    kind = import_module("torch._inductor.pattern_matcher").PatternMatcherPass
    names = [it for it in list(sys.modules) if it.startswith("torch._inductor.fx_passes.")]
    for module in names:
        for key, value in list(vars(sys.modules[module]).items()):
            held: Any = list(value.values()) if type(value) is dict else value
            for found in held if type(held) is list else (held,):
                if issubclass(type(found), kind):
                    yield f"{module}.{key}", [it for all in found.patterns.values() for it in all]


def _choices(pattern: Any) -> Iterator[set[str]]:
    """For each call in a pattern, the operators that it may be."""
    seen, waiting = set(), collections.deque([pattern])
    while waiting:
        part = waiting.popleft()
        if id(part) not in seen:
            seen.add(id(part))
            if isinstance(part, (list, tuple)):
                waiting += part
            elif getattr(part, "op", None) in ("call_function", "call_method"):
                if hasattr(part, "fns"):
                    yield set(map(name, part.fns))
                waiting += [*getattr(part, "args", ()), *getattr(part, "kwargs", {}).values()]
                waiting += getattr(part, "outputs", ())
