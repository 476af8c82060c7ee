"""Solve wide problems through the n x n equations of their rows, (AAᵀ + alpha I) c = b."""

from torchml.linear_model._algebra import (
    Array,
    cholesky,
    diagonal,
    diagonal_matrix,
    namespace,
    nonzero,
    triangle,
)
from torchml.linear_model._factor import Factor, Penalty, inverse_root
from torchml.linear_model._rows import Rows
from torchml.linear_model._summary import Summary

_LIMITS = {"auto": 1e6, "cholesky": 1e8, "qr": 1e12}


def factor_dual(rows: Rows, summary: Summary, penalty: Penalty, solver: str) -> Factor | None:
    """Factorise the equations for c, or return None if they are too ill conditioned."""
    xp, weights = namespace(rows.y), rows.all_weights()
    A = summary.left if (penalty.units == 1).all() else summary.left / penalty.units
    # Centring empties one direction and padding empties rows. Neither has a part in b, so they
    # can be filled in to make the matrix regular without changing c.
    empty = _empty_direction(rows, summary)
    ridge = penalty.alpha + (weights == 0).mT
    if solver == "qr":
        squares = (A * A).sum(axis=-1)[..., None, :]
        filler = empty * nonzero(squares.mean(axis=-1, keepdims=True)) ** 0.5
        upper = triangle(xp.concatenate([A, filler, diagonal_matrix(ridge**0.5)], axis=-1).mT)
    else:
        kernel = A @ A.mT
        squares = diagonal(kernel)
        filler = empty * nonzero(squares.mean(axis=-1, keepdims=True)) ** 0.5
        # Projecting that direction out centres the rows, if they were not quite centred yet.
        along = kernel @ empty
        along = along - empty * (empty.mT @ along + filler.mT @ filler) / 2
        upper = cholesky(kernel - along * empty.mT - empty * along.mT + diagonal_matrix(ridge))
    found = inverse_root(upper, squares + filler.mT**2 + ridge, _LIMITS[solver])
    return None if found is None else dual_factor(rows, summary, found[0])


def dual_factor(rows: Rows, summary: Summary, root: Array) -> Factor:
    """Return the factor for a root of the inverse, kept off the direction that centring empties."""
    empty = _empty_direction(rows, summary)
    root = root - empty * (empty.mT @ root)
    return Factor(root, root.mT @ summary.right)


def _empty_direction(rows: Rows, summary: Summary) -> Array:
    return (rows.all_weights() / summary.total) ** 0.5 * summary.centred


def dual_coef(summary: Summary, penalty: Penalty, factor: Factor) -> Array:
    return summary.left.mT @ factor.solution / penalty.units.mT / penalty.units.mT
