"""Operators that PyTorch compiles at run time."""

import torch

x = torch.linspace(1.5, 4, 64, device="cuda")
for result in (torch.special.zeta(x, x), torch.special.i1(x), torch.special.erfcx(x)):
    print(result.tolist())
