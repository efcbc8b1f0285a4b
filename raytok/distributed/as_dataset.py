"""Takes a table in memory where a Dataset is expected."""

from typing import Any

import pyarrow as pa
import ray
from ray.data import Dataset

from raytok.distributed.start import start_ray
from raytok.errors import InputTypeError

BLOCK_BYTES = 8 << 20


def as_dataset(data: Any) -> Dataset:
    """A table keeps the order of its rows. Ray is started for it, if it does not run yet."""
    if isinstance(data, Dataset):
        return data
    table = _as_arrow(data)
    start_ray()
    rows = max(1, BLOCK_BYTES * len(table) // max(table.nbytes, 1))
    ds = ray.data.from_arrow([table[at : at + rows] for at in range(0, len(table), rows)] or table)
    ds.context.execution_options.preserve_order = True
    return ds


def _as_arrow(data: Any) -> pa.Table:
    library = type(data).__module__.partition(".")[0]
    if library == "datasets" and hasattr(data, "num_rows") and not isinstance(data, dict):
        return data.with_format("arrow")[:].replace_schema_metadata()  # heeds a shuffle or filter
    if library == "polars" and hasattr(data, "to_arrow"):
        return data.to_arrow()
    if library == "pandas" and data.ndim == 2:  # a named index is a column
        return pa.Table.from_pandas(
            data, preserve_index=any(data.index.names)
        ).replace_schema_metadata()
    if isinstance(data, pa.Table | pa.RecordBatch):
        return pa.table(data)
    raise InputTypeError(
        f"the input is a {type(data).__name__}; it must be a Ray Dataset, or a pandas, polars, "
        "Arrow or datasets table"
    )
