"""Convert the user's inputs into the rows that the solvers read."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from torchml._core import UNSEEN
from torchml._core.forecast.timeline import dated_rows
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.novelty import Novelty
from torchml._inputs import (
    Features,
    Schema,
    Target,
    as_numbers,
    check_aligned,
    check_sample_weight,
    check_targets,
)
from torchml._inputs.arrays import is_sparse
from torchml._inputs.groups import read_groups
from torchml._inputs.timeline import is_dated, read_timeline
from torchml._torch.devices import with_float64
from torchml._torch.ends import EndRules
from torchml._torch.outputs import to_numpy
from torchml._torch.transforms import refuse_transforms
from torchml.linear_model._solvers.algebra import Array, convert
from torchml.linear_model._solvers.rows import Rows

_SMALL_MATRIX = 2**18  # A sparse matrix with up to this many cells is made dense.
_MANY_INDICATORS = 256


class TimeColumn(NamedTuple):
    feature: int
    end: float  # the latest time in the column


class Data(NamedTuple):
    schema: Schema
    target: Target
    rows: Rows
    ends: EndRules
    categories: Novelty | None  # which categories occur; None if X has no categorical column
    clusters: np.ndarray | None
    time: TimeColumn | None = None

    def until(self, earlier: TimeColumn | None) -> "Data":
        """Combine with the time column of earlier rows: use their column and the later end time."""
        if earlier is None or self.time is None:
            return self
        return self._replace(time=earlier._replace(end=max(earlier.end, self.time.end)))

    def including(self, ends: EndRules | None, categories: Novelty | None) -> "Data":
        """Merge in the rules for interval ends and the categories that were seen in other rows.

        An argument may be None because the model was saved without that record.
        """
        ends = EndRules(self.ends.is_amount & (ends is not None and ends.is_amount))
        if self.categories is None:
            return self._replace(ends=ends)
        seen = {}
        for feature, own in self.categories.seen.items():
            every_category = np.isin(np.arange(len(own)), range(1, len(own) - 1))
            seen[feature] = own | (
                every_category if categories is None else categories.seen[feature]
            )
        return self._replace(ends=ends, categories=replace(self.categories, seen=seen))

    def for_backward(self) -> "Data":
        """Copy a sparse X: a backward pass may multiply by it after the user has changed it."""
        if not self.rows.is_sparse:
            return self
        return self._replace(rows=self.rows._replace(X=self.rows.X.copy()))


def read_training(
    X: Any,
    y: Any,
    sample_weight: Any,
    time: Any,
    schema: Schema | None = None,
    clusters: Any = None,
) -> Data:
    """Check the training data, and return them detached from any gradients.

    NaN and infinity in X are not looked for here. The solvers find them when they sum over X.
    """
    refuse_transforms("Fitting")
    check_devices(X, y=y, sample_weight=sample_weight)
    check_aligned(X, y=y, sample_weight=sample_weight, clusters=clusters)
    X, features = with_float64(X), None
    matrix: Array
    if stays_in_torch(X):
        schema = schema or Schema(X.shape[-1])
        matrix = read_tensor(X, schema).detach()
    elif schema is None:
        schema, features = Schema.learn(X)
        matrix = _with_indicators(schema, features)
    else:
        features, matrix = read_matrix(X, schema)
    shape = tuple(matrix.shape[:-1])
    if 0 in matrix.shape:
        raise ValueError(f"X is empty: it has shape {tuple(matrix.shape)}.")
    if sparse.issparse(matrix) and shape[0] * matrix.shape[1] <= _SMALL_MATRIX:
        matrix = matrix.toarray()
    values, target = check_targets(_stacked(y, shape), int(np.prod(shape)))
    weights = check_sample_weight(sample_weight, shape)
    if weights is not None and not weights.any(-1).all():
        raise ValueError("sample_weight must not be zero for every row of a task.")
    if clusters is not None:
        if len(shape) > 1:
            raise ValueError("clusters cannot be used with a batch of tasks. Fit each by itself.")
        clusters = read_groups(clusters, shape[0], "clusters")[1]
    values = values.reshape(*shape, -1)
    categories = None if schema.is_numeric else _seen_categories(schema, features, values, weights)
    column = None if weights is None else convert(weights[..., None], matrix)
    rows = Rows(matrix, convert(values, matrix), column)
    if features is None and len(shape) == 1 and is_dated(time, schema):
        features = to_numpy(matrix)
    return Data(
        schema,
        target,
        rows,
        EndRules.of(values, weights),
        categories,
        clusters,
        _read_time(time, schema, features, weights),
    )


def _read_time(
    time: Any, schema: Schema, features: Any, weights: np.ndarray | None
) -> TimeColumn | None:
    if (timeline := read_timeline(time, schema, features, weights)) is None:
        return None
    times = timeline.times(features)
    rows = np.arange(len(times)) if weights is None else np.flatnonzero(weights)
    return TimeColumn(timeline.feature, float(times[dated_rows(times, rows)].max()))


def _seen_categories(
    schema: Schema, features: Any, y: np.ndarray, weights: np.ndarray | None
) -> Novelty | None:
    counts = indicator_counts(schema)
    if not counts.any():
        return None
    # A later batch may have categories that the first lacked. They have no column in the design
    # matrix, so they still count as unseen.
    is_listed = (features[:, counts > 0] != UNSEEN).all(axis=1)
    weights = is_listed if weights is None else weights * is_listed
    return Novelty.of(TrainingRows(features, counts, 0 * counts, y, weights), None)


def stays_in_torch(X: Any) -> bool:
    """Whether X must stay a tensor, because it is a batch of tasks or is not on the CPU."""
    return isinstance(X, torch.Tensor) and not is_sparse(X) and X.ndim >= 2 + X.is_cpu


def read_tensor(X: torch.Tensor, schema: Schema) -> torch.Tensor:
    """Check a tensor of features, keeping its gradients."""
    if X.is_complex():
        raise ValueError("Complex data not supported: X must hold real numbers.")
    if X.ndim < 2 or not schema.is_numeric:
        schema.encode(X)  # This raises an error that says what is wrong.
    schema.check_width(X.shape[-1])
    return X.to_sparse_coo().double() if is_sparse(X) else X


def read_matrix(X: Any, schema: Schema) -> tuple[Features, Features]:
    """Return the schema's features, and the design matrix that is made of them."""
    features = schema.encode(X)
    return features, _with_indicators(schema, features)


