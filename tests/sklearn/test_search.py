"""The hidden-size search."""

import joblib
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline

import tinygrad_bp as bp
from tinygrad_bp.sklearn import BPClassifier, BPRegressor, search_hidden_size

X, Y = load_iris(return_X_y=True)


def quick():
    return BPClassifier(max_iter=20, compile=False, random_state=0)


def test_it_tries_the_textbook_sizes_and_plots_them():
    search = search_hidden_size(quick(), X, Y, cv=3)
    assert search.sizes_ == bp.hidden_sizes(4, 3)
    assert search.best_size_ == search.sizes_[search.scores_.mean(axis=1).argmax()]
    assert search.best_estimator_.network_.sizes == (4, search.best_size_, 3)
    assert_allclose(search.plot(Figure().subplots()).lines[0].get_ydata(), search.scores_.mean(1))


def test_it_does_not_reward_learning_the_noise():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    model = BPRegressor(solver="lm", alpha=0, max_iter=20, random_state=0)
    assert search_hidden_size(model, x, x[:, 0] + y, [1, 15]).best_size_ == 1
    assert model.set_params(hidden_layer_sizes=15).fit(x, y).score(x, y) > 0.99


def test_a_pipeline_and_groups():
    model, groups = make_pipeline(SimpleImputer(), quick()), np.arange(150) % 4
    holed = np.where(X == 5.0, np.nan, X)
    search = search_hidden_size(model, holed, Y, [2, (3, 3)], cv=GroupKFold(2), groups=groups)
    assert search.scores_.shape == (2, 2)
    with pytest.raises(ValueError, match="GroupKFold"):
        search_hidden_size(model, X, Y, groups=groups)
    with pytest.raises(TypeError, match="takes an estimator"):
        search_hidden_size(X, Y, model)


def test_it_runs_on_a_dask_cluster():
    from distributed import Client, LocalCluster, get_task_stream

    # Even with no dashboard the scheduler serves HTTP, so that too is kept on loopback.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
        get_task_stream() as tasks,
    ):
        spread = search_hidden_size(quick(), X, Y, [2, 3, 4], cv=3, n_jobs=-1)
    assert tasks.data
    assert_allclose(spread.scores_, search_hidden_size(quick(), X, Y, [2, 3, 4], cv=3).scores_)


@pytest.mark.parametrize("sizes", [5, []])
def test_sizes_must_be_a_list(sizes):
    with pytest.raises(ValueError, match="sizes lists"):
        search_hidden_size(BPRegressor(), np.eye(6), np.arange(6), sizes)
