"""Distributions side by side: one for each output, or for each group or block of rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from torchml._core.distributions.base import Distribution
from torchml._core.threads import map_blocks

# Calls a method on one part. The second argument slices an array of the whole shape to that part.
Question = Callable[[Distribution, Callable[[np.ndarray], np.ndarray]], np.ndarray]


class Combined(Distribution):
    """Passes each call on to its parts, so that each can use its own exact or fast method."""

    @abstractmethod
    def _ask(self, question: Question) -> np.ndarray:
        """Join the answers of the parts."""

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        if levels.ndim == 1:
            return self._ask(lambda part, _: part.quantiles(levels))
        return self._ask(lambda part, own: part.quantiles(own(levels)))

    def mean(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        return self._ask(lambda part, _: part.mean(low, high))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._ask(lambda part, own: part.cdf(own(y)))

    def sample(self, uniform: np.ndarray) -> np.ndarray:
        return self._ask(lambda part, own: part.sample(own(uniform)))

    def locate(self, y: np.ndarray) -> np.ndarray:
        return self._ask(lambda part, own: part.locate(own(y)))


class Stacked(Combined):
    """Distributions (rows, outputs), from one distribution (rows,) for each output."""

    def __init__(self, parts: Sequence[Distribution]) -> None:
        self.parts, self.shape = parts, (*parts[0].shape, len(parts))

    def _ask(self, question: Question) -> np.ndarray:
        if len(self.parts) == 1:
            return question(self.parts[0], lambda array: array[:, 0])[:, None]

        def ask(output: int) -> np.ndarray:
            return question(self.parts[output], lambda array: array[:, output % array.shape[1]])

        return np.stack([ask(output) for output in range(len(self.parts))], axis=1)


class Joint(Stacked):
    """Outputs that depend on each other. `draw` turns uniform (rows, n) into (rows, outputs, n)."""

    def __init__(
        self, parts: Sequence[Distribution], draw: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        super().__init__(parts)
        self.draw = draw

    def sample(self, uniform: np.ndarray) -> np.ndarray:
        return self.draw(uniform[:, 0])


class Grouped(Combined):
    """Distributions of rows that come in groups, each with its rows and its own distribution."""

    def __init__(self, groups: Sequence[tuple[np.ndarray, Distribution]]) -> None:
        self.groups = groups
        self.shape = (sum(len(rows) for rows, _ in groups), *groups[0][1].shape[1:])

    def _ask(self, question: Question) -> np.ndarray:
        found = [question(part, partial(_take_rows, rows)) for rows, part in self.groups]
        joined = np.empty((self.shape[0], *found[0].shape[1:]))
        for (rows, _), values in zip(self.groups, found, strict=True):
            joined[rows] = values
        return joined


class Blockwise(Combined):
    """Distributions that are made a block of rows at a time, on threads.

    That keeps a block's work in the cache, its memory bounded, and Ctrl-C quick.
    """

    def __init__(
        self,
        make: Callable[[slice], Distribution],
        shape: tuple[int, ...],
        rows_per_block: int,
        n_threads: int,
    ) -> None:
        self.make, self.shape = make, shape
        self.rows_per_block, self.n_threads = rows_per_block, n_threads

    def _ask(self, question: Question) -> np.ndarray:
        def ask(rows: slice) -> np.ndarray:
            return question(self.make(rows), partial(_take_rows, rows))

        return map_blocks(ask, self.shape[0], self.rows_per_block, self.n_threads)


def _take_rows(rows: np.ndarray | slice, array: np.ndarray) -> np.ndarray:
    return array[rows] if len(array) > 1 else array
