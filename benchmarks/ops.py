"""Forward and backward of each op family and layer beside PyTorch eager.

It runs in float32 unless given --float64. Other words on the command line choose rows.
"""

import sys
from statistics import geometric_mean

import numpy as np
import torch
from timing import print_header, print_row, race
from torch.nn import functional as F

import tinygrad_bp as bp
from tinygrad_bp import nn

RNG = np.random.default_rng(0)
DTYPE = "float64" if "--float64" in sys.argv else "float32"
torch.set_default_dtype(getattr(torch, DTYPE))


def both(function, *shapes):
    """A case that is spelled the same in both libraries."""
    return lambda *xs: function(bp, *xs), lambda *xs: function(torch, *xs), *shapes


def cases(tiny):
    """Each case: our function, PyTorch's, and the shapes of the inputs."""
    n, m = matrix = (4, 8) if tiny else (512, 1024)
    images = (2, 1, 6, 6) if tiny else (64, 16, 28, 28)
    grey, batch = (images[0], 1, *images[2:]), (2, 3, 3) if tiny else (32, 128, 128)
    rows, mask = RNG.integers(n, size=n), RNG.random(matrix) < 0.5
    tokens, vocabulary, width = (
        (RNG.integers(9, size=4), 9, 4) if tiny else (RNG.integers(5000, size=(64, 64)), 5000, 128)
    )
    labels, targets = RNG.integers(m, size=n), RNG.random(matrix, DTYPE)
    t_rows, t_mask, t_tokens, t_labels, t_targets = map(
        torch.tensor, (rows, mask, tokens, labels, targets)
    )
    ours_table, their_table = (
        nn.Embedding(vocabulary, width, dtype=DTYPE),
        torch.nn.Embedding(vocabulary, width),
    )
    channels = images[1], 2 * images[1]

    yield "add, broadcast", *both(lambda lib, a, b: a + b, matrix, (m,))
    yield "multiply", *both(lambda lib, a, b: a * b, matrix, matrix)
    yield "divide", *both(lambda lib, a, b: a / b, matrix, matrix)
    yield "power", *both(lambda lib, x: x**3, matrix)
    for name in ("exp", "log", "sqrt", "abs", "sin", "sigmoid", "tanh", "relu"):
        yield name, getattr(bp, name), getattr(torch, name), matrix
    for name in ("leaky_relu", "softplus", "gelu"):
        yield name, getattr(bp, name), getattr(F, name), matrix
    for name in ("softmax", "log_softmax", "logsumexp", "sum", "mean", "cumsum"):
        yield name, *both(lambda lib, x, name=name: getattr(lib, name)(x, 1), matrix)
    yield "max", lambda x: x.max(1), lambda x: x.amax(1), matrix
    yield "var", lambda x: x.var(1, ddof=1), lambda x: x.var(1), matrix
    yield "maximum", *both(lambda lib, a, b: lib.maximum(a, b), matrix, matrix)
    yield "clip", *both(lambda lib, x: lib.clip(x, 0.3, 0.7), matrix)
    yield "where", *both(lambda lib, a, b: lib.where(a > b, a, b), matrix, matrix)
    yield "transpose, reshape", *both(lambda lib, x: x.T.reshape(-1), matrix)
    yield "concatenate", *both(lambda lib, a, b: lib.concatenate([a, b], 1), matrix, matrix)
    yield "stack", *both(lambda lib, a, b: lib.stack([a, b]), matrix, matrix)
    yield "pad", lambda x: bp.pad(x, 1), lambda x: F.pad(x, (1, 1, 1, 1)), matrix
    yield "slice", *both(lambda lib, x: x[1:, ::2], matrix)
    yield "index rows", lambda x: x[rows], lambda x: x[t_rows], matrix
    yield "index elements", lambda x: x[rows, labels], lambda x: x[t_rows, t_labels], matrix
    yield "index by mask", lambda x: x[mask], lambda x: x[t_mask], matrix
    yield "matmul", *both(lambda lib, a, b: a @ b, matrix, (m, n))
    yield "matmul, batched", *both(lambda lib, a, b: a @ b, batch, batch)
    yield "einsum", *both(lambda lib, a, b: lib.einsum("bij,bkj->bik", a, b), batch, batch)
    for name in (
        "mse_loss",
        "l1_loss",
        "huber_loss",
        "binary_cross_entropy",
        "binary_cross_entropy_with_logits",
    ):
        ours, theirs = getattr(nn, name), getattr(F, name)
        yield name, lambda y, f=ours: f(y, targets), lambda y, f=theirs: f(y, t_targets), matrix
    yield (
        "cross_entropy",
        lambda z: nn.cross_entropy(z, labels),
        lambda z: F.cross_entropy(z, t_labels),
        matrix,
    )
    yield "Linear", nn.Linear(m, n, dtype=DTYPE), torch.nn.Linear(m, n), matrix
    yield "Dropout", nn.Dropout(), torch.nn.Dropout(), matrix
    yield "BatchNorm1d", nn.BatchNorm1d(m, dtype=DTYPE), torch.nn.BatchNorm1d(m), matrix
    yield "LayerNorm", nn.LayerNorm(m, dtype=DTYPE), torch.nn.LayerNorm(m), matrix
    yield "Embedding", lambda: ours_table(tokens), lambda: their_table(t_tokens)
    yield (
        "Conv2d",
        nn.Conv2d(*channels, 3, padding=1, dtype=DTYPE),
        torch.nn.Conv2d(*channels, 3, padding=1),
        images,
    )
    yield "Conv2d, grey 5×5", nn.Conv2d(1, 8, 5, dtype=DTYPE), torch.nn.Conv2d(1, 8, 5), grey
    yield "MaxPool2d", nn.MaxPool2d(2), torch.nn.MaxPool2d(2), images


def passes(function, inputs, make):
    """One forward and one backward pass, from a gradient of random numbers."""
    y = function(*inputs)
    seed = make(np.asarray(RNG.random(y.shape), DTYPE))
    leaves = [*inputs, *getattr(function, "parameters", list)()]

    def run():
        for leaf in leaves:
            leaf.grad = None
        function(*inputs).backward(seed)

    return run


def measure(ours, theirs, *shapes):
    arrays = [RNG.uniform(0.05, 0.95, shape).astype(DTYPE) for shape in shapes]
    runs = {
        "ours": passes(ours, [bp.Tensor(a, True) for a in arrays], np.asarray),
        "theirs": passes(
            theirs, [torch.tensor(a, requires_grad=True) for a in arrays], torch.tensor
        ),
    }
    best = race(runs, seconds=0.03, rounds=2, rest=0.15 if arrays and arrays[0].size > 1000 else 0)
    return best["ours"] * 1e6, best["theirs"] / best["ours"]


if __name__ == "__main__":
    print_header("op or layer", "tiny, µs", "× PyTorch", "large, µs", "× PyTorch")
    ratios, words = [], [word for word in sys.argv[1:] if word != "--float64"]
    for (name, *tiny), (_, *large) in zip(cases(True), cases(False), strict=True):
        if not words or any(word in name for word in words):
            row = *measure(*tiny), *measure(*large)
            ratios.append(row[1::2])
            print_row(name, *row)
    for size, column in zip(("tiny", "large"), zip(*ratios, strict=True), strict=True):
        print(f"{size}: geometric mean {geometric_mean(column):.2f}, worst {min(column):.2f}")
