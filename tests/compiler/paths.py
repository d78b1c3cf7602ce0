"""The three ways to train that must agree: eager, the numpy back end and the native one."""

import numpy as np

import tinygrad_bp as bp


class Eager:
    """The plain loop, with the interface of a compiled step."""

    def __init__(self, model, loss, optimizer):
        self.model, self.loss, self.optimizer = model, loss, optimizer

    def __call__(self, x, t):
        with np.errstate(all="ignore"):
            self.optimizer.zero_grad()
            loss = self.loss(self.model(x), t)
            loss.backward()
            self.optimizer.step()
        return loss.item()


def stepper(path, model, loss, optimizer):
    if path == "eager":
        return Eager(model, loss, optimizer)
    return bp.compile(model, loss, optimizer, backend=path)


def everything(model, optimizer):
    return model.state_dict() | optimizer.state_dict()


def assert_same(path, actual, expected, tolerance=None):
    """numpy gives eager's very bits. Native code agrees relative to the largest in each array."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            assert_same(path, actual[name], expected[name], tolerance)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if path == "numpy" or expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
    else:
        tolerance = tolerance or (1e-12 if expected.dtype == np.float64 else 1e-5)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
