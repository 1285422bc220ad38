"""Two training steps of a small GPT under torch.compile."""

import sys

import torch
from torch import nn
from torch.nn import functional

DEVICE, LAYERS, WIDTH, LENGTH = (
    ("cuda", 4, 256, 128) if sys.argv[1] == "gpu" else ("cpu", 1, 64, 32)
)
WORDS, HEADS = 512, 4


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.out = nn.Linear(WIDTH, WIDTH)
        wide = 4 * WIDTH
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, wide), nn.GELU(), nn.Linear(wide, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.mix(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        seen = functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        x = x + self.out(seen.transpose(1, 2).flatten(2))
        return x + self.feed(x)


torch.manual_seed(0)
blocks = (Block() for _ in range(LAYERS))
model = nn.Sequential(
    nn.Embedding(WORDS, WIDTH), *blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)
)
model, words = model.to(DEVICE), torch.randint(WORDS, (8, LENGTH + 1)).to(DEVICE)


@torch.compile
def loss_of(words: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(model(words[:, :-1]).flatten(0, 1), words[:, 1:].flatten())


optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(2):
    optimizer.zero_grad()
    loss = loss_of(words)
    loss.backward()
    optimizer.step()
    print(loss.item(), *(it.grad.norm().item() for it in model.parameters()))
