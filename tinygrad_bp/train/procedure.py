"""`fit`: the textbook's training procedure, for any model, loss and optimiser."""

import math
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from tinygrad_bp import checks, nn, optim
from tinygrad_bp.compiler.batches import Batches, batch_rows, precision
from tinygrad_bp.engine import Array, Tensor, no_grad, recording
from tinygrad_bp.nn.losses import Loss, is_summed
from tinygrad_bp.optim.optimizer import trainable
from tinygrad_bp.rng import Seed, generator
from tinygrad_bp.train import diagnosis
from tinygrad_bp.train.first_order import GradientTrainer, choose_backend
from tinygrad_bp.train.history import History
from tinygrad_bp.train.run import Run, Trainer, in_mode
from tinygrad_bp.train.samples import split
from tinygrad_bp.train.second_order import LevenbergMarquardt, MarquardtTrainer

Rows = tuple[Array, Array]


def fit(
    model: nn.Module,
    X: Any,
    T: Any,
    loss: Loss = nn.half_sse_loss,
    optimizer: optim.Optimizer | LevenbergMarquardt | str | None = None,
    *,
    epochs: int = 1000,
    batch_size: int | None = None,
    shuffle: bool = True,
    goal: float | None = None,
    validation: float | tuple[Any, Any] | None = None,
    patience: int = 50,
    scheduler: optim.Schedule | None = None,
    callbacks: Iterable[Callable[[History], Any]] = (),
    compile: bool | str = "auto",
    progress: bool | None = None,
    rng: Seed = None,
) -> History:
    """Train `model` to give the targets `T` for the inputs `X`, a row per sample.

    - `optimizer`: one from `optim`, or "lm" for Levenberg–Marquardt. By default Adam, at 0.01.
    - `batch_size`: the rows per step. None is all of them, and 1 the textbook's per-sample
      procedure. With `shuffle` they come in a new random order in each epoch.
    - `goal`: stop after an epoch whose loss is at most this.
    - `validation`: a share of the rows to hold out, or a pair (X, T). Stop when their loss has not
      improved for `patience` epochs, and go back to the best weights.
    - `scheduler`, `callbacks`: after each epoch, step the one and call each `callback(history)`.
      A callback that returns True stops the run.
    - `compile`: "auto" compiles a long run whose parts are all the library's own.
    - `progress`: whether to show a bar. By default one appears after two seconds.

    >>> X, T = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> net = nn.BPNetwork([2, 4, 1], rng=0)
    >>> opt = optim.SGD(net.parameters(), lr=2)
    >>> bp.fit(net, X, T, optimizer=opt, batch_size=1, goal=0.01, rng=0).converged
    True
    """
    if not isinstance(model, nn.Module) or not callable(loss) or isinstance(loss, type):
        raise TypeError(
            "fit takes a Module, inputs, targets and a loss function, as in "
            "bp.fit(net, X, T, loss=nn.mse_loss)."
        )
    epochs, patience = checks.count("epochs", epochs), checks.count("patience", patience)
    if goal is not None and math.isnan(goal := float(goal)):
        raise ValueError("goal must be a number or None, not nan.")
    callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(map(callable, callbacks)):
        raise TypeError("callbacks is a list of functions, each called as callback(history).")
    method, rng = _optimizer(model, optimizer, scheduler), generator(rng)
    (X, T), held_out = _data(X, T, validation, precision(trainable(model.parameters())), rng)
    size = batch_rows(batch_size, len(X))
    modules = [module for _, module in model.named_modules()]

    with in_mode(modules, False), recording(True), np.errstate(all="ignore"):
        summed = _try_out(model, loss, X, T)
    validate = held_out and partial(_loss_on, model, modules, loss, held_out, size, summed)
    if held_out:
        _loss_on(model, modules, loss, (held_out[0][:2], held_out[1][:2]), size, summed)

    # Levenberg–Marquardt compares trial steps, so Dropout and its like must hold still. Otherwise,
    # a part that the user has put in evaluation mode within a training model stays in it.
    descends = isinstance(method, optim.Optimizer)
    switched = [] if descends and model.training else modules
    history = History(goal)
    with in_mode(switched, descends), recording(True), np.errstate(all="ignore"):
        trainer: Trainer
        if isinstance(method, optim.Optimizer):
            steps = epochs * math.ceil(len(X) / size)
            backend = choose_backend(compile, model, loss, method, steps)
            shuffler = rng if shuffle and size < len(X) else None
            batches = Batches(X, T, size, summed)
            trainer = GradientTrainer(model, loss, method, batches, shuffler, backend)
        elif size < len(X):
            raise ValueError("Levenberg–Marquardt uses all the rows at once: omit batch_size.")
        else:
            trainer = MarquardtTrainer(model, loss, method, X, T)
        stateful = method if isinstance(method, optim.Optimizer) else None
        rules = epochs, validate, patience, scheduler, callbacks, progress
        Run(model, stateful, trainer, history, *rules).complete()
    model.zero_grad()  # the last batch's gradients would add to the user's next backward pass

    history.message = _message(history)
    if history.stop_reason == "diverged":
        cause = diagnosis.cause_of_divergence(X, T, history, method, size if summed else 1)
        history.message += " " + cause
    missed_goal = goal is not None and history.stop_reason in ("epochs", "minimum")
    if missed_goal or history.stop_reason in ("diverged", "interrupted"):
        warnings.warn(history.message, diagnosis.TrainingWarning, stacklevel=2)
    return history


