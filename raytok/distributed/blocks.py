"""What the stages share: reading and extending a batch, and noting how long that took."""

import json
import os
import socket
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from raytok.errors import InputError

TRACE_PREFIX = "_raytok_trace_"


def column_names(batch: Any) -> list[str]:
    return batch.column_names if isinstance(batch, pa.Table) else list(batch)


def require_column(names: list[str], name: str) -> None:
    if name not in names:
        raise InputError(f"there is no column {name!r}; the columns are {', '.join(names)}")


def read_column(batch: Any, name: str) -> Any:
    require_column(column_names(batch), name)
    return batch[name]


def refuse_overwrite(names: Iterable[str], added: Iterable[str]) -> None:
    if taken := set(added).intersection(names):
        raise InputError(
            f"the input has a column {min(taken)!r} already: rename it, or the new one"
        )


def extend(batch: Any, added: Mapping[str, pa.Array], dropped: Iterable[str]) -> pa.Table:
    """Return the batch as Arrow, whatever its format, so that the schema never depends on it."""
    refuse_overwrite(set(column_names(batch)).difference(dropped), added)
    kept = [name for name in column_names(batch) if name not in dropped]
    if not kept:
        return pa.table(added)
    if isinstance(batch, pa.Table):
        table = batch.select(kept)
    else:
        from ray.data.block import BlockAccessor

        rest = {name: batch[name] for name in kept} if isinstance(batch, dict) else batch[kept]
        table = BlockAccessor.for_block(BlockAccessor.batch_to_block(rest)).to_arrow()
    for name, column in added.items():
        table = table.append_column(name, column)
    return table


def trace(stage: str, rows: int, started: float, **facts: Any) -> dict[str, pa.Array]:
    """A column whose first row says when which actor worked on the batch. It travels with the
    rows, so work that a fault throws away is never counted."""
    actor = f"{socket.gethostname()}:{os.getpid()}"
    span = {"stage": stage, "actor": actor, "start": started, "end": time.time(), "rows": rows}
    places = pa.array(np.zeros(rows, np.int8), mask=np.arange(rows) > 0)
    return {TRACE_PREFIX + stage: pa.array([json.dumps(span | facts)]).take(places)}


def take_traces(table: pa.Table) -> tuple[pa.Table, list[dict[str, Any]]]:
    names = [name for name in table.column_names if name.startswith(TRACE_PREFIX)]
    spans = [json.loads(text) for name in names for text in table[name].drop_null().to_pylist()]
    return table.drop_columns(names), spans
