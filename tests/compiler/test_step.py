"""The interface of a compiled step: `run`, `backend` and its errors."""

import sys
from functools import partial

import numpy as np
import pytest

import tinygrad_bp as bp
from tests.compiler.paths import Eager, assert_same, everything
from tinygrad_bp import nn, optim

RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(11, 3)), RNG.random(11)
both = pytest.mark.parametrize("backend", ["numpy", "native"])


def build(backend="auto", loss=nn.half_sse_loss, lr=0.1, output="sigmoid", rng=0):
    net = nn.BPNetwork([3, 4, 1], output=output, rng=rng)
    opt = optim.SGD(net.parameters(), lr=lr, momentum=0.5)
    return net, opt, bp.compile(net, loss, opt, backend)


@both
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("size", [1, 4, 11, 50])
@pytest.mark.parametrize("loss", [nn.half_sse_loss, nn.mse_loss])
def test_run_is_the_loop_over_batches(backend, loss, size, shuffle):
    twin, twin_opt, _ = build()
    eager, rng, expected = Eager(twin, loss, twin_opt), np.random.default_rng(5), np.zeros(3)
    for epoch in range(3):
        order = rng.permutation(11) if shuffle else np.arange(11)
        for rows in np.split(order, range(size, 11, size)):
            weight = len(rows) / 11 if loss is nn.mse_loss else 1
            expected[epoch] += eager(X[rows], T[rows]) * weight

    net, opt, step = build(backend, loss)
    assert_same(backend, step.run(X, T, 3, size, shuffle, rng=5), expected)
    assert_same(backend, everything(net, opt), everything(twin, twin_opt))


@both
def test_run_ends_at_the_goal_having_drawn_one_order_per_epoch(backend):
    run = partial(build(backend)[2].run, X, T, 100, 4, shuffle=True)
    losses = build(backend)[2].run(X, T, 100, 4, shuffle=True, rng=1)
    goal, rng, twin = losses[:20].min(), np.random.default_rng(1), np.random.default_rng(1)
    assert_same("numpy", run(rng=rng, goal=goal), losses[: losses[:20].argmin() + 1])
    for _ in range(losses[:20].argmin() + 1):
        twin.permutation(11)
    assert rng.random() == twin.random()


@both
def test_run_ends_when_the_loss_is_not_finite(backend):
    losses = build(backend, lr=1e6, output="linear")[2].run(X, T, epochs=1000)
    assert np.isfinite(losses[:-1]).all() and not np.isfinite(losses[-1])


def test_a_native_run_of_many_rounds_equals_several_short_ones():
    rng, step = np.random.default_rng(1), build("native")[2]
    pieces = [step.run(X, T, 5000, 4, True, rng) for _ in range(4)]
    assert_same("numpy", build("native")[2].run(X, T, 20000, 4, True, 1), np.concatenate(pieces))


@both
def test_no_epochs_compile_and_train_nothing(backend):
    net, opt, step = build(backend)
    before = everything(net, opt)
    with pytest.raises(RuntimeError, match="epochs=0"):
        _ = step.source
    assert step.run(X, T, epochs=0).shape == (0,)
    assert "def step" in step.source and step.backend == backend
    assert_same("numpy", everything(net, opt), before)


@both
def test_a_last_batch_may_use_other_weights(backend):
    class Picky(nn.Module):
        def __init__(self):
            self.layers = [nn.Linear(3, 1, rng=seed) for seed in (0, 1)]

        def forward(self, x):
            return self.layers[len(x) % 2](x)

    net = Picky()
    opt = optim.Adam(net.parameters())
    bp.compile(net, nn.mse_loss, opt, backend).run(X, T, epochs=3, batch_size=4)
    assert opt.steps == [6, 6, 3, 3]


@both
@pytest.mark.parametrize("loss", [nn.half_sse_loss, nn.mse_loss])
def test_a_model_may_have_several_outputs(backend, loss):
    net, opt, plain = build(backend, loss, lr=0)
    two = bp.compile(lambda x: (net(x), net(x)), lambda y, t: loss(y[1], t), opt, backend)
    assert two.run(X, T, batch_size=4) == pytest.approx(plain.run(X, T))


def test_models_of_one_structure_share_their_machine_code(monkeypatch):
    first = build("native")[2](X, T)
    monkeypatch.delattr("tinygrad_bp.compiler.native.jit.Library")
    assert build("native", rng=1)[2](X, T) != first


def test_auto_is_native_only_with_the_extra(monkeypatch):
    step = build()[2]
    assert isinstance(step(X, T), float) and step.backend == "native"
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    assert build()[2].backend == "numpy"
    with pytest.raises(ImportError, match="'fast' extra"):
        build("native")


def test_a_primitive_runs_on_the_numpy_back_end():
    cube = bp.primitive("cube", lambda x: x**3, lambda g, y, x: 3 * g * x**2)
    twin, twin_opt, _ = build()

    def loss(y, t):
        return nn.mse_loss(cube(y), t)

    step, eager = build(loss=loss)[2], Eager(twin, loss, twin_opt)
    assert [step(X, T), step(X, T)] == [eager(X, T), eager(X, T)]
    assert step.backend == "numpy"
    with pytest.raises(NotImplementedError, match="lacks the op 'cube'"):
        build("native", loss)[2](X, T)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: build("gpu"), "Unknown backend 'gpu'"),
        (lambda: build(loss="mse"), "takes a model, a loss function and an optimiser"),
        (lambda: build()[2].run(X, T[:5]), r"shape \(11, 3\) and the targets \(5,\)"),
        (lambda: build()[2].run(X[:0], T[:0]), "nothing to train on"),
        (lambda: build()[2].run(X, T, batch_size=0), "batch_size must be"),
        (lambda: build()[2].run(X, T, epochs=1.5), "epochs must be"),
        (lambda: build()[2](X[:, :2], T), "takes rows of 3"),
        (lambda: build(loss=lambda y, t: y)[2](X, T), r"one number, not shape \(11, 1\)"),
        (lambda: bp.compile(build()[0], nn.mse_loss, build()[1])(X, T), "no gradient to any"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        mistake()
