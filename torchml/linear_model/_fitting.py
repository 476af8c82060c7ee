"""Choose between the direct and the iterative route, and add gradients where they are wanted."""

from typing import Any

import numpy as np
import torch

from torchml.linear_model._algebra import beside
from torchml.linear_model._data import Data, differentiable_rows, tied
from torchml.linear_model._gradient import with_gradients
from torchml.linear_model._iterative import solve_iteratively
from torchml.linear_model._rows import Rows
from torchml.linear_model._sample import draw_sample
from torchml.linear_model._solve import Digest, Settings, Solution, solve_digest, summarise
from torchml.linear_model._summary import Summary

_WIDEST_SPARSE_SUMMARY = 2048


def solve_rows(
    rows: Rows, alpha: np.ndarray, settings: Settings, summary: Summary | None = None
) -> tuple[Solution, Digest | None]:
    """Solve; the digest, for fitting further rows, is None if none was made to keep."""
    alpha = beside(rows.y, alpha)
    too_large = rows.is_sparse and (rows.is_wide or rows.X.shape[1] > _WIDEST_SPARSE_SUMMARY)
    if settings.solver == "cg" or (settings.solver == "auto" and too_large and summary is None):
        return solve_iteratively(rows, alpha, settings), None
    if rows.is_sparse and rows.is_wide:
        raise ValueError(
            f"solver={settings.solver!r} would make this wide sparse X dense. "
            "Use solver='auto' or 'cg'."
        )
    summary = summary or summarise(rows, settings)
    digest = Digest(summary, draw_sample(rows, borrow=summary.borrowed))
    solution, digest = solve_digest(digest, alpha, settings, rows)
    return solution, None if summary.borrowed else digest


def tie_to_inputs(
    solution: Solution, data: Data, alpha: np.ndarray, settings: Settings, given: tuple[Any, ...]
) -> Solution:
    """Make a solution differentiable in the `given` X, y, sample_weight and alpha."""
    if settings.solver == "cg" and not data.rows.is_sparse:
        # A backward pass solves for directions in which X may be singular; a factor always can.
        direct = solve_rows(data.rows, alpha, settings._replace(solver="auto"))[0]
        solution = solution._replace(inverses=direct.inverses)
    tensors = differentiable_rows(data.rows, *given[:3])
    coef, intercept = with_gradients(solution, tensors, tied(given[3], alpha, tensors.X), settings)
    return solution._replace(coef=coef, intercept=intercept)


def needs_gradients(*values: Any) -> bool:
    wanted = any(isinstance(value, torch.Tensor) and value.requires_grad for value in values)
    return wanted and torch.is_grad_enabled()
