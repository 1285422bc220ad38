"""A framework's C or C++ compiler. It is observed as a command is, so no source is scanned."""

from __future__ import annotations

import dataclasses
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from . import _elf, _key
from ._cached import Entry, Miss, cached
from ._key import Bypass, Key
from ._library import Parts

# The stub, for a process that was not started under it.
PRELOAD = "JITCACHE_COMPILER_PRELOAD"


@dataclasses.dataclass
class Run:
    """One observed run of a compiler."""

    program: str
    working_folder: str
    log: bytes
    printed: bytes


@dataclasses.dataclass
class Command:
    backend: str
    # Names the code, for `why`.
    name: str
    arguments: list[str]
    output: str
    # It holds the source, and other readers have it elsewhere.
    folder: str
    # The arguments that name files in `folder`, each with what stands for it in the key.
    names: dict[str, str]
    # Whether it runs in an empty folder, and its messages are dropped.
    is_apart: bool = False


def _environment() -> dict[str, str]:
    preloaded = os.environ.get("LD_PRELOAD", "")
    if "libjitcache-preload" in preloaded:
        return dict(os.environ)
    if PRELOAD not in os.environ:
        raise Bypass("unobserved", "jitcache's stub is not in LD_PRELOAD")
    return {**os.environ, "LD_PRELOAD": f"{os.environ[PRELOAD]}:{preloaded}".rstrip(":")}


def _program(arguments: list[str]) -> str:
    return os.path.abspath(shutil.which(arguments[0]) or arguments[0])


def observe(arguments: list[str], working_folder: str) -> Run:
    """Raises if the compiler fails."""
    with tempfile.NamedTemporaryFile(prefix="jitcache-tree-") as log:
        ran = subprocess.run(
            arguments,
            cwd=working_folder,
            env={**_environment(), "JITCACHE_TREE": log.name},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            check=True,
        )
        return Run(_program(arguments), working_folder, Path(log.name).read_bytes(), ran.stderr)


def _write(path: str, content: bytes) -> None:
    """Nobody loads half a file."""
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as scratch:
        Path(scratch, "whole").write_bytes(content)
        os.replace(Path(scratch, "whole"), path)


def describe(command: Command) -> Key:
    """The files and variables that the compiler reads are in the entry, and not here."""
    _environment()
    names = {**command.names, command.output: "<output>", f"-I{command.folder}": "-I<folder>"}
    options = [names.get(it, it) for it in command.arguments[1:]]
    compiler = [_program(command.arguments)]
    # -march=native can come from a file of options or of specs too.
    return Key(command.backend, command.name, [], compiler, options, is_for_this_cpu=True)


def run(
    command: Command,
    otherwise: Callable[[Miss], None],
    precompile: Callable[[], tuple[str, Run] | None] = lambda: None,
) -> None:
    """Leaves the command's output in its place.

    `otherwise` is the framework's own way to do that, which also reports an error in the source.
    `precompile` makes a header to include first, and returns it with a run that read the same.
    """
    with tempfile.TemporaryDirectory(prefix="jitcache-") as scratch:

        def load(parts: Parts) -> None:
            _write(command.output, parts["library"])
            if parts["messages"] and not command.is_apart:
                folder = os.fsencode(command.folder)
                os.write(2, parts["messages"].replace(b"\0", folder))

        def build(miss: Miss) -> None:
            if miss.will_store:
                try:
                    made.append(_compile(command, scratch, precompile()))
                    return load(made[0].parts)
                except (OSError, subprocess.CalledProcessError):
                    otherwise(miss)
                    return miss.bypass("unobserved", "the compiler fails when it is observed")
            otherwise(miss)

        made: list[Entry] = []
        place = [os.fsencode(it) for it in (_program(command.arguments), command.folder)]
        cached(
            command.backend,
            lambda: describe(command),
            load,
            build,
            lambda _: made[0],
            command=place,
        )


def _compile(command: Command, scratch: str, header: tuple[str, Run] | None) -> Entry:
    output = os.path.join(scratch, os.path.basename(command.output))
    arguments = [output if it == command.output else it for it in command.arguments]
    # So that `__FILE__` is the same in every home.
    arguments.append(f"-fmacro-prefix-map={command.folder}=.")
    if header:
        arguments[1:1] = ["-include", header[0]]
    ran = observe(arguments, scratch if command.is_apart else os.getcwd())
    library, folder = Path(output).read_bytes(), os.fsencode(command.folder)
    loaded = _elf.loaded(library)
    ignored = [scratch, *([os.path.dirname(header[0]), header[1].working_folder] if header else [])]
    commands = []
    for at, each in enumerate([ran, *(header[1:] if header else ())]):
        log = Path(scratch, f"{at}.log")
        log.write_bytes(each.log)
        paths = {"log": log, "program": each.program, "working_folder": each.working_folder}
        commands.append(
            {name: os.fsencode(path) for name, path in paths.items()}
            | {"ignored": list(map(os.fsencode, ignored)), "folder": folder}
            | {"names_folder": any(folder in section for section in loaded)}
        )
    messages = b"" if command.is_apart else ran.printed.replace(b"\0", b"").replace(folder, b"\0")
    stable = {"code and data": _key.digest(*loaded).encode()}
    return Entry({"library": library, "messages": messages}, stable, commands)
