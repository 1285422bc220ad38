"""mishaps.py JITCACHE ROUNDS: tunes again and again, each time with one seeded mishap.

Every round is a fork of one Python under jitcache, which spares the imports.
"""

import collections
import contextlib
import io
import json
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

MISHAPS = ("worker", "server", "interrupt", "program", "fork", "memory")


def helpers(mark: str) -> list[int]:
    """Of one round. The server comes first."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_helper = b"_ahead.server" in (process / "cmdline").read_bytes()
            if (
                is_helper
                and f"ROUND={mark}\0".encode() in (process / "environ").read_bytes()
            ):
                found.append(int(process.name))
    return sorted(found, key=is_leader)


def is_leader(process: int) -> bool:
    with contextlib.suppress(OSError):
        return os.getpgid(process) == process
    return True


def tune(mark: str, mishap: str, report: int) -> None:
    import tuned

    os.environ["ROUND"] = mark
    if mishap == "fork":
        threading.Thread(target=tuned.fork_now_and_then, daemon=True).start()
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            tuned.main()
    except KeyboardInterrupt:
        printed = io.StringIO("interrupted")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.write(report, printed.getvalue().encode())


def strike(mishap: str, program: int, mark: str, chance: random.Random) -> bool:
    """Whether it came in time."""
    deadline = time.monotonic() + 5
    while len(found := helpers(mark)) < 2:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    time.sleep(chance.random() * 0.05)
    with contextlib.suppress(ProcessLookupError):
        if mishap == "memory":
            for each in found:
                resource.prlimit(each, resource.RLIMIT_AS, (1 << 20, 1 << 20))
        elif mishap == "interrupt":
            os.kill(program, signal.SIGINT)
        elif mishap != "fork":
            victim = {"worker": found[-1], "server": found[0], "program": program}[
                mishap
            ]
            os.kill(victim, signal.SIGKILL)
        return True
    return False


def play(number: int, mishap: str | None) -> tuple[str, bool]:
    mark, (reading, writing) = f"{os.getpid()}-{number}", os.pipe()
    if not (program := os.fork()):
        try:
            signal.alarm(120)
            os.environ["JITCACHE_JOBS"] = "2" if mishap else "0"
            tune(mark, mishap, writing)
        finally:
            os._exit(0)
    os.close(writing)
    has_struck = bool(mishap) and strike(mishap, program, mark, random.Random(number))
    assert os.waitpid(program, 0)[1] != signal.SIGALRM, f"round {number} hangs"
    with open(reading) as report:
        printed = report.read()
    deadline = time.monotonic() + 30
    while helpers(mark):
        assert time.monotonic() < deadline, f"round {number} leaves {helpers(mark)}"
        time.sleep(0.02)
    return printed, has_struck


def main(rounds: int) -> None:
    import tuned

    tuned.use_made_up_driver()
    sys.argv.append("every")
    expected, struck = play(-1, None)[0], collections.Counter()
    assert expected.startswith("{'BLOCK': 64}"), expected
    for number in range(rounds):
        mishap = MISHAPS[number % len(MISHAPS)]
        printed, has_struck = play(number, mishap)
        ended = {"interrupt": ("interrupted", ""), "program": ("",)}.get(mishap, ())
        assert printed in (expected, *ended), f"round {number}, {mishap}: {printed}"
        struck[mishap] += has_struck
    assert all(struck.values()), struck
    print(json.dumps({"rounds": rounds, "struck": struck}))


if __name__ == "__main__":
    if "JITCACHE_MODE" in os.environ:
        main(int(sys.argv[2]))
    else:
        command = [sys.argv[1], "run", "--rebuild", "--", sys.executable, *sys.argv]
        sys.exit(
            subprocess.run(command, env={**os.environ, "CANDIDATES": "3"}).returncode
        )
