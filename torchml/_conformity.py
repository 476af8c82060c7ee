"""How far calibration rows fell outside a model's quantiles, and the margins that follow."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from torchml._core.saved import fetch, fetch_array
from torchml._inputs.groups import Group, index_groups

_TAILS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4)
# The level only shapes an interval: its coverage comes from the rank of the score, at any level.
LEVELS = np.array([*_TAILS, 0.5, *(round(1 - tail, 3) for tail in reversed(_TAILS))])
REMEMBERED_MARGINS = 16


@dataclass(frozen=True, eq=False)
class Conformity:
    """Calibration targets beside their predicted quantiles, whose differences are the scores."""

    y: np.ndarray  # (rows, outputs)
    quantiles: np.ndarray  # (rows, outputs, LEVELS)
    labels: list[Group] | None = None
    groups: np.ndarray | None = None  # each row's position in `labels`
    _margins: dict[tuple[float, float, bool], np.ndarray] = field(default_factory=dict)

    @cached_property
    def group_index(self) -> dict[Group, int]:
        return index_groups(self.labels or ())

    @cached_property
    def rounding(self) -> np.ndarray:
        """Room (outputs,) for predictions whose last digits depend on the rows beside them."""
        medians = self.quantiles[..., len(_TAILS)]
        return 1e-10 * np.ptp(medians, axis=0) + 16 * np.spacing(np.abs(medians).max(axis=0))

    def margins(self, below: float, above: float, by_group: bool) -> np.ndarray:
        """Return what to add outside the quantiles at `end_levels`, to leave out these shares.

        The shape is (groups + 1, outputs): the last row, for unseen groups, is infinite.
        """
        key = (below, above, by_group)
        margins = self._margins.get(key)
        if margins is None:
            if len(self._margins) >= REMEMBERED_MARGINS:
                self._margins.clear()
            groups = self.groups if by_group and self.groups is not None else None
            margins = _ranked(self._scores(below, above), groups, 1 - below - above)
            self._margins[key] = margins
        return margins

    def _scores(self, below: float, above: float) -> np.ndarray:
        low, high = end_levels(below, above)
        under = _difference_rounded_up(self.quantiles[..., low], self.y)
        over = _difference_rounded_up(self.y, self.quantiles[..., high])
        return np.maximum(under, over) if below and above else under if below else over

    def export(self) -> dict[str, Any]:
        names = ("y", "quantiles", "labels", "groups")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_outputs: int) -> "Conformity":
        y = fetch_array(saved, "y", np.float64, (None, n_outputs))
        quantiles = fetch_array(saved, "quantiles", np.float64, (*y.shape, len(LEVELS)))
        if not (len(y) and np.isfinite(y).all() and np.isfinite(quantiles).all()):
            raise ValueError("the calibration rows are missing or not finite")
        labels = fetch(saved, "labels", list | None)
        if labels is None:
            return cls(y, quantiles)
        groups = fetch_array(saved, "groups", np.int64, (len(y),))
        if not np.array_equal(np.unique(groups), np.arange(len(set(labels)))):
            raise ValueError("the groups do not match their labels")
        return cls(y, quantiles, labels, groups)


def end_levels(below: float, above: float) -> tuple[int, int]:
    """Return the positions in LEVELS of an interval's ends; one twice if it has only one end."""
    low = int(np.abs(LEVELS - below).argmin())
    high = len(LEVELS) - 1 - int(np.abs(LEVELS - above).argmin())
    return low if below else high, high if above else low


def _ranked(scores: np.ndarray, groups: np.ndarray | None, coverage: float) -> np.ndarray:
    """Return each group's ceil(coverage * (n + 1))-th smallest score, infinite if there is none."""
    groups = np.zeros(len(scores), np.int64) if groups is None else groups
    ordered = np.stack([column[np.lexsort((column, groups))] for column in scores.T], axis=1)
    counts = np.append(np.bincount(groups), 0)
    # A product within rounding error of a whole number is that number: 0.55 * 100 is 55.
    ranks = np.ceil((coverage - 2 * math.ulp(1)) * (counts + 1)).astype(np.int64).clip(1)
    chosen = ordered.take(counts.cumsum() - counts + ranks - 1, axis=0, mode="clip")
    return np.where((ranks <= counts)[:, None], chosen, np.inf)


def _difference_rounded_up(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the least float that is at least a - b, so that b plus it never falls short of a."""
    with np.errstate(over="ignore", invalid="ignore"):
        difference = a - b
        from_b = difference - a
        lost = (a - (difference - from_b)) - (b + from_b)  # exactly, by Knuth's two-sum
        return np.where(lost <= 0, difference, np.nextafter(difference, np.inf))
