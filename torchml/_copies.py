"""Rows that are copies of each other, which make a fit look better than it will do on new rows."""

import numpy as np

from torchml import _predictor
from torchml._inputs import Features

# A row with more copies than this share of the table is common: new rows will repeat it too.
COMMON_SHARE = 0.01
# Up to this share of copies arises by chance in real tables, and recurs in new rows as well.
NATURAL_SHARE = 1 / 3


def first_copies(digests: np.ndarray) -> np.ndarray:
    """Return for each row the first that it is a copy of, taking common rows as no copies."""
    twins = _predictor.first_equal(digests)
    is_common = np.bincount(twins)[twins] > max(COMMON_SHARE * len(twins), 5)
    twins[is_common] = np.flatnonzero(is_common)
    return twins


def first_alike(X: Features) -> np.ndarray:
    """Return for each row the first that has the same features."""
    return _predictor.first_equal(_predictor.hash_rows(X, np.empty((X.shape[0], 0))))


def originals(X: Features, digests: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """If these rows are largely replicas, return each one's original, as a place among them.

    Where the same features come with other targets too, equal rows are chance and not replicas.
    """
    places, first = np.arange(len(rows)), first_copies(digests[rows])
    if np.mean(first != places) <= NATURAL_SHARE:
        return None
    alike = first_alike(X)[rows]
    is_mixed = np.bincount(alike, digests[rows] != digests[alike])[alike] > 0
    first[is_mixed] = places[is_mixed]
    return first if np.mean(first != places) > NATURAL_SHARE else None
