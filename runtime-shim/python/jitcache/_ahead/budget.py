"""How many compiles may run ahead on this node, for all its processes together.

A slot is the name of an abstract socket. The kernel frees it however its holder ends.
"""

from __future__ import annotations

import contextlib
import os
import re
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from .. import _key
from .workers import closed_in_forks

_MEMORY_OF_A_COMPILE = 1 << 30
_SIZES = ("WORLD_SIZE", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def has_other_ranks() -> bool:
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return bool(group.get_world_size() > 1)
    return any(os.environ.get(name, "1") != "1" for name in _SIZES)


class Budget:
    def __init__(self, root: Path = Path("/")) -> None:
        asked = os.environ.get("JITCACHE_JOBS", "")
        if asked:
            count = int(asked) if asked.strip().isdecimal() else 0
            cores = [f"job {at}" for at in range(min(count, 4096))]
        else:
            cores = [f"core {it}" for it in sorted(os.sched_getaffinity(0))]
        # A compile takes one slot of each pool.
        self._pools = [cores]
        for owner, limit in _limits(root, counts_cores=not asked):
            self._pools.append([f"{owner} {at}" for at in range(min(limit, 4096))])
        self.size = min(map(len, self._pools))

    def take(self) -> contextlib.ExitStack | None:
        """Closing the result gives the slots back."""
        with contextlib.ExitStack() as held:
            for pool in self._pools:
                slot = closed_in_forks(held.enter_context(socket.socket(socket.AF_UNIX)))
                if not any(_bind(slot, name) for name in pool):
                    return None
            return held.pop_all()


def _bind(slot: socket.socket, name: str) -> bool:
    try:
        slot.bind("\0jitcache-" + _key.digest(os.environ.get("JITCACHE_ENDPOINT", ""), name))
    except OSError:
        return False
    return True


def _numbers(folder: Path, *names: str) -> list[int]:
    """Those in the files that exist. A limit that is not set gives none."""
    texts = [(folder / it).read_text() for it in names if (folder / it).exists()]
    return [int(it) for it in " ".join(texts).split() if it.isdecimal()]


def _field(path: Path, name: str) -> int:
    found = re.search(rf"^{name}:?\s+(\d+)", path.read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def _limits(root: Path, counts_cores: bool) -> Iterator[tuple[str, int]]:
    """How many compiles fit into the free memory, and into each cgroup that this process is in."""
    available = _field(root / "proc/meminfo", "MemAvailable") << 10
    yield "memory", available // _MEMORY_OF_A_COMPILE
    for group in _cgroups(root):
        quota = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if counts_cores and len(quota) == 2:
            yield f"cores of {group}", max(quota[0] // quota[1], 1)
        limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        if limits:
            used = sum(_numbers(group, "memory.current", "memory.usage_in_bytes"))
            stat = group / "memory.stat"
            used -= _field(stat, "inactive_file") if stat.exists() else 0
            yield f"memory of {group}", (min(limits) - used) // _MEMORY_OF_A_COMPILE


def _cgroups(root: Path) -> Iterator[Path]:
    """Of either version, with their parents. A container sees its own as the root."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if {"", "cpu", "memory"} & set(controllers.split(",")):
            inner = Path(path.lstrip("/"))
            for each in (inner, *inner.parents):
                yield root / "sys/fs/cgroup" / controllers / each
