"""Whole-process times of public models on a GPU, and an audit of their hits.

    python tests/benches/models.py BINARIES [--rounds N] [--together] [JOB...]

TRACES may name a folder for the timelines of first runs.
It needs transformers, diffusers, timm, Flax and flash-linear-attention. The cold runs and the
audits take minutes, so they run side by side. The warm runs take turns. The jobs that compile ahead
have their first run under jitcache beforehand, with all the cores but one.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from frameworks import JAX_CACHES_ALL, WORKLOADS, Bench

TUNING = ["autotuned-product", "linear-attention"]
JOBS = ["llama-training", "llama-generating", "flux", "timm", "flax", *TUNING]
IMPORTS = (
    "transformers.models.llama.modeling_llama diffusers.models timm flax optax fla.ops"
)


class Job:
    def __init__(self, bench: Bench, name: str, endpoint: str) -> None:
        self.bench, self.name, self.endpoint = bench, name, endpoint
        self.script = [sys.executable, WORKLOADS / "models.py", name]
        self.own = bench.home(
            JAX_COMPILATION_CACHE_DIR=bench.folder(), **JAX_CACHES_ALL
        )
        self.times: dict[str, list[float]] = {}
        self.results: list[list[float]] = []
        self.summaries: dict[str, dict] = {}

    def run(self, way: str) -> None:
        command, home = self.script, self.own
        if way not in ("cold", "own cache"):
            home = self.bench.home(JITCACHE_ENDPOINT=self.endpoint)
            summary, flags = (
                Path(home["HOME"], "summary"),
                ["--audit"] * (way == "audit"),
            )
            trace = Path(os.environ.get("TRACES", home["HOME"]), f"{self.name}.json")
            jitcache = [
                self.bench.binaries / "jitcache",
                "run",
                "--summary-file",
                summary,
            ]
            jitcache += ["--trace", trace] * (
                way == "jitcache, cold" and self.name in TUNING
            )
            command = [*jitcache, *flags, "--", *command]
            if flags:
                home |= {"JITCACHE_LOG": "1", "LOG": str(summary.with_name("log"))}
                command = ["sh", "-c", '"$@" 2>"$LOG"', "sh", *command]
        seconds, numbers = self.bench.run(command, home)
        self.times.setdefault(way, []).append(seconds)
        self.results.append(numbers)
        if (steps := Path(home["HOME"], "steps")).exists():
            print(self.name, way, steps.read_text(), flush=True)
        if home is self.own:
            print(self.name, way, f"{seconds:.1f} s", flush=True)
        else:
            self.summaries[way] = counts = json.loads(summary.read_text())
            shown = (
                "hits",
                "misses",
                "bypass_reasons",
                "audits",
                "mismatches",
                "unjudged",
            )
            shown += ("waited_micros", "saved_wall_micros")
            print(
                self.name,
                way,
                f"{seconds:.1f} s",
                [counts[it] for it in shown],
                flush=True,
            )
            if counts["unjudged"]:
                lines = Path(home["LOG"]).read_text().splitlines()
                print(*[it for it in lines if "unjudged" in it][:10], sep="\n")
            if counts["mismatches"] or counts["misses"] and way == "new home":
                why = [self.bench.binaries / "jitcache", "why", "-n", "6"]
                subprocess.run(why, env=home)

    def report(self) -> bool:
        """Whether its results agree, and the audit has judged every hit to be right."""
        times = {way: statistics.median(it) for way, it in self.times.items()}
        left = (times["new home"] - times["own cache"]) / (
            times["cold"] - times["own cache"]
        )
        # Autotuning and atomic sums change the last digits from run to run.
        pairs = [
            pair
            for it in self.results
            for pair in zip(it, self.results[0], strict=True)
        ]
        error = max(abs(it - first) / abs(first) for it, first in pairs)
        audit = self.summaries["audit"]
        shown = "; ".join(f"{way} {seconds:.1f} s" for way, seconds in times.items())
        saving = self.summaries["new home"]["saved_wall_micros"] / 1e6
        shown += f"; estimated saving {saving / (times['cold'] - times['new home']):.2f}x the measured"
        print(
            f"{self.name}: {shown}; gap left {left:.0%}; results differ by {error:.0e}"
        )
        return (
            error <= 1e-3
            and audit["audits"] > 0 == audit["mismatches"] == audit["unjudged"]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("jobs", nargs="*", default=JOBS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--together",
        action="store_true",
        help="all runs side by side: quick, and noisy",
    )
    given = parser.parse_intermixed_args()
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as root,
        contextlib.ExitStack() as daemons,
    ):
        bench = Bench(Path(root), given.binaries.resolve(), on_gpu=True)
        jobs = [
            Job(bench, it, daemons.enter_context(bench.daemon())) for it in given.jobs
        ]

        def side_by_side(run, each) -> None:
            with ThreadPoolExecutor(len(each)) as pool:
                list(pool.map(run, each))

        # An image has its bytecode.
        modules = ["torch._inductor.compile_fx", *IMPORTS.split()]
        side_by_side(
            lambda it: bench.run([sys.executable, "-c", f"import {it}"], bench.home()),
            modules,
        )
        tuning, have_tuned = [it for it in jobs if it.name in TUNING], threading.Event()

        def first_runs() -> None:
            try:
                for job in tuning:
                    job.run("jitcache, cold")
            finally:
                have_tuned.set()
            for job in tuning:
                job.run("audit")

        def warm(group: list[Job]) -> None:
            for turn in range(given.rounds):
                for job in group:
                    for way in ("own cache", "new home")[:: -1 if turn % 2 else 1]:
                        job.run(way)

        def measure(group: list[Job]) -> None:
            # The longest job goes on beside the others.
            if group[0].name != "linear-attention":
                have_tuned.wait()
            cold = [(job, "cold") for job in group]
            cold += [(job, "jitcache, cold") for job in group if job not in tuning]
            side_by_side(lambda it: it[0].run(it[1]), cold)
            have_tuned.wait()
            audits = [partial(job.run, "audit") for job in group if job not in tuning]
            steps = [[partial(warm, group)], audits]
            for each in [steps[0] + steps[1]] if given.together else filter(None, steps):
                side_by_side(lambda run: run(), each)

        slowest = [it for it in jobs if it.name == "linear-attention"]
        groups = [
            group
            for group in ([it for it in jobs if it not in slowest], slowest)
            if group
        ]
        groups = [[it] for it in jobs] if given.together else groups
        side_by_side(
            lambda run: run(), [first_runs, *(partial(measure, it) for it in groups)]
        )
        sys.exit(not all([job.report() for job in jobs]))


main()
