"""Which column orders the rows in time."""

from numbers import Integral
from typing import Any

import numpy as np

from torchml._core import Features
from torchml._core.forecast.timeline import Timeline, dated_rows
from torchml._inputs.calendar import CALENDAR_KINDS
from torchml._inputs.schema import Schema

ORDERED_KINDS = ("timestamp", "number", "duration", "ordinal")


def is_automatic(time: Any) -> bool:
    return isinstance(time, str) and time == "auto"


def is_dated(time: Any, schema: Schema) -> bool:
    """Whether `time` specifies a column, or is "auto" and the schema has a timestamp column."""
    return time is not None and (bool(schema.timestamps) or not is_automatic(time))


def time_position(time: Any, schema: Schema) -> int:
    """Return the position of the column that a name or a position stands for."""
    if isinstance(time, Integral) and not isinstance(time, bool):
        if not -schema.n_columns <= int(time) < schema.n_columns:
            raise ValueError(
                f"time={time} is no position among the {schema.n_columns} columns of X."
            )
        return int(time) % schema.n_columns
    if not isinstance(time, str):
        raise TypeError(f"time must be 'auto', a column's name or position, or None, got {time!r}.")
    if schema.names is None:
        raise ValueError(
            f"time={time!r} is a name, but the columns of X have none. Give a position."
        )
    if time not in (names := list(map(str, schema.names))):
        raise ValueError(
            f"time={time!r} names a column that X does not have. "
            "If it is the index of a frame, call reset_index()."
        )
    return names.index(time)


def read_timeline(
    time: Any, schema: Schema, features: Features | None, weights: np.ndarray | None
) -> Timeline | None:
    """Resolve the `time` parameter to a `Timeline`, or None. Rows of weight zero are ignored."""
    if not is_dated(time, schema):
        return None
    candidates = schema.timestamps if is_automatic(time) else [time_position(time, schema)]
    if not isinstance(features, np.ndarray):
        raise TypeError(f"time={time!r} cannot be used with a sparse X or a batch of tasks.")
    rows, ends = np.arange(len(features)) if weights is None else np.flatnonzero(weights), []
    for position in candidates:
        times = features[:, position]
        end = times[dated_rows(times, rows)].max(initial=-np.inf)
        ends.append(end + (schema.columns[position].origin if schema.columns else 0))
    position = candidates[int(np.argmax(ends))]
    name, _, kind, _ = schema.features[position]
    if kind not in ORDERED_KINDS:
        raise ValueError(
            f"time={time!r} cannot order the rows: column {name!r} holds "
            f"{'times of day without a date' if kind == 'time' else 'categories'}. "
            "Convert it to timestamps or numbers."
        )
    if max(ends) == -np.inf:
        if is_automatic(time):
            return None
        raise ValueError(f"time={time!r} cannot order the rows: column {name!r} has no values.")
    calendar = range(schema.n_columns, schema.n_features)
    days_of_year = calendar[CALENDAR_KINDS.index("day_of_year") :: len(CALENDAR_KINDS)]
    return Timeline(position, schema.timestamps, tuple(days_of_year), tuple(calendar))
