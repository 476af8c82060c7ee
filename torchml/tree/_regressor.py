"""The decision tree estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import Bunch, Tags

from torchml import _predictor
from torchml._copies import originals
from torchml._core.threads import Cancellation, count_threads
from torchml._core.trees.grow import grow
from torchml._core.trees.nodes import Nodes
from torchml._core.trees.presort import SortedRows
from torchml._core.trees.prune import pruning_path
from torchml._inputs import Schema, Target, as_numbers, check_option, draw_seed
from torchml._io.state import Fitted
from torchml._torch.outputs import deliver_indices
from torchml.model import Model
from torchml.tree._fitted import SIGNIFICANCE, FittedTree, plain_level
from torchml.tree._rules import loss_per_impurity, read_rules, trained_levels
from torchml.tree._structure import Tree, paths_to
from torchml.tree._training import Training, column_importances

# min_samples_leaf="auto": the fewest rows in a leaf, and the fewest beyond its most extreme level.
AUTO_ROWS = 10
AUTO_TAIL_ROWS = 2
# A row that recurs more often than this is common, not copied, and new rows will repeat it too.
MOST_COPIES = 10


class DecisionTreeRegressor(Model):
    """A tree whose every split is the best there is for the pinball loss.

    Leaves keep their training targets, so any quantile can be predicted without a refit.

    Parameters
    ----------
    criterion : {"quantile", "absolute_error", "squared_error"}, default="quantile"
        The loss that splits minimise. "absolute_error" is the pinball loss at 0.5, with
        impurities twice as large.
    quantile : float or sequence of float, default=0.5
        Levels strictly between 0 and 1, whose pinball losses are summed.
    splitter : {"best", "random"}, default="best"
        Try every threshold of a feature, or one drawn at random.
    max_depth : int, optional
        The most splits between the root and a leaf.
    min_samples_split : int or float, default=2
        The fewest rows, or the least fraction of all rows, in a node that may split.
    min_samples_leaf : int, float or "auto", default="auto"
        The fewest rows, or the least fraction of all rows, in a leaf. "auto" asks for 10 rows,
        more at extreme levels, and makes only the splits that gain more than noise would.
    min_weight_fraction_leaf : float, default=0.0
        The least share of the total weight in a leaf.
    max_features : int, float, "sqrt" or "log2", optional
        How many features, drawn at random from those that can split a node, are tried there.
    max_leaf_nodes : int, optional
        Grow the splits that gain most, up to this many leaves.
    min_impurity_decrease : float, default=0.0
        The least by which a split must lower the whole tree's impurity.
    ccp_alpha : float, default=0.0
        Prune the subtrees that lower the impurity by no more than this for each split.
    monotonic_cst : sequence or dict of {-1, 0, 1}, optional
        For each column, or by column name: 1 if predictions must not fall as it rises, -1 if
        they must not rise. This holds at every level predicted.
    n_jobs : int, optional
        Threads for `fit`; -1 for all cores. The tree is the same for any number.
    random_state : int, RandomState or Generator, optional
        Seeds `max_features` and `splitter="random"`. Nothing else is random.

    Attributes
    ----------
    tree_ : Tree
        The nodes, under scikit-learn's array names.
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of the loss that the splits removed.
    """

    def __init__(
        self,
        *,
        criterion: str = "quantile",
        quantile: float | Sequence[float] = 0.5,
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Sequence[int] | Mapping[str, int] | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__()
        self.criterion = criterion
        self.quantile = quantile
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        levels, n_threads = trained_levels(self), count_threads(self.n_jobs)
        splitter = check_option(self.splitter, "splitter", ("best", "random"))
        data = Training.read(X, y, sample_weight)
        directions = _read_directions(self.monotonic_cst, data.schema)
        sample = data.presort(n_threads)
        _constrain(sample, directions, data.schema)
        # Rows can be alike only if every feature has ties.
        digests = data.digests() if sample.features["has_ties"].all() else None
        copies = _copies_per_row(data, digests) if isinstance(self.min_samples_leaf, str) else 1
        tail = min(min(level, 1 - level) for level in levels or [0.5])
        rules = read_rules(
            self,
            sample,
            random_thresholds=splitter == "random",
            shuffle=False,
            auto_leaf=round(copies * max(AUTO_ROWS, min(AUTO_TAIL_ROWS / tail, len(data.y)))),
            auto_significance=copies * SIGNIFICANCE,
        )
        nodes, loss = grow(
            sample, rules, draw_seed(self.random_state), Cancellation().poll, n_threads
        )
        tree = FittedTree(
            nodes=nodes,
            y=sample.y.T,
            weights=sample.weights,
            level=plain_level(levels),
            loss=loss,
            scale=rules.scale,
            loss_per_impurity=float(loss_per_impurity(self, sample.total_weight, len(sample.y))),
            total_weight=data.total_weight,
            concentration=_concentration(digests, sample, nodes),
            directions=directions,
        )
        del sample
        _ = tree.point, nodes.router  # so that the first prediction is as quick as the rest
        return self._commit(Fitted(data.schema, data.target, tree, levels))

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Find the values of `ccp_alpha` at which a tree grown on this data shrinks.

        The arguments are those of `fit`. This model is not changed.

        Returns
        -------
        Bunch
            `ccp_alphas`, rising from 0, and the `impurities` of the leaves at each.
        """
        tree = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)._require_fit().state
        costs, losses = pruning_path(tree.nodes, tree.loss)
        return Bunch(ccp_alphas=tree.impurity(costs), impurities=tree.impurity(losses))

    def leaf_indices(self, X: Any) -> Any:
        """Return the node number of the leaf that each row falls in."""
        return deliver_indices(_leaves(self._require_fit(), X), X)

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """Return a sparse (rows, nodes) matrix that marks the nodes each row passes through."""
        fitted = self._require_fit()
        return paths_to(fitted.state.nodes, _leaves(fitted, X))

    def get_depth(self) -> int:
        """Return the most splits between the root and a leaf."""
        return int(self._require_fit().state.nodes.depth.max())

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return (len(self._require_fit().state.nodes) + 1) // 2

    @property
    def tree_(self) -> Tree:
        fitted = self._require_fit()
        views = fitted.state.views
        return views.get("tree") or views.setdefault("tree", Tree(fitted.state, fitted.schema))

    @property
    def feature_importances_(self) -> np.ndarray:
        fitted = self._require_fit()
        return column_importances(fitted.schema, fitted.state.feature_gains)

    def _predict_point(self, fitted: Fitted, X: Any) -> np.ndarray:
        return fitted.state.point.take(_leaves(fitted, X), 0)

    def _predict_quantiles(self, fitted: Fitted, X: Any, levels: np.ndarray) -> np.ndarray:
        return fitted.state.quantiles(_leaves(fitted, X), levels)

    def _predict_bounds(
        self, fitted: Fitted, X: Any, below: float, above: float
    ) -> tuple[np.ndarray, np.ndarray]:
        ends = fitted.state.bounds(_leaves(fitted, X), below, above)
        return ends[..., 0], ends[..., 1]

    def _export_state(self, fitted: Fitted) -> dict[str, Any]:
        return fitted.state.export()

    def _restore_state(self, saved: dict[str, Any], schema: Schema, target: Target) -> Fitted:
        return Fitted(schema, target, FittedTree.restore(saved, schema, target))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.regressor_tags.poor_score = self.criterion != "squared_error"
        return tags


