"""Shapley values of any function of a table's columns, against each row of a background.

A *hybrid* takes some columns from a row and the rest from a background row. A column in which the
two agree changes no hybrid, so it needs no prediction and its value is exactly zero.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from torchml._core.threads import even_slices

# Limits on the hybrids, and on their cells, that are predicted in one call.
MOST_HYBRIDS, MOST_CELLS = 2**15, 2**21

# Predicts (hybrids, outputs), given their rows, their background rows, and a mask (hybrids,
# columns) of what they take from the first.
Predict = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Pairs(NamedTuple):
    """Some rows, each beside a background row."""

    rows: np.ndarray
    others: np.ndarray
    differs: np.ndarray  # (pairs, columns)


@dataclass(frozen=True, eq=False)
class Game:
    """The rows to explain and the background, numbered together."""

    predict: Predict
    differs: Callable[[np.ndarray, np.ndarray], np.ndarray]  # marks where two rows differ
    predicted: np.ndarray  # (all rows, outputs)
    n_rows: int  # the number of rows to explain, which come before the background rows
    n_columns: int

    @property
    def n_background(self) -> int:
        return len(self.predicted) - self.n_rows

    def exact_values(self) -> np.ndarray:
        """Return (rows, columns, outputs), from every subset of the columns."""
        cost, total = 2**self.n_columns, np.zeros(())
        for others in self._background_blocks(1, cost):
            total = total + self._add_up(others, cost, self._by_subsets, 1)
        return total

    def sampled_values(self, n_orders: int, seed: int) -> np.ndarray:
        """Estimate the values from random orders of the columns, each used in both directions.

        Each background row has its own orders, so that their errors cancel. All rows to explain
        share those orders, so that no row's values depend on the other rows.
        """
        random, cost, total = np.random.default_rng(seed), 2 * self.n_columns, np.zeros(())
        for others in self._background_blocks(n_orders, cost):
            orders = random.random((len(others), self.n_columns)).argsort(axis=1)
            total = total + self._add_up(others, cost, partial(self._by_walks, orders), n_orders)
        return total

    def _background_blocks(self, times: int, cost: int) -> Iterator[np.ndarray]:
        """Yield each background row `times` times, in blocks small enough to pair with one row."""
        count, step = self.n_background * times, max(MOST_HYBRIDS // cost, 1)
        for start in range(0, count, step):
            yield self.n_rows + np.arange(start, min(start + step, count)) // times

    def _add_up(
        self, others: np.ndarray, cost: int, solve: Callable[[Pairs], np.ndarray], times: int
    ) -> np.ndarray:
        """Return the part of every row's values that is due to some background rows."""
        found = np.empty((self.n_rows, self.n_columns, self.predicted.shape[1]))
        step = max(MOST_HYBRIDS // (cost * len(others)), 1)
        for start in range(0, self.n_rows, step):
            rows = np.arange(start, min(start + step, self.n_rows))
            both = rows.repeat(len(others)), np.tile(others, len(rows))
            values = solve(Pairs(*both, self.differs(*both))) / (self.n_background * times)
            found[rows] = values.reshape(len(rows), len(others), *found.shape[1:]).sum(axis=1)
        return found

    def _by_subsets(self, pairs: Pairs) -> np.ndarray:
        """Return exact values (pairs, columns, outputs). A subset has a bit for each column."""
        n_columns, n_pairs = self.n_columns, len(pairs.rows)
        bits, subsets = 1 << np.arange(n_columns), np.arange(2**n_columns)
        whole = (pairs.differs @ bits)[:, None]
        pair, subset = np.nonzero((subsets & ~whole == 0) & (subsets > 0) & (subsets < whole))
        worth = np.empty((n_pairs, len(subsets), self.predicted.shape[1]))
        worth[pair, subset] = self._hybrids(pairs, pair, lambda at: subset[at, None] & bits > 0)
        worth[:, 0] = self.predicted[pairs.others]
        worth[np.arange(n_pairs), whole[:, 0]] = self.predicted[pairs.rows]
        worth = np.take_along_axis(worth, (subsets & whole)[..., None], 1)
        # The probability that, in a random order, exactly a given set of k columns precedes this
        # one.
        chances = np.array([1 / n_columns / math.comb(n_columns - 1, k) for k in range(n_columns)])
        values = np.empty((n_pairs, n_columns, worth.shape[-1]))
        for column, bit in enumerate(bits):
            without = subsets[subsets & bit == 0]
            gains = worth[:, without | bit] - worth[:, without]
            values[:, column] = (gains * chances[np.bitwise_count(without), None]).sum(axis=1)
        return values

    def _by_walks(self, orders: np.ndarray, pairs: Pairs) -> np.ndarray:
        """Return (pairs, columns, outputs), from swapping the columns one by one in these orders.

        One walk leads from the background row to the row, and the other back. Each adds up to the
        whole difference, and together they are exact for interactions of two columns.
        """
        orders = np.tile(orders, (len(pairs.rows) // len(orders), 1))
        counts = np.take_along_axis(pairs.differs, orders, 1).cumsum(axis=1, dtype=np.int32)
        turns, lengths = np.empty_like(counts), counts[:, -1]
        np.put_along_axis(turns, orders, counts, 1)
        steps = np.arange(self.n_columns + 1, dtype=np.int32)
        pair, step = np.nonzero((steps > 0) & (steps < lengths[:, None]))
        everyone, gains = np.arange(len(orders)), []
        for walk in (pairs, Pairs(pairs.others, pairs.rows, pairs.differs)):
            worth = np.empty((len(orders), len(steps), self.predicted.shape[1]))
            worth[pair, step] = self._hybrids(
                walk, pair, lambda at: turns.take(pair[at], 0) <= step[at, None]
            )
            worth[:, 0] = self.predicted[walk.others]
            worth[everyone, lengths] = self.predicted[walk.rows]
            own = everyone[:, None]
            gains.append(worth[own, turns] - worth[own, turns - pairs.differs])
        return gains[0] / 2 - gains[1] / 2

    def _hybrids(
        self, pairs: Pairs, pair: np.ndarray, masks: Callable[[slice], np.ndarray]
    ) -> np.ndarray:
        """Predict hybrids of these pairs, whose masks are made only a block at a time."""
        found = np.empty((len(pair), self.predicted.shape[1]))
        for at in hybrid_blocks(len(pair), self.n_columns):
            found[at] = self.predict(pairs.rows[pair[at]], pairs.others[pair[at]], masks(at))
        return found


def hybrid_blocks(count: int, n_columns: int) -> list[slice]:
    """Cut hybrids into blocks whose memory is bounded."""
    return even_slices(count, max(min(MOST_HYBRIDS, MOST_CELLS // n_columns), 1), 1)
