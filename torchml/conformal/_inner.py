"""The model inside a `ConformalRegressor`: a torchml model, any other regressor, or a pipeline."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import sklearn
import torch
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from torchml._core.forecast.outlook import Outlook
from torchml._inputs import Schema, as_numbers
from torchml._inputs.arrays import as_array, as_csr, is_sparse
from torchml._inputs.columns import EMPTY, Column
from torchml._inputs.schema import CELL_ERRORS, read_names, refuse_lacking, study_column
from torchml._inputs.tables import NamedColumns, Table, as_table
from torchml._inputs.timeline import is_automatic, time_position
from torchml._torch.transforms import refuse_transforms
from torchml.model import Model


@dataclass(frozen=True, eq=False)
class Inner:
    """The wrapped estimator, viewed as any leading transformers and one final regressor."""

    estimator: Any

    @cached_property
    def _pipelines(self) -> list[Pipeline]:
        """The nested pipelines that lead to the final regressor, from the outermost inwards."""
        pipelines, last = [], self.estimator
        while isinstance(last, Pipeline):
            pipelines.append(last)
            last = last[-1]
        return pipelines

    @cached_property
    def model(self) -> Model | None:
        """The torchml model that makes the predictions, if one does."""
        last = self._pipelines[-1][-1] if self._pipelines else self.estimator
        return last if isinstance(last, Model) else None

    def pass_on(self, time: Any) -> None:
        """Pass the wrapper's `time` to a torchml model whose own `time` is "auto"."""
        if self.estimator is self.model and is_automatic(getattr(self.model, "time", None)):
            BaseEstimator.set_params(self.estimator, time=time)

    def fit(self, X: Any, y: Any, weights: np.ndarray | None, clusters: np.ndarray | None) -> None:
        given = {"sample_weight": weights, "clusters": None if self.model is None else clusters}
        # Unless metadata is routed, a pipeline wants each argument addressed to a step.
        is_routed = sklearn.get_config()["enable_metadata_routing"]
        step = "" if is_routed else "".join(f"{p.steps[-1][0]}__" for p in self._pipelines)
        options = {step + name: value for name, value in given.items() if value is not None}
        if self.estimator is not self.model:
            X = _as_frame(X, X.names) if isinstance(X, NamedColumns) else _without_torch(X, "X")
            y = _without_torch(y, "y")
        with torch.no_grad():
            self.estimator.fit(X, y, **options)

    def transform(self, X: Any) -> Any:
        """Run X through the pipeline's transformers, to get the input of the final regressor."""
        for pipeline in self._pipelines:
            if len(pipeline) > 1:
                X = pipeline[:-1].transform(_as_input_of(pipeline, X))
        return X

    def predict(self, X: Any) -> np.ndarray:
        """Return the estimator's own predictions, as (rows, outputs)."""
        predicted = as_numbers(
            self.estimator.predict(_as_input_of(self.estimator, X)), "The prediction"
        )
        return predicted.astype(np.float64).reshape(len(predicted), -1)

    @property
    def outlook(self) -> Outlook | None:
        return None if self.model is None else self.model._require_fit().outlook

    @property
    def looks_ahead(self) -> bool:
        """Whether the model has a time column of its own, and so calibrates later rows."""
        return self.outlook is not None and self.outlook.time is not None

    @property
    def is_rigid(self) -> bool:
        return self.model is not None and self.model._outlook_rules(self.model._require_fit())[1]

    def is_constrained_in(self, column: int) -> bool:
        if self.model is None or self.model is not self.estimator or not self.is_rigid:
            return False
        return bool(self.model._require_fit().state.predictor.novelty.ignored[column])

    def schema(self, X: Any, time: Any = None) -> Schema:
        """Describe the columns of X. For another library's model, only time columns are read."""
        if isinstance(self.estimator, Model):
            return self.estimator._require_fit().schema
        if isinstance(X, torch.Tensor) or (table := as_table(X)) is None:
            shape = X.shape if hasattr(X, "shape") else as_array(X, "X").shape
            return Schema(int(shape[1]) if len(shape) > 1 else 1)
        names = Schema(table.n_columns, read_names(table), (EMPTY,) * table.n_columns)
        columns = list(names.columns)
        if is_automatic(time):
            columns = [_timestamps_or_empty(table, i) for i in range(table.n_columns)]
        elif time is not None:
            position = time_position(time, names)
            columns[position] = study_column(table, position, time)[1]
        return replace(names, columns=tuple(columns))


def _timestamps_or_empty(table: Table, position: int) -> Column:
    # Ignore errors, since the estimator may accept columns that torchml's own models reject.
    with suppress(*CELL_ERRORS):
        if (column := study_column(table, position, position)[1]).kind == "timestamp":
            return column
    return EMPTY


def _as_input_of(estimator: Any, X: Any) -> Any:
    """Convert X for a fitted scikit-learn estimator, which cannot read a dict as a table."""
    # An estimator without `n_features_in_`, such as a DictVectorizer, may expect the dicts.
    if isinstance(X, Mapping | list | tuple | NamedColumns) and hasattr(
        estimator, "n_features_in_"
    ):
        table = as_table(X)
        if isinstance(table, NamedColumns):
            names = getattr(estimator, "feature_names_in_", None)
            return (
                _as_frame(table, table.names).to_numpy()
                if names is None
                else _as_frame(table, names)
            )
    return _without_torch(X, "X")


def _as_frame(table: NamedColumns, names: Any) -> Any:
    """Return the named columns, in that order, as a frame of a library that is installed."""
    library: Any = next(filter(find_spec, ("pandas", "polars")), None)
    if library is None:
        raise TypeError(
            "X is a dict or records, which a scikit-learn estimator can take only as a data "
            "frame. Install pandas or Polars, or pass an array."
        )
    given = dict(zip(map(str, table.names), table.columns, strict=True))
    refuse_lacking(list(map(str, names)), given)
    arrays = {name: np.asarray(given[name]) for name in map(str, names)}
    # Object arrays are passed as lists, so that the library infers their dtype.
    columns = {name: a.tolist() if a.dtype == object else a for name, a in arrays.items()}
    return nw.from_dict(columns, backend=library).to_native()


def _without_torch(values: Any, name: str) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    refuse_transforms("A scikit-learn estimator", values)
    return as_csr(values) if is_sparse(values) else as_array(values, name)
