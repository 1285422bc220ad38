"""Logs each real compile to COUNTER_LOG, and holds it up while the file COUNTER_STALL exists."""

import atexit
import functools
import gc
import os
import sys
import time
from typing import Any

# Or a fifth of each short process goes into walking the frameworks' objects. Benchmarks keep that.
if "COUNTER_RARE_GC" in os.environ:
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def compiled(kind: str) -> None:
    with open(os.environ["COUNTER_LOG"], "a") as log:
        log.write(kind + "\n")
    while os.path.exists(os.environ.get("COUNTER_STALL", "")):
        time.sleep(0.05)


def count_calls(owner: Any, name: str, kind: str) -> None:
    real = getattr(owner, name)

    @functools.wraps(real)
    def counted(*args: Any, **kwargs: Any) -> Any:
        compiled(kind)
        return real(*args, **kwargs)

    setattr(owner, name, counted)


def _count_host_compilers(event: str, details: tuple) -> None:
    """Only a compiler that is no script can be observed, so none stands in for these."""
    if event == "subprocess.Popen" and "-o" in details[1] and "-E" not in details[1]:
        name = os.path.basename(details[1][0])
        if name in ("gcc", "g++"):
            compiled(name)


sys.addaudithook(_count_host_compilers)
