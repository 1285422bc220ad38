"""Compiles a kernel in a worker."""

from __future__ import annotations

import dataclasses
import pickle
import time
from importlib import import_module

from .. import _start
from .._ahead.server import prints
from .._cached import Entry, Miss
from .._patch import Call
from . import facts, folder, kernel


def prepare() -> None:
    """What all workers would do alike."""
    _start()
    import_module("triton.compiler.code_generator")
    facts.installation()


def work(request: bytes) -> Entry | None:
    """None if the compile fails or prints, which the program must see for itself."""
    start, entries = time.monotonic(), []
    source, target, options, digest, folder.version[:] = pickle.loads(request)

    def compile(call: Call) -> None:
        job, miss = kernel.Compile(call), Miss(kernel.KERNEL)
        job.describe()
        miss.will_store = True
        if job.digest == digest:
            try:
                is_quiet = not prints(lambda: job.build(miss))
            except Exception:
                is_quiet = False
            entries.append(job.capture(None) if is_quiet else None)
        raise SystemExit

    try:
        with kernel.diversion.holding(compile):
            import_module("triton.compiler.compiler").compile(source, target, options)
    except SystemExit:
        pass
    # There is none if the kernel has not come here whole.
    (entry,) = entries
    return entry and dataclasses.replace(entry, seconds=time.monotonic() - start)
