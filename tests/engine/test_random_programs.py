"""Hypothesis wires ops into random graphs, and finite differences judge their gradients."""

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tinygrad_bp as bp

# Each takes two earlier results, whose shapes broadcast to (3, 3), and gives another.
STEPS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / (1 + b * b),
    "power": lambda a, b: (1 + bp.sigmoid(a)) ** bp.tanh(b),
    "log": lambda a, b: bp.log(0.1 + bp.softplus(a)),
    "sqrt": lambda a, b: bp.sqrt(1 + a**2),
    "waves": lambda a, b: bp.sin(a) * bp.cos(b) + bp.arctan(a),
    "gelu": lambda a, b: bp.gelu(a),
    "relu": lambda a, b: bp.relu(a) + bp.leaky_relu(b),
    "where": lambda a, b: bp.where(np.eye(3) > 0, a, b),
    "sum": lambda a, b: a.sum(),
    "mean": lambda a, b: full(a).mean(axis=1, keepdims=True),
    "var": lambda a, b: full(a).var(axis=0),
    "logsumexp": lambda a, b: bp.logsumexp(full(a), axis=0),
    "softmax": lambda a, b: bp.softmax(full(a)),
    "cumsum": lambda a, b: full(a).cumsum(0),
    "transpose": lambda a, b: a.T,
    "matmul": lambda a, b: bp.tanh(full(a) @ full(b)),
    "einsum": lambda a, b: bp.einsum("ii,ij->j", full(a), full(b)),
    "index": lambda a, b: full(a)[[2, 0, 2], ::-1],
    "join": lambda a, b: bp.concatenate([full(a)[:1], bp.stack([full(b)[0], full(a)[1]])]),
    "pad": lambda a, b: bp.pad(full(a)[1:, 1:], (1, 0)),
}


def full(x):
    return bp.broadcast_to(x, (3, 3))


earlier = st.integers(0, 20)
programs = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), earlier, earlier), min_size=2, max_size=8
)


@settings(max_examples=100)
@given(programs, st.integers(0, 1000))
def test_random_programs(program, seed):
    def run(*inputs):
        results = list(inputs)
        for step, a, b in program:
            results.append(STEPS[step](results[-1 - a % len(results)], results[b % len(results)]))
        return sum(results[len(inputs) :])

    rng = np.random.default_rng(seed)
    inputs = [rng.normal(size=shape) for shape in [(3, 3), (3,), (3, 1), ()]]
    assume(np.abs(run(*inputs)).max() < 1e3)  # beyond that, rounding swamps finite differences
    report = bp.gradcheck(run, *inputs)
    assert report, report
