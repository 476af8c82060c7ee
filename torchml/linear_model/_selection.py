"""Choose RidgeCV's alpha: the held-out errors of many alphas come from one factorisation."""

from typing import NamedTuple

import numpy as np

from torchml._core.validation.folds import MOST_HELD_OUT
from torchml._torch.outputs import to_numpy
from torchml.linear_model._data import Data
from torchml.linear_model._errors.held_out import HeldOutErrors
from torchml.linear_model._errors.refitting import fold_masks
from torchml.linear_model._errors.sampling import draw_positions
from torchml.linear_model._fitting import fit_rows
from torchml.linear_model._solvers.algebra import EPSILON, Array, convert, full, namespace, nonzero
from torchml.linear_model._solvers.design import Design
from torchml.linear_model._solvers.direct import Settings, factorise, summarise
from torchml.linear_model._solvers.elimination import Elimination, longest_one_hot_run
from torchml.linear_model._solvers.kernel import null_vector, project_out, to_coefficients
from torchml.linear_model._solvers.rows import Rows, require_finite
from torchml.linear_model._solvers.solution import Solution
from torchml.linear_model._solvers.summary import Summary

_LARGE_COLUMN = 1e4
_ALPHAS_PER_DECADE = 3
# Eliminating indicators costs one small problem for each alpha. That pays if it makes the matrix
# this many times narrower.
_FEWEST_TO_ELIMINATE, _WIDTH_RATIO = 256, 8
_FEWEST_TO_ITERATE, _WIDEST_MATRIX = 512, 8192


@np.errstate(all="ignore")
def alphas_for(rows: Rows, settings: Settings) -> np.ndarray:
    """Return a grid of alphas (..., 1, k), from almost no shrinkage to almost total shrinkage.

    The range follows from the columns' sums of squares: with a single column, an alpha equal to its
    sum of squares halves the coefficient.
    """
    some = rows.at(draw_positions(rows)[0])
    weights = some.all_weights()
    squares = Design(some.X, weights, settings.fit_intercept).squares
    total = rows.all_weights().sum(axis=-2, keepdims=True)
    squares = to_numpy(squares * (total / weights.sum(axis=-2, keepdims=True)))
    varies = squares > 0
    squares = np.where(varies & (not settings.normalize), squares, 1.0).clip(1e-280, 1e280)
    varies |= ~varies.any(axis=-2, keepdims=True)
    # The rank is at most n, so with more columns than rows only the n largest columns count.
    largest = np.sort(np.where(varies, -squares, 0), axis=-2)[..., : rows.X.shape[-2], :]
    smallest = -largest.max(axis=-2, keepdims=True, where=largest < 0, initial=-np.inf)
    # Wide X needs a larger penalty, because its rows cannot determine every coefficient.
    least = smallest * (1e-3 if rows.is_wide else 1e-6)
    most = 1e3 * squares.sum(axis=-2, keepdims=True, where=varies)
    # On a fixed grid, a small change of X does not change alpha, so gradients that hold alpha fixed
    # are exact.
    first, last = (np.round(np.log10(end) * _ALPHAS_PER_DECADE) for end in (least, most))
    steps = np.minimum(first + np.arange((last - first).max() + 1), last)
    return 10 ** (steps / _ALPHAS_PER_DECADE)


@np.errstate(all="ignore")
def held_out_scores(
    rows: Rows, clusters: np.ndarray | None, alphas: np.ndarray, settings: Settings
) -> tuple[np.ndarray, Summary | None]:
    """Return mean weighted squared errors (..., k, outputs) for alphas (..., 1, k).

    Also return a summary of the rows, if the final fit can use it.
    """
    if settings.solver == "cg":
        settings = settings._replace(solver="auto")  # Trying many alphas takes a factorisation.
    if rows.is_sparse and (width := rows.X.shape[1]) > _FEWEST_TO_ELIMINATE:
        require_finite(rows.X)
        run = longest_one_hot_run(rows.X)
        if _WIDTH_RATIO * (width - (run.stop - run.start)) <= min(*rows.X.shape, _WIDEST_MATRIX):
            return _scores_by_elimination(rows, clusters, run, alphas[0], settings), None
        _refuse_if_too_large(rows)
    if rows.is_sparse and rows.is_wide:
        dense, plain = _dense_equivalent(rows, settings), settings._replace(normalize=False)
        return held_out_scores(dense, clusters, alphas, plain)[0], None
    if clusters is not None:
        return _scores_by_cluster(rows, clusters, alphas, settings), None
    path, count = _Path.of(rows, alphas, settings), (rows.all_weights() > 0).sum(-2)[..., None]
    return to_numpy(path.leave_one_out_squares(rows) / count), path.summary


