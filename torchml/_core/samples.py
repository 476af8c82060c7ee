"""Samples of a table that is too large for one machine, and the parts of a model grown on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from torchml import _predictor
from torchml._core import Features
from torchml._core.trees.encoding import CategoryEncoding
from torchml._core.trees.presort import tame_weights
from torchml._core.trees.training import TrainingRows

Result = TypeVar("Result")


class Sample(NamedTuple):
    """Some rows of the table, in their order."""

    X: Features
    y: np.ndarray  # (rows, outputs)
    weights: np.ndarray  # in the user's units
    positions: np.ndarray  # in the whole table


@dataclass(frozen=True)
class Samples:
    """Uniform samples that stay on the workers. No two share a row, nor any with the client."""

    count: int
    size: int  # the expected number of rows in each
    # Runs `job(number, sample)` for each of these samples, wherever it is, and lists the results.
    map: Callable[[Callable[[int, Sample], Any], Sequence[int]], list[Any]]

    def map_tables(
        self,
        job: Callable[[int, TrainingRows, Sample], Result],
        numbers: Sequence[int],
        like: TrainingRows,
        encoding: CategoryEncoding,
    ) -> list[Result]:
        """Like `map`, but also pass each sample as a table that is encoded like the client's."""
        empty = replace(like.take(np.arange(0)), n_threads=1)
        return self.map(partial(_on_table, job, empty, encoding), numbers)

    def have_features(self, digests: np.ndarray, ignored: np.ndarray) -> np.ndarray:
        """Mark the digests of features that occur in some sample."""
        return np.any(self.map(partial(_has_features, digests, ignored), range(self.count)), axis=0)

    def without_features(self, digests: np.ndarray, ignored: np.ndarray) -> "Samples":
        """Return the same samples, less the rows whose features have these digests."""

        def map_rest(job: Callable[[int, Sample], Any], numbers: Sequence[int]) -> list[Any]:
            return self.map(partial(_on_rest, job, digests, ignored), numbers)

        return replace(self, map=map_rest)


def _on_rest(
    job: Callable[[int, Sample], Result],
    digests: np.ndarray,
    ignored: np.ndarray,
    number: int,
    sample: Sample,
) -> Result:
    rest = np.flatnonzero(~np.isin(_predictor.hash_features(sample.X, ignored), digests))
    return job(number, Sample(*(part[rest] for part in sample)) if len(rest) else sample)


def _has_features(digests: np.ndarray, ignored: np.ndarray, _: int, sample: Sample) -> np.ndarray:
    return np.isin(digests, _predictor.hash_features(sample.X, ignored))


def _on_table(
    job: Callable[[int, TrainingRows, Sample], Result],
    like: TrainingRows,
    encoding: CategoryEncoding,
    number: int,
    sample: Sample,
) -> Result:
    X, weights = encoding.apply(sample.X), tame_weights(sample.weights)
    return job(number, replace(like, X=X, y=sample.y, weights=weights), sample)
