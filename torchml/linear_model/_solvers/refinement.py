"""Iterative refinement, with residuals taken to about 22 digits.

Residuals rounded to float64 would leave an error in the solution that grows with the condition
number and with their own size. Here each factor of a product is split into a head, which holds its
leading bits, and a tail. Products of heads, and their sums, are exact in float64. The remaining
terms are a millionth as large, and so are their rounding errors.
"""

from functools import reduce

from torchml._core.rounding import two_sum
from torchml.linear_model._solvers.algebra import Array, column_peaks, namespace, nonzero
from torchml.linear_model._solvers.rows import Rows
from torchml.linear_model._solvers.solution import Solution
from torchml.linear_model._solvers.summary import Summary

_HEAD_BITS = 19  # A sum of 2**14 products of two heads fits in the 53 bits of a float64.
_EXACT_TERMS = 2**14
_MAX_STEPS = 6
_SETTLED = 1e-7  # A step this small leaves an error of about its square.


def refine(rows: Rows, summary: Summary, solution: Solution, alpha: Array) -> tuple[Array, Array]:
    """Return the coefficients and intercept, corrected for as long as the corrections shrink."""
    xp, norms = namespace(rows.y), summary.norms().mT
    grid = _grid(reduce(xp.maximum, (_reach(chunk, summary) for chunk in rows.chunks())))
    origin = xp.round(summary.x_mean.value / grid) * grid
    offset = (summary.x_mean.origin - origin) + summary.x_mean.offset
    coef, penalty = solution.coef, (alpha**0.5 * solution.scales).mT
    level = summary.y_mean.value - offset @ coef  # The prediction at `origin`.
    best = candidate = coef, summary.intercept(coef)
    last_size = float("inf")
    for _ in range(_MAX_STEPS):
        sums = _residual_sums(rows, origin, grid, coef, level)
        slope, drift = sums[..., 1:, :], sums[..., :1, :] * summary.centred
        slope = slope - offset.mT * drift - penalty * (penalty * coef)
        step = solution.root @ (solution.root.mT @ slope)
        size = float((column_peaks(step * norms) / nonzero(column_peaks(coef * norms))).max())
        if not size < last_size / 2:
            break
        rise = drift / summary.total - offset @ step
        intercept = _less_product(level, origin / grid, coef * grid.mT) + (rise - origin @ step)
        coef, level = coef + step, level + rise
        # Accept a step only once the next step has turned out smaller, or if it is so small that
        # nothing is left to correct.
        best, candidate, last_size = candidate, (coef, intercept), size
        if size < _SETTLED**2 or (size < _SETTLED and solution.condition < 1 / _SETTLED):
            return candidate
    return best


def _less_product(level: Array, row: Array, coef: Array) -> Array:
    """Return level - row @ coef, where nearly all digits may cancel."""
    (row_head, row_tail), (coef_head, coef_tail) = _split(row.mT), _split(coef)
    return (level - row_head.mT @ coef_head) - (row_head.mT @ coef_tail + row_tail.mT @ coef)


def _reach(rows: Rows, summary: Summary) -> Array:
    return column_peaks((rows.X - summary.x_mean.value) * (rows.all_weights() > 0))


def _residual_sums(rows: Rows, origin: Array, grid: Array, coef: Array, level: Array) -> Array:
    """Return [1, X - origin]ᵀ times the weighted residuals."""
    xp = namespace(coef)
    coef_head, coef_tail = _split(coef * grid.mT)
    total, error = 0.0, 0.0
    for chunk in rows.chunks():
        for start in range(0, chunk.y.shape[-2], _EXACT_TERMS):
            part = chunk.part(slice(start, start + _EXACT_TERMS))
            tail = part.X / grid
            head = xp.round(tail)
            tail -= head
            head -= origin / grid
            target, lost = two_sum(part.y, -level)
            residual, lost_too = two_sum(target, -(head @ coef_head))
            rest = (lost + lost_too) - (head @ coef_tail + tail @ (coef * grid.mT))
            residual, rest = (part.all_weights() * term for term in two_sum(residual, rest))
            residual_head, residual_tail = _split(residual)
            residual_tail += rest
            exact = _with_sum(residual_head, head.mT @ residual_head * grid.mT)
            small = (head.mT @ residual_tail + tail.mT @ residual) * grid.mT
            total, lost = two_sum(total, exact)
            error = error + lost + _with_sum(residual_tail, small)
    return total + error


def _with_sum(residual: Array, products: Array) -> Array:
    column_sums = residual.sum(axis=-2, keepdims=True)
    return namespace(residual).concatenate([column_sums, products], axis=-2)


def _grid(peaks: Array) -> Array:
    """Return the power of two to whose multiples numbers up to `peaks` are rounded as heads."""
    peaks = nonzero(peaks)
    return peaks / namespace(peaks).frexp(peaks)[0] / 2**_HEAD_BITS


def _split(matrix: Array) -> tuple[Array, Array]:
    grid = _grid(column_peaks(matrix))
    head = namespace(matrix).round(matrix / grid) * grid
    return head, matrix - head
