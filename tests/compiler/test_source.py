"""`step.source` reads like backprop by hand, and runs by itself."""

import inspect

import numpy as np
import pytest

import tinygrad_bp as bp
from tests.compiler.paths import Eager, assert_same
from tests.compiler.test_parity import random_problem
from tinygrad_bp import nn, optim

X, T = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0.0], [1], [1], [0]])

XOR = """\
import numpy as np


@np.errstate(all="ignore")
def step(x, t, W1, b1, W2, b2, lr):
    # Forward.
    z1 = x @ W1 + b1  # layer 1
    a1 = 1.0 / (1.0 + np.exp(-z1))
    z2 = a1 @ W2 + b2  # layer 2
    y = 1.0 / (1.0 + np.exp(-z2))
    loss = 0.5 * np.add.reduce(np.square(t - y), axis=None)

    # Backward. dv is ∂loss/∂v, so a layer's dz is minus the textbook's δ.
    dz2 = (y - t) * (y * (1 - y))  # −δ2
    dW2 = a1.T @ dz2
    db2 = np.add.reduce(dz2, axis=0)
    dz1 = dz2 @ W2.T * (a1 * (1 - a1))  # −δ1
    dW1 = x.T @ dz1
    db1 = np.add.reduce(dz1, axis=0)

    # Update.
    W1 = W1 - lr * dW1
    b1 = b1 - lr * db1
    W2 = W2 - lr * dW2
    b2 = b2 - lr * db2

    return loss, W1, b1, W2, b2
"""


def source_of(net, loss=nn.half_sse_loss, optimizer=None, x=X, t=T):
    step = bp.compile(net, loss, optimizer or optim.SGD(net.parameters(), lr=0.5), "numpy")
    step.run(x, t, epochs=0)
    return step.source


def defined_by(source):
    namespace = {}
    exec(source, namespace)
    return namespace["step"]


def test_xor_reads_as_the_delta_rule():
    assert source_of(nn.BPNetwork([2, 4, 1])) == XOR


def test_a_frozen_layer_leaves_no_dead_code():
    net = nn.BPNetwork([2, 4, 1])
    net.layers[0].requires_grad_(False)
    source = source_of(net)
    assert "dW2" in source and "dz1" not in source and "dW1" not in source


@pytest.mark.parametrize("seed", range(0, 40, 2))
def test_it_runs_by_itself_and_gives_eager_bits(seed):
    net, loss, _, x, t = random_problem(seed)
    opt = optim.SGD(net.parameters(), lr=0.5)
    source = source_of(net, loss, opt, x, t)
    assert "tinygrad_bp" not in source
    value, *state = defined_by(source)(x, t, *net.state_dict().values(), 0.5)
    assert value == Eager(net, loss, opt)(x, t)
    for ours, eager in zip(state, net.state_dict().values(), strict=True):
        assert_same("numpy", ours, eager)


@pytest.mark.parametrize(
    "name", ["x", "np", "lambda", "by_column", "权值", "2", "²", "a\nimport os", "'''\\", "ｌｒ"]
)
def test_any_name_becomes_a_harmless_variable(name):
    net = nn.Sequential(nn.Linear(2, 2), lambda z: (2 * z).named(name) * np.array([np.inf, 1]))
    net[0].weight.name = name
    step = defined_by(source_of(net, nn.cross_entropy, t=T[:, 0]))
    assert len(inspect.signature(step).parameters) == 5
    assert len(step(X, T[:, 0], *net.state_dict().values(), 0.5)) == 3


def test_integer_data_keeps_its_names():
    net = nn.BPNetwork([2, 1])
    step = bp.compile(net, nn.half_sse_loss, optim.SGD(net.parameters()), "numpy")
    step([[0, 1], [1, 1]], [[1], [0]])
    assert "z1 = x @ W1 + b1" in step.source
    assert "(y - t)" in step.source
