"""The record of a fit, and its flat form for saving: a JSON outline and named tensors."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from torchml._core.forecast.outlook import Outlook
from torchml._core.saved import check_layout, fetch
from torchml._inputs import Schema, Target
from torchml._io.migrations import FORMAT_VERSION, upgrade
from torchml._torch.ends import EndRules

State = TypeVar("State")

# The name torch gives to the entry of a state_dict that is neither parameter nor buffer.
OUTLINE = "_extra_state"

# The only classes that saved state can name, with the modules that export them.
MODEL_MODULES = {
    "DecisionTreeRegressor": "torchml.tree",
    "Ridge": "torchml.linear_model",
    "RidgeCV": "torchml.linear_model",
    "RandomForestRegressor": "torchml.ensemble",
    "ExtraTreesRegressor": "torchml.ensemble",
    "GradientBoostingRegressor": "torchml.ensemble",
    "AutoQuantileForest": "torchml.ensemble",
    "ConformalRegressor": "torchml.conformal",
}


@dataclass(frozen=True, eq=False)
class Fitted(Generic[State]):
    """Everything one fit produced. A model swaps it whole, so readers never see half a fit."""

    schema: Schema
    target: Target
    state: State
    # The levels that `score` judges; None for a model of the mean.
    levels: tuple[float, ...] | None = None
    # The rules for the ends of intervals; None for a model that was saved before there were any.
    ends: EndRules | None = None
    # The module adopts this dict as its buffers, so `.to()` replaces the tensors inside it.
    buffers: dict[str, torch.Tensor] = field(default_factory=dict)
    # The names of the fit's own buffers. A module's dict may also hold buffers that the user added.
    buffer_names: tuple[str, ...] | None = None
    # Models inside `state`, which `.to()` must reach too.
    models: tuple[Any, ...] = ()
    # Calibrates later rows. Without a time column, it is None until the first update.
    outlook: Outlook | None = None

    def own_buffers(self) -> dict[str, torch.Tensor]:
        names = self.buffers if self.buffer_names is None else self.buffer_names
        return {name: self.buffers[name] for name in names}


def fetch_tensor(
    saved: Mapping[str, Any], name: str, shape: tuple[int | None, ...] | None = None
) -> torch.Tensor:
    """Return a floating tensor from untrusted state. None allows any length, or any shape."""
    tensor = fetch(saved, name, torch.Tensor)
    floats = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
    check_layout(name, tensor, floats, tensor.shape if shape is None else shape)
    return tensor


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Turn any error from reading malformed state into a ValueError that names the source."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise_if_out_of_memory(error)
        raise ValueError(f"{source} does not hold a valid model: {error}") from error


def raise_if_out_of_memory(error: Exception) -> None:
    """Raise out-of-memory errors as such, so that they are not reported as a damaged file.

    On the CPU, torch raises only a plain RuntimeError for them.
    """
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        raise error
    if isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error):
        raise MemoryError(str(error)) from error


def flatten(value: Any) -> dict[str, torch.Tensor]:
    """Return copies of the arrays in `value` by dotted path, and all the rest under OUTLINE."""
    tensors: dict[str, torch.Tensor] = {}
    text = json.dumps(_outline(value, "", tensors), separators=(",", ":"))
    tensors[OUTLINE] = torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)
    return tensors


def read_outline(tensors: Mapping[str, torch.Tensor]) -> Any:
    """Return the outline that `flatten` wrote."""
    return json.loads(tensors[OUTLINE].numpy(force=True).tobytes())


def tensor_names(outline: Any) -> Iterator[str]:
    """Yield the names of the tensors that an outline refers to."""
    if isinstance(outline, list):
        kind, content = outline
        if kind in ("array", "tensor", "parameter"):
            yield content
        elif kind in ("list", "tuple", "dict"):
            for item in content.values() if kind == "dict" else content:
                yield from tensor_names(item)
        else:
            yield from tensor_names(content)


def unflatten(
    outline: Any, tensors: Mapping[str, torch.Tensor], version: int = FORMAT_VERSION
) -> Any:
    """Rebuild what this format version flattened. The result shares memory with `tensors`."""
    if not isinstance(outline, list):
        return outline
    kind, content = outline
    match kind:
        case "array":
            return tensors[content].numpy(force=True)
        case "tensor":
            return tensors[content]
        case "parameter":
            return torch.nn.Parameter(tensors[content])
        case "list":
            return [unflatten(item, tensors, version) for item in content]
        case "tuple":
            return tuple(unflatten(item, tensors, version) for item in content)
        case "dict":
            return {key: unflatten(item, tensors, version) for key, item in content.items()}
    parts = unflatten(content, tensors, version)
    if kind == "model" and parts["fit"] is not None:
        parts["fit"] = upgrade(version, parts["name"], parts["fit"])
    return _BUILDERS[kind](**parts)


def _outline(value: Any, path: str, tensors: dict[str, torch.Tensor]) -> Any:
    """Return a JSON scalar or a [kind, content] pair, and move arrays to `tensors`."""

    def inner(item: Any, key: Any) -> Any:
        return _outline(item, f"{path}.{key}" if path else str(key), tensors)

    if isinstance(value, torch.Tensor):
        tensors[path] = value.detach().clone(memory_format=torch.contiguous_format)
        return ["parameter" if isinstance(value, torch.nn.Parameter) else "tensor", path]
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        tensors[path] = torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C"))
        return ["array", path]
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return [kind, [inner(item, index) for index, item in enumerate(value)]]
    if isinstance(value, dict):
        return ["dict", {key: inner(item, key) for key, item in value.items()}]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, str):
        return str(value)
    kind, parts = _take_apart(value, path)
    return [kind, _outline(parts, path, tensors)]


def _take_apart(value: Any, path: str) -> tuple[str, dict[str, Any]]:
    """Return the name of a builder, and the arguments from which it makes `value` again."""
    name = type(value).__name__
    if isinstance(value, np.number | np.bool_):
        return "scalar", {"array": np.asarray(value)}
    if isinstance(value, range):
        return "range", {"bounds": [value.start, value.stop, value.step]}
    if isinstance(value, np.random.RandomState):
        return "random_state", {"state": value.get_state(legacy=False)}
    if isinstance(value, np.random.Generator):
        return "generator", {"state": value.bit_generator.state}
    if name in MODEL_MODULES and type(value) is _model_class(name):
        parts = {"name": name, "params": value.get_params(deep=False), "fit": value._export_fit()}
        unsaved = value._non_persistent_buffers_set
        if buffers := {k: v for k, v in value._users_buffers().items() if k not in unsaved}:
            parts["buffers"] = buffers
        return "model", parts
    if hasattr(value, "to_numpy") and (array := value.to_numpy()).dtype.kind in "fiub":
        return "series", {"array": array}
    raise TypeError(
        f"Cannot save {path or 'the model'}, a {name}: only torchml's own models, numbers, text, "
        "arrays and random states can be loaded without running code. Use pickle instead."
    )


def _model_class(name: str) -> Any:
    if name not in MODEL_MODULES:
        raise ValueError(f"{name!r} is not a torchml model")
    return getattr(import_module(MODEL_MODULES[name]), name)


def _build_model(
    name: str, params: dict[str, Any], fit: dict[str, Any] | None, buffers: Any = ()
) -> Any:
    model = _model_class(name)(**params)
    model._commit(model._restore_fit(fit))
    for key, tensor in dict(buffers).items():
        model.register_buffer(key, tensor)
    return model


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    kinds = (
        np.random.MT19937,
        np.random.PCG64,
        np.random.PCG64DXSM,
        np.random.Philox,
        np.random.SFC64,
    )
    generator: Any = {kind.__name__: kind for kind in kinds}[state["bit_generator"]]()
    # NumPy indexes its buffers with these positions unchecked.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("the position of the random state is out of range")
    generator.state = state
    return generator


def _build_random_state(state: dict[str, Any]) -> np.random.RandomState:
    random_state = np.random.RandomState(_bit_generator(state))
    random_state.set_state(state)
    return random_state


_BUILDERS: dict[str, Any] = {
    "scalar": lambda array: array[()],
    "series": lambda array: array,
    "range": lambda bounds: range(*bounds),
    "random_state": _build_random_state,
    "generator": lambda state: np.random.Generator(_bit_generator(state)),
    "model": _build_model,
}
