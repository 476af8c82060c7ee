"""Find the columns that tell one series in a table from another, and look rows up by them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from torchml import _predictor
from torchml._core.robust import clip_wild
from torchml._core.saved import fetch_array
from torchml._core.trees.training import TrainingRows

N_BLOCKS, BLOCK_MEMORY = 10, 0.6
FEWEST_ROWS = 2  # in a series, on average
MOST_COLUMNS = 3
STEADY = 0.85  # a rank correlation


@dataclass(frozen=True, eq=False)
class Series:
    """Groups of rows with equal values of some features. With no features, there is one group."""

    features: np.ndarray
    keys: np.ndarray  # (series, features)

    @classmethod
    def of(cls, X: np.ndarray, features: Sequence[int]) -> tuple["Series", np.ndarray]:
        """Return the series in these rows, and the series number of each row."""
        values = X[:, list(features)].astype(np.float64)
        _, first, numbers = np.unique(_digests(values), return_index=True, return_inverse=True)
        return cls(np.array(features, np.int64), values[first]), numbers

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        digests = _digests(self.keys)
        return np.sort(digests), digests.argsort()

    def find(self, X: np.ndarray) -> np.ndarray:
        """Return the number of each row's series, or -1 for one that was not seen."""
        (known, numbers), digests = self._index, _digests(X[:, self.features])
        nearest = np.minimum(known.searchsorted(digests), len(known) - 1)
        return np.where(known[nearest] == digests, numbers[nearest], -1)

    def export(self) -> dict[str, Any]:
        return {"features": self.features, "keys": self.keys}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_features: int) -> "Series":
        features = fetch_features(saved, n_features)
        keys = fetch_array(saved, "keys", np.float64, (None, len(features)))
        if not len(keys):
            raise ValueError("a forecast has no series")
        return cls(features, keys)


def fetch_features(saved: dict[str, Any], n_features: int) -> np.ndarray:
    features = fetch_array(saved, "features", np.int64, (None,))
    if ((features < 0) | (features >= n_features)).any():
        raise ValueError("a forecast uses a feature that the model does not have")
    return features


def _digests(values: np.ndarray) -> np.ndarray:
    if not values.shape[1]:
        return np.zeros(len(values), np.uint64)
    return _predictor.hash_features(values, np.zeros(values.shape[1], bool))


class SeriesSearch:
    """Scores a grouping of the rows by how well each group's recent mean predicts y."""

    def __init__(self, table: TrainingRows, times: np.ndarray, features: Sequence[int]) -> None:
        self.blocks = np.sort(times).searchsorted(times) * N_BLOCKS // len(times)
        self.clusters, self.most = table.clusters, len(times) // FEWEST_ROWS
        coded = {f: np.unique(table.X[:, f], return_inverse=True)[1] for f in features}
        self.is_ordered = table.category_counts == 0
        self.codes = {f: codes for f, codes in coded.items() if 0 < codes.max() < self.most}

    def extend(
        self,
        y: np.ndarray,
        starts: Sequence[tuple[int, ...]],
        among: Sequence[int],
        share: float,
        names_only: bool,
    ) -> tuple[int, ...] | None:
        """Add the best feature to one of the keys, if it cuts the loss below `share` of theirs."""
        y = y - _means(self.blocks, y)[self.blocks]
        y = clip_wild(y - np.median(y))
        losses, least = {}, np.inf
        for start in starts:
            numbers = self._numbers(start)
            least = min(least, self._loss(y, numbers))
            for feature in sorted(self.codes.keys() & set(among) - set(start)):
                if (crossed := _cross(numbers, self.codes[feature])).max() < self.most:
                    losses[*start, feature] = self._loss(y, crossed)
        better = (
            key for key in sorted(losses, key=losses.__getitem__) if losses[key] < share * least
        )
        return next(
            (
                key
                for key in better
                if not names_only or self._names_rows(y, key, losses[key] / share)
            ),
            None,
        )

    def _names_rows(self, y: np.ndarray, key: tuple[int, ...], loss: float) -> bool:
        """Whether the key's last feature is an identifier, and not a measured quantity.

        It counts as a quantity if the targets rise or fall steadily with it, or if merging
        neighbouring values predicts about as well.
        """
        codes = self.codes[key[-1]]
        if not self.is_ordered[key[-1]] or codes.max() < 2:
            return True
        ranks = _means(codes, y).argsort().argsort()
        if abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > STEADY:
            return False
        return loss < self._loss(y, _cross(self._numbers(key[:-1]), codes // 2))

    def _numbers(self, key: tuple[int, ...]) -> np.ndarray:
        numbers = np.zeros(len(self.blocks), np.intp)
        for feature in key:
            numbers = np.unique(_cross(numbers, self.codes[feature]), return_inverse=True)[1]
        return numbers

    def _loss(self, y: np.ndarray, numbers: np.ndarray) -> float:
        size = numbers.max() + 1
        if self.clusters is not None:  # if series match clusters, a new cluster has no history
            firsts = np.zeros(size, np.intp)
            firsts[numbers] = self.clusters
            if (firsts[numbers] == self.clusters).mean() > 0.9:
                numbers, size = 0 * numbers, 1
        cells = self.blocks * size + numbers
        counts, sums = (np.bincount(cells, w, N_BLOCKS * size).reshape(-1, size) for w in (None, y))
        age = np.subtract.outer(np.arange(N_BLOCKS), np.arange(N_BLOCKS))[N_BLOCKS // 2 :]
        memory = (age > 0) * BLOCK_MEMORY ** (age - 1.0)
        recent = (memory @ sums / (memory @ counts + 0.02)).ravel()
        is_judged = self.blocks >= N_BLOCKS // 2
        errors = y[is_judged] - recent[cells[is_judged] - N_BLOCKS // 2 * size]
        return float(np.abs(errors).sum())


def _cross(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return numbers * (codes.max() + 1) + codes


def _means(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(groups, values) / np.bincount(groups).clip(1)
