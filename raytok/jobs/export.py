"""The second pass, which can be repeated: ranks the scored parts, and writes the chosen format."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import ray

from raytok.distributed.start import start_ray
from raytok.distributed.top_k import Ranking
from raytok.errors import InputError
from raytok.jobs.folder import EXPORTS, Folder
from raytok.jobs.inputs.pairs import Columns
from raytok.jobs.ledger import Ledger, write_part
from raytok.jobs.source import ROW

TABLE_BYTES = 128 << 20  # ranked in one piece; more is shuffled through Ray


def check_trec_ids(tables: Iterable[pa.Table], columns: Columns) -> None:
    """A run's fields are split at white space. Better to learn that before the scoring."""
    for table in tables:
        for name in (columns.query_id, columns.document_id):
            ids = table[name].cast(pa.string())
            unfit = pc.match_substring_regex(ids, r"^$|[\pZ\pC]")
            if name == columns.document_id and columns.pair:  # a query may have no candidates
                unfit = pc.and_(unfit.fill_null(True), table[columns.pair].is_valid())
            for row in table.filter(unfit.fill_null(True))[:1].to_pylist():
                raise InputError(
                    f"row {row[ROW]}: a TREC run cannot hold the {name} {row[name]!r:.60}"
                )


def ranked_tables(
    ledger: Ledger, schema: pa.Schema, ranking: Ranking, address: str | None
) -> Iterator[pa.Table]:
    """Yield at least one table; each query's rows are in one of them."""
    kept, size, rows = [schema.empty_table()], 0, 0
    for table in _gather(ledger.tables()):
        kept.append(ranking.survivors(table))
        size, rows = size + kept[-1].nbytes, rows + len(table)
        if size > TABLE_BYTES and rows < ledger.rows:
            break
    else:
        yield ranking.rank(pa.concat_tables(kept))
        return
    del kept
    start_ray(address)
    buckets = math.ceil(size * ledger.rows / rows / TABLE_BYTES)
    paths = [part.path for part in ledger.files()]
    scored = ray.data.read_parquet(paths, filesystem=ledger.parts.filesystem, partitioning=None)
    yield from ranking.apply(scored, buckets).iter_batches(batch_size=None, batch_format="pyarrow")


def _gather(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Join small parts, since sorting many small tables is slow."""
    waiting, size = [], 0
    for table in tables:
        waiting.append(table)
        size += table.nbytes
        if size > TABLE_BYTES // 8:
            yield pa.concat_tables(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def write_parquet(folder: Folder, tables: Iterable[pa.Table]) -> None:
    for number, table in enumerate(tables):
        with folder.writing(folder.root / f"{folder.prefix}{number:07}.parquet") as file:
            write_part(file, table)


def write_jsonl(folder: Folder, tables: Iterable[pa.Table]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode

    def line(row: dict[str, Any]) -> str:
        try:
            return encode(row)
        except ValueError:  # JSON has no NaN or infinity
            return encode(json.loads(json.dumps(row, default=str), parse_constant=lambda _: None))

    _write_lines(folder, "jsonl", ([line(row) for row in b.to_pylist()] for b in _batches(tables)))


def write_trec(
    folder: Folder, tables: Iterable[pa.Table], columns: Columns, ranking: Ranking
) -> None:
    """A row without a score has no place in a run; the report lists it."""
    names = [columns.query_id, columns.document_id, ranking.rank_column, ranking.score_column]
    batches = _batches(table.select(names).drop_null() for table in tables)
    rows = (
        zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches
    )
    lines = (
        [f"{q} Q0 {d} {rank} {score:.9g} raytok" for q, d, rank, score in part] for part in rows
    )
    _write_lines(folder, "trec", lines)


def _batches(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    return (batch for table in tables for batch in table.to_batches(4096) if len(batch))


def _write_lines(folder: Folder, output_format: str, groups: Iterable[list[str]]) -> None:
    with folder.writing(folder.root / EXPORTS[output_format]) as file:
        for lines in groups:
            file.write(("\n".join(lines) + "\n").encode())