def fit_chosen(
    data: Data, alpha: np.ndarray, settings: Settings, summary: Summary | None
) -> tuple[list[Solution], HeldOutErrors, Settings]:
    """Fit at the chosen alpha. Return also the settings, with the solver that was used."""
    rows = data.rows
    is_large = rows.is_sparse and rows.X.shape[1] > _FEWEST_TO_ITERATE and not rows.is_wide
    if summary is None and is_large and settings.solver == "auto":
        try:  # A factorisation would now take far longer than the choice did.
            iterating = settings._replace(solver="cg")
            return *fit_rows(data, alpha, iterating)[:2], iterating
        except ValueError:
            if rows.X.shape[1] > _WIDEST_MATRIX:
                raise
            settings = settings._replace(solver="svd")
    return *fit_rows(data, alpha, settings, summary)[:2], settings


def _refuse_if_too_large(rows: Rows) -> None:
    if (side := min(rows.X.shape)) > _WIDEST_MATRIX:
        raise ValueError(
            f"RidgeCV would need several dense matrices of {side:,} x {side:,} for this X, and "
            f"its limit is {_WIDEST_MATRIX:,}. Only one column may have thousands of categories. "
            "Use Ridge, which has no such limit, with GridSearchCV to choose alpha."
        )


def _cluster_masks(rows: Rows, clusters: np.ndarray) -> list[Array]:
    if not (masks := fold_masks(rows, clusters, MOST_HELD_OUT)):
        raise ValueError("clusters has only one label with weight, so none can be held out.")
    return masks


def _scores_by_elimination(
    rows: Rows, clusters: np.ndarray | None, run: slice, alphas: np.ndarray, settings: Settings
) -> np.ndarray:
    def squares(fitted: np.ndarray, judges: np.ndarray) -> np.ndarray:
        own, (centred, normalize, _) = rows._replace(weights=fitted), settings
        return Elimination(own, run, alphas, centred, normalize).error_squares(judges)

    weights = rows.all_weights()
    if clusters is None:
        return squares(weights, weights) / np.count_nonzero(weights)
    masks = _cluster_masks(rows, clusters)
    sums = np.sum([squares(weights * ~mask, weights * mask) for mask in masks], axis=0)
    return sums / np.count_nonzero(masks)


def _scores_by_cluster(
    rows: Rows, clusters: np.ndarray, alphas: np.ndarray, settings: Settings
) -> np.ndarray:
    masks, weights = _cluster_masks(rows, clusters), rows.all_weights()
    # A fold may be singular where the whole table is not.
    settings, sums = settings._replace(solver="auto"), 0.0
    for mask in masks:
        path = _Path.of(rows._replace(weights=weights * ~mask), alphas, settings)
        held_out = rows.at(convert(np.flatnonzero(to_numpy(mask))[:, None], rows.y))
        sums = sums + path.held_out_squares(held_out)
    return to_numpy(sums / sum(mask.sum() for mask in masks))


