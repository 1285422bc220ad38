"""SGLang's own layers, as its `--enable-torch-compile` compiles them. This runs on the CPU."""

import hashlib
import os
import types

import counter
import torch
from sglang.srt.compilation import torch_compile_decoration as compiling
from sglang.srt.layers.layernorm import RMSNorm
from torch._inductor import compile_fx

counter.count_calls(compile_fx, "fx_codegen_and_compile", "graph")
torch.manual_seed(0)
norm = RMSNorm(64, eps=float(os.environ.get("SCALE", "2")))
model = torch.nn.Sequential(torch.nn.Linear(64, 64), norm)
compiling.set_torch_compile_config()
with compiling.patch_model(model, True, 4, types.SimpleNamespace(ca_comm=None)) as forward:
    print("result", hashlib.sha256(forward(torch.rand(4, 64)).numpy()).hexdigest())