def _leaves(fitted: Fitted, X: Any) -> np.ndarray:
    return fitted.state.leaves(fitted.schema.encode(X))


def _read_directions(constraints: Any, schema: Schema) -> np.ndarray:
    """Return each feature's direction, from a sequence for the columns or a dict by name."""
    directions = np.zeros(schema.n_features, np.int8)
    if constraints is None:
        return directions
    if isinstance(constraints, Mapping):
        names = schema.names or ()
        if unknown := [name for name in constraints if name not in names]:
            raise ValueError(f"monotonic_cst names columns that X does not have: {unknown}.")
        constraints = [constraints.get(name, 0) for name in names]
    given = as_numbers(constraints, "monotonic_cst")
    if given.shape != (schema.n_columns,) or not np.isin(given, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must hold -1, 0 or 1 for each of the {schema.n_columns} columns, "
            f"got {constraints!r}."
        )
    for feature in schema.features:
        if given[feature.column] and feature.kind == "category":
            raise ValueError(f"monotonic_cst cannot order the categories of {feature.name!r}.")
    directions[: schema.n_columns] = given
    return directions


def _constrain(sample: SortedRows, directions: np.ndarray, schema: Schema) -> None:
    sample.features["direction"] = directions
    for index in range(schema.n_columns, schema.n_features):
        # The hour or weekday of a constrained timestamp would let predictions turn back.
        if directions[schema.features[index].column]:
            sample.make_constant(index)


def _copies_per_row(data: Training, digests: np.ndarray | None) -> float:
    """Return how many rows stand for one, if the table is largely replicas."""
    first = None if digests is None else originals(data.X, digests, data.weighted_rows())
    return 1.0 if first is None else len(first) / len(np.unique(first))


def _concentration(digests: np.ndarray | None, sample: SortedRows, nodes: Nodes) -> np.ndarray:
    """Return each leaf's sum of squared shares of the weight, taking copies of a row as one."""
    total = sample.total_weight
    leaves = np.flatnonzero(nodes.leaf_size)
    if sample.weights is None and digests is None:
        return nodes.leaf_size[leaves] / total**2
    shares = (
        np.full(len(sample.rows), 1 / total) if sample.weights is None else sample.weights / total
    )
    together = shares
    if digests is not None:
        twins = _predictor.first_equal(digests).take(sample.rows)
        copies = np.maximum(np.bincount(twins) / MOST_COPIES, 1)
        together = (np.bincount(twins, shares) / copies).take(twins)
    return np.add.reduceat(shares * together, nodes.offsets[leaves])
