"""Exact leave-one-out errors of many alphas, from one factorisation."""

import numpy as np

from torchml.linear_model._algebra import EPSILON, Array, beside, full, namespace, nonzero
from torchml.linear_model._design import Design
from torchml.linear_model._dual import dual_factor
from torchml.linear_model._rows import Rows, require_finite
from torchml.linear_model._solve import Factorised, Settings, factorise
from torchml.linear_model._summary import Summary

_LARGE_COLUMN = 1e4


@np.errstate(all="ignore")
def leave_one_out_errors(
    rows: Rows, summary: Summary, alphas: np.ndarray, settings: Settings
) -> tuple[Array, Summary]:
    """Return mean weighted squared errors (..., alphas, outputs), and the summary that served."""
    least = float(alphas.min())
    found = factorise(summary, full(rows.y, (1, 1), least), settings, rows)
    if found.factor.dual_root is not None:
        # Wide rows have leverages near 1, whose distance from 1 only the dual form can tell.
        factor = dual_factor(rows, found.summary, found.factor.dual_root)
        found = found._replace(factor=factor, dual=True)
    # The factor turns the equations at the least alpha into the identity. One rotation then makes
    # the penalty diagonal as well, and with it the equations at every other alpha.
    xp, root = namespace(rows.y), found.factor.root
    penalised = root if found.dual else root * found.penalty.units.mT
    _, values, rotation = xp.linalg.svd(penalised, full_matrices=False)
    shrink = 1 / (1 + values[..., None] ** 2 * beside(root, alphas - least))
    basis, rotated = root @ rotation.mT, rotation @ found.factor.rotated
    if found.dual:
        # The dual solution over the diagonal of its inverse is the weighted error itself.
        zeros, ones = full(root, rows.y.shape, 0.0), full(root, rows.all_weights().shape, 1.0)
        errors = _squared_errors(basis, shrink, rotated, zeros, nonzero(basis**2 @ shrink), ones)
    else:
        errors = sum(_primal_errors(part, found, basis, shrink, rotated) for part in rows.chunks())
    return errors / (rows.all_weights() > 0).sum(axis=-2, keepdims=True), found.summary


def _primal_errors(
    rows: Rows, found: Factorised, basis: Array, shrink: Array, rotated: Array
) -> Array:
    summary = found.summary
    whitened = (rows.X - summary.x_mean.origin) @ basis
    whitened -= summary.x_mean.offset @ basis
    leverage = (whitened * whitened) @ shrink
    leverage += summary.centred / summary.total
    slack = 1 - (leverage if rows.weights is None else leverage * rows.weights)
    y = summary.y_mean.centre(rows.y)
    return _squared_errors(whitened, shrink, rotated, y, slack.clip(EPSILON), rows.all_weights())


def _squared_errors(
    whitened: Array, shrink: Array, rotated: Array, y: Array, slack: Array, weights: Array
) -> Array:
    """Sum weights * ((whitened @ (shrink * rotated) - y) / slack)² over rows."""
    xp, sums = namespace(whitened), []
    for output in range(rotated.shape[-1]):
        errors = whitened @ (shrink * rotated[..., output, None])
        errors -= y[..., output, None]
        errors /= slack
        errors *= errors
        sums.append((weights.mT @ errors).mT)
    return xp.concatenate(sums, axis=-1)


def dense_equivalent(rows: Rows, settings: Settings) -> Rows:
    """Replace wide sparse X by at most 2n + 1 dense columns with the same kernel."""
    require_finite(rows.X)
    X = rows.X
    if settings.normalize:
        squares = Design(X, rows.all_weights(), settings.fit_intercept).squares
        X = X.multiply(nonzero(squares).T ** -0.5).tocsr()
    # Squaring would let a few large columns, such as times, drown the rest: those stay as they are.
    squares = X.power(2).sum(axis=0)
    typical = np.median(squares[squares > 0]) if squares.any() else 0.0
    large = squares > max(_LARGE_COLUMN * typical, np.sort(squares)[-X.shape[0] - 1])
    rest = X[:, ~large]
    values, vectors = np.linalg.eigh((rest @ rest.T).toarray())
    # One empty column keeps the problem wide, where leverages near 1 lose no digits.
    columns = [X[:, large].toarray(), vectors * values.clip(0) ** 0.5, np.zeros((X.shape[0], 1))]
    return rows._replace(X=np.hstack(columns))
