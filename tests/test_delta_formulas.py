"""The δ formulas, in plain numpy, equal the engine's gradients bit for bit.

A sample is a row, E = ½ Σ (t − y)², and δ = −∂E/∂z, so a weight's gradient is −Hᵀ @ δ.
"""

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as bp
from tinygrad_bp import Tensor, nn, optim


def f(z):
    return 1 / (1 + np.exp(-z))


def f_prime(y):
    """The slope of the sigmoid, from its output."""
    return y * (1 - y)


def by_hand(x, t, weights, biases, f=f):
    """Each layer's input, and each layer's δ."""
    H = [x]
    for W, b in zip(weights, biases, strict=True):
        H.append(f(H[-1] @ W + b))
    deltas = [(t - H[-1]) * f_prime(H[-1])]
    for layer in reversed(range(1, len(weights))):
        deltas.insert(0, (deltas[0] @ weights[layer].T) * f_prime(H[layer]))
    return H[:-1], deltas


def tracked(*arrays):
    return [Tensor(array, requires_grad=True) for array in arrays]


def test_one_neuron():
    x, w, t = np.array([1, 0.3, -0.7]), np.array([0.2, -0.4, 0.9]), 1
    y = f(w @ x)
    delta = (t - y) * f_prime(y)

    (weights,) = tracked(w)
    (0.5 * bp.square(t - bp.sigmoid(weights @ x))).backward()
    assert_array_equal(-weights.grad, delta * x)


def test_3_2_2_1_network():
    x, t = np.array([[1, 0.5, -1]]), np.array([[1.0]])
    u = np.array([[0.1, 0.4], [0.2, -0.5], [-0.3, 0.6]])
    w = np.array([[0.7, -0.8], [0.9, 0.2]])
    v = np.array([[0.5], [-0.6]])
    H1 = f(x @ u)
    H2 = f(H1 @ w)
    y = f(H2 @ v)
    delta = (t - y) * f_prime(y)
    delta2 = (delta @ v.T) * f_prime(H2)
    delta1 = (delta2 @ w.T) * f_prime(H1)

    U, W, V = tracked(u, w, v)
    E = nn.half_sse_loss(bp.sigmoid(bp.sigmoid(bp.sigmoid(x @ U) @ W) @ V), t)
    E.backward()
    assert_array_equal(-V.grad, H2.T @ delta)
    assert_array_equal(-W.grad, H1.T @ delta2)
    assert_array_equal(-U.grad, x.T @ delta1)
    for ours, theirs in zip(bp.deltas(E), [delta1, delta2, delta], strict=True):
        assert_array_equal(ours, theirs)
    assert round(E.item(), 6) == 0.112159
    assert round(U.grad[0, 0], 6) == -0.005275


def test_per_sample_procedure_with_thresholds():
    rng, eta = np.random.default_rng(0), 0.6
    inputs, targets = rng.random((8, 5)), rng.random((8, 3))
    net = nn.BPNetwork([5, 4, 3], rng=rng)
    opt = optim.SGD(net.parameters(), lr=eta)
    w, minus_theta, v, minus_gamma = (p.data.copy() for p in net.parameters())
    theta, gamma = -minus_theta, -minus_gamma

    for k in rng.integers(8, size=500):
        a, y = inputs[[k]], targets[[k]]
        b = f(a @ w - theta)
        C = f(b @ v - gamma)
        d = (y - C) * f_prime(C)
        e = (d @ v.T) * f_prime(b)  # with v before its update
        v += eta * (b.T @ d)
        gamma -= eta * d[0]
        w += eta * (a.T @ e)
        theta -= eta * e[0]

        opt.zero_grad()
        nn.half_sse_loss(net(a), y).backward()
        opt.step()

    for parameter, expected in zip(net.parameters(), [w, -theta, v, -gamma], strict=True):
        assert_array_equal(parameter.data, expected)


@pytest.mark.parametrize("seed", range(40))
def test_any_depth_and_width(seed):
    rng = np.random.default_rng(seed)
    sizes, rows = rng.integers(1, 20, size=rng.integers(2, 9)), rng.integers(1, 30)
    x, t = rng.normal(size=(rows, sizes[0])), rng.random((rows, sizes[-1]))
    net = nn.BPNetwork(sizes, rng=rng)
    weights = [layer.weight.data for layer in net.layers]
    inputs, deltas = by_hand(x, t, weights, [layer.bias.data for layer in net.layers])

    E = nn.half_sse_loss(net(x), t)
    E.backward()
    for layer, H, delta, ours in zip(net.layers, inputs, deltas, bp.deltas(E), strict=True):
        assert_array_equal(ours, delta)
        assert_array_equal(-layer.weight.grad, H.T @ delta)
        assert_array_equal(-layer.bias.grad, delta.sum(axis=0))


