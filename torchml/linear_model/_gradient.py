"""Give a solution its gradients by differentiating the equations it solves.

The solver's own steps are never differentiated, because the gradients of an SVD are NaN at repeated
singular values. Instead, Newton steps of length zero are taken from the solution, with the inverse
held fixed. These steps change no value, and each makes one more order of derivatives exact.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchml.linear_model._solvers.algebra import convert, nonzero
from torchml.linear_model._solvers.design import Design
from torchml.linear_model._solvers.direct import Settings
from torchml.linear_model._solvers.rows import Rows
from torchml.linear_model._solvers.solution import Solution

_ORDER = 3


class _Symmetric(torch.autograd.Function):
    """Apply a fixed symmetric operator. It is its own adjoint, so `backward` applies it too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, operator: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.operator = operator
        return operator(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Symmetric.apply(gradient, ctx.operator), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _Symmetric.apply(tangents[0], ctx.operator)


class _Equations(NamedTuple):
    """The equations of the outputs that share an inverse."""

    design: Design
    y: Tensor
    alpha: Tensor
    squared_scales: Tensor
    inverse: Callable[[Tensor], Tensor]

    def solve(self, values: Tensor) -> Tensor:
        return _Symmetric.apply(values, self.inverse)

    def newton_step(self, coef: Tensor) -> Tensor:
        slope = self.design.adjoint(self.design.weights * (self.y - self.design.forward(coef)))
        return coef + self.solve(_change(slope - self.alpha * self.squared_scales * coef))


def with_gradients(
    solutions: list[Solution], tensors: Rows, alpha: Tensor, settings: Settings
) -> list[Solution]:
    """Return the solutions with `coef` and `intercept` as functions of the user's tensors."""
    design = Design(tensors.X, tensors.all_weights(), settings.fit_intercept)
    y, y_mean = design.centre(tensors.y)
    squared_scales = nonzero(design.squares) if settings.normalize else y.new_ones(())
    alpha = alpha.expand(*alpha.shape[:-1], y.shape[-1])
    tied = []
    for solution in solutions:
        outputs, inverse = solution.outputs, partial(_apply_inverse, solution)
        equations = _Equations(
            design, y[..., outputs], alpha[..., outputs], squared_scales, inverse
        )
        follow = _follow_kernel if solution.inverts_kernel else _follow_normal
        coef = (_follow_singular if solution.singular else follow)(
            equations, convert(solution.coef, y)
        )
        change = _change(y_mean[..., outputs] - design.mean @ coef)
        tied.append(solution._replace(coef=coef, intercept=convert(solution.intercept, y) + change))
    return tied


def _apply_inverse(solution: Solution, values: Tensor) -> Tensor:
    return convert(solution.apply_inverse(convert(values, solution.coef)), values)


def _follow_normal(equations: _Equations, coef: Tensor) -> Tensor:
    for _ in range(_ORDER):
        coef = equations.newton_step(coef)
    return coef


def _follow_singular(equations: _Equations, coef: Tensor) -> Tensor:
    """Take Newton steps for singular equations, where the solution must also keep the least norm.

    That solution is a linear combination of the rows of X, and their span changes with X.
    """
    design, squared_scales = equations.design, equations.squared_scales
    fixed, fixed_squares = design.detach(), squared_scales.detach()
    mix = fixed.weights * fixed.forward(equations.solve(fixed_squares * coef))
    for _ in range(_ORDER):
        coef = equations.newton_step(coef)
        gap = _change(coef - design.adjoint(mix) / squared_scales)
        mix = mix + fixed.weights * fixed.forward(equations.solve(fixed_squares * gap))
        normal = fixed.adjoint(fixed.weights * fixed.forward(gap))
        coef = coef - gap + equations.solve(normal + equations.alpha.detach() * fixed_squares * gap)
    return coef


def _follow_kernel(equations: _Equations, coef: Tensor) -> Tensor:
    design, y, alpha, squared_scales, _ = equations
    roots = nonzero(design.weights).sqrt() * (design.weights > 0)
    # Centring makes the kernel singular along `null`. That direction changes with the weights, so
    # it is projected out of the equations.
    null = roots / roots.norm(dim=-2, keepdim=True) * design.centred
    c = equations.solve((roots * y).detach())
    for _step in range(_ORDER):
        missed = roots * (y - design.forward(design.adjoint(roots * c) / squared_scales))
        c = c + equations.solve(_change(missed - alpha * (c - null * (null.mT @ c))))
    return coef + _change(design.adjoint(roots * c) / squared_scales)


def _change(values: Tensor) -> Tensor:
    """Return zeros that have the derivatives of `values`."""
    return values - values.detach()
