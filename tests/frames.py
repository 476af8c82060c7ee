"""The same pandas frame in every library and backing."""

import pandas as pd
import polars as pl
import pyarrow as pa

LIBRARIES = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype(object),
    "pandas-arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.table,
    "arrow-from-polars": lambda frame: pa.table(pl.from_pandas(frame)),
    "batch": lambda frame: pa.record_batch(
        [column.combine_chunks() for column in pa.table(frame).columns], list(frame.columns)
    ),
}
