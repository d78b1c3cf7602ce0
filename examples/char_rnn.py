"""A recurrent network learns a sentence, one character at a time, and recites it."""

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import nn, optim

TEXT = "the error flows back through the weights that the signal flowed forward through."
ALPHABET = sorted(set(TEXT))
tokens = np.array([ALPHABET.index(character) for character in TEXT])


class CharRNN(nn.Module):
    def __init__(self, letters, width):
        self.embed = nn.Embedding(letters, width)
        self.recur = nn.Linear(width, width)
        self.read = nn.Linear(width, letters)

    def forward(self, tokens):
        """The logits of the next character, after each of `tokens`."""
        h, states = np.zeros(self.recur.in_features), []
        for x in self.embed(tokens):
            h = bp.tanh(x + self.recur(h))  # the same weights at every step
            states.append(h)
        return self.read(bp.stack(states))


bp.seed(0)
net = CharRNN(len(ALPHABET), 32)
opt = optim.Adam(net.parameters(), lr=0.02)

for step in range(1, 101):
    loss = nn.cross_entropy(net(tokens[:-1]), tokens[1:])
    opt.zero_grad()
    loss.backward()
    optim.clip_grad_norm_(net.parameters(), 1.0)
    opt.step()
    if step % 20 == 0:
        print(f"step {step:3}  loss {loss:.4f}")

said = [tokens[0]]
while len(said) < len(TEXT):
    said.append(net(said)[-1].argmax().item())
recited = "".join(ALPHABET[token] for token in said)
print(recited)
