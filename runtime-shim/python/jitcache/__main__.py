"""For `jitcache doctor`: prints as JSON which frameworks this Python has, and whether they fit."""

from __future__ import annotations

import json
import signal
from importlib import import_module, util

from . import _patch, _start
from ._frameworks import FRAMEWORKS, Framework

LIMIT_SECONDS = 120


def check(framework: Framework) -> dict[str, str | None]:
    version = problem = None
    try:
        version = _patch.version_of(framework)
        _patch.check_version(framework, version)
        for module in framework.hooks:
            import_module(module)
    except Exception as error:
        problem = f"{framework.name} {version} is left alone: {error}"
    return {"name": framework.name, "version": version, "problem": framework.left_alone or problem}


signal.alarm(LIMIT_SECONDS)
_start()
print("\n" + json.dumps([check(it) for it in FRAMEWORKS if util.find_spec(it.package)]))
