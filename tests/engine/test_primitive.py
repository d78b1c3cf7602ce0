import copy

import numpy as np
import pytest

import tinygrad_bp as bp
from tinygrad_bp import Tensor, nn

cube = bp.primitive("cube", lambda x: x**3, lambda g, y, x: 3 * g * x**2)


def test_a_users_op_has_derivatives_of_every_order():
    assert [bp.grad(cube)(2).item(), bp.grad(bp.grad(bp.grad(cube)))(2).item()] == [12, 6]
    assert cube(Tensor(2, dtype="float32")).dtype == np.float32


def test_several_inputs_broadcasting_keywords_and_numpy_in_rules():
    hypot = bp.primitive(
        "hypot",
        lambda a, b, scale: scale * np.hypot(a, b),
        lambda g, y, a, b, scale: g * scale**2 * a / y,
        lambda g, y, a, b, scale: g * scale * b / np.sqrt(a * a + b * b),
    )
    assert bp.gradcheck(lambda a, b: hypot(a, b, scale=2), np.ones((2, 3)), [1, 2, 3])


def test_functions_that_write_into_their_arguments_spoil_nothing():
    def forward(x):
        x *= 2
        return x

    def rule(g, y, x):
        g *= 2
        return g

    double = bp.primitive("double", forward, rule)
    x = Tensor([1, 2], requires_grad=True)
    (x + double(x) + x).sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 2], [4, 4])
    assert bp.hessian(lambda x: (x + double(x) + x) ** 2)(1.0).item() == 32


def test_a_network_with_a_users_op_can_be_copied():
    net = nn.BPNetwork([2, 2, 1], activation=cube)
    assert copy.deepcopy(net)([1, 2]).item() == net([1, 2]).item()


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda g, y, x: g.T, r"'bad'.*\(3, 2\).*\(2, 3\)"),
        (lambda g, y, x: g.sum(), r"'bad'.*\(\).*\(2, 3\)"),
        (lambda g, y, x: None, "returned None"),
    ],
)
def test_a_rule_that_returns_the_wrong_thing_is_named(rule, words):
    y = bp.primitive("bad", np.exp, rule)(Tensor(np.ones((2, 3)), requires_grad=True))
    with pytest.raises((TypeError, ValueError), match=words):
        y.sum().backward()


def test_an_input_without_a_rule_is_refused():
    with pytest.raises(TypeError, match="one rule per input"):
        cube(Tensor(1, True), Tensor(2, True))
    with pytest.raises(TypeError, match="keyword gets no gradient"):
        cube(1, scale=Tensor(2, True))
    with pytest.raises(TypeError, match="a name, a forward"):
        bp.primitive(np.exp, lambda g, y, x: g * y)
