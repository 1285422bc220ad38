"""The host modules that Triton compiles: its launchers, and those of its users."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import _host, _key
from .._cached import Miss, bypassed, shielded
from .._key import Bypass
from .._patch import Call, Patcher, Scope
from . import facts, folder

LAUNCHER = "triton/launcher"

_building: Scope[Call] = Scope()
# The module that Triton's folder has. Its key there lacks the flags, headers and libraries.
_in_folder: Scope[list[str]] = Scope()


def hook(patcher: Patcher) -> None:
    patcher.wrap("_build", "name src srcdir", _build)
    patcher.intercept("subprocess", "check_call", _run)
    for name in list(vars(patcher.module)):
        if name.startswith("compile_module_from_"):
            patcher.wrap(name, "", _compile)


def _compile(call: Call) -> Any:
    paths: list[str] = []

    def manager(asked: Call) -> Any:
        def pass_over(name: str) -> None:
            paths.extend(filter(None, [get_file(name)]))

        found = asked.proceed()
        with shielded(LAUNCHER):
            folder.check_writable()
            if not folder.is_remote() and not facts.knobs().build.impl:
                get_file, found.get_file = found.get_file, pass_over
        return found

    with folder.managed_by(manager), _in_folder.holding(paths):
        return call.proceed()


def _build(call: Call) -> Any:
    if facts.knobs().build.impl:
        bypassed(LAUNCHER, Bypass("custom-code", "triton.knobs.build.impl is set"))
    with _building.holding(call):
        return call.proceed()


def _has_own_folder(source: str, output_folder: str) -> bool:
    """Newer releases put the source into a second temporary folder, and leave the first empty."""
    folder = os.path.dirname(source)
    are_siblings = os.path.dirname(folder) == os.path.dirname(output_folder)
    return are_siblings and len(os.listdir(folder)) == 1 and not os.listdir(output_folder)


def _run(real: Callable[..., Any], arguments: list[Any], **options: Any) -> Any:
    call, command = _building.current, None
    with shielded(LAUNCHER):
        if call and set(options) <= {"stdout"}:
            words, source = list(map(str, arguments)), str(call["src"])
            names = {source: f"{Path(source).name}#{_key.digest(Path(source).read_bytes())}"}
            output = words[words.index("-o") + 1]
            place = call["srcdir"]
            if _has_own_folder(source, place):
                words, place = [it for it in words if it != f"-I{place}"], os.path.dirname(source)
            command = _host.Command(LAUNCHER, call["name"], words, output, place, names)
    if command is None:
        return real(arguments, **options)

    def otherwise(miss: Miss) -> None:
        if miss.may_use_own_folder and _in_folder.current:
            shutil.copyfile(_in_folder.current[0], command.output)
        else:
            real(arguments, **options)

    _host.run(command, otherwise)
    return 0
