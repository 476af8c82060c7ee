"""Detect, by hashing, the rows that repeat the features of a linear model's training rows."""

from typing import Any

import numpy as np
from scipy import sparse

from torchml._inputs import Schema
from torchml.export._categories import slots_of
from torchml.export._tensor import Tensor, count_up_to, find, take
from torchml.linear_model._data import design_column, design_width, indicator_counts
from torchml.linear_model._errors.repeats import hash_features

# These constants match `hash_cell` and `fold` in hashing.pxi. They must not change, because saved
# models hold hashes that were computed with them.
SALT, MULTIPLIER = 0xD6E8FEB86659FD93, 0x9E3779B97F4A7C15
POWERS = np.ldexp(1.0, np.arange(-1022, 1024))


def is_repeated(repeated: np.ndarray, schema: Schema, X: Any) -> Any:
    """Mark the rows whose hash is in `repeated`.

    A row's hash is the sum of the hashes of its cells in the design matrix.
    """
    counts = indicator_counts(schema)[: schema.n_columns]
    digests = X.full(0).astype(np.uint64)
    if len(numbers := np.flatnonzero(counts == 0)):
        columns = np.flatnonzero(np.repeat(counts == 0, counts.clip(1))).astype(np.uint64)
        values = X[:, numbers]
        cells = _fold(_fold((columns + 1) * SALT, _bits(values)), 0) * ~(values == 0)
        digests = (cells @ np.ones((len(numbers), 1), np.uint64))[:, 0]
    of_ones = hash_features(sparse.eye_array(design_width(schema), format="csr"))
    for feature in np.flatnonzero(counts).tolist():
        own = of_ones[design_column(schema, feature) :][: counts[feature]]
        digests = digests + take(np.pad(own, (0, 1)), slots_of(X[:, feature]))
    return find(repeated.view(np.int64), digests.astype(np.int64)) >= 0


def _fold(digest: Any, bits: Any) -> Any:
    digest = (digest ^ bits ^ bits >> 32) * MULTIPLIER
    return digest ^ digest >> 29


def _bits(values: Tensor) -> Any:
    """Compute the bit patterns of finite floats, since this ONNX opset has no bit cast."""
    exponent = (count_up_to(POWERS, abs(values)) - 1).clip(0, len(POWERS) - 1)
    # `exponent` is one below the IEEE exponent field. A normal number's leading 1 adds that one.
    digits = (abs(values) / take(POWERS, exponent) * 2.0**52).astype(np.uint64)
    return exponent.astype(np.uint64) * 2**52 + digits + (values < 0).astype(np.uint64) * 2**63
