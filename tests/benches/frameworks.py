"""Whole-process times of the Python frameworks: cold, with their own warm caches, and with jitcache.

    python tests/benches/frameworks.py BINARIES [--gpu] [--rounds N] [ROW...]

The Python that runs this must have the frameworks. Each round takes every time once, and the
medians are printed. The row `redis` needs the package `redis`, and `redis-server` on PATH.
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads/frameworks/timed"
SCRIPTS = {"triton": "triton_product.py", "torch": "torch_gpt.py", "jax": "jax_transformer.py"}
CPU_ROWS = ["start", *SCRIPTS, "redis"]
GPU_ROWS = [f"{name}{kind}" for kind in ("", "-warm", "-ranks") for name in SCRIPTS]
# Only on a GPU.
SCRIPTS |= {"torch-modes": "torch_modes.py", "torch-extension": "torch_extension.py"}
# By default JAX keeps only what took a second to compile.
JAX_CACHES_ALL = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


def children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@contextlib.contextmanager
def running(command: list) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            yield server
        finally:
            server.terminate()


class Bench:
    def __init__(self, root: Path, binaries: Path, on_gpu: bool) -> None:
        self.root, self.binaries, self.on_gpu = root, binaries, on_gpu
        # An image has its bytecode.
        self.bytecode = Path(os.environ.get("PYTHONPYCACHEPREFIX", root / "bytecode"))

    def folder(self) -> str:
        return tempfile.mkdtemp(dir=self.root)

    def home(self, **more: str) -> dict[str, str]:
        """A new container: no cache of any framework's, and none of our remembered hashes."""
        home = self.folder()
        kept = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_VISIBLE_DEVICES")
        return {
            **{name: os.environ[name] for name in kept if name in os.environ},
            **dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), home),
            "PYTHONPYCACHEPREFIX": str(self.bytecode),
            "JAX_PLATFORMS": "cuda" if self.on_gpu else "cpu",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            **more,
        }

    @contextlib.contextmanager
    def daemon(self) -> Iterator[str]:
        folder = Path(self.folder())
        endpoint = f"unix:{folder}/socket"
        command = [self.binaries / "jitcached", "--dir", folder / "store", "--listen", endpoint]
        with running(command) as daemon:
            while not (folder / "socket").exists():
                assert daemon.poll() is None, "the daemon ended"
                time.sleep(0.01)
            yield endpoint

    def run(self, command: list, variables: dict[str, str]) -> tuple[float, list[float]]:
        start = time.perf_counter()
        ran = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return time.perf_counter() - start, list(map(float, ran.stdout.split()))

    def script(self, row: str) -> list:
        return [sys.executable, WORKLOADS / SCRIPTS[row], "gpu" if self.on_gpu else "cpu"]

    def cached(self, row: str) -> list:
        return [self.binaries / "jitcache", "run", "--", *self.script(row)]

    def round(self, row: str) -> dict[str, float]:
        script, summary = self.script(row), self.root / "summary"
        cached = [self.binaries / "jitcache", "run", "--summary-file", summary, "--", *script]
        own = self.home(JAX_COMPILATION_CACHE_DIR=self.folder(), **JAX_CACHES_ALL)
        runs = {"cold": self.run(script, own), "own cache": self.run(script, own)}
        with self.daemon() as endpoint:
            home = self.home(JITCACHE_ENDPOINT=endpoint)
            for name in ("jitcache, cold", "jitcache, new home"):
                # An extension's sources lie in the home, whose path reaches its code.
                if row == "torch-extension":
                    shutil.rmtree(home["HOME"])
                    os.mkdir(home["HOME"])
                else:
                    home = self.home(JITCACHE_ENDPOINT=endpoint)
                runs[name] = self.run(cached, home)
                counts = json.loads(summary.read_text())
                counts = {it: counts[it] for it in ("hits", "misses", "bypass_reasons")}
                print(f"{row}, {name}: {counts}", file=sys.stderr)
            runs["jitcache, same home"] = self.run(cached, home)
            why = [self.binaries / "jitcache", "why", "-n", "5"]
            if counts["misses"] or counts["bypass_reasons"]:
                subprocess.run(why, env=home, stdout=sys.stderr)
        # On a GPU, autotuning and atomic sums change the last digits from run to run.
        for name, (seconds, numbers) in runs.items():
            pairs = zip(numbers, runs["cold"][1], strict=True)
            error = max(abs(it - cold) / abs(cold) for it, cold in pairs)
            print(f"{row}, {name}: {seconds:.2f} s, results differ by {error:.0e}", file=sys.stderr)
            assert error <= (1e-3 if self.on_gpu else 0)
        return {name: seconds for name, (seconds, _) in runs.items()}

    def write_bytecode(self, row: str) -> None:
        imports = "torch._inductor.compile_fx" if "torch" in row else row
        imports += ", torch" if self.on_gpu and row == "triton" else ""
        self.run([sys.executable, "-c", f"import {imports}"], self.home())

    def framework(self, row: str, rounds: int) -> None:
        self.write_bytecode(row)
        taken = [self.round(row) for _ in range(rounds)]
        times = {name: statistics.median(it[name] for it in taken) for name in taken[0]}
        left = (times["jitcache, new home"] - times["own cache"]) / (
            times["cold"] - times["own cache"]
        )
        shown = "; ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items())
        print(
            f"{row}: {shown}; gap left {left:.0%}; cold cost {times['jitcache, cold'] / times['cold']:.2f}x"
        )

    def compare(self, case: str, row: str, peer: Callable[[], dict[str, str]], rounds: int) -> None:
        """jitcache in a new home each time, in turns with the row's script in the home of `peer`."""
        self.write_bytecode(row)
        with self.daemon() as endpoint:
            runs = [
                lambda: self.run(self.cached(row), self.home(JITCACHE_ENDPOINT=endpoint))[0],
                lambda: self.run(self.script(row), peer())[0],
            ]
            times: list[list[float]] = [[], []]
            for turn in range(2 * rounds + 2):
                side = (turn + turn // 2) % 2
                times[side].append(runs[side]())
        ours, theirs = (statistics.median(it[1:]) for it in times)
        ratios = " ".join(f"{a / b:.2f}" for a, b in list(zip(*times, strict=True))[1:])
        print(f"{case}: jitcache {ours:.2f} s; peer {theirs:.2f} s; {ours / theirs:.3f}x ({ratios})")

    def warm(self, row: str, rounds: int) -> None:
        own = self.home(JAX_COMPILATION_CACHE_DIR=self.folder(), **JAX_CACHES_ALL)
        self.compare(f"{row}, against its own warm cache", row, lambda: own, rounds)

    def redis(self, rounds: int) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        # Without a GPU, torch fails on the last.
        kinds = ["FX_GRAPH", "AUTOGRAD", "AUTOTUNE", *(["BUNDLED_AUTOTUNE"] if self.on_gpu else [])]
        settings = {f"TORCHINDUCTOR_{kind}_REMOTE_CACHE": "1" for kind in kinds}
        settings |= {"TORCHINDUCTOR_REDIS_HOST": "127.0.0.1", "TORCHINDUCTOR_REDIS_PORT": port}
        with running(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]):
            case = "torch in a new home, against its Redis caches"
            self.compare(case, "torch", lambda: self.home(**settings), rounds)
            server = import_module("redis").Redis("127.0.0.1", int(port))
            assert server.info("stats")["keyspace_hits"] >= rounds, "torch did not use Redis"

    def together(self, command: list, home: dict[str, str], count: int) -> None:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(lambda _: self.run(command, home), range(count)))

    def ranks(self, row: str) -> None:
        """Eight ranks of one node, which share a home. The daemon's time counts."""
        self.write_bytecode(row)
        times = {}
        for name, groups in (("8 cold ranks", [8]), ("1 cold, then 7 warm", [1, 7])):
            before = children_seconds()
            with self.daemon() as endpoint:
                home = self.home(JITCACHE_ENDPOINT=endpoint)
                for count in groups:
                    self.together(self.cached(row), home, count)
            times[name] = children_seconds() - before
        before, home = children_seconds(), self.home(JAX_COMPILATION_CACHE_DIR=self.folder())
        self.together(self.script(row), home | JAX_CACHES_ALL, 8)
        times["8 cold ranks that share its folder"] = children_seconds() - before
        ours, floor, _ = times.values()
        shown = "; ".join(f"{name} {seconds:.1f}" for name, seconds in times.items())
        print(f"{row}, CPU seconds: {shown}; {ours / floor:.2f}x")

    def start(self) -> None:
        plain = self.home(JITCACHE_ENDPOINT=f"unix:{self.root}/unused")
        added = subprocess.check_output([self.binaries / "jitcache", "env", "--json"], env=plain)
        cached = {**plain, **json.loads(added)}
        homes = {
            "plain": plain,
            "the package": {**cached, "LD_PRELOAD": ""},
            "with the shim": cached,
        }
        command = [sys.executable, "-c", "pass"]
        taken = [{name: self.run(command, it)[0] for name, it in homes.items()} for _ in range(200)]
        times = {name: statistics.median(it[name] for it in taken) for name in homes}
        print("start:", "; ".join(f"{name} {it * 1000:.1f} ms" for name, it in times.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        bench = Bench(Path(root), given.binaries.resolve(), given.gpu)
        for row in given.rows or (GPU_ROWS if given.gpu else CPU_ROWS):
            if row == "start":
                bench.start()
            elif row == "redis":
                bench.redis(given.rounds)
            elif row.endswith("-ranks"):
                bench.ranks(row.removesuffix("-ranks"))
            elif row.endswith("-warm"):
                bench.warm(row.removesuffix("-warm"), given.rounds)
            else:
                bench.framework(row, given.rounds)


if __name__ == "__main__":
    main()
