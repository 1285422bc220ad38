"""The samples of torch's own operator database, twice through one cache and once through none.

    python op_info.py JITCACHE OPERATORS JOBS

Its last line is JSON: how many operators were compiled, and those whose results differ.
"""

import hashlib
import json
import os
import random
import sys
import tempfile
import warnings

import homes

SAMPLES = 3


def shard(count, index, jobs):
    warnings.simplefilter("ignore")
    import torch
    from torch._dynamo.utils import counters
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.utils._pytree import tree_leaves

    def describe(value):
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return str(value)
        return f"{value.dtype} {value.shape} {value.stride()} {value.tolist()}"

    def is_steady(info):
        is_unset = "empty" in info.name or "resize" in info.name
        return not (is_unset or getattr(info, "has_nondeterministic_output", False))

    infos = [it for it in op_db if torch.float32 in it.supported_dtypes("cpu") and is_steady(it)]
    results = {}
    for info in random.Random(0).sample(infos, len(infos))[index::jobs]:
        # Some operators leave torch nothing to compile.
        if len(results) * jobs >= count:
            break
        torch.manual_seed(0)
        samples = list(info.sample_inputs("cpu", torch.float32))
        seen, before = [], counters["stats"]["unique_graphs"]
        # Neighbours in the list differ least, so a weak key would confuse them first.
        start = random.Random(info.name).randrange(max(len(samples) - SAMPLES, 0) + 1)
        for sample in samples[start : start + SAMPLES]:
            torch._dynamo.reset()
            torch.manual_seed(0)
            compiled = torch.compile(lambda *args, op=info.op, **kwargs: op(*args, **kwargs))
            try:
                result = compiled(sample.input, *sample.args, **sample.kwargs)
                seen.append(list(map(describe, tree_leaves([result, sample.input]))))
            except Exception as error:
                seen.append(type(error).__name__)
        has_run = any(isinstance(it, list) for it in seen)
        if has_run and counters["stats"]["unique_graphs"] > before:
            name = f"{info.name} {info.variant_test_name}"
            results[name] = hashlib.sha256(str(seen).encode()).hexdigest()
    graphs = [counters["inductor"][f"fxgraph_cache_{it}"] for it in ("miss", "hit")]
    print("\n" + json.dumps([results, *graphs]))


def main(jitcache, count, jobs):
    # Only spares the probes.
    os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"
    with tempfile.TemporaryDirectory() as root, homes.node(jitcache, root) as cached:
        runs, graphs = [], []
        for launcher in ([], cached, cached):
            started = [homes.start(launcher, root, "shard", count, at, jobs) for at in range(jobs)]
            shards = [json.loads(homes.last_line(it)) for it in started]
            runs.append({name: it for found, *_ in shards for name, it in found.items()})
            graphs.append({"compiled": sum(it[1] for it in shards), "hit": sum(it[2] for it in shards)})
            print(len(runs[-1]), "operators", graphs[-1], flush=True)
    names = {name for run in runs for name in run}
    differing = sorted(name for name in names if len({run.get(name) for run in runs}) > 1)
    print(json.dumps({"operators": len(names), "differing": differing, "graphs": graphs[1:]}))


if sys.argv[1] == "shard":
    shard(*map(int, sys.argv[2:]))
else:
    main(sys.argv[1], *map(int, sys.argv[2:]))
