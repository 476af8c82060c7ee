"""Model files: a few tensors in a torch archive, read without running any code."""

import hashlib
import io
import os
import shutil
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchml._state import flatten, read_outline, reading, unflatten

if TYPE_CHECKING:
    from torchml.model import Model

FORMAT = "torchml"
FORMAT_VERSION = 1

_INTEGERS = {
    str(dtype): dtype
    for dtype in (
        *(torch.uint8, torch.int8, torch.uint16, torch.int16),
        *(torch.uint32, torch.int32, torch.int64, torch.uint64),
    )
}


def save(model: "Model", path: str | os.PathLike[str]) -> None:
    """Write a model, replacing the file at `path` only once the new one is whole."""
    tensors = {name: tensor.cpu() for name, tensor in flatten(model).items()}
    widths = {name: str(t.dtype) for name, t in tensors.items() if str(t.dtype) in _INTEGERS}
    tensors.update({name: _narrowed(tensors[name]) for name in widths})
    contents = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "tensors": tensors,
        "widths": widths,
        "checksum": _checksum(tensors, widths),
    }
    _write_atomically(contents, Path(os.path.realpath(path)))


def load(path: str | os.PathLike[str]) -> "Model":
    """Read a model that `Model.save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        The file to read.

    Returns
    -------
    Model
        The model, on the CPU. It predicts the same bits as the one that was saved.

    Raises
    ------
    ValueError
        If the file is not a torchml model, is damaged, or has a newer format.
    """
    source = f"The file {os.fspath(path)!r}"
    contents = _read_archive(Path(path), source)
    with reading(source):
        _check_format(contents)
        tensors, widths = contents["tensors"], contents["widths"]
        if contents["checksum"] != _checksum(tensors, widths):
            raise ValueError("it was damaged or altered after it was saved (wrong checksum)")
        tensors.update({name: tensors[name].to(_INTEGERS[dtype]) for name, dtype in widths.items()})
        outline = read_outline(tensors)
        if outline[0] != "model":
            raise ValueError("it holds something else")
        return unflatten(outline, tensors)


def _check_format(contents: Any) -> None:
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise ValueError("it was not written by Model.save")
    version = contents["format_version"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"its format version {version} is newer than {FORMAT_VERSION}, the last that this "
            "torchml reads. Upgrade torchml."
        )
    if version != FORMAT_VERSION:
        raise ValueError(f"its format version {version} is unknown")


def _read_archive(path: Path, source: str) -> Any:
    # Read first, so that the only errors left to torch are those of the contents.
    archive = io.BytesIO(path.read_bytes())
    try:
        return torch.load(archive, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # torch raises a dozen kinds, depending on where the damage is
        raise ValueError(f"{source} is truncated, damaged or not a torchml model.") from error


def _write_atomically(contents: dict[str, Any], path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {str(path)!r}: its folder does not exist.")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            torch.save(contents, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _narrowed(tensor: torch.Tensor) -> torch.Tensor:
    """Return integers in the smallest dtype that holds them all."""
    values = tensor.numpy()
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    fitting = (
        t for t in _INTEGERS.values() if torch.iinfo(t).min <= low and high <= torch.iinfo(t).max
    )
    return tensor.to(next(fitting))


def _checksum(tensors: dict[str, torch.Tensor], widths: dict[str, str]) -> str:
    digest = hashlib.sha256(repr(sorted(widths.items())).encode())
    for name, tensor in sorted(tensors.items()):
        # Zero strides would let a small file claim any amount of memory.
        if not tensor.is_contiguous():
            raise ValueError(f"{name!r} is not contiguous")
        digest.update(repr((name, str(tensor.dtype), tuple(tensor.shape))).encode())
        if tensor.numel():
            digest.update(
                np.asarray(tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)).data
            )
    return digest.hexdigest()