def indicator_counts(schema: Schema) -> np.ndarray:
    """Return the number of indicator (one-hot) columns for each of the schema's features."""
    return np.array([len(feature.categories) for feature in schema.features])


def indicator_columns(schema: Schema) -> list[slice]:
    """Return the slice of the design matrix that holds each categorical column's indicators."""
    if schema.is_numeric:
        return []
    counts, ends = indicator_counts(schema), np.cumsum(_widths(schema))
    return [slice(ends[i] - counts[i], ends[i]) for i in np.flatnonzero(counts)]


def column_names(schema: Schema) -> list[Any]:
    """Return, for each column of the design matrix, the name of the input column it came from."""
    names = schema.names or range(schema.n_columns)
    return np.repeat(np.array(list(names), object), _widths(schema)).tolist()


def design_column(schema: Schema, feature: int) -> int:
    """Return where a feature starts in the design matrix."""
    return int(_widths(schema)[:feature].sum())


def design_width(schema: Schema) -> int:
    return schema.n_columns if schema.is_numeric else int(_widths(schema).sum())


def _widths(schema: Schema) -> np.ndarray:
    return np.array([max(len(f.categories), 1) for f in schema.features[: schema.n_columns]])


def _with_indicators(schema: Schema, features: Features) -> Features:
    """Replace each categorical column, at its position, by one indicator column per category.

    A missing or unseen category is zero in all the indicators.
    """
    if schema.is_numeric:
        return features
    # The features after the table's own columns are derived from timestamps. Only trees use them.
    values = features[:, : schema.n_columns]
    is_category = np.array([bool(f.categories) for f in schema.features[: schema.n_columns]])
    if not is_category.any():
        return values
    widths = _widths(schema)
    columns = np.cumsum(widths) - widths + np.where(is_category & (values > 0), values, 0)
    cells = np.where(is_category, values >= 0, values).astype(np.float64, copy=False)
    starts = np.arange(len(values) + 1) * schema.n_columns
    matrix = sparse.csr_array(
        (cells.ravel(), columns.astype(np.int64).ravel(), starts), (len(values), widths.sum())
    )
    return matrix if widths.sum() - schema.n_columns > _MANY_INDICATORS else matrix.toarray()


