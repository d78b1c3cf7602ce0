"""What is wrong with the data or the run, in words that say what to do about it."""

import math
from typing import Any

import numpy as np

from tinygrad_bp import nn
from tinygrad_bp.engine import Array, Tensor, topological_sort
from tinygrad_bp.nn.losses import Loss
from tinygrad_bp.optim import Optimizer
from tinygrad_bp.train.history import History


class TrainingWarning(UserWarning):
    """A run of `fit` cannot do, or has not done, what it was asked to.

    To make each one an error:

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=bp.TrainingWarning):
    ...     bp.fit(nn.BPNetwork([1, 1]), [[0], [1]], [0, 4])
    Traceback (most recent call last):
    tinygrad_bp.train.diagnosis.TrainingWarning: The sigmoid output stays between 0 and 1, ...
    """


_RANGES = {
    "sigmoid": (0, 1),
    "softmax": (0, 1),
    "tanh": (-1, 1),
    "relu": (0, math.inf),
    "softplus": (0, math.inf),
}


def crosses_rows(error: Tensor, y: Tensor, t: Array) -> bool:
    """Whether a loss has broadcast a column against a vector, which pairs every row with every row.

    That is what `(y - t) ** 2` does, in silence, to outputs (N, 1) and targets (N,).
    """
    rows, in_model = len(t), set(topological_sort(y))
    if rows < 2 or {y.shape, t.shape} != {(rows, 1), (rows,)}:
        return False
    for x in topological_sort(error):
        if x.node and x.shape == (rows, rows) and x not in in_model:
            tracked = [source.shape for _, source in x.node.edges]
            if y.shape in tracked and t.shape in {*map(np.shape, x.node.values)} - {*tracked}:
                return True
    return False


def unreachable_targets(y: Tensor, T: Array, loss: Loss) -> str:
    """Why outputs made like `y` can never equal the targets, or "" if they can."""
    are_labels = y.size * len(T) != T.size * len(y)  # not values for the outputs
    while y.node and y.node.op.name in ("reshape", "index", "identity", "cast"):
        y = y.node.inputs[0]
    name = y.node.op.name if y.node and y.node.op.builtin else ""
    takes_logits = loss in (nn.cross_entropy, nn.binary_cross_entropy_with_logits)
    if takes_logits and name in ("sigmoid", "softmax"):
        return (
            f"{loss.__name__} takes logits, but the {name} output stays between 0 and 1, so no "
            'class can come near probability 1. Use output="linear".'
        )
    if are_labels or takes_logits:
        return ""
    low, high = _RANGES.get(name, (-math.inf, math.inf))
    least, greatest = float(T.min()), float(T.max())
    if low - 1e-6 <= least and greatest <= high + 1e-6:  # scaling may leave a rounding error
        return ""
    return (
        f"The {name} output stays between {low} and {high}, so it cannot reach the targets, which "
        f"run from {least:g} to {greatest:g}. Scale the targets into its range, or use "
        'output="linear". Class numbers need one output per class.'
    )


def cause_of_divergence(
    X: Array, T: Array, history: History, optimizer: Any, summed_rows: int
) -> str:
    """The likely causes. `summed_rows` is how many rows' gradients each step adds up."""
    anomaly = "If an op such as log or sqrt is undefined here, bp.detect_anomaly() will name it."
    if not isinstance(optimizer, Optimizer):
        return anomaly
    causes = [f"The learning rate, {optimizer.lr:g}, is probably too high: try a tenth of it."]
    if summed_rows > 30:
        causes.append(
            f"The loss is summed over {summed_rows:,} rows, which multiplies each step: "
            "nn.mse_loss averages instead."
        )
    for what, array in ("inputs", X), ("targets", T):
        largest = max(float(array.max()), -float(array.min()))
        if largest > 30:
            causes.append(f"The {what} reach {largest:.3g}: scale them to about ±1.")
    grew = any(loss > 100 * history.loss[0] for loss in history.loss[-3:])
    return " ".join(causes if grew else [*causes, anomaly])
