"""The decision tree estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import Bunch, Tags

from torchml._core.fitting.tree import fit_plain_tree, fit_tuned_tree, least_leaf
from torchml._core.predictor import Predictor, plain_level
from torchml._core.saved import fetch
from torchml._core.trees.prune import pruning_path
from torchml._core.trees.tree import FittedTree
from torchml._dask.lazy import lazy_for_dask
from torchml._inputs import Schema, Target, check_option, check_real, draw_seed
from torchml._io.state import Fitted
from torchml._torch.outputs import deliver_indices
from torchml._tree_model.base import TreeModel
from torchml._tree_model.parameters import (
    count_threads,
    loss_per_impurity,
    read_constraints,
    read_rules,
    trained_levels,
    tunes_itself,
)
from torchml._tree_model.training import Training
from torchml.tree._structure import Tree, TreeState


class DecisionTreeRegressor(TreeModel):
    """A regression tree that finds the exact best split for the pinball loss at every node.

    Leaves keep their training targets, so any quantile can be predicted without a refit.

    Parameters
    ----------
    criterion : {"quantile", "absolute_error", "squared_error"}, default="quantile"
        The loss that splits minimise. "absolute_error" is the pinball loss at 0.5, with
        impurities twice as large.
    quantile : float or sequence of float, default=0.5
        The quantile levels to train for, strictly between 0 and 1. With several levels, splits
        minimise the sum of their pinball losses.
    splitter : {"best", "random"}, default="best"
        "best" tries every threshold of a feature. "random" tries one that is drawn at random.
    max_depth : int, optional
        The most splits between the root and a leaf.
    min_samples_split : int or float, default=2
        The minimum number of rows that a node needs to be split. A float is a fraction of all rows.
    min_samples_leaf : int, float or "auto", default="auto"
        The minimum number of rows in a leaf. A float is a fraction of all rows. With a number, the
        tree is an ordinary greedy tree. With "auto", cross-validation prunes the tree and
        calibrates its quantiles.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float, "sqrt" or "log2", optional
        The number of features to try at each node. They are drawn at random from the features that
        can split that node.
    max_leaf_nodes : int, optional
        The maximum number of leaves. The splits that lower the loss most are made first.
    min_impurity_decrease : float, default=0.0
        A node is split only if that lowers the whole tree's impurity by at least this much.
    ccp_alpha : float, default=0.0
        The strength of cost-complexity pruning. A subtree is pruned if it lowers the impurity by no
        more than this amount per split.
    monotonic_cst : sequence or dict of {-1, 0, 1}, optional
        Monotonic constraints, as one value per column or as a dict keyed by column name. With 1,
        predictions never fall as the column rises. With -1 they never rise, and 0 sets no
        constraint. The constraints hold at every quantile level.
    time : str, int or None, default="auto"
        The name or position of the time column. "auto" picks the timestamp column with the latest
        value. Predictions for rows later than all training rows are calibrated on time-ordered
        folds, each of which fits on earlier rows and predicts later ones.
    n_jobs : int, optional
        The number of threads for `fit`, or -1 for all cores. It does not affect the fitted tree.
    random_state : int, RandomState or Generator, optional
        Seeds `max_features` and `splitter="random"`. Nothing else is random.

    Attributes
    ----------
    tree_ : Tree
        The tree's nodes, in arrays named as in scikit-learn's `tree_`.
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
        time: str | int | None = "auto",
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
        self.time = time
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        levels, seed = trained_levels(self), draw_seed(self.random_state)
        is_random = check_option(self.splitter, "splitter", ("best", "random")) == "random"
        n_threads = count_threads(self.n_jobs, default=1)
        data = Training.read(X, y, sample_weight, clusters, self.time, n_threads)
        table = replace(data.table, **read_constraints(self.monotonic_cst, data.schema))
        rules_for = partial(
            read_rules,
            self,
            random_thresholds=is_random,
            shuffle=False,
            auto_leaf=least_leaf(levels),
        )
        if tunes_itself(self):
            predictor, outlook = fit_tuned_tree(table, rules_for, levels, seed)
        else:
            predictor, outlook = fit_plain_tree(table, rules_for, seed)
        tree = predictor.learner
        weight = len(tree.y) if tree.weights is None else tree.weights.sum()
        unit = float(loss_per_impurity(self, weight, tree.n_outputs))
        state = TreeState(predictor, plain_level(levels), unit, data.total_weight)
        # Fill these caches now, so that the first prediction is not slower than the rest.
        _ = state.point, tree.nodes.router
        return self._commit(data.fitted(state, levels, outlook))

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Find the values of `ccp_alpha` at which a tree grown on this data shrinks.

        The arguments are those of `fit`. This model is not changed.

        Returns
        -------
        Bunch
            `ccp_alphas` holds those values in increasing order, starting from 0. `impurities` holds
            the total impurity of the leaves at each value.
        """
        state = (
            clone(self)
            .set_params(ccp_alpha=0.0, time=None)
            .fit(X, y, sample_weight)
            ._require_fit()
            .state
        )
        costs, losses = pruning_path(state.tree.nodes, state.tree.loss)
        return Bunch(ccp_alphas=state.impurity(costs), impurities=state.impurity(losses))

    @lazy_for_dask
    def leaf_indices(self, X: Any) -> Any:
        """Return the node number of the leaf that each row falls in."""
        return deliver_indices(self._answering_leaves(self._fit_for(X), X), X)

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """Return a sparse (rows, nodes) matrix that marks the nodes each row passes through."""
        fitted = self._fit_for(X)
        nodes = fitted.state.tree.nodes
        path, offsets = nodes.paths(self._answering_leaves(fitted, X))
        marks = np.ones(len(path), np.intp)
        return sparse.csr_matrix((marks, path, offsets), (len(offsets) - 1, len(nodes)))

    def get_depth(self) -> int:
        """Return the most splits between the root and a leaf."""
        return int(self._require_fit().state.tree.nodes.depth.max())

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return (len(self._require_fit().state.tree.nodes) + 1) // 2

    @property
    def tree_(self) -> Tree:
        fitted = self._require_fit()
        views = fitted.state.views
        return views.get("tree") or views.setdefault("tree", Tree(fitted.state, fitted.schema))

    def _count_threads(self) -> int:
        return 1  # starting threads would take longer than predicting with one tree

    def _answering_leaves(self, fitted: Fitted, X: Any) -> np.ndarray:
        if (as_of := fitted.state.predictor.as_of) is None:
            return _leaves(fitted, X)
        rows, _, is_later = self._split(fitted, X)
        features = np.where(is_later[:, None], as_of.apply(rows.features), rows.features)
        return fitted.state.predictor.locate(features)

    def _predict_point(self, fitted: Fitted, X: Any) -> Any:
        if len(fitted.state.predictor.calibrations) > 1 and fitted.levels is not None:
            return super()._predict_point(fitted, X)  # an unseen category has quantiles of its own
        return fitted.state.point.take(_leaves(fitted, X), 0)

    def _export_state(self, fitted: Fitted) -> dict[str, Any]:
        numbers = ("level", "loss_per_impurity", "total_weight")
        return fitted.state.predictor.export() | {
            name: getattr(fitted.state, name) for name in numbers
        }

    def _restore_state(self, saved: dict[str, Any], schema: Schema, target: Target) -> Fitted:
        predictor = Predictor.restore(saved, FittedTree, schema.category_counts, target.n_outputs)
        level = (
            None if saved["level"] is None else check_real(saved["level"], "level", 0, 1, "neither")
        )
        unit, weight = (fetch(saved, name, float) for name in ("loss_per_impurity", "total_weight"))
        if not (unit > 0 and weight > 0):
            raise ValueError("a weight is not positive")
        return Fitted(schema, target, TreeState(predictor, level, unit, weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self.criterion != "squared_error"
        return tags


def _leaves(fitted: Fitted, X: Any) -> np.ndarray:
    return fitted.state.predictor.locate(fitted.schema.encode(X))
