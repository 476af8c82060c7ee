"""Held-out errors at many alphas, in linear time, where most columns one-hot encode one category.

No row has two such indicators, so their part of XᵀX is diagonal and they can be eliminated. Let a
category have weight W and mean m in the other columns, and let λ = alpha / (W + alpha). Its rows z
then act as z - (1 - λ) m in a small ridge problem, and the same goes for their targets.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchml.linear_model._solvers.algebra import EPSILON, nonzero, row_squares
from torchml.linear_model._solvers.design import Design
from torchml.linear_model._solvers.rows import CHUNK_VALUES, Rows


def longest_one_hot_run(X: sparse.csr_array) -> slice:
    """Find the most adjacent columns that hold only zeros and ones, and no two ones in a row."""
    X = X.copy()
    X.sum_duplicates()
    X.eliminate_zeros()
    width, row = X.shape[1], np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    # For each column, the first one that cannot be in a run with it.
    stops, has_next = np.full(width, width), row[:-1] == row[1:]
    np.minimum.at(stops, X.indices[:-1][has_next], X.indices[1:][has_next])
    stops[X.indices[X.data != 1]] = X.indices[X.data != 1]
    stops = np.minimum.accumulate(stops[::-1])[::-1]
    start = int((stops - np.arange(width)).argmax())
    return slice(start, int(stops[start]))


class _Chunk(NamedTuple):
    span: slice
    within: np.ndarray  # the other columns and then the targets, less their category's means
    category: np.ndarray


class Elimination:
    """The solutions of a sparse problem at some alphas (k,), with the `run` of indicators gone."""

    def __init__(
        self, rows: Rows, run: slice, alphas: np.ndarray, centred: bool, normalize: bool
    ) -> None:
        X, self.weights = rows.X, rows.all_weights()
        count, n_categories = X.shape[0], run.stop - run.start
        others = np.delete(np.arange(X.shape[1]), run)
        self.width = len(others) + centred
        ones = np.ones((count, int(centred)))
        self.columns = sparse.hstack([*map(sparse.csr_array, (ones, X[:, others], rows.y))], "csr")
        # Rows without a category form number 0, whose infinite penalty gives it no effect.
        self.category = (X[:, run] @ np.arange(1.0, n_categories + 1)).astype(np.intp)
        members = sparse.csr_array(
            (self.weights[:, 0], (self.category, np.arange(count))), (n_categories + 1, count)
        )
        self.totals = members.sum(axis=1)[:, None]
        self.means = (members @ self.columns).toarray() / nonzero(self.totals)
        # With an intercept, any origin gives the same errors, and the mean loses fewest digits.
        origin = centred * self.totals.T @ self.means / self.totals.sum()
        origin[:, : int(centred)] = 0
        self.centres = self.means - origin

        scales = np.ones(X.shape[1])
        if normalize:
            scales = nonzero(Design(X, self.weights, centred).squares[:, 0])
        self.penalties = np.append(np.inf, scales[run])[:, None] * alphas
        self.shrunk = 1 / (1 + self.totals / self.penalties)  # λ, as (categories, k)
        scatter = np.zeros((self.columns.shape[1],) * 2)
        for span, within, _ in self._chunks():
            scatter += within.T @ (within * self.weights[span])
        own_scales = np.append(np.zeros(int(centred)), scales[others])
        self.solutions = [
            self._solve(scatter, shrunk[:, None], alpha * own_scales)
            for alpha, shrunk in zip(alphas, self.shrunk.T, strict=True)
        ]

    def _solve(
        self, scatter: np.ndarray, shrunk: np.ndarray, penalty: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a root of the inverse matrix, and the coefficients of the other columns."""
        squares = scatter + self.centres.T @ (self.centres * (self.totals * shrunk))
        if not np.isfinite(squares).all():
            raise ValueError("The equations overflow. Rescale X or sample_weight.")
        matrix = squares[: self.width, : self.width] + np.diag(penalty)
        norms = nonzero(matrix.diagonal()[:, None] ** 0.5)
        values, vectors = np.linalg.eigh(matrix / norms / norms.T)
        root = vectors / norms / values.clip(EPSILON * self.width) ** 0.5
        return root, root @ (root.T @ squares[: self.width, self.width :])

    def _chunks(self) -> Iterator[_Chunk]:
        step = max(CHUNK_VALUES // self.columns.shape[1], 1)
        for start in range(0, len(self.category), step):
            category = self.category[span := slice(start, start + step)]
            yield _Chunk(span, self.columns[span].toarray() - self.means[category], category)

    def error_squares(self, judges: np.ndarray) -> np.ndarray:
        """Sum squared errors (k, outputs), each times its row's weight in `judges` (rows, 1).

        A row that has weight in the fit is left out for its own error.
        """
        sums = np.zeros((len(self.solutions), self.columns.shape[1] - self.width))
        for span, within, category in self._chunks():
            weights, totals, centres = (
                self.weights[span],
                self.totals[category],
                self.centres[category],
            )
            for k, (root, coef) in enumerate(self.solutions):
                shrunk, penalty = self.shrunk[category, k, None], self.penalties[category, k, None]
                features, targets = np.hsplit(within + shrunk * centres, [self.width])
                # This is 1 - h. Its first two terms stay precise for a category of one row.
                slack = shrunk + (totals - weights) / (totals + penalty)
                slack -= weights * row_squares(features @ root)
                errors = (targets - features @ coef) / slack.clip(EPSILON)
                sums[k] += judges[span, 0] @ errors**2
        return sums
