"""The base of every estimator whose fit is a `Predictor`."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from torchml._answers import Split
from torchml._core.distributions import Distribution
from torchml._core.forecast.common_trend import Carried, CommonTrend
from torchml._core.forecast.outlook import TRUSTED_LEVELS, Outlook, Reach
from torchml._io.state import Fitted
from torchml._tree_model.parameters import count_threads
from torchml.model import Model


class TreeModel(Model):
    """A model whose fitted `state` has a `predictor` attribute."""

    n_jobs: int | None
    _same_bits_in_any_batch = True

    @property
    def feature_importances_(self) -> np.ndarray:
        fitted = self._require_fit()
        columns = [feature.column for feature in fitted.schema.features]
        gains = np.maximum(
            np.bincount(columns, fitted.state.predictor.feature_gains(fitted.levels)), 0
        )
        return gains / (gains.sum() or 1)

    def _count_threads(self) -> int:
        return count_threads(self.n_jobs, default=-1)

    def _distribution(self, fitted: Fitted, X: Any) -> Distribution:
        features = fitted.schema.encode(X)
        found = fitted.state.predictor.distribution(features, self._count_threads())
        return found if (due := _trend_due(fitted, features)) is None else Carried(found, *due)

    def _predict_bounds(self, fitted: Fitted, X: Any, below: float, above: float) -> Any:
        features, n_threads = fitted.schema.encode(X), self._count_threads()
        ends = fitted.state.predictor.bounds(features, below, above, n_threads)
        ends = self._carry_forward(fitted, features, ends)
        return ends[..., 0], ends[..., 1], ends[..., 2]

    def _carry_forward(self, fitted: Fitted, features: Any, values: np.ndarray) -> np.ndarray:
        """Let values (rows, outputs, k) of later rows follow the trend of a typical series."""
        if (due := _trend_due(fitted, features)) is None:
            return values
        return due[0].move(values, *due[1:])

    def _read_rows(self, fitted: Fitted, X: Any, outlook: Outlook | None) -> Split:
        split, forecaster = (
            super()._read_rows(fitted, X, outlook),
            fitted.state.predictor.forecaster,
        )
        if forecaster is None:
            return split
        # A series that fit did not see is treated as an unseen category, plus the common trend.
        return split._replace(is_later=split.is_later & forecaster.knows(split.rows.features))

    def _ladders(self, fitted: Fitted, X: Any, outlook: Outlook | None) -> np.ndarray:
        predictor, n_threads = fitted.state.predictor, self._count_threads()
        if outlook is not None and outlook.is_measured:
            horizons = outlook.trend_horizons(X.features[:, outlook.time])
            return predictor.later_quantiles(X.features, horizons, n_threads)
        if predictor.calibrations:
            return predictor.distribution(X.features, n_threads).quantiles(TRUSTED_LEVELS)
        return super()._ladders(fitted, X, outlook)

    def _outlook_rules(self, fitted: Fitted) -> tuple[Reach, bool]:
        return fitted.state.predictor.reach, fitted.state.predictor.is_constrained

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _trend_due(fitted: Fitted, features: Any) -> tuple[CommonTrend, np.ndarray, Outlook] | None:
    """Return the common trend and its arguments, or None if it applies to none of these rows."""
    trend, outlook = fitted.state.predictor.common_trend, fitted.outlook
    if trend is None or outlook is None or outlook.time is None:
        return None
    dense = features if isinstance(features, np.ndarray) else features.toarray()
    return (trend, dense, outlook) if (dense[:, outlook.time] > outlook.end).any() else None
