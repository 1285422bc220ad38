"""All that Dynamo read while it traced a model, and whether another process would read the same.

Dynamo notes each such thing in a guard, as an expression like `L['self'].layers[0].scale`. vLLM
drops the guards. We keep their expressions, each with a text for its value in any process.
"""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import inspect
import json
import marshal
import re
import sys
import types
import zlib
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from .. import _key, _origin
from .._key import Bypass
from .._library import Parts
from .._torch import operators
from .._torch.operators import ORIGIN

_TYPE_ONLY = {"TYPE_MATCH", "FAKE_SCRIPT_TYPE_MATCH"}
_LENGTH_ONLY = {"SEQUENCE_LENGTH", "BUILTIN_LENGTH"}
# Dynamo does not guard these, though it traces what they hold.
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
# A compile leaves marks on how torch keeps a setting, so only its value counts.
_SETTING = re.compile(
    r"(?:type\()?(G\['(?:torch|__import_torch(?:_dot_\w+)?)'\][\w.]*\.config)"
    r"\._config\['(\w+)'\][\w.()]*"
)


def _question(guard: Any) -> str | None:
    """An expression for what the guard is about. The process's own state is in the key."""
    kind, source = guard.create_fn_name(), re.sub(r"(__builtins_dict__)_\w+", r"\1", guard.name)
    given = getattr(guard.create_fn, "keywords", {})
    if not source:
        return None
    if setting := _SETTING.fullmatch(source):
        return ".".join(setting.groups())
    if kind == "HASATTR":
        return f"hasattr({source}, {given['attr']!r})"
    if kind == "NOT_PRESENT_IN_GENERIC_DICT":
        return f"{given['attr']!r} in vars({source})"
    if "CONTAINS" in kind and _key.is_plain(given.get("key", guard)):
        return f"{given['key']!r} in {source}"
    if kind == "DUPLICATE_INPUT":
        return f"{source} is {given['source_b'].name}"
    if kind in _LENGTH_ONLY:
        return f"(type({source}), len({source}))"
    return f"type({source})" if kind in _TYPE_ONLY else source


class _Globals:
    """Without what Dynamo has put among them, which a process that has not traced would lack."""

    def __init__(self, own: dict[str, Any]) -> None:
        self._own = own

    def __getitem__(self, name: str) -> Any:
        if name.startswith("__import_"):
            return import_module(name.removeprefix("__import_").replace("_dot_", "."))
        if name == "__builtins_dict__":
            return vars(builtins)
        if re.match(r"_+(\d|unnamed)", name):
            raise KeyError(name)
        return self._own[name]


class Scope:
    """A call of the model's `forward`."""

    def __init__(self, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        function = forward.__func__
        bound = inspect.signature(function, follow_wrapped=False).bind(
            forward.__self__, *args, **kwargs
        )
        bound.apply_defaults()
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())
        self._names = {
            **import_module("torch._dynamo.guards")._get_closure_vars(),
            "L": {**{name: it.cell_contents for name, it in cells}, **bound.arguments},
            "G": _Globals(function.__globals__),
        }

    def record(self, guards: Iterable[Any]) -> Parts:
        questions = sorted(set(filter(None, map(_question, guards))), key=lambda it: (len(it), it))
        lambdas = ",".join(f"lambda:{it}" for it in questions)
        code = compile(f"[{lambdas}]", "<guards>", "eval")
        answers = self._answers(code)
        for question, answer in zip(questions, answers):
            if answer.startswith("!"):
                raise Bypass("custom-code", f"the model depends on {question}: {answer[1:]}")
        texts = json.dumps([questions, answers]).encode()
        return {"guards": zlib.compress(marshal.dumps(code), 1), "answers": zlib.compress(texts, 1)}

    def difference(self, parts: Parts) -> str | None:
        """The first thing that is not as it was, with its value here."""
        questions, theirs = json.loads(zlib.decompress(parts["answers"]))
        ours = self._answers(marshal.loads(zlib.decompress(parts["guards"])))
        return next((it[0] + it[1] for it in zip(questions, ours, theirs) if it[1] != it[2]), None)

    def _answers(self, code: types.CodeType) -> list[str]:
        values, answers = _Values(), []
        for ask in eval(code, dict(self._names)):
            try:
                answers.append(_key.setting("", values.of(ask())))
            except Bypass as refused:
                answers.append(f"!{refused.detail}")
            except Exception as error:
                answers.append(f"!{type(error).__name__}")
        return answers


