"""Choose a node size for each band of levels, and calibrate its quantiles, on held-out rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torchml._core.distributions.base import count_passed, level_grid
from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.learner import ALL_ROWS, LEAVES
from torchml._core.losses import row_losses
from torchml._core.robust import fences_of, spread_of
from torchml._core.validation.selection import FAR_LEVEL, errors_at, simplest_within_noise
from torchml._core.validation.trials import HeldOut

_TAILS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4)
COMMON_LEVELS = np.array([*_TAILS, 0.5, *(round(1 - tail, 3) for tail in reversed(_TAILS))])
BAND_EDGES = np.array([0, FAR_LEVEL, 0.18, 0.82, 1 - FAR_LEVEL, 1])
# A band is judged at the trained levels in it, or else at these.
JUDGED_LEVELS = ([0.01], [0.05, 0.1], [0.25, 0.5, 0.75], [0.9, 0.95], [0.99])
# A level is not corrected if its held-out coverage is within this many standard errors of it.
NOISE_ERRORS = 2
# A node of this many rows counts as no noisier than the whole table, and can still use features.
AMPLE_ROWS = 4000


class Correction(NamedTuple):
    """For each knot, the grid position of the level to use instead, and an offset to add."""

    positions: np.ndarray
    offsets: np.ndarray


class Candidate(NamedTuple):
    correction: Correction
    losses: np.ndarray  # (bands, rows), after the correction


@dataclass(frozen=True)
class QuantileSearch:
    """The node sizes to try, as `Nodes.stand_ins` takes them, and the levels that matter most."""

    # Each sequence of sizes is tried from small to large, for as long as some band improves.
    ladders: Sequence[Sequence[int]]
    trained: Sequence[float] = ()
    plain_level: float = 0.5
    keeps_leaves: bool = False  # whether the plain level must come from the leaves

    @cached_property
    def knots(self) -> np.ndarray:
        return np.union1d(COMMON_LEVELS, self.trained)

    @cached_property
    def grid(self) -> np.ndarray:
        return np.union1d(level_grid(64).round(9), self.knots)

    @cached_property
    def judged(self) -> list[np.ndarray]:
        """For each band, the positions of the knots that it is judged at."""
        return [
            self.knots.searchsorted([q for q in self.trained if band_of(q) == band] or usual)
            for band, usual in enumerate(JUDGED_LEVELS)
        ]

    def run(self, held_out: HeldOut) -> tuple[QuantileCalibration, float]:
        """Return the calibration, and a loss that compares fits with the same held-out rows."""
        y, anchor = held_out.table.y[held_out.table.weighted], band_of(self.plain_level)
        limits = np.stack([y.min(axis=0), y.max(axis=0)], axis=1)
        fences = np.array([fences_of(column) for column in y.T])
        shape, loss = (len(limits), len(JUDGED_LEVELS)), 0.0
        sizes, (levels, offsets) = np.empty(shape, np.int64), np.empty((2, *shape, len(self.knots)))
        for output, targets in enumerate(held_out.table.y[held_out.rows].T):
            tried, unit = self._climb(held_out, output, fences[output]), spread_of(targets)
            for band in range(shape[1]):
                is_fixed = self.keeps_leaves and band == anchor
                sizes[output, band] = size = LEAVES if is_fixed else _choose(tried, band, held_out)
                (positions, offsets[output, band]), losses = tried[size]
                levels[output, band] = self.grid[positions]
                with np.errstate(all="ignore"):
                    loss += losses[band] @ held_out.shares / unit
        ends = [(0, 0), (0, 0), (1, 1)]
        calibration = QuantileCalibration(
            BAND_EDGES,
            anchor,
            sizes,
            np.concatenate([[0], self.knots, [1]]),
            np.pad(levels, ends, constant_values=(0, 1)),
            np.pad(offsets, ends, "edge"),
            limits,
            fences,
            _copula(held_out, sizes[:, anchor]),
        )
        return calibration, loss

    @np.errstate(all="ignore")
    def _climb(self, held_out: HeldOut, output: int, fences: np.ndarray) -> dict[int, Candidate]:
        tried = {size: self._try(held_out, output, size, fences) for size in (LEAVES, ALL_ROWS)}
        for ladder in self.ladders:
            last = tried[LEAVES].losses @ held_out.shares
            for size in ladder:
                if abs(size) > len(held_out.table.weighted) / 2:
                    break
                tried[size] = self._try(held_out, output, size, fences)
                losses = tried[size].losses @ held_out.shares
                # Negative sizes, which keep small leaves, are seldom good for the far tails.
                if (losses > last)[slice(1, -1) if size < 0 else slice(None)].all():
                    break
                last = losses
        return tried

    def _try(self, held_out: HeldOut, output: int, size: int, fences: np.ndarray) -> Candidate:
        y, knots, grid = held_out.table.y[held_out.rows, output], self.knots, self.grid
        table = held_out.map(
            lambda learner, places, _: learner.candidate(places, output, size).quantiles(grid)
        )
        correction = positions, offsets = _correct(table, grid, knots, y, held_out)
        # Clip as `Fenced` will, or outliers would decide the choice for all rows.
        median = table[:, positions[knots.searchsorted(0.5)], None]
        low, high = np.where(
            [median >= fences[0], median <= fences[1]],
            fences[:, None, None],
            [[[-np.inf]], [[np.inf]]],
        )
        losses = [
            row_losses(y, (table[:, positions[own]] + offsets[own]).clip(low, high), knots[own])
            for own in self.judged
        ]
        return Candidate(correction, np.array(losses))


def band_of(level: float) -> int:
    return int(BAND_EDGES.searchsorted(level)) - 1


def by_simplicity(sizes: Iterable[int], spare_leaves: bool) -> list[int]:
    """Order node sizes from the largest to the smallest.

    With `spare_leaves`, the negative sizes, which keep small leaves, come first. A rare group that
    differs from the rest hardly shows in the average loss, so it is merged only for a clear gain.
    """
    return sorted(sizes, key=lambda s: ((s > 0) == spare_leaves, -min(abs(s), AMPLE_ROWS), abs(s)))


def _choose(tried: dict[int, Candidate], band: int, held_out: HeldOut) -> int:
    level = JUDGED_LEVELS[band][0]
    sizes = by_simplicity(tried, spare_leaves=FAR_LEVEL < level < 1 - FAR_LEVEL)
    losses = np.array([tried[size].losses[band] for size in sizes])
    return sizes[simplest_within_noise(losses, held_out, errors_at(level))]


def _correct(
    table: np.ndarray, grid: np.ndarray, knots: np.ndarray, y: np.ndarray, held_out: HeldOut
) -> Correction:
    """Find the quantiles in a table (rows, grid) that have each knot's share of y below them."""
    shares = held_out.shares
    # With tied targets, a quantile is right for any level from one of these shares to the other.
    up_to, below = (
        np.bincount(counts, shares, len(grid) + 1).cumsum()[:-1]
        for counts in count_passed(table, y)
    )
    own = grid.searchsorted(knots)
    reached = knots.clip(below[own], up_to[own])
    # A small coverage error may be noise, and is ignored. A large one is almost fully corrected.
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
    """Resample held-out rows by weight, and rank them (rows, outputs) by their predicted CDF."""
    if len(sizes) == 1:
        return np.empty((0, 1), np.int64)
    evenly = (np.arange(len(held_out)) + 0.5) / len(held_out)
    taken = held_out.shares.cumsum().searchsorted(evenly)

    def ranks_of(output: int, size: int) -> np.ndarray:
        y = held_out.table.y[:, output]
        up_to, from_on, *_ = held_out.map(
            lambda learner, places, rows: learner.candidate(places, output, size).locate(y[rows])
        ).T
        return np.lexsort((y[held_out.rows][taken], (up_to - from_on)[taken])).argsort()

    return np.stack([ranks_of(*each) for each in enumerate(sizes.tolist())], 1).astype(np.int64)
