"""The steps of `load_state_dict` for a `FittedModule`, whose fit may change shape."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torchml._io.state import OUTLINE, Fitted, flatten, read_outline, tensor_names, unflatten
from torchml._torch.devices import cast


def read_fit(model: Any, given: dict[str, Any], assign: bool) -> tuple[list[str], Fitted | None]:
    """Return the state dict keys that a fit needs, and the fit built from the `given` entries."""
    current = None if OUTLINE in given else flatten(model._export_fit())
    outline = read_outline(current or given)
    needed = [OUTLINE, *tensor_names(outline)]
    tensors = {name: given[name] for name in needed if name in given}
    if len(tensors) < len(needed):
        # Some keys are missing, and arrays from two different fits must not be mixed. So keep the
        # current fit, and load only those of its buffers that were given.
        if model._fitted is None or not (names := given.keys() & model._fitted.own_buffers()):
            return needed, model._fitted
        tensors = (current or flatten(model._export_fit())) | {k: given[k] for k in names}
        outline = read_outline(tensors)
    # Copy the tensors so that they cannot change after validation. Even with `assign`, only the
    # buffers are shared with the caller.
    copies = {name: tensor.detach().clone() for name, tensor in tensors.items()}
    fitted = model._restore_fit(unflatten(outline, copies))
    if assign and fitted is not None:
        fitted.buffers.update({name: given[name] for name in fitted.buffers if name in given})
    return needed, fitted


def in_own_tensors(model: Any, loaded: Fitted | None, current: Fitted | None) -> Fitted | None:
    """Give a loaded fit the current fit's dtypes and devices, and reuse its buffers if possible."""
    if loaded is None or current is None or loaded is current:
        return loaded
    for new, old in zip(loaded.models, current.models, strict=False):
        new._commit(in_own_tensors(new, new._fitted, old._fitted))
    buffers, own = model._exact_buffers(loaded), current.own_buffers()
    for name in buffers.keys() & own.keys():
        old, new = own[name], cast(buffers[name].detach(), like=own[name])
        if old.shape == new.shape and old.is_leaf and not old.is_inference():
            old.detach().copy_(new)
            new = old
        buffers[name] = new
    return replace(loaded, buffers=buffers)


@contextmanager
def undone_on_error(root: Any) -> Iterator[None]:
    """If the block raises, restore the fit, the parameters and the buffers, with their values."""
    attributes, fitted = dict(root.__dict__), root._fitted
    modules = [*root.modules(), *(() if fitted is None else fitted.models)]
    tables = [(table, dict(table)) for m in modules for table in (m._parameters, m._buffers)]
    tensors = [t.detach() for _, table in tables for t in table.values() if t is not None]
    values = [(tensor, tensor.clone()) for tensor in tensors if not tensor.is_inference()]
    try:
        yield
    except BaseException:
        root.__dict__.update(attributes)
        for table, before in tables:
            table.update(before)
        for tensor, before_values in values:
            tensor.copy_(before_values)
        raise
