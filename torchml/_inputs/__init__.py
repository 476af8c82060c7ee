"""Check the inputs that users pass, and convert them to arrays."""

from torchml._core import Features
from torchml._inputs.alignment import check_aligned
from torchml._inputs.arguments import (
    check_coverage,
    check_flag,
    check_integer,
    check_levels,
    check_option,
    check_real,
    draw_seed,
    rows_in_share,
)
from torchml._inputs.arrays import MAX_ROWS, check_row_count, is_dask
from torchml._inputs.schema import Encoded, Feature, Schema
from torchml._inputs.targets import Target, as_numbers, check_sample_weight, check_targets

__all__ = [
    "MAX_ROWS",
    "Encoded",
    "Feature",
    "Features",
    "Schema",
    "Target",
    "as_numbers",
    "check_aligned",
    "check_coverage",
    "check_flag",
    "check_integer",
    "check_levels",
    "check_option",
    "check_real",
    "check_row_count",
    "check_sample_weight",
    "check_targets",
    "draw_seed",
    "is_dask",
    "rows_in_share",
]
