"""A new Python with one thread and no GPU context, which forks a worker for each compile.

Its standard input brings the requests, and ends with the program that it works for.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import select
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

_IDLE_SECONDS = 60


def serve(module: str) -> None:
    # Whatever else runs gets the cores first, and keeps its memory longest.
    os.nice(10)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    loaded = import_module(module)
    loaded.prepare()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while select.select([requests], [], [], _IDLE_SECONDS)[0]:
        descriptors = socket.recv_fds(requests, 1, 2)[1]
        if not descriptors:
            return
        if not os.fork():
            try:
                requests.close()
                _work(loaded.work, *descriptors)
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _work(work: Callable[[bytes], object], line: int, file: int) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.set_inheritable(line, False)
    # When the other end closes, the kernel kills this process and its compilers.
    fcntl.fcntl(line, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(line, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(line, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([line], [], [], 0)[0]:
        return
    with open(file, "r+b") as exchange:
        exchange.seek(0)
        environment, folder, request = pickle.load(exchange)
        os.environ.clear()
        # The result is stored whole, so its compilers' steps need no entries.
        os.environ.update(environment, JITCACHE_DISABLE="1")
        os.chdir(folder)
        result = work(request)
        exchange.seek(0)
        pickle.dump(result, exchange)
    os.write(line, b"1")


def prints(run: Callable[[], object]) -> bool:
    """Runs it, and says whether it or a compiler wrote anything that a user would have seen."""
    with tempfile.TemporaryFile() as printed:
        for stream in sys.stdout, sys.stderr:
            stream.flush()
            os.dup2(printed.fileno(), stream.fileno())
        run()
        for stream in sys.stdout, sys.stderr:
            stream.flush()
        return os.fstat(printed.fileno()).st_size > 0
