"""Dense and sparse arrays of any library, as NumPy and SciPy arrays of floats."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

# Rows are indexed by int32, with one value to spare.
MAX_ROWS = 2**31 - 2
NATIVE_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def check_row_count(n_rows: int, name: str = "X") -> None:
    """Refuse more rows than the index type holds."""
    if n_rows > MAX_ROWS:
        raise ValueError(f"{name} has {n_rows:,} rows; the limit is {MAX_ROWS:,} (2**31 - 2).")


def is_dask(values: Any) -> bool:
    """Whether the values are a Dask collection. This does not import Dask."""
    if type(values) is np.ndarray or not hasattr(type(values), "__dask_graph__"):
        return False
    return not is_xarray(values) or bool(values.chunks)


def is_xarray(values: Any) -> bool:
    """Whether this is an xarray object. Those have Dask's methods even without Dask data."""
    return type(values).__module__.startswith("xarray.")


def refuse_dask(values: Any, name: str) -> None:
    """Reject a Dask collection, because converting it would load all of it into this process."""
    if is_dask(values):
        raise TypeError(
            f"{name} is a Dask collection, but this call needs all of it in memory. If it fits, "
            f"pass {name}.compute(). With a Dask X, Ridge and all the ensembles, such as "
            "RandomForestRegressor, can fit, and every model can predict and score."
        )


def is_sparse(X: Any) -> bool:
    """Whether X is a SciPy or torch sparse matrix."""
    return X.layout != torch.strided if isinstance(X, torch.Tensor) else sparse.issparse(X)


def check_matrix_shape(shape: tuple[int, ...]) -> None:
    """Reject a shape that is not two-dimensional or has too many rows."""
    if len(shape) != 2:
        raise ValueError(
            f"X must have 2 dimensions (rows, columns), got shape {tuple(shape)}. Reshape your "
            "data with X.reshape(-1, 1) for a single column, or X.reshape(1, -1) for a single "
            "row. In pandas, use X.to_frame() for a column, and take a row with X.iloc[[0]] "
            "instead of X.iloc[0]."
        )
    check_row_count(shape[0])


def as_array(values: Any, name: str) -> np.ndarray:
    """Return dense values as an array of their own dtype, without a copy where possible."""
    refuse_dask(values, name)
    if is_sparse(values):
        raise TypeError(f"{name} must be dense, not sparse.")
    if isinstance(values, torch.Tensor):
        check_row_count(len(values) if values.ndim else 1, name)
        if values.is_floating_point() and values.itemsize < 4:
            values = values.float()
        return values.numpy(force=True)
    try:
        array = values if np.ma.isMaskedArray(values) else np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from error
    if array.dtype.kind in "US" and isinstance(values, list | tuple):
        # NumPy turns the numbers of a row that also holds text into text.
        array = np.array(values, dtype=object)
    check_row_count(len(array) if array.ndim else 1, name)
    return array


def as_floats(array: np.ndarray, name: str) -> np.ndarray:
    """Return an aligned native float32 or float64 array, with NaN for what is missing."""
    if np.ma.isMaskedArray(array):
        mask, data = np.ma.getmaskarray(array), np.asarray(np.ma.getdata(array))
        floats = np.full(array.shape, np.nan, np.float32 if data.dtype == "f4" else np.float64)
        floats[~mask] = as_floats(data[~mask], name)
        return floats
    if array.dtype == object:
        return _objects_as_floats(array, name)
    _check_real_dtype(array.dtype, name)
    single = array.dtype.kind == "f" and array.itemsize <= 4
    return np.require(array, np.float32 if single else np.float64, "A")


def is_missing(value: Any) -> bool:
    """Whether one cell is None, NaN, NaT or pandas' NA."""
    if value is None or value is np.ma.masked or type(value).__name__ == "NAType":
        return True
    return np.isscalar(unequal := value != value) and bool(unequal)


def as_csr(X: Any) -> sparse.csr_array:
    """Return a float64 CSR array whose indices are sorted, distinct and in range.

    The result may share memory with X.
    """
    if getattr(X, "format", None) == "csr" and X.dtype == np.float64 and _is_sound(X):
        return X if isinstance(X, sparse.csr_array) else sparse.csr_array(X)
    if isinstance(X, torch.Tensor):
        entries = X.detach().cpu().to_sparse_coo()
        if entries.dense_dim():
            entries = entries.to_dense().to_sparse_coo()
        entries = entries.coalesce()
        values = as_floats(as_array(entries.values(), "X"), "X")
        X = sparse.coo_array((values, tuple(entries.indices().numpy())), shape=X.shape)
    _check_real_dtype(X.dtype, "X")
    try:
        # SciPy's conversions trust the matrix's indices, so check them before converting. Copying
        # runs the constructor, which checks the indices of a COO matrix.
        X = X.copy()
        if X.format in ("csr", "csc", "bsr"):
            X.check_format(full_check=True)
        matrix = sparse.csr_array(X.astype(np.float64, copy=False))
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}") from error
    matrix.sum_duplicates()
    return matrix


def _is_sound(X: sparse.csr_array) -> bool:
    """Whether a CSR matrix is valid and has sorted, distinct indices.

    This reads the arrays directly, because SciPy's flags may be stale and its own check is slower.
    """
    starts, indices = X.indptr, X.indices
    if not (
        starts.dtype == indices.dtype
        and indices.dtype in (np.int32, np.int64)
        and all(
            array.flags.c_contiguous and array.flags.aligned for array in (starts, indices, X.data)
        )
        and starts.shape == (X.shape[0] + 1,)
        and indices.shape == X.data.shape == (starts[-1],)
        and starts[0] == 0
        and (starts[:-1] <= starts[1:]).all()
        and indices.min(initial=0) >= 0
        and indices.max(initial=0) < X.shape[1]
    ):
        return False
    rises = np.ones(len(indices) + 1, bool)
    np.less(indices[:-1], indices[1:], out=rises[1:-1])
    rises[starts] = True
    return bool(rises.all())


def _check_real_dtype(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold numbers, got dtype {dtype}.{_advice(name)}")


def _objects_as_floats(array: np.ndarray, name: str) -> np.ndarray:
    floats = np.empty(array.shape)
    cells = floats.reshape(-1)
    for position, value in enumerate(array.ravel().tolist()):
        try:
            cells[position] = value if type(value) is float else _cell_as_float(value)
        except (TypeError, ValueError, OverflowError) as error:
            place = f"column {position % array.shape[1]} of {name}" if array.ndim == 2 else name
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{place} must hold numbers: {error}.{_advice(name)}") from error
    return floats


def _cell_as_float(value: Any) -> float:
    if is_missing(value):
        return np.nan
    # float() would drop an imaginary part or a unit of time.
    if isinstance(value, np.complexfloating | np.datetime64 | np.timedelta64):
        raise TypeError(f"found {value!r}")
    return float(value)


def _advice(name: str) -> str:
    return " Pass a data frame to use text, categories or dates." if name == "X" else ""
