"""Choose a node size for each band of levels, and calibrate its quantiles, on held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchml._core.distributions.base import level_grid
from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.learner import LEAVES
from torchml._core.losses import row_losses
from torchml._core.robust import typical_size
from torchml._core.validation.selection import simplest_within_noise
from torchml._core.validation.trials import HeldOut

_TAILS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4)
COMMON_LEVELS = np.array([*_TAILS, 0.5, *(round(1 - tail, 3) for tail in reversed(_TAILS))])
BAND_EDGES = np.array([0, 0.03, 0.18, 0.82, 0.97, 1])
# A band is judged at the trained levels in it, or else at these.
JUDGED_LEVELS = ([0.01], [0.05, 0.1], [0.25, 0.5, 0.75], [0.9, 0.95], [0.99])
# A level is left alone while its share of held-out rows is within so many standard errors.
NOISE_ERRORS = 2


class Correction(NamedTuple):
    """For each knot, the level to read in its place, by position in the grid, and what to add."""

    positions: np.ndarray
    offsets: np.ndarray


class Calibrated(NamedTuple):
    calibration: QuantileCalibration
    loss: float  # on the held-out rows; comparable between fits of the same folds


def band_of(level: float) -> int:
    return int(BAND_EDGES.searchsorted(level)) - 1


def calibrate_quantiles(
    held_out: HeldOut,
    sizes: Sequence[int],
    trained: Sequence[float],
    plain_level: float,
    keep_leaves: bool = False,
) -> Calibrated:
    """Try node sizes, the simplest first. With `keep_leaves`, the plain level uses the leaves."""
    knots, anchor = np.union1d(COMMON_LEVELS, trained), band_of(plain_level)
    grid = np.union1d(level_grid(64).round(9), knots)
    judged = [
        knots.searchsorted([level for level in trained if band_of(level) == band] or usual)
        for band, usual in enumerate(JUDGED_LEVELS)
    ]
    training_y = held_out.table.y[held_out.table.weighted]
    limits = np.stack([training_y.min(axis=0), training_y.max(axis=0)], axis=1)
    shape = (len(limits), len(judged))
    chosen, levels, offsets = np.empty(shape, np.int64), *np.empty((2, *shape, len(knots)))
    total_loss = 0.0
    for output, y in enumerate(held_out.table.y[held_out.rows].T):
        corrections, losses = [], np.empty((len(judged), len(sizes), len(y)))
        for i, size in enumerate(sizes):
            table = held_out.map(
                lambda learner, places, _, key=(output, size): learner.candidate(  # type: ignore[misc]
                    places, *key
                ).quantiles(grid)
            )
            corrections.append(found := _correct(table, grid, knots, y, held_out))
            with np.errstate(over="ignore"):
                for band, own in enumerate(judged):
                    predicted = table[:, found.positions[own]] + found.offsets[own]
                    losses[band, i] = row_losses(y, predicted.clip(*limits[output]), knots[own])
        for band in range(len(judged)):
            fixed = keep_leaves and band == anchor
            best = sizes.index(LEAVES) if fixed else simplest_within_noise(losses[band], held_out)
            chosen[output, band] = sizes[best]
            levels[output, band] = grid[corrections[best].positions]
            offsets[output, band] = corrections[best].offsets
            with np.errstate(all="ignore"):
                total_loss += losses[band, best] @ held_out.shares / typical_size(y - np.median(y))
    ends = [(0, 0), (0, 0), (1, 1)]
    calibration = QuantileCalibration(
        BAND_EDGES,
        anchor,
        chosen,
        np.concatenate([[0], knots, [1]]),
        np.pad(levels, ends, constant_values=(0, 1)),
        np.pad(offsets, ends, "edge"),
        limits,
        _copula(held_out, chosen[:, anchor]),
    )
    return Calibrated(calibration, total_loss)


def _correct(
    table: np.ndarray, grid: np.ndarray, knots: np.ndarray, y: np.ndarray, held_out: HeldOut
) -> Correction:
    """Find the quantiles in a table (rows, grid) that have each knot's share of y below them."""
    shares = held_out.shares
    # With tied targets, a quantile is right for any level from one of these shares to the other.
    below, up_to = (
        np.bincount(np.count_nonzero(is_passed, axis=1), shares, len(grid) + 1).cumsum()[:-1]
        for is_passed in (table <= y[:, None], table < y[:, None])
    )
    own = grid.searchsorted(knots)
    reached = knots.clip(below[own], up_to[own])
    # A small miss may be noise, and is ignored. A large one is made good nearly in full.
    noise = NOISE_ERRORS**2 * knots * (1 - knots) / held_out.count
    miss = knots - reached
    aims = reached + miss * (1 - noise / np.maximum(miss**2, noise))
    distances = np.abs(aims[:, None] - aims[:, None].clip(below, up_to))
    positions = (distances + 1e-9 * np.abs(grid - knots[:, None])).argmin(axis=1)
    offsets = np.zeros(len(knots))
    for end, is_beyond in ((0, aims < below[0] - 1e-9), (len(grid) - 1, aims > up_to[-1] + 1e-9)):
        if is_beyond.any():
            positions[is_beyond] = end
            with np.errstate(over="ignore"):
                errors = np.nan_to_num(y - table[:, end])
            offsets[is_beyond] = np.quantile(
                errors, aims[is_beyond], method="inverted_cdf", weights=shares
            )
    middle = int(knots.searchsorted(0.5))
    return Correction(_rising_from(positions, middle), _rising_from(offsets, middle))


def _rising_from(values: np.ndarray, middle: int) -> np.ndarray:
    """Keep values from falling, by moving those further from the middle outward."""
    lower = np.minimum.accumulate(values[middle::-1])[:0:-1]
    return np.concatenate([lower, np.maximum.accumulate(values[middle:])])


def _copula(held_out: HeldOut, sizes: np.ndarray) -> np.ndarray:
    """Rank rows (rows, outputs), taken by weight, by where they fall in their distributions."""
    if len(sizes) == 1:
        return np.empty((0, 1), np.int64)
    evenly = (np.arange(len(held_out)) + 0.5) / len(held_out)
    taken, ranks = held_out.shares.cumsum().searchsorted(evenly), []
    for output, size in enumerate(sizes.tolist()):
        y = held_out.table.y[:, output]
        up_to, from_on, *_ = held_out.map(
            lambda learner, places, rows, key=(output, size), y=y: learner.candidate(  # type: ignore[misc]
                places, *key
            ).locate(y[rows])
        ).T
        ranks.append(np.lexsort((y[held_out.rows][taken], (up_to - from_on)[taken])).argsort())
    return np.stack(ranks, axis=1).astype(np.int64)
