"""What vLLM's keys take to be the same on one machine."""

from __future__ import annotations

import functools
import sys
import types
from importlib import metadata

from .. import _key
from .._origin import Origin
from .._survey import Survey

_PLUGIN_GROUPS = ("vllm.general_plugins", "vllm.platform_plugins")

# The rest of vLLM is traced, so its changes show in the guards or in the graph.
_COMPILER = Survey(
    Origin("vllm torch triton sympy numpy typing_extensions pydantic pydantic_core"),
    r"vllm\.(compilation|ir)(\..*)?",
    counted=r".*\.compile",
)


@functools.cache
def installation() -> list[str]:
    plugins = (it for group in _PLUGIN_GROUPS for it in metadata.entry_points().select(group=group))  # type: ignore[attr-defined,unused-ignore]
    packages = {"vllm", *(it.module.partition(".")[0] for it in plugins)}
    return [f"vLLM {sys.modules['vllm'].__version__}", *map(_key.package, sorted(packages))]


def compiler() -> list[str]:
    """It refuses a replaced pass, unless that names nothing and so is all in its bytecode."""
    lines = list(installation())
    for change in _COMPILER.findings().modifications:
        function = change.value
        if type(function) is not types.FunctionType:
            raise change.bypass()
        code = function.__code__
        if (
            code.co_names
            or code.co_freevars
            or function.__defaults__
            or not all(map(_key.is_plain, code.co_consts))
        ):
            raise change.bypass()
        lines.append(
            f"{change.owner}.{change.key} #{_key.digest(code.co_code, repr(code.co_consts))}"
        )
    return lines
