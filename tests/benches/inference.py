"""Times vLLM's compile path on the CPU, and the kernel libraries that need no GPU to compile.

    python tests/benches/inference.py BINARIES [--rounds N] [JOB...]

The Python that runs this must have vLLM. Each job runs cold, with its own warm cache, under
jitcache for the first time, and under jitcache in a new home.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from frameworks import WORKLOADS, Bench

SIZES = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64, "vocab_size": 512}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
# Its class, its kind, its layers and its ranks.
MODELS = {
    "llama": ("LlamaForCausalLM", "llama", 32, 1),
    "gemma": ("Gemma2ForCausalLM", "gemma2", 8, 1),
    "experts": ("Qwen3MoeForCausalLM", "qwen3_moe", 8, 1),
    "two-ranks": ("Qwen3ForCausalLM", "qwen3", 8, 2),
}
LIBRARIES = {"cute": ["cute_kernel.py", "64", "128", "256"], "tilelang": ["tilelang_kernel.py"]}
VARIABLES = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}
VARIABLES |= {"OMP_NUM_THREADS": "1", "CUTE_DSL_ARCH": "sm_90a", "COUNTER_LOG": "/dev/null"}
# By default this release runs a Llama through `transformers`.
VARIABLES["NATIVE"] = "vllm.model_executor.models.llama:LlamaForCausalLM"


def job_of(bench: Bench, name: str) -> tuple[list, int]:
    if name in LIBRARIES:
        script, *arguments = LIBRARIES[name]
        return [sys.executable, WORKLOADS.parent / script, *arguments], 1
    architecture, kind, layers, ranks = MODELS[name]
    config = {"architectures": [architecture], "model_type": kind, "num_hidden_layers": layers}
    folder = Path(bench.folder())
    (folder / "config.json").write_text(json.dumps(config | SIZES | EXPERTS))
    return [sys.executable, WORKLOADS.parent / "vllm_model.py", folder], ranks


def run(bench: Bench, command: list, ranks: int, home: dict[str, str]) -> tuple[dict, list[str]]:
    """The seconds of its first steps and of its processes, and each rank's result."""
    job = home | VARIABLES | {"WORLD_SIZE": str(ranks), "MEETING": f"{bench.folder()}/meeting"}

    def rank(number: int) -> tuple[float, str]:
        variables = job | {"RANK": str(number)}
        ran = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        steps = ran.stderr.rpartition("seconds ")[2].split()[0]
        return float(steps), ran.stdout.rpartition("result ")[2].split()[0]

    start = time.perf_counter()
    with ThreadPoolExecutor(ranks) as pool:
        steps, results = zip(*pool.map(rank, range(ranks)), strict=True)
    return {"first": max(steps), "whole": time.perf_counter() - start}, list(results)


def measure(bench: Bench, name: str, rounds: int) -> None:
    (command, ranks), own = job_of(bench, name), bench.home()
    cached = [bench.binaries / "jitcache", "run", "--", *command]
    with bench.daemon() as endpoint:

        def both() -> list:
            ours = run(bench, cached, ranks, bench.home(JITCACHE_ENDPOINT=endpoint))
            return [ours, run(bench, command, ranks, own)]

        runs = [it for _ in range(1 + rounds) for it in both()]
    assert all(results == runs[1][1] for _, results in runs), runs
    for figure in ("first", "whole"):
        first, cold, *warm = (times[figure] for times, _ in runs)
        new, kept = statistics.median(warm[::2]), statistics.median(warm[1::2])
        print(
            f"{name}, {figure}: cold {cold:.2f} s; first run {first:.2f} s; own cache {kept:.2f} s;"
            f" new home {new:.2f} s ({min(warm[::2]):.2f} to {max(warm[::2]):.2f})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("jobs", nargs="*", default=[*MODELS, *LIBRARIES])
    parser.add_argument("--rounds", type=int, default=3, help="of the warm runs")
    given = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        bench = Bench(Path(root), given.binaries.resolve(), on_gpu=False)
        for name in given.jobs:
            # An image has its bytecode.
            written = bench.bytecode / ("vllm" if name in MODELS else name)
            if not written.exists():
                run(bench, *job_of(bench, name), bench.home())
                written.touch()
            measure(bench, name, given.rounds)


main()
