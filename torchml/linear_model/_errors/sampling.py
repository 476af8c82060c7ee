"""A bounded, mergeable sample of the rows, on which errors are measured."""

from typing import NamedTuple

import numpy as np

from torchml._torch.outputs import to_numpy
from torchml.linear_model._errors.repeats import Repeats, may_matter, most_distinct_rows
from torchml.linear_model._solvers.algebra import Array, convert, namespace
from torchml.linear_model._solvers.rows import Rows


def sample_size(width: int) -> int:
    """Return how many rows to sample.

    Measuring a row's error costs twice as much as fitting the row, so wide data get fewer.
    """
    return 2000 if width <= 128 else 1000 if width <= 512 else 500


class SampledRows(NamedTuple):
    """A random sample of `n_rows` rows, with the repeats that were found among all `n_rows`.

    Each row draws a random priority and the lowest are kept, so two samples can be merged.
    """

    rows: Rows
    positions: Array  # (..., m, 1); None once samples are merged
    priorities: np.ndarray
    n_rows: int
    repeats: Repeats | None

    @classmethod
    def draw(
        cls, rows: Rows, seed: int = 0, borrow: bool = False, is_part: bool = False
    ) -> "SampledRows":
        """Draw a sample of the rows.

        The sample is a copy, except that with `borrow` a sample of all the rows may share X.
        Samples that will be merged must be drawn with different seeds.
        """
        count, width = rows.X.shape[-2:]
        positions, priorities = draw_positions(rows, seed)
        if positions.shape[-2] < count:
            chosen = rows.at(positions).part(slice(None))
        else:
            X, y, weights = rows if borrow else rows.part(slice(None))
            chosen = Rows(X if borrow else 1 * X, 1 * y, None if weights is None else 1 * weights)
        # The rows of one part may have their repeats in another.
        is_wanted = (is_part and count <= most_distinct_rows(width)) or may_matter(rows, chosen)
        return cls(chosen, positions, priorities, count, Repeats.of(rows) if is_wanted else None)

    def merge(self, other: "SampledRows") -> "SampledRows":
        parts = [(*part.rows[:2], part.rows.all_weights()) for part in (self, other)]
        xp = namespace(self.rows.y)
        both = Rows(*(xp.concatenate(pair, axis=-2) for pair in zip(*parts, strict=True)))
        priorities = np.concatenate([self.priorities, other.priorities], axis=-1)
        kept = np.argsort(priorities)[..., : sample_size(both.X.shape[-1])]
        first, second = self._known_repeats(), other._known_repeats()
        return SampledRows(
            both.at(convert(kept[..., None], both.y)),
            None,
            np.take_along_axis(priorities, kept, -1),
            self.n_rows + other.n_rows,
            first and second and first.merge(second, both),
        )

    def _known_repeats(self) -> Repeats | None:
        """Return the repeats among all rows, computing them if the sample holds every row."""
        if self.repeats is None and self.rows.y.shape[-2] == self.n_rows:
            return Repeats.of(self.rows)
        return self.repeats


def draw_positions(rows: Rows, seed: int = 0) -> tuple[Array, np.ndarray]:
    """Choose rows of positive weight at random, or all rows in order if they are few."""
    shape, size = tuple(rows.y.shape[:-1]), sample_size(rows.X.shape[-1])
    count, rng = shape[-1], np.random.default_rng(seed)
    if count > size and rows.weights is None:
        # The lowest few of `count` uniform priorities can be drawn without the others.
        positions = np.sort(rng.choice(count, size, replace=False))
        lowest = -np.expm1(-np.cumsum(rng.exponential(size=size) / (count - np.arange(size))))
        positions, priorities = (
            _for_each_task(row, shape) for row in (positions, rng.permutation(lowest))
        )
    else:
        priorities = rng.random(count) + (to_numpy(rows.all_weights())[..., 0] == 0)
        if count > size:
            positions = np.argpartition(priorities, size)[..., :size].copy()
            priorities = np.take_along_axis(priorities, positions, -1)
        else:
            positions = _for_each_task(np.arange(count), shape)
    return convert(positions[..., None], rows.y), priorities


def _for_each_task(row: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return row if len(shape) == 1 else np.tile(row, (*shape[:-1], 1))
