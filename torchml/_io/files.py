"""Model files: a few tensors in a torch archive, read without running any code."""

import hashlib
import io
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import torch

from torchml._io.migrations import FORMAT_VERSION
from torchml._io.state import flatten, raise_if_out_of_memory, read_outline, reading, unflatten

FORMAT = "torchml"

_CHECKSUM_SIZE = 64  # SHA-256 in hexadecimal

_INTEGERS = {
    str(dtype): dtype
    for dtype in (
        *(torch.uint8, torch.int8, torch.uint16, torch.int16),
        *(torch.uint32, torch.int32, torch.int64, torch.uint64),
    )
}


def save(model: torch.nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a model. An existing file at `path` is replaced only once the new one is complete."""
    _refuse_skipping_data()
    tensors = {name: tensor.cpu() for name, tensor in flatten(model).items()}
    widths = {name: str(t.dtype) for name, t in tensors.items() if str(t.dtype) in _INTEGERS}
    tensors.update({name: _narrowed(tensors[name]) for name in widths})
    contents = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "tensors": tensors,
        "widths": widths,
    }
    write_atomically(_pack(contents), path)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model, checking the format, the checksum and every array."""
    _refuse_skipping_data()
    source = f"The file {os.fspath(path)!r}"
    archive = Path(path).read_bytes()
    contents = _unpack(archive, source)
    with reading(source):
        _check_format(contents)
        if archive[-_CHECKSUM_SIZE:] != _checksum(memoryview(archive)[:-_CHECKSUM_SIZE]):
            raise ValueError("it was damaged or altered after it was saved (wrong checksum)")
        tensors, widths = contents["tensors"], contents["widths"]
        # Zero strides would let a small file claim any amount of memory.
        if not all(tensor.is_contiguous() for tensor in tensors.values()):
            raise ValueError("its arrays are not contiguous")
        tensors.update({name: tensors[name].to(_INTEGERS[dtype]) for name, dtype in widths.items()})
        outline = read_outline(tensors)
        if outline[0] != "model":
            raise ValueError("it holds something else")
        return unflatten(outline, tensors, contents["format_version"])


def _refuse_skipping_data() -> None:
    if torch.serialization._serialization_tls.skip_data:
        raise RuntimeError("Within torch.serialization.skip_data, a model would lose its arrays.")


def _check_format(contents: Any) -> None:
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise ValueError("it was not written by Model.save")
    version = contents["format_version"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"its format version {version} is newer than {FORMAT_VERSION}, the last that this "
            "torchml reads. Upgrade torchml."
        )
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"its format version {version} is unknown")


def _pack(contents: dict[str, Any]) -> memoryview:
    """Return torch's zip archive, with a checksum of all preceding bytes as the zip comment."""
    archive = io.BytesIO()
    torch.save(contents, archive)
    # A zip file ends with the length of its comment, then the comment.
    archive.seek(-2, io.SEEK_END)
    archive.write(_CHECKSUM_SIZE.to_bytes(2, "little"))
    checksum = _checksum(archive.getbuffer())
    archive.write(checksum)
    return archive.getbuffer()


def _checksum(data: memoryview) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def _unpack(archive: bytes, source: str) -> Any:
    try:
        return torch.load(io.BytesIO(archive), map_location="cpu", weights_only=True, mmap=False)
    except Exception as error:  # the type of error depends on where the file is damaged
        raise_if_out_of_memory(error)
        raise ValueError(f"{source} is truncated, damaged or not a torchml model.") from error


def write_atomically(contents: memoryview, path: str | os.PathLike[str]) -> None:
    """Write to a temporary file, then rename it to `path`, following any symbolic link."""
    path = Path(os.path.realpath(path))
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {str(path)!r}: its folder does not exist.")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(contents)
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
