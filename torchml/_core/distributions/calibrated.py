"""The record from which a self-tuned model makes its calibrated distribution."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from torchml._core.distributions.base import Distribution
from torchml._core.distributions.combined import Joint, Stacked
from torchml._core.distributions.transforms import Clipped, Fenced, Recalibrated, Spliced
from torchml._core.saved import fetch, fetch_array, fetch_within

LARGEST = np.finfo(float).max


@dataclass(frozen=True, eq=False)
class QuantileCalibration:
    """For each output and band of levels, a node size, and a correction of its quantiles.

    The bands lie between `edges`. `Recalibrated` says what `knots`, `levels` and `offsets` mean.
    """

    edges: np.ndarray  # (bands + 1,)
    anchor: int  # the band of the plain prediction
    sizes: np.ndarray  # (outputs, bands)
    knots: np.ndarray
    levels: np.ndarray  # (outputs, bands, knots)
    offsets: np.ndarray  # (outputs, bands, knots)
    limits: np.ndarray  # (outputs, 2): the least and the most training target
    fences: np.ndarray  # (outputs, 2): the same, without a few outliers
    # (rows, outputs): how held-out rows ranked in their distributions. Samples follow these ranks,
    # so that several outputs keep their dependence. One output needs none.
    copula: np.ndarray

    def apply(self, candidate: Callable[[int, int], Distribution]) -> Distribution:
        """Return the distribution (rows, outputs), given the plain one by output and node size."""
        parts = [self._of_output(output, candidate) for output in range(len(self.sizes))]
        if not len(self.copula):
            return Stacked(parts)
        return Joint(parts, lambda uniform: Stacked(parts).quantiles(self._draw_levels(uniform)))

    def _of_output(
        self, output: int, candidate: Callable[[int, int], Distribution]
    ) -> Distribution:
        bands, edges, anchor = self._runs[output]
        parts = [
            Recalibrated(candidate(output, size), self.knots, levels, offsets)
            for size, levels, offsets in bands
        ]
        whole: Distribution = parts[0] if len(parts) == 1 else Spliced(parts, edges, anchor)
        whole = Clipped(whole, self.limits[output])
        return Fenced(whole, self.fences[output]) if self._is_fenced[output] else whole

    @cached_property
    def _is_fenced(self) -> list[bool]:
        return (self.fences != self.limits).any(axis=1).tolist()

    @cached_property
    def _runs(self) -> list[tuple[list[Any], list[float], int]]:
        """Join neighbouring bands that have the same size, and so the same correction."""
        runs = []
        for sizes, levels, offsets in zip(self.sizes, self.levels, self.offsets, strict=True):
            firsts = np.flatnonzero(np.append(True, sizes[1:] != sizes[:-1]))
            bands = [(int(sizes[band]), levels[band], offsets[band]) for band in firsts]
            anchor = int(firsts.searchsorted(self.anchor, "right")) - 1
            runs.append((bands, [*self.edges[firsts].tolist(), 1.0], anchor))
        return runs

    def _draw_levels(self, uniform: np.ndarray) -> np.ndarray:
        within, row = np.modf(uniform * len(self.copula))
        return (self.copula[row.astype(np.intp)].swapaxes(1, 2) + within[:, None]) / len(
            self.copula
        )

    def export(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_outputs: int) -> "QuantileCalibration":
        edges, knots = (fetch_within(saved, name, (None,), 0, 1) for name in ("edges", "knots"))
        sizes = fetch_array(saved, "sizes", np.int64, (n_outputs, len(edges) - 1))
        levels = fetch_within(saved, "levels", (*sizes.shape, len(knots)), 0, 1)
        offsets = fetch_within(saved, "offsets", levels.shape, -LARGEST, LARGEST)
        limits, fences = (
            fetch_within(saved, name, (n_outputs, 2), -LARGEST, LARGEST)
            for name in ("limits", "fences")
        )
        copula = fetch_array(saved, "copula", np.int64, (None, n_outputs))
        anchor = fetch(saved, "anchor", int)
        if not (
            all((a[..., :-1] <= a[..., 1:]).all() for a in (levels, offsets, limits, fences))
            and all(a[0] == 0 and a[-1] == 1 and (np.diff(a) > 0).all() for a in (edges, knots))
            and 0 <= anchor < sizes.shape[1]
            and ((copula >= 0) & (copula < len(copula))).all()
        ):
            raise ValueError("the calibration of the quantiles is out of order")
        return cls(edges, anchor, sizes, knots, levels, offsets, limits, fences, copula)
