"""Categorical features in an ONNX graph: their target statistics, and unseen categories."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from torchml._core.trees.encoding import CategoryEncoding
from torchml._core.trees.forest import Forest
from torchml._core.validation.novelty import NEW_FEATURES, UNSEEN_CATEGORY, Novelty
from torchml.export._tensor import Tensor, take
from torchml.export._trees import leaves_of, locate


def slots_of(codes: Any) -> Any:
    """The graph version of `category_slots`."""
    return np.where(codes >= 0, codes, -1).astype(np.int64)


def with_statistics(encoding: CategoryEncoding, X: Any) -> Any:
    """The graph version of `CategoryEncoding.apply`."""
    for feature, (table, imputer) in encoding.statistics.items():
        slots = slots_of(X[:, feature])
        added = take(table, slots)
        if imputer and imputer.weights is not None:
            added = np.where(take(imputer.weights == 0, slots)[:, None], _means(imputer, X), added)
        X = np.concatenate([X, added], axis=1)
    return X


def _means(forest: Forest, X: Tensor) -> Any:
    """The graph version of `Forest.all_means`. It must match exactly, as trees split on it."""
    nodes = forest.trees.nodes
    values = take(forest.all_means(leaves_of(nodes)[:, None]), locate(nodes, X))
    shift = ((values / 2 - values[:, :1] / 2) * (1 / forest.n_trees)).cumsum(1)[:, -1]
    return (values[:, 0] + shift + shift).clip(forest.y.min(axis=0), forest.y.max(axis=0))


def by_kind(
    novelty: Novelty | None, X: Tensor, kinds: Iterable[int], answer: Callable[[int], Any]
) -> Any:
    """Select `answer(kind)`, of shape (rows, outputs, k), according to each row's kind.

    The kinds are those of `Novelty`. Only unseen categories are detected here: every other row,
    even one that repeats a training row, gets the answer for `NEW_FEATURES`.
    """
    found = answer(NEW_FEATURES)
    if novelty is None or not novelty.seen:
        return found
    own = _kinds(novelty, X)[:, None, None]
    for kind in kinds:
        if kind >= UNSEEN_CATEGORY:
            found = np.where(own == kind, answer(kind), found)
    return found


def _kinds(novelty: Novelty, X: Any) -> Any:
    """The graph version of `Novelty.kinds`.

    A row gets the first kind whose set of features includes all those where its category is unseen.
    """
    is_unseen = []
    for feature, seen in novelty.seen.items():
        codes = X[:, feature]
        keys: Any = np.where(np.isnan(codes), 0, np.where(codes >= 0, codes + 1, -1))
        is_unseen.append(take(~seen, keys.astype(np.int64)))
    hidden = [()] * UNSEEN_CATEGORY + novelty.unseen_sets
    penalties = np.array([[-float(f not in own) for own in hidden] for f in novelty.seen])
    return np.argmax(np.stack(is_unseen, axis=1) @ penalties, axis=1)
