"""Public models train on two gloo ranks: with no cache, cold, warm, and with one rank of each.

    python parallel.py JITCACHE MODEL WAY

Its last line is JSON: for each of the four jobs, each rank's losses and compiled graphs.
"""

import json
import os
import sys
import tempfile

import homes

SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
# Each model's class, its list of layers, and in a layer what is split by columns and by rows.
MODELS = {
    "llama": ("LlamaForCausalLM", "model.layers", "mlp.gate_proj mlp.up_proj", "mlp.down_proj"),
    "neox": ("GPTNeoXForCausalLM", "gpt_neox.layers", "mlp.dense_h_to_4h", "mlp.dense_4h_to_h"),
    "bert": ("BertForMaskedLM", "bert.encoder.layer", "intermediate.dense", "output.dense"),
}


def train(name, way, rank, meeting):
    import torch
    import transformers
    from torch._dynamo.utils import counters
    from torch.distributed import fsdp, tensor
    from torch.distributed.tensor import parallel

    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    mesh, (kind, path, columns, rows) = tensor.init_device_mesh("cpu", (2,)), MODELS[name]
    kind = getattr(transformers, kind)
    torch.manual_seed(0)
    # Without dropout.
    model = kind(kind.config_class(num_hidden_layers=1, **SIZES)).eval()
    for layer in model.get_submodule(path):
        if way == "tensor":
            plan = {it: parallel.ColwiseParallel() for it in columns.split()}
            parallel.parallelize_module(layer, mesh, plan | {rows: parallel.RowwiseParallel()})
        if way != "ddp":
            layer.compile()
        if way == "fsdp":
            fsdp.fully_shard(layer, mesh=mesh)
    if way == "fsdp":
        fsdp.fully_shard(model, mesh=mesh)
    elif way == "ddp":
        model = torch.compile(torch.nn.parallel.DistributedDataParallel(model))
    torch.manual_seed(0 if way == "tensor" else rank)
    words, losses = torch.randint(64, (2, 8)), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(input_ids=words, labels=words, use_cache=False).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    graphs = {it: counters["inductor"][f"fxgraph_cache_{it}"] for it in ("miss", "hit")}
    traces = counters["aot_autograd"]["autograd_cache_hit"]
    print("\n" + json.dumps({"losses": losses, **graphs, "traces": traces}), flush=True)
    torch.distributed.destroy_process_group()


def main(jitcache, name, way):
    # Scalar code compiles in half the time.
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "TORCHINDUCTOR_VEC_ISA_OK": "0"}
    with tempfile.TemporaryDirectory() as root:
        with homes.node(jitcache, root) as first, homes.node(jitcache, root) as second:
            jobs = {"uncached": [[], []], "cold": [first] * 2, "warm": [first] * 2}
            results = {}
            for job, launchers in (jobs | {"mixed": [first, second]}).items():
                ranks = [
                    homes.start(launcher, root, "rank", name, way, rank, f"{root}/{job}.meeting")
                    for rank, launcher in enumerate(launchers)
                ]
                results[job] = [json.loads(homes.last_line(it)) for it in ranks]
                print(job, results[job], flush=True)
    print(json.dumps(results))


if sys.argv[1] == "rank":
    train(*sys.argv[2:4], int(sys.argv[4]), sys.argv[5])
else:
    main(*sys.argv[1:])