def test_a_mean_over_four_rows_only_scales_the_gradient():
    rng = np.random.default_rng(0)
    x, t, w, b = rng.random((4, 3)), rng.random((4, 1)), rng.random((3, 1)), rng.random(1)
    _, (delta,) = by_hand(x, t, [w], [b])

    W, B = tracked(w, b)
    bp.mean(bp.square(t - bp.sigmoid(bp.add(bp.matmul(x, W), B)))).backward()
    assert_array_equal(-W.grad, (2 / 4) * (x.T @ delta))


def test_all_20000_steps_of_xor():
    X = np.array([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]], dtype=float)
    T = np.array([[0], [1], [1], [0]], dtype=float)
    net, eta = nn.BPNetwork([3, 4, 1], bias=False, rng=0), 0.11
    opt = optim.SGD(net.parameters(), lr=eta)
    V, W = (p.data.copy() for p in net.parameters())

    for _ in range(20_000):
        H = f(X @ V)
        y = f(H @ W)
        delta = (T - y) * f_prime(y)
        delta_hidden = (delta @ W.T) * f_prime(H)
        W += eta * (H.T @ delta)
        V += eta * (X.T @ delta_hidden)

        opt.zero_grad()
        nn.half_sse_loss(net(X), T).backward()
        opt.step()

    assert_array_equal(net.layers[0].weight.data, V)
    assert_array_equal(net.layers[1].weight.data, W)
    assert np.abs(T - y).mean() < 0.04


def test_sympy_proves_the_sigmoids_slope():
    z = sympy.Symbol("z")
    y = 1 / (1 + sympy.exp(-z))
    assert sympy.simplify(y.diff(z) - f_prime(y)) == 0


@pytest.mark.parametrize(("sizes", "rows"), [((3, 1), 1), ((3, 2, 2, 1), 1), ((2, 2, 2), 2)])
def test_sympy_proves_the_formulas(sizes, rows):
    """`by_hand` itself runs on symbols, and its δs give the derivatives of E as identities."""

    class sigma(sympy.Function):  # the sigmoid, known only by the slope proved above
        def fdiff(self, argindex=1):
            return f_prime(self)

    x, t = sympy.symarray("x", (rows, sizes[0])), sympy.symarray("t", (rows, sizes[-1]))
    weights = [sympy.symarray(f"w{i}", sizes[i : i + 2]) for i in range(len(sizes) - 1)]
    biases = [sympy.symarray(f"b{i}", size) for i, size in enumerate(sizes[1:])]
    inputs, deltas = by_hand(x, t, weights, biases, f=np.vectorize(sigma))
    y = np.vectorize(sigma)(inputs[-1] @ weights[-1] + biases[-1])
    E = ((t - y) ** 2).sum() / 2

    for W, b, H, delta in zip(weights, biases, inputs, deltas, strict=True):
        formulas = [*(H.T @ delta).flat, *delta.sum(axis=0)]
        for symbol, formula in zip([*W.flat, *b], formulas, strict=True):
            difference = E.diff(symbol) + formula
            outputs = {output: sympy.Dummy() for output in difference.atoms(sigma)}
            assert sympy.expand(difference.xreplace(outputs)) == 0


def test_mazurs_published_example():
    """Matt Mazur, A Step by Step Backpropagation Example (2015)."""
    x, t = [0.05, 0.10], [0.01, 0.99]
    net = nn.BPNetwork([2, 2, 2])
    hidden, output = net.layers
    hidden.weight.data, hidden.bias.data = [[0.15, 0.25], [0.20, 0.30]], 0.35
    output.weight.data, output.bias.data = [[0.40, 0.50], [0.45, 0.55]], 0.60
    hidden.bias.requires_grad = output.bias.requires_grad = False

    E = nn.half_sse_loss(net(x), t)
    E.backward()
    optim.SGD(net.parameters(), lr=0.5).step()
    assert round(E.item(), 9) == 0.298371109
    assert round(output.weight.grad[0, 0], 9) == 0.082167041
    assert round(hidden.weight.grad[0, 0], 9) == 0.000438568
    assert round(output.weight.data[0, 0], 8) == 0.35891648
    # The post has 0.291027924, because it finds the hidden δ with the updated weights.
    assert round(nn.half_sse_loss(net(x), t).item(), 9) == 0.291027774


def test_the_sigmoid_neuron_of_stanfords_cs231n():
    (w,) = tracked([2, -3, -3])
    y = bp.sigmoid(w @ [-1, -2, 1])
    y.backward()
    assert round(y.item(), 2) == 0.73
    assert_allclose(w.grad.round(2), [-0.20, -0.39, 0.20])
