"""The graph versions of the prediction hooks of `Answering`, for each kind of model."""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any

import numpy as np

from torchml._core.distributions import Shifted
from torchml._core.forecast.ladder import table_of_bounds
from torchml._core.forecast.outlook import Outlook
from torchml._core.predictor import Predictor, plain_level
from torchml._core.trees.tree import FittedTree
from torchml._core.validation.novelty import NEW_FEATURES, REPEATED_FEATURES
from torchml._io.state import Fitted
from torchml.export._categories import by_kind, slots_of, with_statistics
from torchml.export._columns import read_features
from torchml.export._later import as_of, forecast, later_rows, tracked
from torchml.export._repeats import is_repeated
from torchml.export._stacks import stack_distributions
from torchml.export._tensor import take
from torchml.export._trees import tree_distributions, tree_means
from torchml.linear_model._data import design_column, indicator_counts
from torchml.linear_model._weight import array_weight


class Answers(ABC):
    """Builds the predictions of one model as an ONNX graph.

    The graph has no branches. It predicts every row both as an ordinary row and as a row after the
    training period, and then selects the result that applies.
    """

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.X = fitted, read_features(fitted.schema)

    @abstractmethod
    def quantiles(self, levels: np.ndarray) -> Any:
        """Return quantiles (rows, outputs, levels) for rows that no outlook calibrates."""

    @abstractmethod
    def means(self) -> Any:
        """Return means (rows, outputs) for rows that no outlook calibrates."""

    @abstractmethod
    def ladders(self, outlook: Outlook) -> Any: ...

    def is_later(self, outlook: Outlook) -> Any:
        return later_rows(outlook, None, self.X)

    def predict(self, levels: np.ndarray | None) -> Any:
        """Return predictions of shape (rows, outputs, levels).

        They match `_answer`, or `_answer_point` if `levels` is None.
        """
        outlook, reaches = self.fitted.outlook, ["means"]
        if levels is not None:
            reaches.append("quantiles")
        elif (level := plain_level(self.fitted.levels)) is not None:
            levels = np.array([level])
        usual = self.means()[..., None] if levels is None else self.quantiles(levels)
        if outlook is None or outlook.reach not in reaches:
            return usual
        later = tracked(outlook, self.ladders(outlook), self.X)
        found = later.mean()[..., None] if levels is None else later.quantiles(levels)
        return np.where(self.is_later(outlook)[:, None, None], found, usual)


class TreeAnswers(Answers):
    """Builds the predictions of a tree or a booster."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        predictor: Predictor[Any] = fitted.state.predictor
        self.predictor, X = predictor, self.X
        if predictor.as_of is not None and fitted.outlook and fitted.outlook.reach != "intervals":
            X = as_of(predictor.as_of, self.is_later(fitted.outlook), X)
        self.encoded = with_statistics(predictor.encoding, X)

    @cached_property
    def _distributions(self) -> Any:
        learner = self.predictor.learner
        make = tree_distributions if isinstance(learner, FittedTree) else stack_distributions
        return make(learner, self.encoded)

    @cached_property
    def _for_new_ids(self) -> Any:
        without_ids: Any = self.predictor.without_ids
        return stack_distributions(without_ids.learner, self.X)

    def quantiles(self, levels: np.ndarray) -> Any:
        calibrations = self.predictor.calibrations

        def of_kind(kind: int) -> Any:
            make = self._for_new_ids if self.predictor.has_new_ids(kind) else self._distributions
            return make(calibrations.get(kind)).quantiles(levels)

        found = by_kind(self.predictor.novelty, self.X, calibrations, of_kind)
        trend, outlook = self.predictor.common_trend, self.fitted.outlook
        return found if trend is None or outlook is None else trend.move(found, self.X, outlook)

    def means(self) -> Any:
        return tree_means(self.predictor.learner, self.encoded)

    def ladders(self, outlook: Outlook) -> Any:
        if (forecaster := self.predictor.forecaster) is None:
            return self.quantiles(outlook.levels)
        return forecast(forecaster, outlook.trend_horizons(self.X[:, outlook.time]), self.X)

    def is_later(self, outlook: Outlook) -> Any:
        return later_rows(outlook, self.predictor.forecaster, self.X)


class LinearAnswers(Answers):
    def predict(self, levels: np.ndarray | None) -> Any:
        # `predict` raises on a missing or infinite number. A graph cannot raise, so it gives NaN.
        return np.where(abs(self.means()[..., None]) < np.inf, super().predict(levels), np.nan)

    def means(self) -> Any:
        schema, weight = self.fitted.schema, array_weight(self.fitted)
        if weight.ndim > 2:
            raise ValueError(
                "A batch of tasks cannot be exported to ONNX. A Ridge fitted on one task can."
            )
        intercept, coef = np.split(weight, [int(self.fitted.state.has_intercept)])
        counts = indicator_counts(schema)[: schema.n_columns]
        found = self.X.full(0.0)[:, None] + intercept.sum(axis=0)
        if len(numbers := np.flatnonzero(counts == 0)):
            found = found + self.X[:, numbers] @ coef[np.repeat(counts == 0, counts.clip(1))]
        for feature in np.flatnonzero(counts).tolist():
            own = coef[design_column(schema, feature) :][: counts[feature]]
            found = found + take(np.pad(own, [(0, 1), (0, 0)]), slots_of(self.X[:, feature]))
        return found

    def quantiles(self, levels: np.ndarray) -> Any:
        return Shifted(self.means(), self.fitted.state.errors.distribution).quantiles(levels)

    def ladders(self, outlook: Outlook) -> Any:
        errors, novelty = self.fitted.state.errors, self.fitted.state.categories

        def around(kind: int) -> Any:
            return table_of_bounds(partial(errors.bounds, kind), outlook.levels)

        def of_kind(kind: int) -> Any:
            # With a time column, no later row can repeat a training row.
            if kind != NEW_FEATURES or outlook.time is not None or not len(errors.repeated):
                return around(kind)
            repeats = is_repeated(errors.repeated, self.fitted.schema, self.X)
            return np.where(repeats[:, None, None], around(REPEATED_FEATURES), around(kind))

        kinds = range(novelty.n_kinds if novelty else 0)
        return self.means()[..., None] + by_kind(novelty, self.X, kinds, of_kind)
