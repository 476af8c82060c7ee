"""The hooks that a model implements to predict, and the routing of later rows.

A *later row* is one whose time is after that of every training row. Its predictions are calibrated
by the model's `Outlook`.
"""

import warnings
from dataclasses import replace
from functools import partial
from numbers import Real
from threading import Lock
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from torchml._core.distributions import Distribution, Grouped, Shifted
from torchml._core.forecast.calibrate import trusting_outlook
from torchml._core.forecast.ladder import spreads_of, table_of_bounds
from torchml._core.forecast.outlook import TRUSTED_LEVELS, Outlook, Reach, Tracked
from torchml._core.forecast.support import Support
from torchml._core.forecast.tracker import WINDOW
from torchml._core.predictor import plain_level
from torchml._inputs import Encoded, check_targets
from torchml._inputs.rows import some_rows
from torchml._io.state import Fitted
from torchml._torch.distributions import shifted
from torchml._torch.module import FittedModule
from torchml._torch.outputs import Array, to_numpy
from torchml._torch.transforms import refuse_transforms

# Keeps concurrent updates from overwriting each other. It is global because a model that held a
# lock could not be copied.
_UPDATING = Lock()
_NOTHING_TO_LEARN = (
    "update changed nothing: none of these rows is both later than all training rows and of a "
    "series that fit saw. To learn from them, fit again."
)


class Split(NamedTuple):
    """Rows to predict, with a mask of the later ones, which the outlook calibrates."""

    rows: Any  # in a form that the hooks and `some_rows` take
    times: np.ndarray | None
    is_later: np.ndarray

    def earlier(self) -> Any:
        return some_rows(self.rows, np.flatnonzero(~self.is_later))

    def later(self) -> tuple[Any, np.ndarray | None]:
        if self.is_later.all():
            return self.rows, self.times
        chosen = np.flatnonzero(self.is_later)
        return some_rows(self.rows, chosen), None if self.times is None else self.times[chosen]


