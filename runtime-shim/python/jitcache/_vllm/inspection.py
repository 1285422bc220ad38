"""What a model's class supports. vLLM starts a Python of its own to find that out."""

from __future__ import annotations

import dataclasses
import json
import pickle
from importlib import import_module, metadata
from typing import Any

from .. import _key
from .._cached import Entry, Miss, cached
from .._key import Bypass, Key
from .._patch import Call, Patcher, Scope
from . import facts

INSPECTION = "vllm/inspection"

_inspecting: Scope[Miss] = Scope()


def hook(patcher: Patcher) -> None:
    patcher.wrap("_LazyRegisteredModel.inspect_model_cls", "self", _inspect, may_have="")
    patcher.wrap("_LazyRegisteredModel._load_modelinfo_from_cache", "self", _load_own)


def _describe(model: Any) -> Key:
    factors = import_module("vllm.envs").compile_factors()
    owner = model.module_name.partition(".")[0]
    if owner == "__main__":
        raise Bypass("custom-code", "the model's class is in the program itself")
    versions = [f"{it} {metadata.version(it)}" for it in ("torch", "transformers")]
    return Key(
        INSPECTION,
        f"{model.module_name}.{model.class_name}",
        [type(import_module("vllm.platforms").current_platform).__name__],
        [*facts.installation(), _key.package(owner), *versions, *_key.python()],
        [],
        [f"variables#{_key.digest(repr(sorted(factors.items())))}"],
        in_own_cache=(model._get_cache_dir() / model._get_cache_filename()).exists(),
    )


def _inspect(call: Call) -> Any:
    def build(miss: Miss) -> Any:
        with _inspecting.holding(miss):
            return call.proceed()

    def capture(found: Any) -> Entry:
        fields = json.dumps(dataclasses.asdict(found), default=str)
        return Entry({"entry": pickle.dumps(found)}, {"fields": fields.encode()})

    return cached(
        INSPECTION,
        lambda: _describe(call["self"]),
        lambda parts: pickle.loads(parts["entry"]),
        build,
        capture,
    )


def _load_own(call: Call) -> Any:
    """Its key is the model's one file."""
    miss = _inspecting.current
    return None if miss and not miss.may_use_own_folder else call.proceed()
