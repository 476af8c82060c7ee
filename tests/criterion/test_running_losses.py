"""The running sums and quantile against the direct formula."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import least_losses

from torchml._criterion import running_losses

ROWS = st.tuples(
    st.integers(-3, 3).map(float) | st.integers(-(10**6), 10**6).map(lambda k: k / 997),
    st.sampled_from([0.0, 1.0, 2.0]) | st.floats(0.01, 100),
)
LEVELS = st.sampled_from([0.001, 0.1, 0.25, 0.5, 0.9, 0.999]) | st.floats(0.01, 0.99)


def exact_loss(rows, q, level):
    gaps = ((Fraction(y) - Fraction(q), Fraction(w)) for y, w in rows)
    return sum(w * gap * (Fraction(level) - (gap < 0)) for gap, w in gaps)


@given(st.lists(ROWS, min_size=1, max_size=12), LEVELS, st.booleans())
def test_pinball_loss_precomputation_function(rows, level, from_right):
    y, w = np.transpose(rows)
    losses, quantiles = running_losses(y, w, level, from_right)
    rounding = 1e-12 * w.sum() * np.abs(y).max()
    for k in range(len(rows)):
        side = rows[k:] if from_right else rows[: k + 1]
        least = min(exact_loss(side, q, level) for q, _ in side)
        assert abs(losses[k] - least) <= rounding
        assert exact_loss(side, quantiles[k], level) - least <= rounding


def assert_matches_direct_formula(y, w, level, from_right):
    sides = np.tri(len(y), dtype=bool)
    loss, lowest, _ = least_losses(y[:, None], w, sides.T if from_right else sides, [level])
    found = running_losses(y, w, level, from_right)
    assert_allclose(found[0], loss, atol=1e-13 * (w @ np.abs(y)))
    return found[1], lowest


@pytest.mark.parametrize("from_right", [False, True])
@pytest.mark.parametrize("level", [0.07, 0.5, 0.9])
@pytest.mark.parametrize("size", [63, 64, 65, 128, 300])
def test_sweeps_across_words_report_the_lowest_quantile(rng, size, level, from_right):
    y, w = rng.normal(size=size).round(1), rng.integers(0, 3, size) / 3
    w[[0, -1]] = 1
    assert_array_equal(*assert_matches_direct_formula(y, w, level, from_right))


@pytest.mark.parametrize("from_right", [False, True])
def test_weights_that_swing_the_quantile_from_end_to_end(from_right):
    i = np.arange(1001)
    y = np.where(i % 2, i / 1e4, (-1.0) ** (i // 2))
    w = np.where(i % 2, 1e-3, 2.0)
    w[[0, -1]] = 0.9
    assert_array_equal(*assert_matches_direct_formula(y, w, 0.5, from_right))


@pytest.mark.parametrize(
    ("y", "w", "level"), [([1, 2], [1, 1, 1], 0.5), ([[1]], [[1]], 0.5), ([1], [1], 1.0)]
)
def test_bad_arguments(y, w, level):
    with pytest.raises(ValueError, match="y and weights"):
        running_losses(y, w, level)
