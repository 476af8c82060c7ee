"""Declare the inputs of an ONNX graph, and encode them as `Schema.encode` does."""

from typing import Any

import numpy as np

from torchml._core import UNSEEN
from torchml._inputs import Schema
from torchml._inputs.calendar import DAYS_IN_400_YEARS, calendar_features
from torchml._inputs.columns import TIME_KINDS, Column
from torchml._inputs.zones import DAY, utc_offsets
from torchml.export._graph import Graph
from torchml.export._tensor import Tensor, count_up_to, find, take

CYCLE = DAYS_IN_400_YEARS * DAY  # dates and weekdays repeat after this many seconds
# No time zone changed its offset before 1800. From 2100 on, every change follows a yearly rule.
FIRST_CHANGE, ONLY_RULES = np.array(["1800", "2100"], "M8[s]").astype(np.int64).tolist()


def read_features(schema: Schema) -> Any:
    """Start a graph, and return its features (rows, features)."""
    graph = Graph()

    def declare(name: str, like: np.ndarray) -> Tensor:
        return Tensor(graph, graph.add("input", name=name, like=like), like)

    if schema.names is None:
        return declare("X", np.zeros((1, schema.n_columns)))
    own, derived = [], []
    for name, column in zip(map(str, schema.names), schema.columns, strict=True):
        _check_text(name, column)
        values = declare(name, np.zeros(1, object if column.categories else float))
        first, *rest = _encode(column, values)
        own.append(first)
        derived += rest
    return np.stack(own + derived, axis=1)


def _check_text(name: str, column: Column) -> None:
    if not name:
        raise ValueError("An ONNX input needs a name, but a column has none. Name it and refit.")
    try:
        "".join([name, *map(str, column.categories)]).encode()
    except UnicodeEncodeError:
        raise ValueError(
            f"ONNX holds text as UTF-8, but the name or a category of column {name!r} is not "
            "valid Unicode. Mend it and refit."
        ) from None


def _encode(column: Column, values: Tensor) -> list[Any]:
    if column.categories:
        codes = {str(label): float(code) for code, label in enumerate(column.categories)}
        codes[""] = np.nan
        unseen = UNSEEN if column.kind == "category" else np.nan
        found = find(np.array(list(codes), object), values)
        return [take(np.array([*codes.values(), unseen]), found)]
    if column.kind in TIME_KINDS:
        return _encode_times(column, values)
    return [values.full(np.nan) if column.kind == "empty" else values]


def _encode_times(column: Column, values: Any) -> list[Any]:
    is_known = abs(values) < 2.0**62
    values = np.where(is_known, values, 0)
    # Seconds since 1970 in a float64 are off by up to a quarter of a microsecond. Round that error
    # away, or the last training row could be mistaken for a row after the training period.
    tick, seconds = 1e3 if column.kind == "timestamp" else 1.0, np.floor(values)
    nanoseconds = np.rint((values - seconds) * (1e9 / tick)) * tick
    features = [seconds - column.origin + nanoseconds / 1e9]
    if column.kind == "timestamp":
        features += _calendar(seconds + _utc_offsets(seconds, column.zone))
    return [np.where(is_known, feature, np.nan) for feature in features]


def _calendar(local: Any) -> list[Any]:
    """The graph version of `calendar_features`."""
    local = _modulo(local, CYCLE)
    days, every_day = np.floor(local / DAY), np.arange(DAYS_IN_400_YEARS)
    shifts = calendar_features(every_day * DAY, None)[2] - every_day
    day_of_year = days + _step_function(every_day, shifts, days)
    return [np.floor(_modulo(local, DAY) / 3600), _modulo(days + 3, 7), day_of_year]


def _utc_offsets(seconds: Any, zone: str | None) -> Any:
    days = np.arange(FIRST_CHANGE, ONLY_RULES + CYCLE + DAY, DAY)
    if np.ndim(by_day := utc_offsets(days, zone)) == 0:
        return by_day
    # On each day when the offset changes, find the exact second of the change by bisection.
    before = days[:-1][np.diff(by_day) != 0]
    old = utc_offsets(before, zone)
    for step in 2 ** np.arange(DAY.bit_length())[::-1]:
        before = np.where(utc_offsets(before + step, zone) == old, before + step, before)
    starts = np.append(FIRST_CHANGE, before + 1)
    folded = np.minimum(seconds, ONLY_RULES + _modulo(seconds - ONLY_RULES, CYCLE))
    return _step_function(starts, np.asarray(utc_offsets(starts, zone)), folded)


def _step_function(starts: np.ndarray, values: np.ndarray, at: Tensor) -> Any:
    """Evaluate a step function that takes `values[i]` from `starts[i]` on.

    Points before the first start get the first value.
    """
    changes = np.flatnonzero(np.diff(values)) + 1
    return take(values[np.append(0, changes)].astype(float), count_up_to(starts[changes], at))


def _modulo(whole: Any, divisor: int) -> Any:
    return whole - np.floor(whole / divisor) * divisor
