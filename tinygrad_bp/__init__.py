"""An autograd micro-framework for teaching and training BP networks.

>>> w = bp.Tensor(3.0, requires_grad=True)
>>> (w * w).backward()
>>> w.grad
array(6.)
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from tinygrad_bp import nn, optim
from tinygrad_bp.calculus.transforms import grad, hessian, jacobian, value_and_grad
from tinygrad_bp.engine import Tensor, no_grad
from tinygrad_bp.engine.dispatch.habits import missing as _missing
from tinygrad_bp.engine.ops import *  # noqa: F403
from tinygrad_bp.nn.deltas import deltas
from tinygrad_bp.rng import seed

__version__ = "0.1.0"

# These load on first use, so that importing the package costs little more than importing numpy.
_LAZY = {
    "detect_anomaly": "calculus.anomaly",
    "gradcheck": "calculus.gradcheck",
    "draw": "show.graph",
    "draw_network": "show.network",
    "replay": "show.player",
    "explain": "show.explanation",
    "check": "show.marking",
    "gradient_flow": "show.flow",
    "FlowRecorder": "show.flow",
    "plot_decision_boundary": "show.boundary",
    "compile": "compiler",
    "fit": "train",
    "least_squares": "train",
    "LevenbergMarquardt": "train",
    "TrainingWarning": "train",
    "hidden_sizes": "train",
    "noisy_samples": "train",
    "interpolated_samples": "train",
    "repeated_rows": "train",
}

if _TYPE_CHECKING:
    from tinygrad_bp.calculus.anomaly import detect_anomaly
    from tinygrad_bp.calculus.gradcheck import gradcheck


def __getattr__(name: str) -> _Any:
    if name not in _LAZY:
        _missing("tinygrad_bp", name)
    globals()[name] = found = getattr(_import_module(f"tinygrad_bp.{_LAZY[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
