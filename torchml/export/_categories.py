"""What a graph makes of categories: their statistics, and the ways in which they can be new."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from torchml._core.trees.encoding import CategoryEncoding
from torchml._core.trees.forest import Forest
from torchml._core.validation.novelty import NEW_FEATURES, UNSEEN_CATEGORY, Novelty
from torchml.export._tensor import Tensor, take
from torchml.export._trees import leaves_of, locate


def slots_of(codes: Any) -> Any:
    """As `category_slots`."""
    return np.where(codes >= 0, codes, -1).astype(np.int64)


def with_statistics(encoding: CategoryEncoding, X: Any) -> Any:
    """As `CategoryEncoding.apply`."""
    for feature, (table, imputer) in encoding.statistics.items():
        slots = slots_of(X[:, feature])
        added = take(table, slots)
        if imputer and imputer.weights is not None:
            added = np.where(take(imputer.weights == 0, slots)[:, None], _means(imputer, X), added)
        X = np.concatenate([X, added], axis=1)
    return X


def _means(forest: Forest, X: Tensor) -> Any:
    """As `Forest.all_means`, and to the bit, since trees split on them."""
    nodes = forest.trees.nodes
    values = take(forest.all_means(leaves_of(nodes)[:, None]), locate(nodes, X))
    shift = ((values / 2 - values[:, :1] / 2) * (1 / forest.n_trees)).cumsum(1)[:, -1]
    return (values[:, 0] + shift + shift).clip(forest.y.min(axis=0), forest.y.max(axis=0))


def by_kind(
    novelty: Novelty | None, X: Tensor, kinds: Iterable[int], answer: Callable[[int], Any]
) -> Any:
    """Give each row the answer (rows, outputs, k) for its kind, or else that for the usual kind.

    Repeated rows are not told apart.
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
    """As `Novelty.kinds`: the first kind that hides all the features in which a row is new."""
    is_unseen = []
    for feature, seen in novelty.seen.items():
        codes = X[:, feature]
        keys: Any = np.where(np.isnan(codes), 0, np.where(codes >= 0, codes + 1, -1))
        is_unseen.append(take(~seen, keys.astype(np.int64)))
    hidden = [()] * UNSEEN_CATEGORY + novelty.unseen_sets
    penalties = np.array([[-float(f not in own) for own in hidden] for f in novelty.seen])
    return np.argmax(np.stack(is_unseen, axis=1) @ penalties, axis=1)
