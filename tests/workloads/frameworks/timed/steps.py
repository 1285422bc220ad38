"""Leaves the times of a job's steps in its home, for the benchmark."""

import json
import os
import statistics
import time
from pathlib import Path

import torch


def timed(step) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure(step) -> None:
    """The later steps are timed by the GPU, so that only the kernels count."""
    first, later = timed(step), []
    for _ in range(30):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in "se")
        # The GPU is busy while Python launches.
        torch.cuda._sleep(10_000_000)
        start.record()
        step()
        end.record()
        end.synchronize()
        later.append(start.elapsed_time(end) / 1000)
    times = {"first step": first, "later steps": statistics.median(later)}
    Path(os.environ["HOME"], "steps").write_text(json.dumps(times))
