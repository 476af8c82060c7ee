"""Fit rows that come in parts, by `partial_fit` or from Dask."""

from typing import Any, NamedTuple

import numpy as np
import torch

from torchml.linear_model._errors.held_out import HeldOutErrors
from torchml.linear_model._errors.leave_one_out import leave_one_out
from torchml.linear_model._errors.sampling import SampledRows, sample_size
from torchml.linear_model._solvers.algebra import Array, convert
from torchml.linear_model._solvers.direct import Settings, solve_directly, summarise_for_any_alpha
from torchml.linear_model._solvers.rows import Rows
from torchml.linear_model._solvers.solution import Solution
from torchml.linear_model._solvers.summary import Summary


class Stream(NamedTuple):
    """A summary and a sample of the rows so far, whose size is bounded however many rows come.

    Training rows are never saved to a file. A loaded stream therefore has no `sample`, and keeps
    the errors that were measured on the sample in `saved_errors` instead.
    """

    summary: Summary
    n_rows: int
    sample: SampledRows | None
    saved_errors: HeldOutErrors | None = None

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, rows: Rows, fit_intercept: bool, start: int) -> "Stream":
        """Summarise one batch of rows. `start` is the index of its first row among all rows."""
        summary = summarise_for_any_alpha(rows, fit_intercept)
        sample = SampledRows.draw(rows, seed=start, is_part=True)
        return cls(summary, sample.n_rows, sample)

    @np.errstate(all="ignore")
    def merge(self, later: "Stream") -> "Stream":
        sample = later.sample
        if self.sample is not None and sample is not None:
            sample = self.sample.merge(sample)
        summary = self.summary.merge(later.summary)
        return Stream(summary, self.n_rows + later.n_rows, sample, self.saved_errors)

    @np.errstate(all="ignore")
    def solve(
        self, alpha: Array, settings: Settings, indicators: list[slice]
    ) -> tuple[list[Solution], HeldOutErrors]:
        assert self.sample is not None, "a loaded stream is merged with new rows first"
        solutions, summary = solve_directly(self.summary, alpha, settings)
        errors = leave_one_out(self.sample, summary, solutions, alpha, indicators)
        if self.saved_errors is not None:
            counts = self.n_rows - self.sample.n_rows, self.sample.n_rows
            errors = self.saved_errors.merge(errors, counts, sample_size(summary.left.shape[-1]))
        return solutions, errors

    def convert(self, like: Array) -> "Stream":
        """Return the stream in the library and on the device of `like`."""

        def move(item: Any) -> Any:
            if isinstance(item, tuple):
                return type(item)(*map(move, item))
            return convert(item, like) if isinstance(item, np.ndarray | torch.Tensor) else item

        sample = self.sample and self.sample._replace(rows=move(self.sample.rows))
        return self._replace(summary=move(self.summary), sample=sample)
