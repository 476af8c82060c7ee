"""The base class that makes a model work with torch, pickle and scikit-learn's `clone`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from torchml._core.forecast.outlook import Outlook
from torchml._core.saved import fetch, fetch_array
from torchml._inputs import Schema, Target, check_flag, check_integer, check_levels
from torchml._io.state import Fitted, flatten, reading
from torchml._torch.devices import cast
from torchml._torch.ends import EndRules
from torchml._torch.loading import in_own_tensors, read_fit, undone_on_error
from torchml._torch.transforms import refuse_transforms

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

        The caller restores `levels` and `ends`. `saved` is untrusted, so read it with `fetch`.
        """
        raise NotImplementedError

    def _exact_buffers(self, fitted: Fitted) -> dict[str, torch.Tensor]:
        """Return the fit's buffers at full precision, for use when casting to a wider dtype."""
        return fitted.own_buffers()

    def _commit(self, fitted: Fitted | None) -> Self:
        """Replace the fit in one step. Buffers that the user registered stay."""
        refuse_transforms("Fitting")
        buffers = self._users_buffers()
        unsaved = self._non_persistent_buffers_set & buffers.keys()
        if fitted is not None:
            own = fitted.own_buffers()
            buffers.update(own)
            # They are saved with the exported fit, so torch must not save them too.
            unsaved.update(own)
            fitted = replace(fitted, buffers=buffers, buffer_names=tuple(own))
        self.__dict__.update(_fitted=fitted, _buffers=buffers, _non_persistent_buffers_set=unsaved)
        return self

    def _users_buffers(self) -> dict[str, Any]:
        if (fitted := self._fitted) is None:
            return dict(self._buffers)
        own = fitted.own_buffers()
        return {name: tensor for name, tensor in fitted.buffers.items() if name not in own}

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
            "outlook": fitted.outlook and fitted.outlook.export(),
        }
        buffers = {name: tensor.detach() for name, tensor in fitted.own_buffers().items()}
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
        if (outlook := header["outlook"]) is not None:
            outlook = Outlook.restore(outlook, fitted.schema.n_columns, n_outputs)
        return replace(fitted, levels=levels, ends=ends, outlook=outlook)

    def __getattr__(self, name: str) -> Any:
        # Python calls this when a property raises AttributeError, which NotFittedError subclasses.
        # Run the property again to raise its own error, since torch would replace the message.
        attribute = getattr(type(self), name, None)
        if isinstance(attribute, property):
            return attribute.__get__(self)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(value, torch.nn.Parameter):
            # Lets set_params replace a Parameter by a number.
            self.__dict__.get("_parameters", {}).pop(name, None)
        if isinstance(value, FittedModule):
            # Do not register a model argument as a submodule. It belongs to the user, so
            # load_state_dict must not write to it.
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
        plain = object.__new__(type(self))
        plain.__dict__.update(self.__dict__, **dict.fromkeys(tensors))
        return BaseEstimator.__sklearn_clone__(plain).set_params(**tensors)

    def __getstate__(self) -> dict[str, Any]:
        state = _as_leaves(torch.nn.Module.__getstate__(self))
        return state | {
            "_fitted": self._export_fit(),
            "_buffers": _as_leaves(self._users_buffers()),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.nn.Module.__setstate__(self, {**state, "_fitted": None})
        self._commit(self._restore_fit(state["_fitted"]))

    def apply(self, fn: Callable[[torch.nn.Module], None]) -> Self:
        """Call `fn` on every submodule and on this model, as `torch.nn.Module.apply` does.

        For what scikit-learn's trees call `apply`, use `leaf_indices`.
        """
        if not callable(fn):
            raise TypeError(
                f"fn must be a function, got {type(fn).__name__}: apply is torch.nn.Module's. "
                "For the leaf that each row reaches in a tree or forest, use leaf_indices(X)."
            )
        return super().apply(fn)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        if (fitted := self._fitted) is None:
            return super()._apply(fn, recurse)
        for model in fitted.models if recurse else ():
            model._apply(fn)
        before = replace(fitted, buffers=fitted.own_buffers())
        super()._apply(fn, recurse)
        for name, tensor in fitted.own_buffers().items():
            if tensor.dtype != before.buffers[name].dtype:
                fitted.buffers[name] = cast(self._exact_buffers(before)[name], like=tensor)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        tensors = flatten(self._export_fit())
        if keep_vars and self._fitted is not None:
            tensors.update(self._fitted.own_buffers())
        destination.update({prefix + name: tensor for name, tensor in tensors.items()})

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Load the fit in `state_dict`, whether or not this model is already fitted.

        The arguments and the result are those of `torch.nn.Module.load_state_dict`.
        If it fails, the model stays as it was.
        """
        with undone_on_error(self):
            return super().load_state_dict(state_dict, strict, assign)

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
        # Call torch's loader first: it runs the pre-hooks, which may change the state, and loads
        # the user's tensors. It reports the fit's keys as unexpected, which is corrected below.
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        given = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        assign = local_metadata.get("assign_to_params_buffers", False)
        with reading("state_dict"):
            needed, fitted = read_fit(self, given, assign)
        missing_keys.extend(prefix + name for name in needed if name not in given)
        known = {prefix + name for name in needed}
        unexpected_keys[:] = [key for key in unexpected_keys if key not in known]
        self._commit(fitted if assign else in_own_tensors(self, fitted, self._fitted))


def _as_leaves(values: dict[str, Any]) -> dict[str, Any]:
    """Detach non-leaf tensors, because torch refuses to deep-copy them."""
    return {
        name: value.detach() if isinstance(value, torch.Tensor) and value.grad_fn else value
        for name, value in values.items()
    }
