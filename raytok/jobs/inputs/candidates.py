"""Rows of a query with a list of candidates, made into a row for each pair."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok.distributed.blocks import refuse_overwrite
from raytok.errors import InputError
from raytok.jobs.inputs.names import Role
from raytok.tokenizing.pairs import fill_budget, spans

INPUT_ROW, CANDIDATE = "raytok_input_row", "raytok_candidate"
TEXT_FIELD = Role(("document", "text"))
ID_FIELD = Role(("doc_id", "id", "_id"), required=False)
PAIRS_AT_ONCE = 16_384  # each repeats its row's other columns


def is_list(kind: pa.DataType) -> bool:
    return (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def explode(table: pa.Table, documents: str, ids: str | None, first_row: int) -> Iterator[pa.Table]:
    """Yield at least one table. A row without candidates stays, with a null document.

    The candidates are texts, with their ids in a list beside them, or objects.
    """
    counts = pc.list_value_length(table[documents]).fill_null(0).to_numpy()
    for run in list(fill_budget(counts + 1, PAIRS_AT_ONCE, False)) or [slice(0, 0)]:
        yield _explode(table[run], documents, ids, counts[run], first_row + run.start)


def _explode(
    table: pa.Table, documents: str, ids: str | None, counts: np.ndarray, first_row: int
) -> pa.Table:
    lists = {"document": documents}
    if ids and is_list(table[ids].type):
        lists["doc_id"] = ids
        id_counts = pc.list_value_length(table[ids]).fill_null(0).to_numpy()
        for row in np.flatnonzero(id_counts != counts):
            raise InputError(
                f"row {first_row + row} has {counts[row]} {documents!r} "
                f"but {id_counts[row]} {ids!r}"
            )
    kept = np.maximum(counts, 1)
    owners, absent = np.repeat(np.arange(len(table)), kept), np.repeat(counts == 0, kept)
    places = pa.array(spans(np.cumsum(counts) - counts, kept), mask=absent)
    added = {name: pc.list_flatten(table[source]).take(places) for name, source in lists.items()}
    if pa.types.is_struct(added["document"].type):
        objects = added.pop("document")
        names = [field.name for field in objects.type]
        text = TEXT_FIELD.require(names, f"an object in {documents!r}")
        renamed = {text: "document", None if added else ID_FIELD.find(names): "doc_id"}
        added |= {renamed.get(n, n): v for n, v in zip(names, objects.flatten(), strict=True)}
    added[INPUT_ROW] = pa.array(owners + first_row)
    added[CANDIDATE] = pa.array(spans(np.zeros_like(kept), kept), pa.int32(), mask=absent)
    rest = table.drop_columns(list(lists.values()))
    refuse_overwrite(rest.column_names, added)
    return pa.table(dict(zip(rest.column_names, rest.take(owners).columns, strict=True)) | added)
