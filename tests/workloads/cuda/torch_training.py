"""A few steps of training, on kernels that are compiled ahead of time."""

import torch

torch.manual_seed(1)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 1)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
inputs = torch.randn(256, 64, device="cuda")
for _ in range(3):
    optimizer.zero_grad()
    loss = (model(inputs) - inputs[:, :1]).square().mean()
    loss.backward()
    optimizer.step()
    print(loss.item())
