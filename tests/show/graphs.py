"""The graphs that the views are tried on. Each function returns a loss."""

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import Tensor, nn

U, W, V = [[0.1, 0.4], [0.2, -0.5], [-0.3, 0.6]], [[0.7, -0.8], [0.9, 0.2]], [[0.5], [-0.6]]


def data(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def leaf(value, name=None):
    return Tensor(value, requires_grad=True, name=name)


def xor():
    net = nn.BPNetwork([2, 3, 1], rng=0)
    return nn.half_sse_loss(net([[0, 0], [0, 1], [1, 0], [1, 1]]), [[0], [1], [1], [0]])


def tutorial_network():
    net = nn.BPNetwork([3, 2, 2, 1], bias=False)
    for layer, weight in zip(net.layers, (U, W, V), strict=True):
        layer.weight.data = weight
    return nn.half_sse_loss(net([[1, 0.5, -1]]), [[1]])


def tutorial_rows(x=((1, 0.5, -1),), t=((1,),)):
    u, w, v = leaf(U, "u"), leaf(W, "w"), leaf(V, "v")
    y = bp.sigmoid(bp.sigmoid(bp.sigmoid(np.array(x) @ u) @ w) @ v)
    return 0.5 * ((np.array(t) - y) ** 2).sum()


def tutorial_vectors():
    return tutorial_rows([1, 0.5, -1], [1])


def scalars():
    a, b = leaf(2.0, "a"), leaf(-3.0, "b")
    c = (a * b).named("c")
    return (bp.tanh((c + a).named("d") / 4) + c * c).named("L")


def deep():
    return nn.half_sse_loss(nn.BPNetwork([4] * 12 + [1], rng=0)(data(3, 4)), np.ones((3, 1)))


def heat_maps():
    net = nn.BPNetwork([8, 32, 16, 1], "tanh", "linear", init="xavier", rng=0)
    return nn.mse_loss(net(data(16, 8)), data(16, 1))


def wide():
    net = nn.BPNetwork([784, 256, 10], "relu", "linear", init="he", dtype="float32", rng=0)
    return nn.cross_entropy(net(data(64, 784)), np.arange(64) % 10)


class Residual(nn.Module):
    def __init__(self, width):
        self.first, self.second = nn.Linear(width, width, rng=1), nn.Linear(width, width, rng=2)

    def forward(self, x):
        return x + self.second(bp.relu(self.first(x)))


def residual(blocks=1):
    net = nn.Sequential(nn.Linear(2, 3, rng=0), *(Residual(3) for _ in range(blocks)))
    return nn.mse_loss(net(data(2, 2)), data(2, 3))


def cnn():
    net = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1, rng=0), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 8, 3, rng=0), nn.ReLU(), nn.Flatten(), nn.Linear(32, 10, rng=0)),
    )
    return nn.cross_entropy(net(data(5, 1, 8, 8)), np.arange(5))


class Attention(nn.Module):
    def __init__(self, width):
        self.query, self.key, self.value = (nn.Linear(width, width, False, rng=i) for i in range(3))

    def forward(self, x):
        scores = self.query(x) @ self.key(x).mT / x.shape[-1] ** 0.5
        return bp.softmax(scores) @ self.value(x)


def attention():
    return nn.mse_loss(Attention(4)(data(3, 4)), data(4, 3).T)


cube = bp.primitive("cube", lambda x: x**3, lambda g, y, x: 3 * g * x**2, formula="{0}³")
erf_like = bp.primitive("squash", lambda x: x / (1 + abs(x)), lambda g, y, x: g * (1 - abs(y)) ** 2)


def users_op():
    return erf_like(cube(leaf([0.5, -1.0, 2.0], "w")) + leaf(0.25, "b")).sum()


def rnn(steps=500, loss_at_each_step=False):
    into, back = leaf(data(2, 3), "U"), leaf(0.5 * data(3, 3), "W")
    b, h, loss = leaf(np.zeros(3), "b"), Tensor(np.zeros((1, 3)), name="h₀"), 0
    for x in data(steps, 1, 2):
        h = bp.tanh(x @ into + h @ back + b).named("h")
        if loss_at_each_step:
            loss = loss + bp.square(h).sum()
    return loss if loss_at_each_step else nn.mse_loss(h, np.ones((1, 3)))


def tangle(ops=10_000):
    """Ops in no pattern at all."""
    rng = np.random.default_rng(0)
    made = [leaf(data(3), "w")]
    for kind in rng.integers(4, size=ops):
        other = made[-rng.integers(1, min(len(made), 5) + 1)]
        unary = (bp.tanh, bp.sin)
        made.append(
            unary[kind](made[-1])
            if kind < 2
            else (bp.maximum, bp.subtract)[kind - 2](made[-1], other)
        )
    return made[-1].sum()


LECTURE = [xor, tutorial_network, tutorial_rows, tutorial_vectors, scalars, users_op, residual]
ALL = [*LECTURE, attention, deep, heat_maps, wide, cnn, rnn]

HOSTILE = [
    "x<y", "<> <>", "权值", "ends in \\", "\\N &amp; ]", "</script><script>alert(1)</script>",
    "<!--", '"{0}" $x$ %#_^~', "\\input{/x}", "é ŷ 🙂", "a\nb",
]  # fmt: skip


def hostile():
    """Hostile text as the name of each tensor, and as the name and the formula of an op."""
    op = bp.primitive("<b>&\\", np.sin, lambda g, y, x: g * bp.cos(x), formula="\\x{ <i>({0} $ {7}")
    return op(sum(leaf(0.1 * i, name) for i, name in enumerate(HOSTILE[1:]))).named(HOSTILE[0])


def random_program(seed):
    """Fan-outs, broadcasts and ops of every precedence, on 2×2 matrices."""
    rng = np.random.default_rng(seed)
    unary = [
        bp.tanh,
        bp.sigmoid,
        bp.negative,
        bp.square,
        bp.sin,
        bp.cos,
        abs,
        bp.transpose,
        bp.softmax,
    ]
    unary += [lambda a: 2 - a, lambda a: a * -3, lambda a: a**3, lambda a: bp.sqrt(a * a + 1)]
    unary += [lambda a: a - a.mean(), lambda a: 1 / (2 + bp.sin(a)), lambda a: a @ made[0] + row]
    binary = [bp.add, bp.subtract, bp.multiply, bp.matmul, lambda a, b: a / bp.exp(bp.tanh(b))]
    made, row = [leaf(rng.normal(size=(2, 2))) for _ in range(2)], leaf(rng.normal(size=2))
    made.append(rng.normal(size=(2, 2)) @ made[0] + row)
    for _ in range(6):
        pair = [made[-1], made[rng.integers(len(made))]][:: rng.choice([1, -1])]
        made.append(
            rng.choice(binary)(*pair) if rng.random() < 0.4 else rng.choice(unary)(made[-1])
        )
    return bp.tanh(made[-1] / 5).sum()
