"""The queries or the corpus of a first-stage run, as an id and a text a row."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from raytok.errors import InputError
from raytok.jobs.arrays import ids_as_text, without_nan
from raytok.jobs.inputs.names import Role

ID = Role(("_id", "id", "query_id", "qid", "doc_id", "docid", "pid"), is_id=True)
TEXT = Role(("text", "query", "document", "passage", "contents"))
TITLE = Role(("title",), required=False)
SCHEMA = pa.schema({"id": pa.large_string(), "text": pa.large_string()})


@dataclass(frozen=True)
class TextShape:
    """A title and its text are joined by a space."""

    flag: str
    id: Role
    text: Role

    @property
    def roles(self) -> list[Role]:
        return [self.id, self.text, TITLE]

    def require(self, table: pa.Table, source: object) -> None:
        if table.num_columns or len(table):
            for role in self.roles:
                role.require(table.column_names, source)

    def sources(self, wanted: Collection[str], schema: pa.Schema) -> list[str]:
        return [name for name in schema.names if any(role.reaches(name) for role in self.roles)]

    def changes_rows(self, schema: pa.Schema) -> bool:
        return False

    def __call__(self, table: pa.Table, first_row: int) -> Iterator[pa.Table]:
        missing = pa.chunked_array([pa.nulls(len(table))])
        names = [role.find(table.column_names) for role in self.roles]
        ids, texts, titles = (table[name] if name else missing for name in names)
        ids = pc.ascii_trim_whitespace(ids_as_text(ids, f"id in {self.flag}"))
        if ids.null_count:
            raise InputError(f"{self.flag} has a row without an id")
        try:
            texts, titles = (without_nan(c).cast(pa.large_string()) for c in (texts, titles))
        except pa.ArrowException as error:
            raise InputError(f"a text or title in {self.flag} is no text: {error}") from None
        titles = pc.if_else(pc.equal(pc.binary_length(titles), 0), None, titles)
        if titles.null_count < len(table):
            joined = pc.binary_join_element_wise(titles, texts, pa.scalar(" ", pa.large_string()))
            texts = pc.coalesce(joined, texts, titles)
        yield pa.table([ids, texts], schema=SCHEMA)
