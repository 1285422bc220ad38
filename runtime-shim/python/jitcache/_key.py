"""Descriptions of builds, and the facts about this machine that go into them."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable

from . import _api
from ._patch import Bypass

# A change to what entries hold, or to how they are used, needs a new number.
FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Build:
    """`why` compares builds of one backend and name, and shows the facts that differ."""

    backend: str
    name: str
    device: str
    compiler: list[str]
    options: list[str]
    environment: list[str] = dataclasses.field(default_factory=list)
    is_for_this_cpu: bool = False

    def lookup(self, **options: bool | int) -> _api.Hit | _api.Ticket:
        return _api.lookup(
            backend=self.backend,
            name=f"{FORMAT} {self.name}",
            device="\n".join([self.device, *(cpu() if self.is_for_this_cpu else ())]),
            is_for_this_cpu=self.is_for_this_cpu,
            compiler="\n".join(self.compiler),
            words=" ".join(self.options),
            environment=" ".join(self.environment),
            **options,
        )

    def local_key(self) -> str:
        """Takes the place of the framework's weaker key in its own cache."""
        facts = (FORMAT, self, cpu() if self.is_for_this_cpu else None)
        return hashlib.sha256(repr(facts).encode(errors="backslashreplace")).hexdigest()


def digest(*facts: str | bytes) -> str:
    hasher = hashlib.sha256()
    for fact in facts:
        data = fact.encode(errors="backslashreplace") if isinstance(fact, str) else fact
        hasher.update(b"%d:%b" % (len(data), data))
    return hasher.hexdigest()[:32]


def word(name: object, value: object) -> str:
    return f"{name}={value}".replace(" ", "")


def is_plain(value: object) -> bool:
    """Whether its text is the same in every process."""
    return value is None or isinstance(value, (bool, int, float, str))


def files(label: str, paths: Iterable[str]) -> str:
    """A line that identifies programs or libraries, wherever they are."""
    identities = sorted(_api.identify_file(path) for path in paths)
    if not identities:
        raise Bypass("unknown-compiler", f"{label} was not found")
    return f"{label} #{digest(*identities)}"


# Places, threads and logs change no code. The tools at a *_PATH are identified by their content.
_HARMLESS = re.compile(r"_(DIR|PATH|HOME|COMPILE_THREADS)$|_(CACHE|REDIS|PRINT|WORKER|LOG)(_|$)")


def variables(*prefixes: str) -> list[str]:
    """All that start so, but for the harmless. A value that could be a secret is hashed."""
    found = (item for item in os.environ.copy().items() if item[0].startswith(prefixes))
    return [
        word(name, value if len(value) <= 8 else "#" + digest(value))
        for name, value in sorted(found)
        if not _HARMLESS.search(name)
    ]


@functools.cache
def cpu() -> list[str]:
    """The model and each instruction set, as the kernel allows them."""
    fields = {}
    with open("/proc/cpuinfo") as lines:
        for line in iter(lines.readline, "\n"):
            if not line:
                break
            name, _, value = line.partition(":")
            fields[name.strip()] = value.strip()
    # x86's other flags are about power, virtualization and mitigations, and vary with the kernel.
    sets = r"avx|amx|apx|s?sse|fma|f16c|bmi|v?aes|v?pclmul|gfni|sha|adx|abm|popcnt|movbe|xop"
    flags = [flag for flag in fields.get("flags", "").split() if re.match(sets, flag)]
    model = (fields.get(name) for name in ("vendor_id", "cpu family", "model", "CPU part"))
    return [" ".join(filter(None, model)), *sorted(flags + fields.get("Features", "").split())]


@functools.cache
def python() -> list[str]:
    """What a pickle or an extension module depends on."""
    abi = sysconfig.get_config_var("SOABI")
    return [
        "Python {}.{}.{} {}".format(*sys.version_info[:3], abi),
        str(os.confstr("CS_GNU_LIBC_VERSION")),
    ]


def host_compiler(command: str, proper: str) -> list[str]:
    """Identifies a C or C++ compiler. GCC's work is done by the program named `proper`."""
    program, *arguments = shlex.split(command)
    path = shutil.which(program)
    if path is None:
        return [f"no {os.path.basename(program)}"]
    searched = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"]
    searched += ["GCC_EXEC_PREFIX", "COMPILER_PATH"]
    paths = [word(name, os.environ[name]) for name in searched if os.environ.get(name)]
    return [*_compiler_at(path, tuple(arguments), proper), *paths]


@functools.cache
def _compiler_at(path: str, arguments: tuple[str, ...], proper: str) -> list[str]:
    def ask(question: str) -> str:
        command, plain = [path, *arguments, question], {**os.environ, "LC_ALL": "C"}
        answer = subprocess.run(command, capture_output=True, env=plain, stdin=subprocess.DEVNULL)
        return os.fsdecode(answer.stdout).partition("\n")[0]

    inner = ask(f"-print-prog-name={proper}")
    programs = [path, *([inner] if os.path.isabs(inner) else [])]
    return [" ".join([ask("--version"), *arguments]), files("host compiler", programs)]


def check_includes(source: bytes, folders: Iterable[str], roots: Iterable[str]) -> None:
    """The key knows the headers under `roots` and the system's by their versions, and no others."""
    known = tuple(os.path.join(os.path.realpath(root), "") for root in roots)
    foreign = [path for path in folders if not (os.path.realpath(path) + "/").startswith(known)]
    for name in map(os.fsdecode, re.findall(rb'^\s*#\s*include\s*[<"]([^>"\n]+)', source, re.M)):
        if os.path.isabs(name) or any(os.path.exists(os.path.join(it, name)) for it in foreign):
            raise Bypass("foreign-header", name)
