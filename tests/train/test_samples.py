"""Held-out, made and repeated samples, and the hidden-size rule."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as bp
from tinygrad_bp.train.samples import split

LABELS = np.repeat([0, 1, 2, 3], [80, 15, 5, 1])
X = np.random.default_rng(0).normal(size=(101, 2)) * [1, 1000]


@pytest.mark.parametrize(
    "T", [LABELS, LABELS[:, None] * 1.0, np.eye(4)[LABELS], np.eye(4)[LABELS] * 0.8 + 0.1]
)
def test_a_split_takes_its_share_of_each_class_but_never_the_last_row(T):
    for seed in range(5):
        kept, held = split(T, 0.2, np.random.default_rng(seed))
        assert sorted([*kept, *held]) == list(range(101))
        assert np.bincount(LABELS[held]).tolist() == [16, 3, 1]


@pytest.mark.parametrize(
    "T", [X[:, 0], np.arange(101), np.arange(101).clip(50), X > 0, np.eye(101)[:, :90].cumsum(1)]
)
def test_a_split_of_other_targets_has_the_size_asked_for(T):
    assert len(split(T, 0.2, np.random.default_rng(0))[1]) == 20


def test_noise_is_in_proportion_to_each_column():
    noisy, T = bp.noisy_samples(X, np.arange(101), count=2020, noise=0.1, rng=0)
    assert np.bincount(T).tolist() == [20] * 101
    assert_allclose((noisy - X[T]).std(axis=0), 0.1 * X.std(axis=0), rtol=0.05)
    assert not len(bp.repeated_rows(X, noisy))


def test_interpolation_stays_near_a_curve_and_repeats_no_row():
    x = np.tile(np.arange(0, 6, 0.125), 2)[:, None]
    between, T = bp.interpolated_samples(x, np.sin(x), count=300, rng=0)
    assert_allclose(T, np.sin(between), atol=0.003)
    assert not len(bp.repeated_rows(x, between))


def test_interpolation_stays_within_a_class():
    x, names = np.array([[0], [1], [1.1], [2], [5]]), np.array(["a", "a", "b", "b", "alone"])
    between, T = bp.interpolated_samples(pd.DataFrame(x), pd.Series(names), count=40, rng=0)
    assert_array_equal(T, np.where(between[:, 0] < 1, "a", "b"))


def test_whole_numbers_can_be_declared_quantities():
    between, T = bp.interpolated_samples([[0], [1]], [0, 10], labels=False)
    assert_allclose(T, 10 * between[:, 0])


def test_repeated_rows_are_found_whatever_their_type():
    assert bp.repeated_rows([[0, 1], [2, 3]], [[2.0, 3.0], [1, 0], [-0.0, 1]]).tolist() == [0, 2]
    assert bp.repeated_rows(X, pd.DataFrame(X[:3], dtype="float32")).tolist() == [0, 1, 2]
    assert bp.repeated_rows(X, X[:3] + 1e-9).tolist() == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bp.noisy_samples(X, LABELS, noise=0), "copies"),
        (lambda: bp.noisy_samples(X, [1]), "101 row"),
        (lambda: bp.noisy_samples([[np.nan]], [1]), "NaN"),
        (lambda: bp.interpolated_samples([[0], [1]], ["a", "b"]), "two different rows"),
        (lambda: bp.repeated_rows(X, X[:, :1]), "2 number"),
        (lambda: bp.repeated_rows(pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})), "columns"),
        (lambda: bp.hidden_sizes(0, 1), "at least 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_hidden_sizes_round_the_root_to_nearest():
    assert bp.hidden_sizes(5, 1) == list(range(3, 13))
    assert bp.hidden_sizes(6, 1) == list(range(4, 14))
