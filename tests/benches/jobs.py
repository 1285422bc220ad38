"""Times public models and kernel libraries on a GPU, and audits their hits.

    python tests/benches/jobs.py BINARIES [--cores N] [--rounds N] [--ways A,B=ROUNDS] [JOB...]

Each job gets N cores of its own, as in a container, and as many jobs run at once as that allows.
The job `ranks` needs eight cores. TRACES may name a folder for the timelines of first runs.
"""

import argparse
import collections
import json
import os
import queue
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import util
from pathlib import Path

from frameworks import JAX_CACHES_ALL, WORKLOADS, Bench

# The longest come first.
JOBS = """linear-attention llama-training flux flax llama-generating timm deep-gemm flashinfer
    tilelang flex-attention cupy-filters liger autotuned-product""".split()
PACKAGES = """torch triton sympy networkx transformers diffusers timm jax flax optax cupy cupyx fla
    liger_kernel flashinfer tilelang""".split()
# In the order of a round. Each needs the first of its kind to have run.
WAYS = ("cold", "first-run", "own-cache", "new-home", "copied-cache", "audit")
UNCACHED = ("cold", "own-cache", "copied-cache")
COUNTS = ("hits", "misses", "bypass_reasons", "audits", "mismatches", "unjudged")


def on(cores: list[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]


class Job:
    def __init__(self, bench: Bench, name: str, cores: list[int], endpoint: str) -> None:
        self.bench, self.name, self.cores, self.endpoint = bench, name, cores, endpoint
        self.own, self.cached = bench.home(), bench.home(JITCACHE_ENDPOINT=endpoint)
        self.runs: dict[str, list[dict]] = collections.defaultdict(list)

    def home(self, way: str) -> dict[str, str]:
        """A container's home is new, and at the path that the last one's had."""
        home = self.own if way in UNCACHED else self.cached
        if way == "copied-cache":
            home = self.bench.home()
            shutil.copytree(self.own["HOME"], home["HOME"], symlinks=True, dirs_exist_ok=True)
        elif way != "own-cache":
            shutil.rmtree(home["HOME"])
            os.mkdir(home["HOME"], 0o700)
        jax = {"JAX_COMPILATION_CACHE_DIR": f"{home['HOME']}/jax", **JAX_CACHES_ALL}
        return home | jax if way in UNCACHED else home

    def run(self, way: str) -> None:
        jitcache, launcher, home = self.bench.binaries / "jitcache", [], self.home(way)
        if way == "first-run":
            subprocess.run([jitcache, "clear"], env=home, check=True, capture_output=True)
        if way not in UNCACHED:
            summary = Path(home["HOME"], "summary")
            launcher = [jitcache, "run", "--summary-file", summary, *["--audit"] * (way == "audit")]
            if "TRACES" in os.environ:
                launcher += ["--trace", Path(os.environ["TRACES"], f"{self.name}.{way}.json")]
        script = [sys.executable, WORKLOADS / "jobs.py", self.name]
        seconds, results = self.bench.run([*on(self.cores), *launcher, *script], home)
        run = {"whole": seconds, **json.loads(Path(home["HOME"], "steps").read_text())}
        if launcher:
            counts = json.loads(summary.read_text())
            run |= {"saving": counts["saved_wall_micros"] / 1e6}
            run |= {name: counts[name] for name in COUNTS if counts[name]}
        shown = {name: float(f"{it:.4g}") if type(it) is float else it for name, it in run.items()}
        print(self.name, way, shown, flush=True)
        self.runs[way].append(run | {"results": results})

    def median(self, way: str, figure: str) -> float:
        return statistics.median(it[figure] for it in self.runs[way])

    def report(self) -> bool:
        """Whether its results agree, and an audit has judged every hit to be right."""
        # Autotuning and atomic sums change the last digits from run to run.
        results = [run["results"] for runs in self.runs.values() for run in runs]
        error = max(abs(a / b - 1) for it in results for a, b in zip(it, results[0], strict=True))
        lines = [f"{self.name}: results differ by {error:.0e}"]
        for figure in ("first", "whole"):
            for way, runs in self.runs.items():
                low, *_, high = sorted(it[figure] for it in runs * 2)
                middle = self.median(way, figure)
                lines.append(f"  {figure}, {way}: {middle:.2f} s ({low:.2f} to {high:.2f})")
            if self.runs.keys() >= set(WAYS[:4]):
                cold, first, own, new = (self.median(way, figure) for way in WAYS[:4])
                lines.append(
                    f"  {figure}: gap left {(new - own) / (cold - own):.1%};"
                    f" first run {first / cold:.3f}x;"
                    f" estimated saving {self.median('new-home', 'saving') / (cold - new):.2f}x"
                )
        print(*lines, sep="\n", flush=True)
        return error <= 1e-3 and all(
            "audits" in it and not it.keys() & {"mismatches", "unjudged"}
            for it in self.runs.get("audit", [])
        )


def measure(bench: Bench, name: str, lanes: queue.Queue, rounds: dict[str, int]) -> bool:
    cores = lanes.get()
    try:
        with bench.daemon() as endpoint:
            job = Job(bench, name, cores, endpoint)
            for turn in range(max(rounds.values())):
                for way in WAYS:
                    if turn < rounds.get(way, 0):
                        job.run(way)
            return job.report()
    except AssertionError as error:
        print(f"{name} failed: {str(error)[-1500:]}", flush=True)
        return False
    finally:
        lanes.put(cores)


def ranks(bench: Bench, cores: list[int], rounds: int) -> bool:
    """From the first compile's start to the last one's end, for ranks of two cores each."""
    script = [sys.executable, WORKLOADS / "jobs.py", "many-candidates"]
    seconds, are_once = collections.defaultdict(list), []
    for count in [1, 4] * rounds:
        lanes = [" ".join(on(cores[2 * rank :][:2])) + ' "$@" &' for rank in range(count)]
        with bench.daemon() as endpoint:
            home = bench.home(JITCACHE_ENDPOINT=endpoint, WORLD_SIZE=str(count))
            trace = Path(os.environ.get("TRACES", home["HOME"]), f"ranks.{count}.json")
            launcher = [bench.binaries / "jitcache", "run", "--trace", trace]
            bench.run([*launcher, "sh", "-c", " ".join([*lanes, "wait"]), "sh", *script], home)
        events = [it for it in json.loads(trace.read_text())["traceEvents"] if it["ph"] == "X"]
        built = [it for it in events if (it["cat"], it["args"]["backend"]) == ("miss", "triton/kernel")]
        span = max(it["ts"] + it["dur"] for it in built) - min(it["ts"] for it in built)
        seconds[count].append(span / 1e6)
        are_once.append(len(built) == len({it["args"]["key"] for it in built}))
        print(f"ranks: {count} compile {len(built)} kernels in {span / 1e6:.1f} s", flush=True)
    print(f"ranks: {statistics.median(seconds[4]) / statistics.median(seconds[1]):.3f}x")
    return all(are_once)


def write_bytecode(bench: Bench) -> None:
    """As an image has it. Else the first run would pay for all."""
    written = bench.bytecode / "written"
    if written.exists():
        return
    specs = filter(None, map(util.find_spec, PACKAGES))
    folders = [bench.binaries, *(Path(it.origin).parent for it in specs)]
    compile_all = [sys.executable, "-m", "compileall", "-qq", "-j0", *folders]
    subprocess.run(compile_all, env=bench.home(), stderr=subprocess.DEVNULL)
    imports = "import torch._inductor.compile_fx, transformers.models.llama.modeling_llama"
    bench.run([sys.executable, "-c", imports], bench.home())
    written.touch()


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("jobs", nargs="*", default=[*JOBS, "ranks"])
    parser.add_argument("--cores", type=int, default=len(cores))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ways", default=",".join(WAYS) + "=1")
    given, lanes = parser.parse_intermixed_args(), queue.Queue()
    ways = (it.partition("=") for it in given.ways.split(","))
    rounds = {way: int(count or given.rounds) for way, _, count in ways}
    if unknown := rounds.keys() - set(WAYS):
        parser.error(f"there is no way {min(unknown)}, only: {', '.join(WAYS)}")
    for lane in range(len(cores) // given.cores):
        lanes.put(cores[lane * given.cores :][: given.cores])
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        bench = Bench(Path(root), given.binaries.resolve(), on_gpu=True)
        write_bytecode(bench)
        with ThreadPoolExecutor(lanes.qsize()) as pool:
            names = [it for it in given.jobs if it != "ranks"]
            passed = list(pool.map(lambda it: measure(bench, it, lanes, rounds), names))
        if "ranks" in given.jobs:
            passed.append(ranks(bench, cores, given.rounds))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