def read_alpha(alpha: Any, data: Data) -> np.ndarray:
    """Return alpha with shape (..., 1, 1 or outputs)."""
    values = as_numbers(alpha, "alpha").astype(np.float64)
    if not ((values >= 0) & (values < np.inf)).all():
        raise ValueError(f"alpha must be finite and not negative, got {alpha!r}.")
    return values.reshape(alpha_shape(values.shape, data))


def alpha_shape(shape: tuple[int, ...], data: Data) -> tuple[int, ...]:
    tasks = tuple(data.rows.y.shape[:-2])
    if data.target.flat and len(shape) <= len(tasks):
        shape = (*shape, 1)  # y has no output axis, so alpha was given without one.
    shape, full = shape or (1,), (*tasks, data.target.n_outputs)
    pairs = zip(shape[::-1], full[::-1], strict=False)
    if len(shape) > len(full) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(
            f"alpha must be a number, or broadcast against (..., outputs) = {full}, "
            f"but has shape {shape}."
        )
    return (*shape[:-1], 1, shape[-1])


def differentiable_rows(rows: Rows, X: Any, y: Any, sample_weight: Any) -> Rows:
    """Return `rows` as float64 tensors through which gradients flow to the user's tensors."""
    if isinstance(X, torch.Tensor):
        matrix = with_float64(X.to_sparse_coo() if is_sparse(X) else X).double()
    elif rows.is_sparse:
        entries = rows.X.tocoo()
        matrix = torch.sparse_coo_tensor(
            torch.tensor(np.array(entries.coords)),
            entries.data,
            entries.shape,
            check_invariants=True,
        )
    else:
        matrix = torch.tensor(np.ascontiguousarray(rows.X), dtype=torch.float64)
    weights = None if rows.weights is None else tied(sample_weight, rows.weights, matrix)
    return Rows(matrix, tied(y, rows.y, matrix), weights)


def tied(given: Any, checked: Array, matrix: torch.Tensor) -> torch.Tensor:
    """Return the values `checked` as a tensor whose gradients flow to the user's input `given`."""
    if not isinstance(given, torch.Tensor):
        return torch.tensor(to_numpy(checked), device=matrix.device)
    given = given.to(matrix.device).double()
    return given.reshape(checked.shape) if given.ndim else given.expand(checked.shape)


def _stacked(y: Any, shape: tuple[int, ...]) -> Any:
    """Stack the targets of all tasks along the row axis."""
    if len(shape) == 1 or y is None:
        return y
    y = y if isinstance(y, torch.Tensor) else np.asarray(y)
    if tuple(y.shape[: len(shape)]) != shape:
        raise ValueError(f"y has shape {tuple(y.shape)}, but X has (..., rows) = {shape}.")
    return y.reshape(int(np.prod(shape)), *y.shape[len(shape) :])


def check_devices(X: Any, **others: Any) -> None:
    device = X.device if isinstance(X, torch.Tensor) else torch.device("cpu")
    for name, other in others.items():
        if isinstance(other, torch.Tensor) and other.device != device:
            raise ValueError(f"{name} is on the device {other.device}, but X is on {device}.")
