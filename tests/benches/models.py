"""Whole-process times of public models on a GPU, and an audit of their hits.

    python tests/benches/models.py BINARIES [--rounds N] [JOB...]

It needs transformers, diffusers, timm, Flax and flash-linear-attention. The cold runs and the
audits take minutes, so they run side by side. The warm runs take turns.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from frameworks import JAX_CACHES_ALL, WORKLOADS, Bench

JOBS = ["llama-training", "llama-generating", "flux", "timm", "flax", "linear-attention"]
IMPORTS = "transformers.models.llama.modeling_llama diffusers.models timm flax optax fla.ops"


class Job:
    def __init__(self, bench: Bench, name: str, endpoint: str) -> None:
        self.bench, self.name, self.endpoint = bench, name, endpoint
        self.script = [sys.executable, WORKLOADS / "models.py", name]
        self.own = bench.home(JAX_COMPILATION_CACHE_DIR=bench.folder(), **JAX_CACHES_ALL)
        self.times: dict[str, list[float]] = {}
        self.results: list[list[float]] = []
        self.summaries: dict[str, dict] = {}

    def run(self, way: str) -> None:
        command, home = self.script, self.own
        if way not in ("cold", "own cache"):
            home = self.bench.home(JITCACHE_ENDPOINT=self.endpoint)
            summary, flags = Path(home["HOME"], "summary"), ["--audit"] * (way == "audit")
            jitcache = [self.bench.binaries / "jitcache", "run", "--summary-file", summary]
            command = [*jitcache, *flags, "--", *command]
            if flags:
                home |= {"JITCACHE_LOG": "1", "LOG": str(summary.with_name("log"))}
                command = ["sh", "-c", '"$@" 2>"$LOG"', "sh", *command]
        seconds, numbers = self.bench.run(command, home)
        self.times.setdefault(way, []).append(seconds)
        self.results.append(numbers)
        if home is self.own:
            print(self.name, way, f"{seconds:.1f} s", flush=True)
        else:
            self.summaries[way] = counts = json.loads(summary.read_text())
            shown = ("hits", "misses", "bypass_reasons", "audits", "mismatches", "unjudged")
            print(self.name, way, f"{seconds:.1f} s", [counts[it] for it in shown], flush=True)
            if counts["unjudged"]:
                lines = Path(home["LOG"]).read_text().splitlines()
                print(*[it for it in lines if "unjudged" in it][:10], sep="\n")
            if counts["mismatches"] or counts["misses"] and way == "new home":
                why = [self.bench.binaries / "jitcache", "why", "-n", "6"]
                subprocess.run(why, env=home)

    def report(self) -> bool:
        """Whether its results agree, and the audit has judged every hit to be right."""
        times = {way: statistics.median(it) for way, it in self.times.items()}
        left = (times["new home"] - times["own cache"]) / (times["cold"] - times["own cache"])
        # Autotuning and atomic sums change the last digits from run to run.
        pairs = [pair for it in self.results for pair in zip(it, self.results[0], strict=True)]
        error = max(abs(it - first) / abs(first) for it, first in pairs)
        audit = self.summaries["audit"]
        shown = "; ".join(f"{way} {seconds:.1f} s" for way, seconds in times.items())
        print(f"{self.name}: {shown}; gap left {left:.0%}; results differ by {error:.0e}")
        return error <= 1e-3 and audit["audits"] > 0 == audit["mismatches"] == audit["unjudged"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("jobs", nargs="*", default=JOBS)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory(dir="/tmp") as root, contextlib.ExitStack() as daemons:
        bench = Bench(Path(root), given.binaries.resolve(), on_gpu=True)
        jobs = [Job(bench, it, daemons.enter_context(bench.daemon())) for it in given.jobs]

        def side_by_side(run, each) -> None:
            with ThreadPoolExecutor(len(each)) as pool:
                list(pool.map(run, each))

        # An image has its bytecode.
        modules = ["torch._inductor.compile_fx", *IMPORTS.split()]
        side_by_side(lambda it: bench.run([sys.executable, "-c", f"import {it}"], bench.home()), modules)
        # The longest job goes on beside the others, with two of the cores.
        slowest = [it for it in jobs if it.name == "linear-attention"]
        groups = [group for group in ([it for it in jobs if it not in slowest], slowest) if group]

        def measure(group: list[Job]) -> None:
            cold = [(job, way) for job in group for way in ("cold", "jitcache, cold")]
            side_by_side(lambda it: it[0].run(it[1]), cold)
            for turn in range(given.rounds):
                for job in group:
                    for way in ("own cache", "new home")[:: -1 if turn % 2 else 1]:
                        job.run(way)
            side_by_side(lambda job: job.run("audit"), group)

        side_by_side(measure, groups)
        sys.exit(not all([job.report() for job in jobs]))


main()
