"""Starts compiles in the workers of `server.py`. This process never forks for that."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

# The first process ends at once, so the server is no child of the program's.
_BOOT = """
import os, sys
if not os.fork():
    import json
    sys.path[:] = json.loads(sys.argv[2])
    from jitcache._ahead.server import serve
    serve(sys.argv[1])
os._exit(0)
"""

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
# By the module that each has imported.
_servers: dict[str, socket.socket] = {}
_starting = threading.Lock()


def closed_in_forks(opened: socket.socket) -> socket.socket:
    """Or a child of the program's would keep a worker alive, or a slot taken."""
    _sockets.add(opened)
    return opened


def _forget() -> None:
    global _starting
    _starting = threading.Lock()
    _servers.clear()
    for opened in list(_sockets):
        opened.close()


os.register_at_fork(after_in_child=_forget)


def are_possible() -> bool:
    """In a program that embeds Python, `sys.executable` may be that program."""
    program = Path("/proc/self/exe").resolve()
    return program.name.startswith("python") and program == Path(sys.executable).resolve()


def _start_server(module: str) -> socket.socket:
    ours, theirs = map(closed_in_forks, socket.socketpair())
    path = [*map(os.path.abspath, sys.path), str(Path(__file__).parents[2])]
    with theirs:
        subprocess.run(
            [sys.executable, "-S", "-c", _BOOT, module, json.dumps(path)],
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            cwd="/",
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    return ours


def _submit(module: str, descriptors: list[int]) -> None:
    def send() -> None:
        rights = b"".join(it.to_bytes(4, sys.byteorder) for it in descriptors)
        passed = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)]
        _servers[module].sendmsg([b"1"], passed, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)

    with _starting:
        if module in _servers:
            # A server ends when it is idle.
            with contextlib.suppress(ConnectionError):
                return send()
            _servers.pop(module).close()
        _servers[module] = _start_server(module)
        send()


class Worker:
    """Runs `work(request)` of one of our modules. It can be selected, and closing it kills it."""

    def __init__(self, module: str, request: bytes) -> None:
        with contextlib.ExitStack() as opened:
            self._file = opened.enter_context(tempfile.TemporaryFile())
            pickle.dump((dict(os.environ), os.getcwd(), request), self._file)
            self._file.flush()
            self._line, theirs = map(closed_in_forks, socket.socketpair())
            opened.enter_context(self._line)
            with theirs:
                _submit(module, [theirs.fileno(), self._file.fileno()])
            self.close = opened.pop_all().close

    def fileno(self) -> int:
        return self._line.fileno()

    def result(self) -> Any:
        """Raises if the worker was killed, or `work` raised."""
        if not self._line.recv(1):
            raise ChildProcessError("the worker has died")
        self._file.seek(0)
        return pickle.load(self._file)
