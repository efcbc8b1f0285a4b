"""Makes one pair (or one text) a row of a table, whatever its shape."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raytok.distributed.top_k import QUERY_ID_COLUMNS
from raytok.errors import InputError
from raytok.jobs.arrays import is_list
from raytok.jobs.columns import INPUT_ROW, Columns
from raytok.jobs.inputs import candidates
from raytok.jobs.inputs.names import Role
from raytok.jobs.job_options import InputOptions

QUERY = Role(("query", "query.text"), "--query-column")
DOCUMENT = Role(
    ("document", "documents", "candidates", "passages", "document.text"), "--document-column"
)
TEXT = Role(("text",), "--text-column")
QUERY_ID = Role(
    (*QUERY_ID_COLUMNS, "query.query_id", "query.qid", "query.id"),
    "--query-id-column",
    required=False,
    is_id=True,
)
DOCUMENT_ID = Role(
    (
        "doc_id",
        "document_id",
        "docid",
        "pid",
        "corpus_id",
        "doc_ids",
        "document_ids",
        "document.id",
    ),
    "--document-id-column",
    required=False,
    is_id=True,
)
UNPLAYED = Role((), required=False)


@dataclass(frozen=True)
class PairShape:
    """Which columns hold the pairs. `fitted` adds what the first file says about the others."""

    text: Role
    documents: tuple[Role, ...]
    query_id: Role
    document_id: Role
    spellings: tuple[str | None, ...] = ()  # of each role's column in the first file
    lists: tuple[bool, ...] = ()  # whether each document column holds lists there

    @classmethod
    def of(cls, options: InputOptions, tokens: dict[str, Any] | None) -> "PairShape":
        """`tokens` is what `tokenize` recorded, if it wrote the input."""
        query_id = QUERY_ID.named(options.query_id_column)
        document_id = DOCUMENT_ID.named(options.document_id_column)
        if tokens:  # its texts may have been dropped
            text, pair = (Role((n,) if n else (), required=False) for n in tokens["columns"][:2])
            query_id = QUERY_ID.named(options.query_id_column or tokens["columns"][2])
            document_id = DOCUMENT_ID.named(options.document_id_column or tokens["columns"][3])
            return cls(text, (pair,), query_id, document_id)
        if options.text_column:
            return cls(TEXT.named(options.text_column), (UNPLAYED,), query_id, document_id)
        documents = tuple(map(DOCUMENT.named, options.document_columns)) or (DOCUMENT,)
        return cls(QUERY.named(options.query_column), documents, query_id, document_id)

    @property
    def roles(self) -> list[Role]:
        return [self.text, *self.documents, self.query_id, self.document_id]

    @property
    def explodes(self) -> bool:
        return any(self.lists) or len(self.documents) > 1

    def fitted(self, first: pa.Table, source: object) -> "PairShape":
        self.require(first, source)
        table, found = self._open(first)
        lists = tuple(bool(name) and is_list(table[name].type) for name in found[1:-2])
        return dataclasses.replace(self, spellings=tuple(found), lists=lists)

    def require(self, table: pa.Table, source: object) -> None:
        if table.num_columns or len(table):  # an empty JSON file names no columns
            table = self._open_structs(table)
            for role in self.roles:
                if not self._find(role, table):
                    role.require(table.column_names, source)

    def columns(self, names: list[str]) -> Columns:
        """Among the columns of the pairs."""
        text, document, query_id, document_id = self.roles[0], self.roles[1], *self.roles[-2:]
        if INPUT_ROW in names:  # lists of candidates have become these columns
            document = Role(("document", *document.names))
            query_id = Role((*query_id.names, INPUT_ROW))
            document_id = Role(("doc_id", *document_id.names))
        return Columns(*(role.find(names) for role in (text, document, query_id, document_id)))

    def sources(self, wanted: Collection[str], schema: pa.Schema) -> list[str]:
        """The columns of a file that the `wanted` columns of its pairs come from."""
        roles = self.roles
        if not self.explodes:
            named = zip(roles, self.spellings, strict=True)
            roles = [role for role, name in named if name is None or name in wanted]
        return [n for n in schema.names if n in wanted or any(role.reaches(n) for role in roles)]

    def changes_rows(self, schema: pa.Schema) -> bool:
        nested = (field.name for field in schema if field.type.num_fields)
        return self.explodes or any(self.documents[0].reaches(name) for name in nested)

    def document_columns(self, table: pa.Table) -> dict[str, pa.ChunkedArray]:
        table, found = self._open(table)
        return {name: table[name] for name in found[1:-2] if name}

    def __call__(self, table: pa.Table, first_row: int) -> Iterator[pa.Table]:
        """Yield at least one table."""
        table, found = self._open(table)
        documents, ids = [name for name in found[1:-2] if name], found[-1]
        fields = [
            candidates.TEXT_FIELD.named(role.path_inside(name))
            for role, name in zip(self.documents, documents, strict=False)
        ]
        if len(documents) > 1:
            joined = candidates.join_candidates(table, list(zip(documents, fields, strict=True)))
            table = table.select([found[0]]).append_column("document", joined)
            yield from candidates.explode(table, "document", None, [], first_row)
        elif documents and is_list(table[documents[0]].type):
            id_field = candidates.ID_FIELD.named(self.document_id.path_inside(documents[0]))
            ids = None if ids == documents[0] else ids
            yield from candidates.explode(table, documents[0], ids, [*fields, id_field], first_row)
        else:
            yield table

    def _open(self, table: pa.Table) -> tuple[pa.Table, list[str | None]]:
        """The table with each role's column spelled as in the first file; and those names."""
        table = self._open_structs(table)
        found: list[str | None] = []
        for place, role in enumerate(self.roles):
            name = self._find(role, table)
            spelling = (self.spellings[place] if self.spellings else None) or name
            if name is None and role.required:  # none of these JSON lines has the key
                name = spelling = spelling or role.names[0]
                if name not in table.column_names:
                    table = table.append_column(name, pa.nulls(len(table), pa.string()))
            if name and name != spelling:
                if spelling in table.column_names:
                    raise InputError(f"the columns {name!r} and {spelling!r} play the same role")
                table = table.rename_columns({name: spelling})
            found.append(name and spelling)
        for name, holds_lists in zip(found[1:], self.lists, strict=False):
            is_empty = holds_lists and table[name].null_count == len(table)
            if is_empty and not is_list(table[name].type):
                lists = pa.nulls(len(table), pa.list_(pa.null()))
                table = table.set_column(table.column_names.index(name), name, lists)
        return table, found

    def _find(self, role: Role, table: pa.Table) -> str | None:
        """The role's column, or the list of objects that its dotted path leads into."""
        if name := role.find(table.column_names):
            return name
        lists = (field.name for field in table.schema if is_list(field.type))
        return next((name for name in lists if role.path_inside(name)), None)

    def _open_structs(self, table: pa.Table) -> pa.Table:
        for field in table.schema:
            if pa.types.is_struct(field.type) and any(r.reaches(field.name) for r in self.roles):
                objects, prefix = table[field.name].combine_chunks(), f"{field.name}."
                opened = candidates.open_objects(objects, self.roles, prefix)
                lists = {n.removeprefix(prefix): v for n, v in opened.items() if is_list(v.type)}
                if self._holds_candidates(field.name, list(opened), list(lists)):
                    opened = {n: v for n, v in opened.items() if not is_list(v.type)}
                    opened[field.name] = candidates.zip_lists(lists, field.name)
                place = table.column_names.index(field.name)
                table = table.remove_column(place)
                for name, values in reversed(opened.items()):
                    table = table.add_column(place, name, values)
        return table

    def _holds_candidates(self, struct: str, paths: list[str], lists: list[str]) -> bool:
        """Whether a document's role leads to the struct's lists, not to a single text in it."""
        roles = [role for role in self.documents if role.reaches(struct)]
        single = [path for path in paths if path.removeprefix(f"{struct}.") not in lists]
        return bool(lists) and any(not role.find(single) for role in roles)
