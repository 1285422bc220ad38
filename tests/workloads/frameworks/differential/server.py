"""Imports a framework once, and runs each case that `compare.py` sends in a fork with a new home."""

import gc
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import kinds

framework, folder, shared = sys.argv[1:]
LIMIT_SECONDS = 300

replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
os.environ |= {"HOME": folder, "TMPDIR": shared}
tempfile.tempdir = None
programs = import_module(f"{framework}_programs")
programs.prepare(Path(folder))
# A collection would have each fork copy all its memory.
gc.disable()
# A hit need not repeat what a compiler has warned of.
warnings.simplefilter("ignore")


def run(case, home):
    os.environ["HOME"] = str(home)
    os.chdir(home / "work")
    for stream in (1, 2):
        os.dup2(os.open(home / "printed", os.O_WRONLY | os.O_APPEND), stream)
    signal.alarm(LIMIT_SECONDS)
    try:
        seen = programs.run(home=home, **case)
    except Exception as error:
        # torch wraps an error by where it was raised, and its own cache can raise it earlier.
        error = getattr(error, "inner_exception", error)
        # The salt is in the program's name.
        message = re.sub(r"(program|kernel)_[\d_]*", "", str(error))
        seen = {"error": f"{type(error).__name__}: {message[:160]}"}
    sys.stdout.flush()
    sys.stderr.flush()
    (home / "reply").write_text(json.dumps({"seen": seen, "compiles": kinds.compiles()}))


def serve(case):
    home = Path(tempfile.mkdtemp(dir=folder))
    (home / "work").mkdir()
    (home / "printed").touch()
    if not (child := os.fork()):
        try:
            run(case, home)
        finally:
            os._exit(0)
    status = os.waitpid(child, 0)[1]
    reply = {"seen": {"error": f"it ended with the status {status}"}, "compiles": 0}
    if status:
        print(case, (home / "printed").read_text()[-300:], file=sys.stderr)
    if (home / "reply").exists():
        reply = json.loads((home / "reply").read_text())
        reply["seen"]["prints"] = (home / "printed").stat().st_size > 0
        reply["seen"]["writes"] = any(it.is_file() for it in (home / "work").rglob("*"))
    if "VERBOSE" in os.environ:
        print(case, reply, (home / "printed").read_text()[-2000:], file=sys.stderr)
    shutil.rmtree(home)
    return reply


for line in sys.stdin:
    case = json.loads(line)
    print(json.dumps(serve(case) if case else kinds.listed()), file=replies, flush=True)
