"""Logs each real compile to COUNTER_LOG, and holds it up while the file COUNTER_STALL exists."""

import functools
import os
import time
from typing import Any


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
