"""The side of a model that torch, pickle and scikit-learn's `clone` see."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from torchml._core.saved import fetch, fetch_array
from torchml._inputs import Schema, Target, check_flag, check_integer, check_levels
from torchml._io.state import (
    OUTLINE,
    Fitted,
    flatten,
    read_outline,
    reading,
    tensor_names,
    unflatten,
)
from torchml._torch.ends import EndRules

_HEADER = "_header"


class FittedModule(BaseEstimator, torch.nn.Module):
    """A module and estimator whose whole fitted state is one `Fitted` record."""

    training = True
    _fitted: Fitted | None = None

    def __init__(self) -> None:
        torch.nn.Module.__init__(self)
        # scikit-learn allows no public attributes but the parameters on a new estimator.
        del self.__dict__["training"]

    def _export_state(self, fitted: Fitted) -> dict[str, Any]:
        """Return `fitted.state` as nested dicts of arrays, tensors, plain values and models."""
        raise NotImplementedError

    def _restore_state(self, saved: dict[str, Any], schema: Schema, target: Target) -> Fitted:
        """Check and rebuild a fit from its exported state and buffers; change nothing.

        The caller puts `levels` and `ends` back. `saved` is untrusted: read it with `fetch`.
        """
        raise NotImplementedError

    def _commit(self, fitted: Fitted | None) -> Self:
        """Replace the fit in one step."""
        buffers = {} if fitted is None else fitted.buffers
        # The buffers travel with the exported state, so torch need not save them itself.
        self.__dict__.update(
            _fitted=fitted, _buffers=buffers, _non_persistent_buffers_set=set(buffers)
        )
        return self

    def _require_fit(self) -> Fitted:
        """Return the current fit. Call this once and keep it: another thread may refit."""
        fitted = self._fitted
        if fitted is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return fitted

    def _export_fit(self) -> dict[str, Any] | None:
        fitted = self._fitted
        if fitted is None:
            return None
        header = {
            "schema": fitted.schema.export(),
            "target": tuple(fitted.target),
            "levels": None if fitted.levels is None else [float(q) for q in fitted.levels],
            "is_amount": fitted.ends and fitted.ends.is_amount,
        }
        buffers = {name: tensor.detach() for name, tensor in fitted.buffers.items()}
        return {**buffers, **self._export_state(fitted), _HEADER: header}

    def _restore_fit(self, saved: dict[str, Any] | None) -> Fitted | None:
        if saved is None:
            return None
        header = saved[_HEADER]
        n_outputs, flat, double = header["target"]
        check_integer(n_outputs, "n_outputs", 1, 1 if check_flag(flat, "flat") else 2**31 - 1)
        target = Target(n_outputs, flat, check_flag(double, "double"))
        levels = None if header["levels"] is None else tuple(check_levels(header["levels"])[0])
        fitted = self._restore_state(saved, Schema.restore(header["schema"]), target)
        ends = None
        if header["is_amount"] is not None:
            tasks = (None,) * (fetch(header, "is_amount", np.ndarray).ndim - 2)
            ends = EndRules(fetch_array(header, "is_amount", np.bool_, (*tasks, 1, n_outputs)))
        return replace(fitted, levels=levels, ends=ends)

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(value, torch.nn.Parameter):
            # Lets set_params replace a Parameter by a number.
            self.__dict__.get("_parameters", {}).pop(name, None)
        if isinstance(value, FittedModule):
            # A model given as an argument is the user's: load_state_dict must not write to it.
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_clone__(self) -> Self:
        params = BaseEstimator.get_params(self, deep=False)
        tensors = {name: value for name, value in params.items() if isinstance(value, torch.Tensor)}
        if not tensors:
            return BaseEstimator.__sklearn_clone__(self)
        # Tensors are shared, not copied, so that gradients reach the user's own.
        plain = type(self)(**{**params, **dict.fromkeys(tensors)})
        return clone(plain).set_params(**tensors)

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value.detach() if isinstance(value, torch.Tensor) and value.grad_fn else value
            for name, value in torch.nn.Module.__getstate__(self).items()
        }
        state.update(_fitted=self._export_fit(), _buffers={}, _non_persistent_buffers_set=set())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.nn.Module.__setstate__(self, {**state, "_fitted": None})
        self._commit(self._restore_fit(state["_fitted"]))

    def apply(self, fn: Callable[[torch.nn.Module], None]) -> Self:
        """Call `fn` on every module, as torch does. scikit-learn's `apply` is `leaf_indices`."""
        if not callable(fn):
            raise TypeError(
                f"fn must be a function, got {type(fn).__name__}: apply is torch.nn.Module's. "
                "For the leaf that each row reaches in a tree or forest, use leaf_indices(X)."
            )
        return super().apply(fn)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        if recurse and self._fitted is not None:
            for model in self._fitted.models:
                model._apply(fn)
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, tensor in flatten(self._export_fit()).items():
            destination[prefix + name] = tensor

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Take over the fit in `state_dict`, whether or not this model is fitted.

        The arguments and the result are those of `torch.nn.Module.load_state_dict`.
        If it fails, the model stays as it was.
        """
        fit_before = self._fitted
        parameters_before = [(p, p.detach().clone()) for p in self.parameters()]
        try:
            return super().load_state_dict(state_dict, strict, assign)
        except BaseException:
            self._commit(fit_before)
            for parameter, values in parameters_before:
                parameter.detach().copy_(values)
            raise

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        own = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        with reading("state_dict"):
            outline = read_outline(own) if OUTLINE in own else None
            needed = [OUTLINE, *tensor_names(outline)]
            missing = [prefix + name for name in needed if name not in own]
            fitted = self._fitted
            if not missing:
                copies = {name: own[name].detach().clone() for name in needed}
                fitted = self._on_own_device(self._restore_fit(unflatten(outline, copies)))
        missing_keys.extend(missing)
        rest = {prefix + name: value for name, value in own.items() if name not in needed}
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        self._commit(fitted)

    def _on_own_device(self, fitted: Fitted | None) -> Fitted | None:
        """Move a loaded fit to where the current one is: loading never moves a module."""
        current = next(self.buffers(), None)
        if fitted is None or current is None:
            return fitted
        moved = {name: tensor.to(current.device) for name, tensor in fitted.buffers.items()}
        return replace(fitted, buffers=moved)
