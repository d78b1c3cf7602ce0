"""Networks and graphs of every kind that the diagnosing views must handle."""

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import Tensor, nn

XOR_X = np.array([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1.0]])
XOR_T = np.array([[0], [1], [1], [0.0]])
HOSTILE = ["x<y", "<> <>", "权值", "end\\", '"a" & </td>', "$\\frac$ \\N"]


def tracked(data, name=None):
    return Tensor(data, requires_grad=True, name=name)


def normal(*shape, rng=1):
    return np.random.default_rng(rng).normal(size=shape)


def xor():
    return nn.half_sse_loss(nn.BPNetwork([3, 4, 1], bias=False, rng=0)(XOR_X), XOR_T)


def tutorial(names="uwv"):
    """3-2-2-1, written with bare Tensors."""
    u = tracked([[0.1, 0.4], [0.2, -0.5], [-0.3, 0.6]], names[0])
    w = tracked([[0.7, -0.8], [0.9, 0.2]], names[1])
    v = tracked([[0.5], [-0.6]], names[2])
    y = bp.sigmoid(bp.sigmoid(bp.sigmoid(np.array([[1, 0.5, -1]]) @ u) @ w) @ v)
    return 0.5 * bp.sum((1 - y) ** 2)


def deep(activation="sigmoid", init="uniform", width=8, depth=12, rng=0):
    net = nn.BPNetwork([width] * depth + [1], activation, "linear", init=init, rng=rng)
    return nn.mse_loss(net(normal(32, width)), normal(32, 1, rng=2))


def wide():
    net = nn.BPNetwork([784, 256, 10], "relu", "linear", init="he", rng=0)
    return nn.cross_entropy(net(normal(16, 784)), np.arange(16) % 10)


class Residual(nn.Module):
    def __init__(self, width):
        self.inner, self.outer = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, x):
        return x + self.outer(bp.relu(self.inner(x)))


def residual(blocks=2, width=4):
    middle = [Residual(width) for _ in range(blocks)]
    net = nn.Sequential(nn.Linear(3, width), *middle, nn.Linear(width, 1))
    return nn.mse_loss(net(normal(8, 3)), normal(8, 1))


def cnn():
    net = nn.Sequential(
        nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 10),
    )  # fmt: skip
    return nn.cross_entropy(net(normal(8, 1, 8, 8)), np.arange(8))


def custom(name="softsign"):
    f = bp.primitive(name, lambda z: z / (1 + abs(z)), lambda g, y, z: g / (1 + abs(z)) ** 2)
    return nn.half_sse_loss(nn.BPNetwork([3, 3, 2, 1], f, rng=0)(XOR_X), XOR_T)


def rnn(steps=500, gain=0.8, loss_at_every_step=False):
    Wx, Wh = tracked(normal(2, 8) / 10, "Wx"), tracked(gain * np.linalg.qr(normal(8, 8))[0], "Wh")
    b, Wy = tracked(np.zeros(8), "b"), tracked(normal(8, 1) / 3, "Wy")
    h, loss = np.zeros((4, 8)), 0
    for step, x in enumerate(normal(steps, 4, 2), 1):
        h = bp.tanh(x @ Wx + h @ Wh + b)
        if loss_at_every_step or step == steps:
            loss = loss + nn.mse_loss(h @ Wy, np.ones((4, 1)))
    return loss


def attention():
    embed, norm, head = nn.Embedding(5, 4), nn.LayerNorm(4), nn.Linear(4, 5)
    q, k, v = (nn.Linear(4, 4) for _ in range(3))
    x = embed([[0, 3, 1], [2, 2, 4]])
    mixed = bp.softmax(q(x) @ k(x).mT / 2) @ v(x)
    return nn.cross_entropy(head(norm(x + mixed)), [[3, 1, 0], [2, 4, 1]])


def columns():
    """A sample is a column, and the sigmoid is written out."""
    W1, b1, W2 = (
        tracked(normal(3, 2), "W1"),
        tracked(normal(3, 1), "b1"),
        tracked(normal(1, 3), "W2"),
    )
    h = 1 / (1 + bp.exp(-(W1 @ normal(2, 5) + b1)))
    y = 1 / (1 + bp.exp(-(W2 @ h)))
    return ((y - 1) ** 2).sum() / 2


def scalars():
    v, w = tracked(0.5, "v"), tracked(0.5, "w")
    return 0.5 * (1 - bp.sigmoid(w * bp.sigmoid(v))) ** 2


ALL = [xor, tutorial, deep, wide, residual, cnn, custom, rnn, attention, columns, scalars]