class _Path(NamedTuple):
    """The solutions at all alphas. Solution j is `basis @ (shrink[:, j] * rotated)`.

    With `by_kernel`, that formula gives the dual coefficients c, one for each row, instead of the
    coefficients of the columns.
    """

    summary: Summary
    scales: Array
    by_kernel: bool
    basis: Array
    shrink: Array
    rotated: Array

    @classmethod
    def of(cls, rows: Rows, alphas: np.ndarray, settings: Settings) -> "_Path":
        least = alphas.min(axis=-1, keepdims=True)
        summary = summarise(rows, settings)
        solution, summary = factorise(summary, convert(least, rows.y), settings, rows)
        # If X is wide, the leverages h are close to 1, and only the kernel gives 1 - h accurately.
        if by_kernel := solution.kernel_root is not None:
            null = null_vector(rows.all_weights(), summary.centred)
            root = penalised = project_out(null, solution.kernel_root)
            rotated = root.mT @ summary.right
        else:
            root, rotated = solution.root, solution.rotated
            penalised = root * solution.scales.mT
        # Multiplying by the root turns the matrix at the smallest alpha into the identity. One
        # rotation then makes the penalty diagonal too, so the matrix is diagonal at every alpha.
        _, values, rotation = namespace(root).linalg.svd(penalised, full_matrices=False)
        shrink = 1 / (1 + values[..., None] ** 2 * convert(alphas - least, root))
        basis = root @ rotation.mT
        return cls(summary, solution.scales, by_kernel, basis, shrink, rotation @ rotated)

    def leave_one_out_squares(self, rows: Rows) -> Array:
        """Sum the weighted squared errors of the fitted rows, each left out in turn."""
        if self.by_kernel:
            # The weighted leave-one-out error is c divided by the diagonal of the inverse kernel.
            zeros, ones = full(rows.y, rows.y.shape, 0.0), 1 + 0 * rows.all_weights()
            return self._sum_squares(self.basis, zeros, ones, nonzero(self.basis**2 @ self.shrink))
        return sum(self._leave_out_chunk(chunk) for chunk in rows.chunks())

    def held_out_squares(self, rows: Rows) -> Array:
        """Sum the weighted squared errors of rows that were not fitted."""
        basis, (x_mean, y_mean) = self.basis, (self.summary.x_mean, self.summary.y_mean)
        if self.by_kernel:
            basis = to_coefficients(basis, self.summary.left, self.scales)
        return sum(
            self._sum_squares(x_mean.centre(c.X) @ basis, y_mean.centre(c.y), c.all_weights(), 1.0)
            for c in rows.chunks()
        )

    def _leave_out_chunk(self, rows: Rows) -> Array:
        summary = self.summary
        whitened = (rows.X - summary.x_mean.origin) @ self.basis
        whitened -= summary.x_mean.offset @ self.basis
        leverage = (whitened * whitened) @ self.shrink
        leverage += summary.centred / summary.total
        slack = 1 - (leverage if rows.weights is None else leverage * rows.weights)
        y = summary.y_mean.centre(rows.y)
        return self._sum_squares(whitened, y, rows.all_weights(), slack.clip(EPSILON))

    def _sum_squares(self, whitened: Array, y: Array, weights: Array, slack: Array) -> Array:
        """Sum weights * ((whitened @ (shrink * rotated) - y) / slack)² over rows."""
        sums = []
        for output in range(y.shape[-1]):
            errors = whitened @ (self.shrink * self.rotated[..., output, None])
            errors -= y[..., output, None]
            errors /= slack
            errors *= errors
            sums.append((weights.mT @ errors).mT)
        return namespace(whitened).concatenate(sums, axis=-1)


def _dense_equivalent(rows: Rows, settings: Settings) -> Rows:
    """Replace wide sparse X by at most 2n + 1 dense columns with the same kernel."""
    require_finite(rows.X)
    X = rows.X
    if settings.normalize:
        squares = Design(X, rows.all_weights(), settings.fit_intercept).squares
        X = X.multiply(nonzero(squares).T ** -0.5).tocsr()
    # In the kernel, a few very large columns, such as timestamps, would round the others away.
    # Those columns are therefore kept as they are.
    squares = X.power(2).sum(axis=0)
    typical = np.median(squares[squares > 0]) if squares.any() else 0.0
    large = squares > max(_LARGE_COLUMN * typical, np.sort(squares)[-X.shape[0] - 1])
    rest = X[:, ~large]
    values, vectors = np.linalg.eigh((rest @ rest.T).toarray())
    # A column of zeros keeps the problem wide, so the kernel solver is used. That solver stays
    # accurate for leverages near 1.
    columns = [X[:, large].toarray(), vectors * values.clip(0) ** 0.5, np.zeros((X.shape[0], 1))]
    return rows._replace(X=np.hstack(columns))
