"""Detect the kind of a column, and encode its contents as features."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from torchml._core import UNSEEN
from torchml._inputs.calendar import calendar_features
from torchml._inputs.cells import Label, spelled_number, to_label, to_number
from torchml._inputs.labels import LabelIndex, distinct_labels, is_plain
from torchml._inputs.lookalikes import refuse_lookalikes
from torchml._inputs.numerals import are_numbers
from torchml._inputs.series import Cells, Contents
from torchml._inputs.tables import LABEL_KINDS
from torchml._inputs.times import NotTimeError, Times
from torchml._inputs.zones import are_zoned, common_zone, refuse_clock_change

TIME_KINDS = ("timestamp", "duration", "time")
# An empty column had no value in training, so whatever it holds later counts as missing.
KINDS = ("number", "empty", *LABEL_KINDS, *TIME_KINDS)


@dataclass(frozen=True)
class Column:
    """All that encoding needs to know of a column."""

    kind: str
    categories: tuple[Label, ...] = ()
    # Timestamps are encoded as seconds since this origin. Keeping the numbers small leaves float64
    # more precision for fractions of a second.
    origin: int = 0
    zone: str | None = None

    def encode(self, contents: Contents) -> list[Any]:
        """Return the column's feature, followed for a timestamp by its calendar features."""
        if isinstance(contents, Cells):
            return [contents.spread(feature) for feature in self._encode_cells(contents)]
        if isinstance(contents, Times):
            return self._encode_times(contents)
        if self.kind == "number":
            return [contents]
        if not np.isnan(contents).all():
            raise self._mismatch("number")
        return self._all_missing(len(contents))

    def _encode_cells(self, cells: Cells) -> list[Any]:
        if self.kind == "number":
            return [[to_number(value) for value in cells.values]]
        if self.kind in LABEL_KINDS:
            known = self._codes
            codes = [
                known[v] if type(v) is str and v in known else self._code(v) for v in cells.values
            ]
            # A value outside the declared order of categories has no rank, so it counts as missing.
            return [codes if self.kind == "category" else [math.nan if c < 0 else c for c in codes]]
        return self._encode_times(cells.times)

    def _encode_times(self, times: Times) -> list[Any]:
        n_missing = int(np.count_nonzero(times.missing))
        if n_missing == len(times.missing):
            return self._all_missing(n_missing)
        if times.kind != self.kind:
            raise self._mismatch(times.kind)
        if are_zoned(times.zones) == (self.zone is None):
            naive, zoned = "naive times", "times with a time zone"
            seen, found = (naive, zoned) if self.zone is None else (zoned, naive)
            raise ValueError(f"expected {seen}, as seen by fit, but found {found}")
        refuse_clock_change(self.zone, times.zones)
        features = [times.seconds - self.origin + times.nanoseconds / 1e9]
        if self.kind == "timestamp":
            features += calendar_features(times.seconds, self.zone)
        return [np.where(times.missing, np.nan, f) for f in features] if n_missing else features

    def _all_missing(self, n_rows: int) -> list[Any]:
        return [np.full(n_rows, np.nan)] * (4 if self.kind == "timestamp" else 1)

    def _mismatch(self, found: str) -> ValueError:
        return ValueError(f"expected {self.kind} values, as seen by fit, but found {found} values")

    def _code(self, value: Any) -> float:
        label = to_label(value)
        if label is None:
            return math.nan
        if (code := self._codes[label]) != UNSEEN:
            return code
        # A CSV reader may parse "7" as a number in one file and leave it as text in the next.
        if isinstance(label, str):
            return self._codes[spelled_number(label)]
        if self._only_words:
            raise ValueError(
                f"expected text such as {self.categories[0]!r}, as seen by fit, but found "
                f"{value!r}; categories are matched by value, not by code"
            )
        return self._codes_of_numerals.get(label, UNSEEN)

    @cached_property
    def _codes(self) -> LabelIndex:
        return LabelIndex((label, code) for code, label in enumerate(self.categories))

    @cached_property
    def _codes_of_numerals(self) -> dict[Label, float]:
        """Map the number that each text category spells to that category's code.

        A number that two categories spell, such as "7" and "7.0", maps to `UNSEEN`.
        """
        codes: dict[Label, float] = {}
        for code, label in enumerate(self.categories):
            if isinstance(label, str) and (number := spelled_number(label)) is not None:
                codes[number] = UNSEEN if number in codes else code
        return codes

    @cached_property
    def _only_words(self) -> bool:
        return not self._codes_of_numerals and all(isinstance(c, str) for c in self.categories)


NUMBER, EMPTY = Column("number"), Column("empty")


def describe(contents: Contents, n_rows: int) -> Column:
    """Describe a column of training data. The order of its rows does not matter."""
    if isinstance(contents, Times):
        return _describe_times(contents)
    if isinstance(contents, np.ndarray):
        return EMPTY if math.isnan(contents[0]) and np.isnan(contents).all() else NUMBER
    if not contents.categorical:
        if are_numbers(contents, n_rows):
            return NUMBER
        try:
            if contents.times.kind:
                return _describe_times(contents.times)
        except NotTimeError:
            pass
        refuse_lookalikes(contents.values, n_rows)
    if not (categories := _sorted_labels(contents.values)):
        return EMPTY
    if contents.order:
        declared = (label for label in map(to_label, contents.order) if label is not None)
        return Column("ordinal", tuple(distinct_labels(declared)))
    return Column("category", categories)


def _describe_times(times: Times) -> Column:
    present = times.seconds[~times.missing]
    if len(present) == 0:
        return EMPTY
    origin = int(present.min()) if times.kind == "timestamp" else 0
    return Column(times.kind, origin=origin, zone=common_zone(times.zones))


def _sorted_labels(values: list[Any]) -> tuple[Label, ...]:
    if set(map(type, values)) == {str} and is_plain(values):
        return tuple(sorted(set(values)))
    labels = set(map(to_label, values))
    words = distinct_labels(sorted(label for label in labels if isinstance(label, str)))
    numbers = {label for label in labels if isinstance(label, int | float)}
    if numbers:
        # A reader that guesses types chunk by chunk leaves both 7 and "7" in one column.
        numbers = numbers.difference(map(spelled_number, words))
    return (*sorted(numbers), *sorted(words))