def _optimizer(
    model: nn.Module, optimizer: Any, scheduler: Any
) -> optim.Optimizer | LevenbergMarquardt:
    if scheduler is not None and getattr(scheduler, "optimizer", ...) is not optimizer:
        raise ValueError("scheduler must be a schedule of the optimiser that fit is given.")
    if optimizer is None:
        return optim.Adam(model.parameters(), lr=0.01)
    if optimizer == "lm":
        return LevenbergMarquardt()
    if not isinstance(optimizer, optim.Optimizer | LevenbergMarquardt):
        raise TypeError(
            'optimizer is an optimiser such as optim.SGD(net.parameters(), lr=0.1), or "lm" for '
            f"Levenberg–Marquardt, not {optimizer!r}."
        )
    if isinstance(optimizer, optim.Optimizer) and not {*optimizer.params} & {*model.parameters()}:
        raise ValueError(
            "The optimiser holds none of this model's parameters. After building a new network, "
            "build a new optimiser from its parameters()."
        )
    return optimizer


def _data(
    X: Any, T: Any, validation: Any, dtype: np.dtype[Any], rng: np.random.Generator
) -> tuple[Rows, Rows | None]:
    """The rows to train on, and those to validate on."""
    X, T = diagnosis.finite_rows(X, T, dtype, "training")
    if validation is None:
        return (X, T), None
    if isinstance(validation, tuple | list) and len(validation) == 2:
        return (X, T), diagnosis.finite_rows(validation[0], validation[1], dtype, "validation")
    share = checks.number("validation, unless it is a pair (X, T),", validation, below=1)
    kept, held = split(T, share, rng)
    if share and not len(held):
        raise ValueError(
            f"validation={share} holds out none of these {len(X)} rows. Raise it, or omit it."
        )
    return (X[kept], T[kept]), (X[held], T[held]) if share else None


def _try_out(model: nn.Module, loss: Loss, X: Array, T: Array) -> bool:
    """Meet any misfit of model, loss and data before a weight changes. Is the loss a sum?"""
    try:
        y = model(X[:2])
        loss(y, T[:2])
    except ValueError:
        with no_grad():
            loss(model(X), T)  # the same error, with the shapes that the user knows
        raise
    if not isinstance(y, Tensor) or not y.ndim:
        return False
    if reason := diagnosis.unreachable_targets(y, T):
        warnings.warn(reason, diagnosis.TrainingWarning, stacklevel=3)
    return is_summed(loss, y._value, T[:2])


def _loss_on(
    model: nn.Module, modules: list[nn.Module], loss: Loss, rows: Rows, size: int, summed: bool
) -> float:
    with in_mode(modules, False), no_grad():
        batches = Batches(*rows, max(size, 1024), summed)
        return batches.epoch(lambda x, t: loss(model(x), t).item())


def _message(history: History) -> str:
    epochs = f"{history.epochs:,} epoch{'' if history.epochs == 1 else 's'}"
    loss = f"a loss of {history.loss[-1]:.4g}" if history.loss else "no loss yet"
    sentence = {
        "goal": f"Converged after {epochs}, with {loss}.",
        "validation": f"Stopped after {epochs}: the validation loss no longer falls.",
        "minimum": f"Reached a minimum after {epochs}, with {loss}.",
        "epochs": f"Not converged at the limit of {epochs}, with {loss}.",
        "callback": f"Stopped by a callback after {epochs}, with {loss}.",
        "interrupted": f"Interrupted after {epochs}, with {loss}.",
        "diverged": f"Diverged in epoch {history.epochs:,}. The weights are back at finite values.",
    }[history.stop_reason]
    if history.goal is not None and history.stop_reason in ("epochs", "minimum", "validation"):
        sentence += f" The goal of {history.goal:g} was not met."
    if history.best_epoch and history.stop_reason != "goal":
        sentence += f" The model has the weights of epoch {history.best_epoch:,}, the best."
    return sentence
