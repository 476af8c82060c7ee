"""How far calibration rows fell outside a model's quantiles, and the margins that follow."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from torchml._core.distributions import SortedSets
from torchml._core.memo import Memo
from torchml._core.rounding import two_sum
from torchml._core.saved import fetch_array
from torchml._core.trees.nodes import offsets_of
from torchml._core.validation.quantiles import COMMON_LEVELS
from torchml._core.validation.ranks import RankedScores

# The level only shapes an interval: its coverage comes from the rank of the score, at any level.
LEVELS = COMMON_LEVELS
MEDIAN = len(LEVELS) // 2


@dataclass(frozen=True, eq=False)
class Conformity:
    """Calibration targets and their predicted quantiles. The differences are conformal scores."""

    y: np.ndarray  # (rows, outputs)
    quantiles: np.ndarray  # (rows, outputs, LEVELS), or one value (rows, outputs, 1) for all
    groups: np.ndarray | None  # numbered from 0, as are the clusters
    clusters: np.ndarray | None
    # (outputs,): whether the low end stops at zero, provided that no target in `y` is negative
    may_stop_at_zero: np.ndarray
    _margins: Memo = field(default_factory=Memo, init=False)

    @cached_property
    def rounding(self) -> np.ndarray:
        """A tolerance (outputs,) for predictions whose rounding depends on the batch."""
        medians = self.quantiles.take(MEDIAN, -1, mode="clip")
        return 1e-10 * np.ptp(medians, axis=0) + 16 * np.spacing(np.abs(medians).max(axis=0))

    def margins(self, below: float, above: float, by_group: bool) -> np.ndarray:
        """Return what to add outside the quantiles at `end_levels`, to leave out these shares.

        The shape is (groups + 1, outputs): the last row, for unseen groups, is infinite.
        """
        key = below, above, by_group
        return self._margins.recall(key, lambda: self._find_margins(*key))

    def _find_margins(self, below: float, above: float, by_group: bool) -> np.ndarray:
        groups = self.groups if by_group and self.groups is not None else np.zeros(len(self.y), int)
        order, sizes = np.argsort(groups, kind="stable"), np.append(np.bincount(groups), 0)
        counts, weights = sizes, None
        if self.clusters is not None:
            # Each cluster is one draw, shared among its rows (Lee, Barber and Willett, 2023).
            pairs = groups * len(self.y) + self.clusters
            pairs, pair_of_row, n_rows = np.unique(pairs, return_inverse=True, return_counts=True)
            counts = np.bincount(pairs // len(self.y), minlength=len(sizes))
            weights = 1 / n_rows[pair_of_row[order]]
        sets = (
            SortedSets.of(s, weights, offsets_of(sizes))
            for s in self._scores(below, above)[order].T
        )
        return np.stack([RankedScores(s, counts).bounds(below + above) for s in sets], axis=1)

    def _scores(self, below: float, above: float) -> np.ndarray:
        low, high = (self.quantiles.take(i, -1, mode="clip") for i in end_levels(below, above))
        under = np.where(self._is_lone_negative, np.inf, _difference_rounded_up(low, self.y))
        over = _difference_rounded_up(self.y, high)
        return np.maximum(under, over) if below and above else under if below else over

    @cached_property
    def _is_lone_negative(self) -> np.ndarray:
        """Mark the negative targets, if they all belong to a single row or cluster.

        If that row had been the new one, the low end would have stopped at zero and missed it. So
        it must count as a miss, or stopping at zero would weaken the guarantee by one row.
        """
        units = np.arange(len(self.y)) if self.clusters is None else self.clusters
        is_negative = self.y < 0
        is_lone = [len(np.unique(units[column])) == 1 for column in is_negative.T]
        return is_negative & self.may_stop_at_zero & is_lone

    def export(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.init}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_outputs: int, n_levels: int) -> "Conformity":
        y = fetch_array(saved, "y", np.float64, (None, n_outputs))
        quantiles = fetch_array(saved, "quantiles", np.float64, (*y.shape, n_levels))
        if not (len(y) and np.isfinite(y).all() and np.isfinite(quantiles).all()):
            raise ValueError("the calibration rows are missing or not finite")

        def numbering(name: str) -> np.ndarray | None:
            if saved[name] is None:
                return None
            numbers = fetch_array(saved, name, np.int64, (len(y),))
            if numbers.min() != 0 or numbers.max() + 1 != len(np.unique(numbers)):
                raise ValueError(f"the {name} are not numbered from 0")
            return numbers

        may_stop = fetch_array(saved, "may_stop_at_zero", np.bool_, (n_outputs,))
        return cls(y, quantiles, numbering("groups"), numbering("clusters"), may_stop)


def end_levels(below: float, above: float) -> tuple[int, int]:
    """Return the positions in LEVELS of an interval's ends; one twice if it has only one end."""
    low = int(np.abs(LEVELS - below).argmin())
    high = len(LEVELS) - 1 - int(np.abs(LEVELS - above).argmin())
    return low if below else high, high if above else low


def _difference_rounded_up(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the least float that is at least a - b, so that b plus it never falls short of a."""
    with np.errstate(over="ignore", invalid="ignore"):
        difference, lost = two_sum(a, -b)
        return np.where(lost <= 0, difference, np.nextafter(difference, np.inf))
