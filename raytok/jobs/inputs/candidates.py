"""Rows of a query with lists of candidates, made into a row for each pair."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok.distributed.blocks import refuse_overwrite
from raytok.errors import InputError
from raytok.jobs.arrays import is_list, list_lengths, make_lists
from raytok.jobs.columns import CANDIDATE, INPUT_ROW
from raytok.jobs.inputs.names import Role
from raytok.tokenizing.columns import is_text_type
from raytok.tokenizing.token_rows import fill_budget, spans

TEXT_FIELD = Role(
    ("document", "text", "contents", "passage_text", "doc.contents", "doc.text"),
    "--document-column LIST.FIELD",
)
ID_FIELD = Role(("doc_id", "id", "_id", "docid", "pid"), required=False)
PAIRS_AT_ONCE = 16_384  # each repeats its row's other columns


def open_objects(objects: pa.Array, roles: list[Role], prefix: str = "") -> dict[str, pa.Array]:
    """A struct's fields by their dotted paths. Inner structs open only if a role leads there."""
    fields: dict[str, pa.Array] = {}
    for name, values in zip(objects.type.names, objects.flatten(), strict=True):
        if pa.types.is_struct(values.type) and any(role.reaches(prefix + name) for role in roles):
            fields |= open_objects(values, roles, f"{prefix}{name}.")
        else:
            fields[prefix + name] = values
    return fields


def zip_lists(lists: dict[str, pa.Array], name: str) -> pa.Array:
    """Lists side by side, as datasets stores a list of objects, back to that."""
    lengths = {field: list_lengths(values) for field, values in lists.items()}
    counts = np.max(list(lengths.values()), axis=0)
    items = []
    for field, values in lists.items():
        missing = values.is_null().to_numpy(zero_copy_only=False)
        if ((lengths[field] != counts) & ~missing).any():
            raise InputError(f"the lists in the column {name!r} differ in length within a row")
        starts = np.cumsum(lengths[field]) - lengths[field]
        items.append(
            values.flatten().take(pa.array(spans(starts, counts), mask=np.repeat(missing, counts)))
        )
    return make_lists(pa.StructArray.from_arrays(items, list(lists)), counts, None)


def candidate_counts(column: pa.ChunkedArray) -> np.ndarray:
    return list_lengths(column) if is_list(column.type) else np.ones(len(column), np.int32)


def join_candidates(table: pa.Table, columns: list[tuple[str, Role]]) -> pa.Array:
    """Each row's texts from several columns, in one list. The role finds a text in an object."""
    texts, owners = [], []
    for name, text_field in columns:
        values = table[name].combine_chunks()
        values = values.flatten() if is_list(values.type) else values
        if pa.types.is_struct(values.type):
            fields = open_objects(values, [text_field])
            values = fields[text_field.require(list(fields), f"an object in {name!r}") or ""]
        if not is_text_type(values.type):
            raise InputError(f"the column {name!r} is {table[name].type}; it must hold text")
        texts.append(values.cast(pa.large_string()))
        owners.append(np.repeat(np.arange(len(table)), candidate_counts(table[name])))
    rows = np.concatenate(owners)
    items = pa.concat_arrays(texts).take(np.argsort(rows, kind="stable"))
    return make_lists(items, np.bincount(rows, minlength=len(table)), None)


def explode(
    table: pa.Table, documents: str, ids: str | None, fields: list[Role], first_row: int
) -> Iterator[pa.Table]:
    """Yield at least one table. A row without candidates stays, with a null document.

    The candidates are texts, with their ids in a list beside them; or objects, in which `fields`
    find the text and the id.
    """
    counts = list_lengths(table[documents])
    for run in list(fill_budget(counts + 1, PAIRS_AT_ONCE, False)) or [slice(0, 0)]:
        yield _explode(table[run], documents, ids, fields, first_row + run.start)


def _explode(
    table: pa.Table, documents: str, ids: str | None, fields: list[Role], first_row: int
) -> pa.Table:
    lists, counts = {"document": documents}, list_lengths(table[documents])
    if ids and is_list(table[ids].type):
        lists["doc_id"] = ids
        id_counts = list_lengths(table[ids])
        if (id_counts != counts).any():
            row = (id_counts != counts).argmax()
            raise InputError(f"a row has {counts[row]} {documents!r} but {id_counts[row]} {ids!r}")
    kept = np.maximum(counts, 1)
    owners, absent = np.repeat(np.arange(len(table)), kept), np.repeat(counts == 0, kept)
    places = pa.array(spans(np.cumsum(counts) - counts, kept), mask=absent)
    added = {name: pc.list_flatten(table[source]).take(places) for name, source in lists.items()}
    if pa.types.is_struct(added["document"].type):
        opened = open_objects(added.pop("document").combine_chunks(), fields)
        text, id = (role.require(list(opened), f"an object in {documents!r}") for role in fields)
        renamed = {text: "document", None if added else id: "doc_id"}
        added |= {renamed.get(name, name): values for name, values in opened.items()}
    added[INPUT_ROW] = pa.array(owners + first_row)
    added[CANDIDATE] = pa.array(spans(np.zeros_like(kept), kept), pa.int32(), mask=absent)
    rest = table.drop_columns(list(lists.values()))
    refuse_overwrite(rest.column_names, added)
    return pa.table(dict(zip(rest.column_names, rest.take(owners).columns, strict=True)) | added)
