"""`raytok.rerank` and its siblings: they take the tables and shapes that users have."""

import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from ray.data import Dataset

from raytok.distributed import datasets
from raytok.distributed.as_dataset import as_dataset
from raytok.distributed.top_k import QUERY_ID_COLUMNS
from raytok.jobs.columns import CANDIDATE, INPUT_ROW
from raytok.jobs.inputs.pairs import PairShape
from raytok.jobs.job_options import InputOptions
from raytok.options import DEFAULT_MODEL
from raytok.tokenizing.columns import is_text_type
from raytok.tokenizing.fitting import Model


def rerank(
    ds: Any,
    model: Model = DEFAULT_MODEL,
    top_k: int | None = None,
    *,
    query_column: str | None = None,
    document_column: str | None = None,
    **arguments: Any,
) -> Dataset:
    """Add `score`; with `top_k`, keep each query's best rows and add `rank`.

    Columns are found as the command finds them, and a list of candidates becomes a row for each,
    with `document`. Further arguments are those of `raytok.distributed.datasets.rerank`.
    """
    ds, query, document = as_dataset(ds), query_column or "query", document_column or "document"
    if not arguments.get("tokenized"):
        ds = _as_pairs(ds, InputOptions(query_column, document_column), query, document)
    return datasets.rerank(
        ds, model, top_k, query_column=query, document_column=document, **arguments
    )


def _as_pairs(ds: Dataset, options: InputOptions, query: str, document: str) -> Dataset:
    """With the texts in columns of these two names."""
    schema = ds.schema(fetch_if_missing=False)
    kinds = dict(zip(schema.names, schema.types, strict=True)) if schema else {}
    if all(
        isinstance(kinds.get(n), pa.DataType) and is_text_type(kinds[n]) for n in (query, document)
    ):
        return ds
    shape = PairShape.of(options, None)
    return ds.map_batches(
        functools.partial(_pairs_of, shape, query, document),
        batch_format="pyarrow",
        batch_size=None,
    )


def _pairs_of(shape: PairShape, query: str, document: str, table: pa.Table) -> Iterator[pa.Table]:
    shape.require(table, "the input")
    for pairs in shape(table, 0):
        found = shape.columns(pairs.column_names)
        names = {found.text: query, found.pair: document}
        if found.query_id and "." in found.query_id:  # from inside the query's object
            names[found.query_id] = QUERY_ID_COLUMNS[0]
        # A block does not know its place in the Dataset, so it cannot number its rows.
        numbers = [INPUT_ROW] if CANDIDATE in pairs.column_names else []
        yield pairs.drop_columns(
            [n for n in numbers if n not in table.column_names]
        ).rename_columns(names)