class _Values:
    def __init__(self) -> None:
        # By identity: each object, which this keeps alive, and its text.
        self._known: dict[int, tuple[Any, str]] = {}
        self._tensors: dict[int, int] = {}

    def of(self, value: Any) -> str:
        kind = type(value)
        if _key.is_plain(value):
            return repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, kind.__name__
            self._known[id(value)] = value, self._spell(value, kind)
        return self._known[id(value)][1]

    def _spell(self, value: Any, kind: type) -> str:
        """What Dynamo reads inside an object has guards of its own."""
        torch = sys.modules["torch"]
        if issubclass(kind, torch.Tensor):
            # Its number shows whether two names are one tensor, as tied weights are.
            layout = [value.dtype, value.device, value.shape, value.stride(), value.requires_grad]
            return (
                f"{self.of(kind)}{layout} {self._tensors.setdefault(id(value), len(self._tensors))}"
            )
        if issubclass(kind, (list, tuple, collections.deque)):
            return f"{kind.__name__}({','.join(map(self.of, value))})"
        if issubclass(kind, (set, frozenset)):
            return f"{{{','.join(sorted(map(self.of, value)))}}}"
        if issubclass(kind, (dict, types.MappingProxyType)):
            return f"keys({','.join(map(self.of, value))})"
        if issubclass(
            kind, (enum.Enum, slice, range, torch.dtype, torch.device, torch.layout, re.Pattern)
        ):
            return repr(value)
        if issubclass(kind, type):
            return self._class(value)
        if kind is types.ModuleType:
            return str(value.__name__)
        if operators.is_operator(value):
            return _operator(value)
        if kind is types.CodeType:
            return _code(value)
        if kind is types.FunctionType:
            defaults = [value.__defaults__, [*(value.__kwdefaults__ or {}).items()]]
            if getattr(value, "_dynamo_marked_constant", False) and not _is_counted(
                value.__module__
            ):
                raise Bypass(
                    "custom-code", f"{value.__qualname__} is run once, and taken for a constant"
                )
            return _key.digest(_code(value.__code__), self.of(defaults))
        if kind in (types.MethodType, staticmethod, classmethod):
            return self.of(value.__func__)
        if kind is property:
            return self.of(value.fget)
        if kind is functools.partial:
            return self.of([value.func, value.args, [*value.keywords.items()]])
        if issubclass(kind, torch.nn.Module):
            return self.of([kind, *([*vars(value).get(it, {}).values()] for it in _HOOKS)])
        if kind.__module__.startswith("triton.runtime"):
            inner = value.fn if hasattr(value, "base_fn") or hasattr(value, "values") else None
            return self.of(
                [str(it) for it in getattr(value, "configs", ())] + [inner or value.cache_key]
            )
        if kind.__module__ == "numpy":
            return _key.digest(repr(value), value.tobytes() if hasattr(value, "tobytes") else "")
        name = (
            getattr(value, "__qualname__", "")
            if kind.__module__ in ("builtins", "functools")
            else ""
        )
        return f"{self.of(kind)} {name}"

    def _class(self, kind: type) -> str:
        """Dynamo takes a class's methods for granted once it has guarded the class."""
        facts = [f"{kind.__module__}.{kind.__qualname__}", *map(self.of, kind.__bases__)]
        for name, member in list(vars(kind).items()):
            is_code = type(member) in (types.FunctionType, staticmethod, classmethod, property)
            if is_code and (ORIGIN.foreign(member) or not ORIGIN.is_own_module(kind.__module__)):
                facts += [name, self.of(member)]
        return _key.digest(*facts)


def _is_counted(module: str) -> bool:
    """Whether the key has its whole package."""
    return module.partition(".")[0] == "vllm" or bool(ORIGIN.is_own_module(module))


@functools.cache
def _code(code: types.CodeType) -> str:
    constants = (
        _code(it) if type(it) is types.CodeType else _key.text(it, repr) for it in code.co_consts
    )
    return _key.digest(
        code.co_code, repr([code.co_name, code.co_names, code.co_varnames]), *constants
    )


def _operator(operator: Any) -> str:
    """A custom one's fake implementation is run, not traced, so its whole package counts."""
    name, facts = operators.name(operator), [str(operator)]
    if operators.is_custom(name):
        fakes = sys.modules["torch"]._library.simple_registry.singleton._data
        for overload in operators.overloads(name):
            facts.append(f"{overload._schema} {overload.tags}")
            fake = fakes[overload.name()].fake_impl.kernel if overload.name() in fakes else None
            facts += sorted(
                set(map(_key.package, _origin.packages(getattr(fake, "func", None), ORIGIN)))
            )
    return _key.digest(*facts)
