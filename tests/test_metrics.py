import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from sklearn.metrics import mean_pinball_loss

from torchml.metrics import coverage, crps, interval_score, pinball_loss

both_libraries = pytest.mark.parametrize("array", [np.array, torch.tensor])


@both_libraries
@pytest.mark.parametrize("shape", [(20_000,), (30, 2)])
def test_pinball_loss_agrees_with_scikit_learn(rng, array, shape):
    y, predicted, weights = (
        rng.normal(size=shape),
        rng.normal(size=(*shape, 2)),
        rng.random(shape[0]),
    )
    low, high = (
        mean_pinball_loss(y, predicted[..., i], alpha=level, sample_weight=weights)
        for i, level in enumerate([0.2, 0.9])
    )
    y, predicted, weights = array(y), array(predicted), array(weights)
    assert float(pinball_loss(y, predicted[..., 0], 0.2, weights)) == pytest.approx(low)
    assert float(pinball_loss(y, predicted, [0.2, 0.9], weights)) == pytest.approx((low + high) / 2)


def test_crps_nears_the_closed_form_of_a_normal(rng):
    levels, y = rng.permutation(np.linspace(0, 1, 2001)[1:-1] ** 2), 0.7
    exact = y * (2 * norm.cdf(y) - 1) + 2 * norm.pdf(y) - np.pi**-0.5
    assert crps([y], norm.ppf([levels]), levels) == pytest.approx(exact, rel=1e-4)


def test_crps_of_the_median_alone_is_the_absolute_error():
    assert crps([1], [[4]], [0.5]) == crps([1], [[4, 4]], [0.5, 0.5]) == 3


@both_libraries
def test_intervals_are_closed(array):
    y, low, high = array([5, 6, 7]), array([5, 5, -np.inf]), array([5, 6, 6])
    assert float(coverage(y, low, high)) == pytest.approx(2 / 3)
    assert float(coverage(y, low, high, [1, 1, 2])) == 0.5


@both_libraries
def test_interval_score(array):
    y, low, high = array([0, 2, 5, 0]), array([1, 1, 1, -np.inf]), array([3, 3, 3, np.inf])
    assert float(interval_score(y, low, high, 0.8, [1, 1, 1, 0])) == pytest.approx(
        (12 + 2 + 22) / 3
    )
    assert interval_score(y, low, high, 0.8) == np.inf


@pytest.mark.parametrize(
    "metric",
    [
        lambda y, ends, weights: pinball_loss(y, ends, [0.1, 0.8], weights),
        lambda y, ends, weights: crps(y, ends, [0.1, 0.8], weights),
        lambda y, ends, weights: interval_score(y, *ends.T, 0.8, weights),
        lambda y, ends, weights: coverage(y, *ends.T, weights),
    ],
)
def test_gradients(rng, metric):
    arrays = rng.normal(size=6), np.sort(rng.normal(size=(6, 2))), rng.random(6)
    assert torch.autograd.gradcheck(metric, [torch.tensor(a, requires_grad=True) for a in arrays])


@both_libraries
@pytest.mark.parametrize(
    ("metric", "y", "others", "name"),
    [
        (pinball_loss, [1, 2], ([[1], [2]], 0.5), "predicted"),
        (pinball_loss, [1, 2], ([1, 2], [0.1, 0.9]), "predicted"),
        (pinball_loss, [1, 2], ([1, np.nan], 0.5), "predicted"),
        (pinball_loss, [1, 2], ([1, 2], 1), "quantile"),
        (pinball_loss, [1, 2], ([1, 2], 0.5, [1, -1]), "sample_weight"),
        (pinball_loss, [], ([], 0.5), "y"),
        (coverage, [1, np.nan], ([0, 0], [1, 1]), "y"),
        (coverage, [1, 2], ([0], [1, 1]), "low"),
        (interval_score, [1], ([2], [0], 0.9), "low"),
        (interval_score, [1], ([0], [2], 90), "coverage"),
    ],
)
def test_bad_arguments_are_named(array, metric, y, others, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        metric(array(y), *others)


def test_the_same_index_in_another_order_is_refused():
    y = pd.Series(np.arange(6.0))
    for call in (
        lambda other: pinball_loss(other, y, 0.5),
        lambda other: crps(y, other.to_frame(), [0.5]),
        lambda other: coverage(y, y - 1, y + 1, sample_weight=other),
        lambda other: interval_score(y, y - 9, other, 0.9),
    ):
        with pytest.raises(ValueError, match="same index labels in another order"):
            call(y[::-1])
        assert np.isfinite(call(y[::-1].reset_index(drop=True)))
