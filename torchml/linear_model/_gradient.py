"""Give a solution its gradients by differentiating the equations it solves.

The solver's own steps are never differentiated: those of an SVD are NaN at repeated values.
Instead, Newton steps of length zero are taken from the solution, with the inverse held fixed. They
change no value, and each makes one more order of derivatives exact.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchml.linear_model._algebra import Array, beside, nonzero
from torchml.linear_model._design import Design
from torchml.linear_model._rows import Rows
from torchml.linear_model._solve import Settings, Solution, join_outputs

_ORDER = 3


class _Symmetric(torch.autograd.Function):
    """A fixed symmetric operator, which is therefore its own adjoint."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, operator: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.operator = operator
        return operator(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Symmetric.apply(gradient, ctx.operator), None


class _Equations(NamedTuple):
    """The equations of the outputs that share an inverse; `units` are squared."""

    design: Design
    y: Tensor
    alpha: Tensor
    units: Tensor
    inverse: Callable[[Tensor], Tensor]

    def solve(self, values: Tensor) -> Tensor:
        return _Symmetric.apply(values, self.inverse)

    def newton_step(self, coef: Tensor) -> Tensor:
        slope = self.design.adjoint(self.design.weights * (self.y - self.design.forward(coef)))
        return coef + self.solve(_change(slope - self.alpha * self.units * coef))


def with_gradients(
    solution: Solution, tensors: Rows, alpha: Tensor, settings: Settings
) -> tuple[Tensor, Tensor]:
    """Return coef and intercept as functions of the user's tensors."""
    design = Design(tensors.X, tensors.all_weights(), settings.fit_intercept)
    y, y_mean = design.centre(tensors.y)
    units = nonzero(design.squares) if settings.normalize else y.new_ones(())
    alpha = alpha.expand(*alpha.shape[:-1], y.shape[-1])
    follow = {"normal": _follow_normal, "singular": _follow_singular, "dual": _follow_dual}
    parts = []
    for apply, kind, columns in solution.inverses:
        inverse = partial(_apply_beside, apply, solution.coef)
        equations = _Equations(design, y[..., columns], alpha[..., columns], units, inverse)
        parts.append(follow[kind](equations, beside(y, solution.coef[..., columns])))
    coef = join_outputs(parts, solution.inverses)
    return coef, beside(y, solution.intercept) + _change(y_mean - design.mean @ coef)


def _apply_beside(apply: Callable[[Array], Array], other: Array, values: Tensor) -> Tensor:
    return beside(values, apply(beside(other, values)))


def _follow_normal(equations: _Equations, coef: Tensor) -> Tensor:
    for _ in range(_ORDER):
        coef = equations.newton_step(coef)
    return coef


def _follow_singular(equations: _Equations, coef: Tensor) -> Tensor:
    """Also keep the solution the smallest one: a mix of the rows, whose span turns with X."""
    design, units = equations.design, equations.units
    fixed, fixed_units = design.detach(), units.detach()
    mix = fixed.weights * fixed.forward(equations.solve(fixed_units * coef))
    for _ in range(_ORDER):
        coef = equations.newton_step(coef)
        gap = _change(coef - design.adjoint(mix) / units)
        mix = mix + fixed.weights * fixed.forward(equations.solve(fixed_units * gap))
        normal = fixed.adjoint(fixed.weights * fixed.forward(gap))
        coef = coef - gap + equations.solve(normal + equations.alpha.detach() * fixed_units * gap)
    return coef


def _follow_dual(equations: _Equations, coef: Tensor) -> Tensor:
    design, y, alpha, units, _ = equations
    roots = nonzero(design.weights).sqrt() * (design.weights > 0)
    # The direction that centring empties moves with the weights; the equations must ignore it.
    empty = roots / roots.norm(dim=-2, keepdim=True) * design.centred
    c = equations.solve((roots * y).detach())
    for _step in range(_ORDER):
        missed = roots * (y - design.forward(design.adjoint(roots * c) / units))
        c = c + equations.solve(_change(missed - alpha * (c - empty * (empty.mT @ c))))
    return coef + _change(design.adjoint(roots * c) / units)


def _change(values: Tensor) -> Tensor:
    """Return zeros that have the derivatives of `values`."""
    return values - values.detach()