class Answering(FittedModule):
    """A subclass defines `_distribution` and `_predict_bounds`. The other hooks have defaults.

    Hooks get the user's X, or what `_read_rows` made of it. They read nothing fitted from `self`,
    and return new arrays or tensors.
    """

    # Whether a row's prediction is bit for bit the same in any batch. That of a matrix product may
    # not be.
    _same_bits_in_any_batch: ClassVar[bool] = False
    # Whether a tensor X stays in torch, so that tracing and torch.func can follow a prediction.
    _predicts_in_torch: ClassVar[bool] = False

    def _distribution(self, fitted: Fitted, X: Any) -> Distribution:
        """Return the predicted distributions, of shape (..., rows, outputs)."""
        raise NotImplementedError

    def _predict_bounds(self, fitted: Fitted, X: Any, below: float, above: float) -> Any:
        """Return the low end, the median and the high end, each (..., rows, outputs).

        `below` and `above` are the shares of new targets that may fall outside each end. Where a
        share is 0, the caller makes that end infinite.
        """
        raise NotImplementedError

    def _predict_point(self, fitted: Fitted, X: Any) -> Array:
        """Return the plain prediction (..., rows, outputs): the trained level, or the mean."""
        return _plain_prediction(fitted, self._distribution(fitted, X))

    def _read_rows(self, fitted: Fitted, X: Any, outlook: Outlook | None) -> Split:
        """Read X once for all the hooks. Without a time column, every row is a later one."""
        rows = Encoded(fitted.schema.encode(X))
        if outlook is None or outlook.time is None:
            return Split(rows, None, np.ones(rows.shape[0], bool))
        if not isinstance(rows.features, np.ndarray):  # a table with a time was fitted dense
            rows = Encoded(rows.features.toarray())
        times = np.asarray(rows.features[:, outlook.time], np.float64)
        return Split(rows, times, times > outlook.end)

    def _ladders(self, fitted: Fitted, X: Any, outlook: Outlook | None) -> np.ndarray:
        """Return the quantiles (rows, outputs, levels) of later rows, for an outlook to adjust."""
        levels = TRUSTED_LEVELS if outlook is None else outlook.levels
        return table_of_bounds(partial(self._predict_bounds, fitted, X), levels)

    def _outlook_rules(self, _fitted: Fitted, /) -> tuple[Reach, bool]:
        """Return the `reach` and `is_rigid` of the outlook that a first update starts."""
        return "intervals", False

    def _answer(self, fitted: Fitted, X: Any) -> Distribution:
        """Return what `_distribution` does, but with later rows following the outlook."""
        if fitted.outlook is None or fitted.outlook.reach == "intervals":
            return self._distribution(fitted, X)
        split = self._split(fitted, X)
        if not split.is_later.any():
            return self._distribution(fitted, X if self._stays_tensor(fitted, X) else split.rows)
        found: Distribution = self._track(fitted, split)
        if len(earlier := np.flatnonzero(~split.is_later)):
            usual = self._distribution(fitted, split.earlier())
            found = Grouped([(earlier, usual), (np.flatnonzero(split.is_later), found)])
        if not self._stays_tensor(fitted, X):
            return found
        centre: Any = self._predict_point(fitted, X)  # it carries the gradients
        return shifted(centre, Shifted(-to_numpy(centre), found))

    def _answer_point(self, fitted: Fitted, X: Any) -> Array:
        """Return what `_predict_point` does, but with later rows following the outlook."""
        if fitted.outlook is None or fitted.outlook.reach != "means":
            return self._predict_point(fitted, X)
        split = self._split(fitted, X)
        if not split.is_later.any():
            return self._predict_point(fitted, split.rows)
        later = _plain_prediction(fitted, self._track(fitted, split))
        if split.is_later.all():
            return later
        found = np.empty((len(split.is_later), *later.shape[1:]))
        found[split.is_later] = later
        found[~split.is_later] = to_numpy(self._predict_point(fitted, split.earlier()))
        return found

    def _answer_bounds(
        self, fitted: Fitted, X: Any, below: float, above: float, groups: Any = None
    ) -> tuple[Any, Any, Any]:
        """Return what `_predict_bounds` does, after applying the outlook and `fitted.ends`."""

        def usual(rows: Any) -> tuple[Any, Any, Any]:
            options = {} if groups is None else {"groups": groups}
            low, median, high = self._predict_bounds(fitted, rows, below, above, **options)
            if fitted.ends is not None:
                low, high = fitted.ends.apply(low, median, high, two_sided=bool(below and above))
            return low, median, high

        if fitted.outlook is None:
            return usual(X)
        split = self._split(fitted, X)
        if not split.is_later.any():
            return usual(X if self._stays_tensor(fitted, X) else split.rows)
        found = np.moveaxis(self._track(fitted, split).bounds(below, above), -1, 0).copy()
        if groups is not None:  # errors on later rows were not measured group by group
            later, found = found, np.array(usual(split.rows))
            later[0] = np.minimum(later[0], found[0, split.is_later])
            later[2] = np.maximum(later[2], found[2, split.is_later])
            found[:, split.is_later] = later
        elif not split.is_later.all():
            later, found = found, np.empty((3, len(split.is_later), *found.shape[2:]))
            found[:, split.is_later], found[:, ~split.is_later] = later, usual(split.earlier())
        if self._stays_tensor(fitted, X) and isinstance(
            centre := self._predict_point(fitted, X), torch.Tensor
        ):
            return tuple(centre.new_tensor(found) + (centre - centre.detach()))
        return found[0], found[1], found[2]

    def _take_in(self, fitted: Fitted, X: Any, y: Any) -> None:
        """Do the work of `update`."""
        split = self._read_rows(fitted, X, fitted.outlook)
        y = [y] if isinstance(y, Real) else y  # a single record may come with a scalar target
        targets = check_targets(y, len(split.is_later), fitted.target.n_outputs)[0]
        if not split.is_later.any():
            if len(targets):
                warnings.warn(_NOTHING_TO_LEARN, stacklevel=3)
            return
        rows, times = split.later()
        table = self._ladders(fitted, rows, fitted.outlook)
        first = fitted.outlook or self._first_outlook(fitted, rows, table)
        with _UPDATING:
            now = self._require_fit()
            if now.state is fitted.state:  # otherwise a newer fit has replaced this one
                outlook = (now.outlook or first).update(table, times, targets[split.is_later])
                self._commit(replace(now, outlook=outlook))

    def _first_outlook(self, fitted: Fitted, rows: Any, table: np.ndarray) -> Outlook:
        """Start an outlook from the model's own calibration and its outputs' dependence."""
        n_outputs = fitted.target.n_outputs
        uniform = np.random.default_rng(0).random((1, n_outputs, WINDOW))
        draws = self._distribution(fitted, some_rows(rows, np.arange(1))).sample(uniform)
        ranks = np.lexsort((uniform, to_numpy(draws)))[0].argsort().T
        is_amount = np.zeros(n_outputs, bool) if fitted.ends is None else fitted.ends.is_amount[0]
        deviations, support = (
            spreads_of(TRUSTED_LEVELS, table)[..., 0],
            Support.of_ladders(table, is_amount),
        )
        return trusting_outlook(deviations, support, *self._outlook_rules(fitted), ranks)

    def _split(self, fitted: Fitted, X: Any) -> Split:
        if isinstance(X, torch.Tensor):
            refuse_transforms("A prediction that depends on time or on update")
        return self._read_rows(fitted, X, fitted.outlook)

    def _track(self, fitted: Fitted, split: Split) -> Tracked:
        assert fitted.outlook is not None
        rows, times = split.later()
        return fitted.outlook.distribution(self._ladders(fitted, rows, fitted.outlook), times)

    def _stays_tensor(self, fitted: Fitted, X: Any) -> bool:
        model = fitted.models[0] if fitted.models else self
        return isinstance(X, torch.Tensor) and model._predicts_in_torch


def _plain_prediction(fitted: Fitted, distribution: Distribution) -> np.ndarray:
    level = plain_level(fitted.levels)
    return (
        distribution.mean() if level is None else distribution.quantiles(np.array([level]))[..., 0]
    )
