"""Whether timings were taken on a machine that was too busy to trust them."""

from __future__ import annotations

import time
from pathlib import Path

from ._key import Bypass

_SHARE = 0.25
_LEAST_SECONDS = 0.25


def _queued_seconds() -> float:
    """How long this thread has waited for a core. Not every kernel tells."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        return 0


class Contention:
    """Made as the timing starts. A launch that comes late is timed as a slow kernel."""

    def __init__(self) -> None:
        self._start, self._queued = time.monotonic(), _queued_seconds()

    def check(self) -> None:
        seconds, queued = time.monotonic() - self._start, _queued_seconds() - self._queued
        if queued > max(_SHARE * seconds, _LEAST_SECONDS):
            raise Bypass("contention", "the timing had to wait for a core")
