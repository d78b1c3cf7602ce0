"""One attention block learns to reverse a sequence: each position must look at its mirror image."""

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import nn, optim

SYMBOLS, LENGTH, WIDTH = 8, 6, 16


class Reverser(nn.Module):
    def __init__(self):
        self.symbol, self.position = nn.Embedding(SYMBOLS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.read = nn.Linear(WIDTH, SYMBOLS)

    def forward(self, sequences):
        x = self.symbol(sequences) + self.position(np.arange(LENGTH))
        queries, keys, values = bp.split(self.project(self.norm(x)), 3, axis=-1)
        self.attention = bp.softmax(bp.einsum("bid,bjd->bij", queries, keys) / WIDTH**0.5)
        return self.read(x + self.attention @ values)


bp.seed(0)
rng, net = np.random.default_rng(0), Reverser()
opt = optim.AdamW(net.parameters(), lr=0.01)

for _ in range(300):
    sequences = rng.integers(SYMBOLS, size=(32, LENGTH))
    opt.zero_grad()
    nn.cross_entropy(net(sequences), sequences[:, ::-1]).backward()
    opt.step()

sequences = rng.integers(SYMBOLS, size=(500, LENGTH))
accuracy = (net(sequences).argmax(axis=-1) == sequences[:, ::-1]).mean().item()
print(f"Symbols right in 500 new sequences: {accuracy:.1%}")
print("Where each position (row) looks (column), on average:")
print(net.attention.data.mean(axis=0).round(2))
