"""Joins a first-stage run with its queries and corpus, through SQLite on local disk."""

import contextlib
import dataclasses
import sqlite3
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from raytok.errors import InputError, JobError
from raytok.jobs.inputs.files import InputFile
from raytok.jobs.inputs.names import Role
from raytok.jobs.inputs.records import in_groups
from raytok.jobs.inputs.tables import read_tables
from raytok.jobs.job_options import InputOptions

ERROR = "raytok_error"
ID = Role(("_id", "id", "query_id", "qid", "doc_id", "docid", "pid"))
TEXT = Role(("text", "query", "document", "passage", "contents"))
TITLE = Role(("title",), required=False)
SCHEMA = pa.schema(
    {
        "query_id": pa.string(),
        "doc_id": pa.string(),
        "first_stage_rank": pa.int64(),
        "first_stage_score": pa.float64(),
        "query": pa.string(),
        "document": pa.string(),
        ERROR: pa.string(),
    }
)
RunLine = tuple[bytes, bytes, int, float | None]


def join_run(
    queries: list[InputFile], corpus: list[InputFile], run: list[InputFile], options: InputOptions
) -> Iterator[pa.Table]:
    """Yield an empty table once each file's start looks right, then the run's lines."""
    options = dataclasses.replace(options, columns=None)
    for file in (queries[0], corpus[0]):
        next(_read_texts(file, options), None)
    next(_read_run(run[0], options.encoding), None)
    yield SCHEMA.empty_table()
    try:
        # Without a name, the database is a temporary file that not even a kill leaves behind.
        with contextlib.closing(sqlite3.connect("")) as database:
            database.execute("PRAGMA journal_mode = OFF")
            _load(database, "queries", queries, options)
            _load(database, "corpus", corpus, options)
            pairs = (
                _look_up(database, line) for f in run for line in _read_run(f, options.encoding)
            )
            for rows in in_groups((row, len(row[4] or b"") + len(row[5] or b"")) for row in pairs):
                columns = zip(*rows, strict=True) if rows else [()] * len(SCHEMA)
                yield pa.table(list(map(_array, columns, SCHEMA.types)), schema=SCHEMA)
    except sqlite3.Error as error:
        raise JobError(f"the join needs room for the corpus in $TMPDIR: {error}") from error


def _array(values: tuple[object, ...], kind: pa.DataType) -> pa.Array:
    """Texts are bytes here, so that an invalid one spoils its own row alone."""
    return (
        pa.array(values, pa.binary()).view(kind) if kind == pa.string() else pa.array(values, kind)
    )


def _read_texts(file: InputFile, options: InputOptions) -> Iterator[tuple[bytes, bytes | None]]:
    for table in read_tables(file, (ID, TEXT, TITLE), options, fallback=("id", "text")):
        ids, texts, titles = (
            table[name].cast(pa.large_string()).cast(pa.large_binary()) if name else None
            for name in (role.find(table.column_names) for role in (ID, TEXT, TITLE))
        )
        assert ids is not None and texts is not None
        if titles is not None:
            titles = pc.if_else(pc.equal(pc.binary_length(titles), 0), None, titles)
            joined = pc.binary_join_element_wise(titles, texts, pa.scalar(b" ", pa.large_binary()))
            texts = pc.coalesce(joined, texts, titles)
        if ids.null_count:
            raise InputError(f"{file} has a row without an id")
        yield from zip(map(bytes.strip, ids.to_pylist()), texts.to_pylist(), strict=True)


def _load(
    database: sqlite3.Connection, name: str, files: list[InputFile], options: InputOptions
) -> None:
    database.execute(f"CREATE TABLE {name} (id BLOB, text BLOB)")
    for file in files:
        database.executemany(f"INSERT INTO {name} VALUES (?, ?)", _read_texts(file, options))
    database.execute(f"CREATE INDEX {name}_ids ON {name} (id)")
    repeated = f"SELECT id FROM {name} GROUP BY id HAVING count(*) > 1"
    clashes = (
        f"SELECT id FROM {name} WHERE id IN ({repeated}) GROUP BY id HAVING min(text) < max(text)"
    )
    for (id,) in database.execute(clashes):
        raise InputError(
            f"--{name} gives the id {id.decode(errors='replace')!r} two different texts"
        )


def _read_run(file: InputFile, encoding: str) -> Iterator[RunLine]:
    with file.text(encoding) as lines:
        for number, line in enumerate(lines, 1):
            cells = line.encode(errors="surrogatepass").split()
            try:
                if len(cells) == 6:
                    yield cells[0], cells[2], int(cells[3]), float(cells[4])
                elif len(cells) == 3:
                    yield cells[0], cells[1], int(cells[2]), None
                elif cells:
                    raise ValueError
            except ValueError:
                raise InputError(
                    f"{file}, line {number}: {line.strip()!r:.80} is neither TREC's "
                    "'query Q0 document rank score tag' nor MS MARCO's 'query document rank'"
                ) from None


def _look_up(database: sqlite3.Connection, line: RunLine) -> tuple:
    query = database.execute("SELECT text FROM queries WHERE id = ?", line[:1]).fetchone()
    document = database.execute("SELECT text FROM corpus WHERE id = ?", line[1:2]).fetchone()
    error = None
    if not query or not document:
        error = (
            b"its doc_id is not in the corpus" if query else b"its query_id is not in the queries"
        )
    return *line, query and query[0], document and document[0], error
