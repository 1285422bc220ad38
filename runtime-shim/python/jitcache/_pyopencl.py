"""jitcache turns pyopencl's own cache off, and the daemon may have ended since."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import socket


def restore_its_cache_without_a_daemon() -> None:
    kind, _, path = os.environ.get("JITCACHE_ENDPOINT", "").partition(":")
    if kind == "unix" and os.environ.get("JITCACHE_SET_PYOPENCL"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as daemon:
            daemon.setblocking(False)
            if daemon.connect_ex(path) in (errno.ENOENT, errno.ECONNREFUSED):
                # This fails while a launcher is starting the daemon.
                with contextlib.suppress(FileNotFoundError):
                    with open(os.path.splitext(path)[0] + ".start") as turn:
                        fcntl.flock(turn, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.environ.pop("PYOPENCL_NO_CACHE", None)
