"""The columns that a job adds, and those of the input that it gives a meaning to."""

from dataclasses import dataclass

import pyarrow as pa

ROW = "raytok_row"
ERROR = "raytok_error"
INPUT_ROW, CANDIDATE = "raytok_input_row", "raytok_candidate"
INPUT_NUMBER = "row"  # of a chunk's text. It repeats ROW, which a later job renames
TOKEN_COLUMNS = {"input_ids": pa.list_(pa.int32()), "pair_start": pa.int32()}
TOKENS_KEY = b"raytok.tokens"  # in the schema of what `tokenize` wrote: how the ids were made


@dataclass(frozen=True)
class Columns:
    text: str | None  # the query, or the only text
    pair: str | None
    query_id: str | None
    document_id: str | None

    @property
    def texts(self) -> list[str]:
        return [name for name in (self.text, self.pair) if name]

    @property
    def ids(self) -> list[str]:
        return [name for name in (self.query_id, self.document_id) if name]

    @property
    def query_key(self) -> str | None:
        """What tells queries apart."""
        return self.query_id or self.text
