"""Distributions that are made from the quantiles of others."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from torchml._core.distributions.base import Distribution
from torchml._core.robust import FENCED_TAIL


class Shifted(Distribution):
    """A centre for each row, plus an error."""

    def __init__(self, centre: Any, errors: Distribution) -> None:
        self.centre, self.errors, self.shape = centre, errors, tuple(centre.shape)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return self._add(self.errors.quantiles(levels))

    def mean(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        return self._add(self.errors.mean(low, high)[..., None])[..., 0]

    def sample(self, uniform: np.ndarray) -> np.ndarray:
        return self._add(self.errors.sample(uniform))

    @np.errstate(over="ignore")
    def _add(self, errors: np.ndarray) -> np.ndarray:
        return self.centre[..., None] + errors


class Clipped(Distribution):
    """A distribution that is kept between two values, and then divided by `scale`."""

    def __init__(self, inner: Distribution, limits: np.ndarray, scale: float = 1.0) -> None:
        self.inner, self.limits, self.scale, self.shape = inner, limits, scale, inner.shape

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        found = self.inner.quantiles(levels)
        np.minimum(np.maximum(found, self.limits[0], out=found), self.limits[1], out=found)
        return found if self.scale == 1 else found / self.scale


class Fenced(Distribution):
    """Keeps a few outliers out of the quantiles of rows that happen to lie near them.

    Quantiles stay between the `fences`, except at the most extreme levels and in a row whose own
    median is outside the fences.
    """

    def __init__(self, inner: Distribution, fences: np.ndarray) -> None:
        self.inner, self.fences, self.shape = inner, fences, inner.shape

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        found, (low, high) = self.inner.quantiles(levels), self.fences
        is_low = (found < low) & (levels >= FENCED_TAIL)
        is_high = (found > high) & (levels <= 1 - FENCED_TAIL)
        if is_low.any() or is_high.any():
            median = self.inner.quantiles(np.array([0.5]))
            found[is_low & (median >= low)], found[is_high & (median <= high)] = low, high
        return found


class Blend(Distribution):
    """A weighted average of quantiles, level by level."""

    def __init__(self, parts: Sequence[Distribution], shares: Sequence[float]) -> None:
        self.parts, self.shares, self.shape = parts, shares, parts[0].shape

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        found = [part.quantiles(levels) for part in self.parts]
        blend = sum(share * part for share, part in zip(self.shares, found, strict=True))
        # Where the parts agree on a tied target, rounding must not move the blend off it.
        return np.clip(blend, reduce(np.minimum, found), reduce(np.maximum, found))


class Recalibrated(Distribution):
    """Answers level `knots[j]` with the inner quantile at `levels[j]`, plus `offsets[j]`.

    Between knots, both are interpolated.
    """

    def __init__(
        self, inner: Distribution, knots: np.ndarray, levels: np.ndarray, offsets: np.ndarray
    ) -> None:
        self.inner, self.shape = inner, inner.shape
        self.knots, self.levels, self.offsets = knots, levels, offsets

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        # Interpolating the change keeps a level exact between knots that were not moved.
        change = np.interp(levels, self.knots, self.levels - self.knots)
        found = self.inner.quantiles(np.minimum(np.maximum(levels + change, 0), 1))
        if self.offsets[0] or self.offsets[-1]:
            unit = 2.0**16  # so that no slope overflows
            with np.errstate(over="ignore"):
                found += np.interp(levels, self.knots, self.offsets / unit) * unit
        return found


class Spliced(Distribution):
    """Takes the levels from `edges[i]` to `edges[i + 1]` from `parts[i]`.

    The `anchor` part is unchanged. The others are clipped so that quantiles never cross.
    """

    def __init__(self, parts: Sequence[Distribution], edges: Sequence[float], anchor: int) -> None:
        self.parts, self.edges, self.anchor, self.shape = parts, edges, anchor, parts[0].shape

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        found = self._within(self.anchor, levels)
        for i in range(self.anchor + 1, len(self.parts)):
            if (is_above := levels > self.edges[i]).any():
                np.maximum(found, self._within(i, levels), out=found, where=is_above)
        for i in range(self.anchor - 1, -1, -1):
            if (is_below := levels < self.edges[i + 1]).any():
                np.minimum(found, self._within(i, levels), out=found, where=is_below)
        return found

    def _within(self, i: int, levels: np.ndarray) -> np.ndarray:
        levels = np.minimum(np.maximum(levels, self.edges[i]), self.edges[i + 1])
        if levels.ndim > 1 or len(levels) < 16:
            return self.parts[i].quantiles(levels)
        distinct, places = np.unique(levels, return_inverse=True)
        return self.parts[i].quantiles(distinct).take(places, -1)
