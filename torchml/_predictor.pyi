from typing import Any

from numpy import ndarray

class Router:
    def __init__(
        self,
        feature: ndarray,
        threshold: ndarray,
        missing_left: ndarray,
        right: ndarray,
        codes: ndarray,
        is_category: ndarray,
    ) -> None: ...
    def leaves(self, X: Any, roots: ndarray, rows: ndarray | None = None) -> ndarray: ...

class Envelope:
    def __init__(self, router: Router, direction: ndarray, values: ndarray, depth: int) -> None: ...
    def values(self, X: ndarray, roots: ndarray, leaves: ndarray) -> ndarray: ...

class Mixture:
    def quantiles(self, nodes: ndarray, levels: ndarray) -> ndarray: ...
    def means(
        self,
        nodes: ndarray,
        low: float,
        high: float,
        table: ndarray | None = None,
        lines: ndarray | None = None,
    ) -> ndarray: ...
    def heaviest(self, nodes: ndarray, most: int) -> tuple[ndarray, ndarray]: ...

class NodeMixture(Mixture):
    def __init__(
        self,
        offsets: ndarray,
        sizes: ndarray,
        totals: ndarray,
        weights: ndarray,
        items: ndarray,
        values: ndarray,
        most: int,
    ) -> None: ...

class LeafMixture(Mixture):
    def __init__(
        self,
        offsets: ndarray,
        members: ndarray,
        counts: ndarray,
        weights: ndarray | None,
        items: ndarray,
        values: ndarray,
    ) -> None: ...
    def locate(self, leaves: ndarray, y: ndarray) -> ndarray: ...
    def leaf_means(self) -> ndarray: ...

def link(feature: ndarray) -> tuple[ndarray, ndarray, ndarray]: ...
def add_up(right: ndarray, values: ndarray) -> ndarray: ...
def count_rows(right: ndarray, offsets: ndarray) -> ndarray: ...
def weigh(right: ndarray, offsets: ndarray, weights: ndarray) -> ndarray: ...
def nearest_marked(parent: ndarray, marked: ndarray) -> ndarray: ...
def stand_ins(parent: ndarray, sizes: ndarray, size: int) -> ndarray: ...
def splits_that_pay(right: ndarray, gains: ndarray, cost: float) -> ndarray: ...
def leaves_after_pruning(
    right: ndarray, parent: ndarray, gains: ndarray, costs: ndarray, leaves: ndarray
) -> ndarray: ...
def monotonic_limits(
    right: ndarray, direction: ndarray, typical: ndarray
) -> tuple[ndarray, ndarray]: ...
def list_paths(parent: ndarray, leaves: ndarray, offsets: ndarray) -> ndarray: ...
def count_passed(table: ndarray, y: ndarray) -> ndarray: ...
def cumulate(weights: ndarray, offsets: ndarray) -> ndarray: ...
def set_quantiles(
    values: ndarray,
    cumulative: ndarray | None,
    offsets: ndarray,
    sets: ndarray,
    levels: ndarray,
    lean: int,
) -> ndarray: ...
def set_means(
    values: ndarray,
    cumulative: ndarray | None,
    offsets: ndarray,
    sets: ndarray,
    low: float,
    high: float,
) -> ndarray: ...
def node_quantiles(
    right: ndarray,
    offsets: ndarray,
    sizes: ndarray,
    values: ndarray,
    weights: ndarray | None,
    levels: ndarray,
) -> ndarray: ...
def average_leaves(leaves: ndarray, values: ndarray) -> ndarray: ...
def out_of_bag_leaves(
    listed: ndarray, members: ndarray, offsets: ndarray, roots: ndarray, n_rows: int, rows: ndarray
) -> ndarray: ...
def hash_rows(X: Any, y: ndarray) -> ndarray: ...
def hash_features(X: Any, ignored: ndarray) -> ndarray: ...
def first_equal(digests: ndarray) -> ndarray: ...
