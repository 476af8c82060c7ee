"""An array that records what NumPy is asked to do with it, as operations of an ONNX graph.

The engine's distribution classes run on it unchanged. An operation that it cannot record raises a
TypeError.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from torchml._core.distributions.calibrated import LARGEST
from torchml.export._graph import Graph

OPERATORS: dict[np.ufunc, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.floor: "Floor",
    np.rint: "Round",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.minimum: "Min",
    np.maximum: "Max",
    np.matmul: "MatMul",
    np.equal: "Equal",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.isnan: "IsNaN",
    np.bitwise_and: "And",
    np.invert: "Not",
    np.bitwise_xor: "BitwiseXor",
    np.right_shift: "BitShift",
}


class Tensor(NDArrayOperatorsMixin):
    """A symbolic array whose first axis is the rows. Their number is unknown, so `shape` says 1."""

    def __init__(self, graph: Graph, place: int, like: np.ndarray) -> None:
        self.graph, self.place, self.like = graph, place, np.zeros_like(like)
        self.shape, self.dtype = like.shape, like.dtype

    def apply(self, kind: str, operands: Sequence[Any], like: Any, **attributes: Any) -> "Tensor":
        """Record an ONNX operator on tensors and constants.

        `like` is an array with the shape and dtype that the result has for one row.
        """
        places = [
            x.place if isinstance(x, Tensor) else self.graph.add("constant", value=np.array(x))
            for x in operands
        ]
        return Tensor(self.graph, self.graph.add(kind, *places, **attributes), like)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, /, *operands: Any, out: Any = None, where: Any = None
    ) -> Any:
        if method != "__call__" or ufunc not in OPERATORS:
            return NotImplemented
        operands = _alike(operands)
        with np.errstate(all="ignore"):
            like = ufunc(*map(_like, operands))
        found = self._elementwise(OPERATORS[ufunc], operands, like)
        if out is None:
            return found
        out[0].place = (found if where is None else _where(where, found, out[0])).place
        return out[0]

    def _elementwise(self, kind: str, operands: Sequence[Any], like: np.ndarray) -> "Tensor":
        # onnxruntime optimises away the addition of a constant that rounds to 0 in float32, and
        # multiplication by a constant that rounds to 1. It keeps the equivalent forms below.
        if kind in ("Add", "Sub") and any(_rounds_to(0, x) for x in operands):
            first, second = operands
            return self.apply("Sum", [first, second if kind == "Add" else -second], like)
        if kind in ("Mul", "Div") and any(_rounds_to(1, x) for x in operands):
            return -self.apply(kind, [-x if _rounds_to(1, x) else x for x in operands], like)
        options = {"direction": "RIGHT"} if kind == "BitShift" else {}
        return self.apply(kind, operands, like, **options)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return FUNCTIONS[function](*args, **kwargs) if function in FUNCTIONS else NotImplemented

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("A tensor of an ONNX graph has no values yet.")

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __getitem__(self, key: Any) -> "Tensor":
        """Index with constants or add new axes. The first axis, the rows, cannot be indexed."""
        key = list(key) if isinstance(key, tuple) else [key]
        if (dots := next((i for i, part in enumerate(key) if part is ...), None)) is not None:
            n_skipped = self.like.ndim + 1 - sum(part is not None for part in key)
            key[dots : dots + 1] = [slice(None)] * n_skipped
        found, axis = self, 0
        for part in key:
            if part is None:
                found = found.apply("Unsqueeze", [found, [axis]], np.expand_dims(found.like, axis))
            elif not (isinstance(part, slice) and part == slice(None)):
                if axis == 0:
                    raise TypeError("The rows of a tensor of an ONNX graph cannot be picked.")
                index = np.arange(found.shape[axis], dtype=np.int64)[part]
                like = found.like.take(index, axis)
                found = found.apply("Gather", [found, index], like, axis=axis)
                axis += index.ndim - 1
            axis += 1
        return found

    def __setitem__(self, key: Any, values: Any) -> None:
        """Set the values under a mask, or those at one place on the last axis."""
        if not isinstance(key, Tensor):
            if len(key) != 2 or key[0] is not ...:
                raise TypeError("Only the last axis of a tensor of an ONNX graph can be set.")
            key, values = np.arange(self.shape[-1]) == key[1], values[..., None]
        self.place = _where(key, values, self).place

    def any(self) -> bool:
        """Always return True. Callers skip work if no row needs it, but a graph must include it."""
        return True

    def astype(self, dtype: Any, **_: Any) -> "Tensor":
        if dtype == self.dtype:
            return Tensor(self.graph, self.place, self.like)
        return self.apply("Cast", [self], self.like.astype(dtype), to=np.dtype(dtype))

    def clip(self, low: Any, high: Any) -> "Tensor":
        return _clip(self, low, high)

    def take(self, index: np.ndarray, axis: int) -> "Tensor":
        return self[(*[slice(None)] * (axis % self.like.ndim), index)]

    def cumsum(self, axis: int) -> "Tensor":
        return self.apply("CumSum", [self, axis], self.like)

    def reduce(self, kind: str) -> "Tensor":
        """Take the "Sum", "Min" or "Max" of the last axis, which stays with a size of 1."""
        return self.apply(f"Reduce{kind}", [self, [self.like.ndim - 1]], self.like[..., :1])

    def full(self, value: float) -> "Tensor":
        """Return a tensor of shape (rows,) that is filled with `value`."""
        n_rows = self.apply("Shape", [self], np.zeros(1, np.int64), end=1)
        return self.apply("Expand", [[value], n_rows], np.array([value]))


def take(table: np.ndarray, index: Tensor) -> Any:
    """Return `table[index]`."""
    return index.apply("Gather", [table, index], table[index.like], axis=0)


def find(keys: np.ndarray, values: Tensor) -> Any:
    """Return the index of each value in the distinct `keys`, or -1. NaN can be a key too."""
    is_text = keys.dtype == object
    return values.apply(
        "LabelEncoder",
        [values],
        np.zeros(values.shape, np.int64),
        **({"keys_strings": keys.tolist()} if is_text else {"keys_tensor": keys}),
        values_tensor=np.arange(len(keys), dtype=np.int64),
        default_tensor=np.array([-1], np.int64),
    )


def count_up_to(rising: np.ndarray, values: Tensor) -> Any:
    """Count the entries of the sorted array `rising` that are <= each value. NaN gives 0."""
    n_steps = len(rising).bit_length()
    padded = np.pad(rising.astype(float), (1, 2**n_steps - len(rising)), constant_values=np.nan)
    counts: Any = (values < -np.inf).astype(np.int64)
    for step in 2 ** np.arange(n_steps)[::-1]:
        counts = np.where(take(padded, counts + step) <= values, counts + step, counts)
    return counts


def _like(x: Any) -> Any:
    return x.like if isinstance(x, Tensor) else x


def _alike(operands: Sequence[Any]) -> tuple[Any, ...]:
    """Give operands one type, as ONNX demands."""
    dtype = np.result_type(*map(_like, operands))
    return tuple(x.astype(dtype) if isinstance(x, Tensor) else np.array(x, dtype) for x in operands)


@np.errstate(over="ignore")
def _rounds_to(value: float, x: Any) -> bool:
    is_number = not isinstance(x, Tensor) and x.size == 1
    return bool(is_number and x != value and x.astype(np.float32) == value)


def _first_tensor(operands: Sequence[Any]) -> Tensor:
    return next(x for x in operands if isinstance(x, Tensor))


def _where(condition: Any, chosen: Any, other: Any) -> Tensor:
    operands = condition, *_alike([chosen, other])
    return _first_tensor(operands).apply("Where", operands, np.where(*map(_like, operands)))


def _clip(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


def _concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    like = np.concatenate([part.like for part in parts], axis)
    return parts[0].apply("Concat", parts, like, axis=axis)


def _stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    before = [slice(None)] * (axis % (parts[0].like.ndim + 1))
    return _concatenate([part[(*before, None)] for part in parts], axis)


def _take_along_axis(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return x.apply("GatherElements", [x, index], index.like.astype(x.dtype), axis=axis)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.take_along_axis: _take_along_axis,
    np.nan_to_num: lambda x: _where(np.isnan(x), 0, x.clip(-LARGEST, LARGEST)),
    np.argmax: lambda x, axis: x.apply("ArgMax", [x], x.like.argmax(axis), axis=axis, keepdims=0),
}
