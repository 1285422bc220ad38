"""Whole-process times of the Python frameworks: cold, with their own warm caches, and with jitcache.

    python tests/benches/frameworks.py BINARIES [--gpu] [--rounds N] [ROW...]

The Python that runs this must have the frameworks. Each round takes every time once, and the
medians are printed.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads/frameworks/timed"
SCRIPTS = {"triton": "triton_product.py", "torch": "torch_gpt.py", "jax": "jax_transformer.py"}
DEFAULT_ROWS = ["start", *SCRIPTS]
# Only on a GPU.
SCRIPTS |= {"torch-modes": "torch_modes.py", "torch-extension": "torch_extension.py"}


class Bench:
    def __init__(self, root: Path, binaries: Path, on_gpu: bool) -> None:
        self.root, self.binaries, self.on_gpu = root, binaries, on_gpu

    def folder(self) -> str:
        return tempfile.mkdtemp(dir=self.root)

    def home(self, **more: str) -> dict[str, str]:
        """A new container: no cache of any framework's, and none of our remembered hashes."""
        home, kept = self.folder(), ("PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_VISIBLE_DEVICES")
        return {
            **{name: os.environ[name] for name in kept if name in os.environ},
            **dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), home),
            # An image has its bytecode.
            "PYTHONPYCACHEPREFIX": str(self.root / "bytecode"),
            "JAX_PLATFORMS": "cuda" if self.on_gpu else "cpu",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            **more,
        }

    def daemon(self) -> tuple[subprocess.Popen, str]:
        folder = Path(self.folder())
        endpoint = f"unix:{folder}/socket"
        command = [self.binaries / "jitcached", "--dir", folder / "store", "--listen", endpoint]
        daemon = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        while not (folder / "socket").exists():
            assert daemon.poll() is None, "the daemon ended"
            time.sleep(0.01)
        return daemon, endpoint

    def run(self, command: list, variables: dict[str, str]) -> tuple[float, list[float]]:
        start = time.perf_counter()
        ran = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return time.perf_counter() - start, list(map(float, ran.stdout.split()))

    def round(self, row: str) -> dict[str, float]:
        script = [sys.executable, WORKLOADS / SCRIPTS[row], "gpu" if self.on_gpu else "cpu"]
        summary = self.root / "summary"
        cached = [self.binaries / "jitcache", "run", "--summary-file", summary, "--", *script]
        own = self.home(JAX_COMPILATION_CACHE_DIR=self.folder())
        runs = {"cold": self.run(script, own), "own cache": self.run(script, own)}
        daemon, endpoint = self.daemon()
        try:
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
        finally:
            daemon.terminate()
            daemon.wait()
        # On a GPU, autotuning and atomic sums change the last digits from run to run.
        for name, (seconds, numbers) in runs.items():
            pairs = zip(numbers, runs["cold"][1], strict=True)
            error = max(abs(it - cold) / abs(cold) for it, cold in pairs)
            print(f"{row}, {name}: {seconds:.2f} s, results differ by {error:.0e}", file=sys.stderr)
            assert error <= (1e-3 if self.on_gpu else 0)
        return {name: seconds for name, (seconds, _) in runs.items()}

    def framework(self, row: str, rounds: int) -> None:
        imports = "torch._inductor.compile_fx" if "torch" in row else row
        imports += ", torch" if self.on_gpu and row == "triton" else ""
        self.run([sys.executable, "-c", f"import {imports}"], self.home())
        taken = [self.round(row) for _ in range(rounds)]
        times = {name: statistics.median(it[name] for it in taken) for name in taken[0]}
        left = (times["jitcache, new home"] - times["own cache"]) / (
            times["cold"] - times["own cache"]
        )
        shown = "; ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items())
        print(
            f"{row}: {shown}; gap left {left:.0%}; cold cost {times['jitcache, cold'] / times['cold']:.2f}x"
        )

    def start(self) -> None:
        daemon, endpoint = self.daemon()
        plain = self.home(JITCACHE_ENDPOINT=endpoint)
        added = subprocess.check_output([self.binaries / "jitcache", "env", "--json"], env=plain)
        cached = {**plain, **json.loads(added)}
        homes = {
            "plain": plain,
            "the package": {**cached, "LD_PRELOAD": ""},
            "with the shim": cached,
        }
        command = [sys.executable, "-c", "pass"]
        taken = [{name: self.run(command, it)[0] for name, it in homes.items()} for _ in range(200)]
        daemon.terminate()
        daemon.wait()
        times = {name: statistics.median(it[name] for it in taken) for name in homes}
        print("start:", "; ".join(f"{name} {it * 1000:.1f} ms" for name, it in times.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("rows", nargs="*", default=DEFAULT_ROWS)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        bench = Bench(Path(root), given.binaries.resolve(), given.gpu)
        for row in given.rows:
            bench.start() if row == "start" else bench.framework(row, given.rounds)


main()
