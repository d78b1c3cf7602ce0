"""Training on real data.

procedure.py      `fit` checks its settings and chooses a trainer
run.py            the loop over epochs, and the rules that end it
first_order.py    the trainer for `optim`'s optimisers, eager or compiled
second_order.py   the trainer for Levenberg–Marquardt
marquardt.py      its solver, which `least_squares` (squares.py) shares
"""

from tinygrad_bp.train.diagnosis import TrainingWarning
from tinygrad_bp.train.history import History
from tinygrad_bp.train.procedure import fit
from tinygrad_bp.train.samples import interpolated_samples, noisy_samples, repeated_rows
from tinygrad_bp.train.second_order import LevenbergMarquardt
from tinygrad_bp.train.sizes import hidden_sizes
from tinygrad_bp.train.squares import least_squares

__all__ = [
    "History", "LevenbergMarquardt", "TrainingWarning", "fit", "hidden_sizes",
    "interpolated_samples", "least_squares", "noisy_samples", "repeated_rows",
]  # fmt: skip
