"""A job's input, whatever its shape, as tables with one pair (or one text) a row."""

import contextlib
import functools
import json
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raytok.distributed.top_k import QUERY_ID_COLUMNS
from raytok.errors import InputError
from raytok.jobs.inputs.candidates import INPUT_ROW, explode, is_list
from raytok.jobs.inputs.files import InputFile, find_files
from raytok.jobs.inputs.first_stage import join_run
from raytok.jobs.inputs.names import Role
from raytok.jobs.inputs.tables import read_tables
from raytok.jobs.job_options import InputOptions
from raytok.jobs.location import Location
from raytok.tokenizing.columns import is_text_type

TOKENS_KEY = b"raytok.tokens"  # in the schema of what `tokenize` wrote: how the ids were made
QUERY = Role(("query",), "--query-column")
DOCUMENT = Role(("document", "documents", "candidates"), "--document-column")
TEXT = Role(("text",), "--text-column")
QUERY_ID = Role(QUERY_ID_COLUMNS, "--query-id-column", required=False)
DOCUMENT_ID = Role(
    ("doc_id", "document_id", "docid", "pid", "corpus_id", "doc_ids", "document_ids"),
    "--document-id-column",
    required=False,
)


@dataclass(frozen=True)
class Columns:
    text: str | None  # the query, or the only text
    pair: str | None
    query_id: str | None
    document_id: str | None

    @property
    def texts(self) -> list[str]:
        return [name for name in (self.text, self.pair) if name]


@dataclass(frozen=True)
class Pairs:
    files: list[InputFile]
    tables: Callable[[], Iterator[pa.Table]]
    direct: bool  # whether the files are Parquet pairs already, and need no staging
    names: list[str]  # of the first table's columns
    columns: Columns
    tokens: dict[str, Any] | None  # what `tokenize` recorded, if it wrote the files


def open_pairs(path: str | None, options: InputOptions, output: Location) -> Pairs:
    """Find the files and look at their start, so that a wrong path or column fails at once."""
    if (path is None) == (options.run is None):
        raise InputError("name either an input or --queries, --corpus and --run")
    if path is None:
        assert options.queries and options.corpus and options.run
        texts = [
            find_files(p, options.input_format, output) for p in (options.queries, options.corpus)
        ]
        run = find_files(options.run, "run", output)
        joined = functools.partial(join_run, texts[0], texts[1], run, options)
        columns = Columns("query", "document", "query_id", "doc_id")
        return Pairs(
            [*texts[0], *texts[1], *run], joined, False, _first(joined()).names, columns, None
        )

    files = find_files(path, options.input_format, output)
    schemas = [_first(read_tables(f, (), options)) for f in files if f.format == "parquet"]
    records = {(schema.metadata or {}).get(TOKENS_KEY) for schema in schemas}
    if len(records) > 1 or (any(records) and len(schemas) < len(files)):
        raise InputError(f"{path} mixes files that were tokenized differently, or not at all")
    tokens = next((json.loads(record) for record in records if record), None)
    roles = _roles(options, tokens)
    direct = len(schemas) == len(files)
    spellings = set()
    for file, schema in zip(files, schemas, strict=True) if direct else ():
        spellings.add(columns := _columns(roles, [*schema.names, *file.partitions], file))
        direct &= not (columns.pair and is_list(schema.field(columns.pair).type))
    direct &= len(spellings) == 1
    tables = functools.partial(_read_pairs, files, roles, options)
    names = _first(tables()).names
    found = _columns(_exploded(roles) if INPUT_ROW in names else roles, names, files[0])
    return Pairs(files, tables, direct, names, found, tokens)


def check_types(schema: pa.Schema, columns: Columns) -> None:
    for name in columns.texts:
        if not is_text_type(schema.field(name).type):
            raise InputError(f"the column {name!r} is {schema.field(name).type}; it must be text")


def _first(tables: Iterator[pa.Table]) -> pa.Schema:
    assert isinstance(tables, Generator)
    with contextlib.closing(tables):
        return next(tables).schema


def _roles(options: InputOptions, tokens: dict[str, Any] | None) -> list[Role]:
    """In the order of Columns. A role without names is not played."""
    ids = [QUERY_ID.named(options.query_id_column), DOCUMENT_ID.named(options.document_id_column)]
    if tokens:  # its texts may have been dropped
        texts, recorded = tokens["columns"][:2], tokens["columns"][2:]
        ids = [r if r.required or not n else r.named(n) for r, n in zip(ids, recorded, strict=True)]
        return [*(Role((name,) if name else (), required=False) for name in texts), *ids]
    if options.text_column:
        return [TEXT.named(options.text_column), Role((), required=False), *ids]
    return [QUERY.named(options.query_column), DOCUMENT.named(options.document_column), *ids]


def _exploded(roles: list[Role]) -> list[Role]:
    """The roles once lists of candidates have become the columns `document` and `doc_id`."""
    query, document, query_id, document_id = roles
    return [
        query,
        Role(("document", *document.names), required=document.required),
        Role((*query_id.names, INPUT_ROW)),
        Role(("doc_id", *document_id.names), document_id.flag, required=False),
    ]


def _columns(roles: list[Role], names: list[str], source: object) -> Columns:
    return Columns(*(role.require(names, source) for role in roles))


def _read_pairs(
    files: list[InputFile], roles: list[Role], options: InputOptions
) -> Iterator[pa.Table]:
    rows = 0
    spellings: dict[str, str] = {}
    for file in files:
        for table in read_tables(file, roles, options):
            columns = _columns(roles, table.column_names, file)
            # Every file's columns are named as in the first that has them.
            found = ((role, name) for role, name in vars(columns).items() if name)
            table = table.rename_columns(
                {name: spellings.setdefault(role, name) for role, name in found}
            )
            columns = _columns(roles, table.column_names, file)
            if columns.pair and is_list(table[columns.pair].type):
                yield from explode(table, columns.pair, columns.document_id, rows)
            elif len(table) or not rows:
                yield table
            rows += len(table)
