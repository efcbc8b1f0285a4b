"""The options that only a job over files has. docs/commands.md describes each."""

import codecs
from dataclasses import dataclass

from raytok.checks import choice, whole_number
from raytok.errors import InputError

INPUT_FORMATS = ("parquet", "jsonl", "csv", "tsv")
OUTPUT_FORMATS = ("parquet", "jsonl", "trec")
QUOTINGS = ("auto", "csv", "none")


@dataclass(frozen=True)
class InputOptions:
    query_column: str | None = None
    document_column: str | None = None
    text_column: str | None = None  # `tokenize` alone: single texts, not pairs
    query_id_column: str | None = None
    document_id_column: str | None = None
    input_format: str | None = None
    delimiter: str | None = None
    quoting: str = "auto"
    encoding: str = "utf-8-sig"
    columns: str | None = None  # names for a file without a header, separated by commas
    queries: str | None = None
    corpus: str | None = None
    run: str | None = None

    def __post_init__(self) -> None:
        choice("input_format", self.input_format or "csv", INPUT_FORMATS)
        choice("quoting", self.quoting, QUOTINGS)
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"--delimiter is {self.delimiter!r}; it must be one character")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise InputError(
                f"--encoding is {self.encoding!r}, which is no known encoding"
            ) from None
        if 0 < sum(part is not None for part in (self.queries, self.corpus, self.run)) < 3:
            raise InputError("--queries, --corpus and --run go together")


@dataclass(frozen=True)
class OutputOptions:
    output_format: str = "parquet"
    top_k: int | None = None
    score_column: str = "score"
    rank_column: str = "rank"
    drop_text: bool = False

    def __post_init__(self) -> None:
        choice("output_format", self.output_format, OUTPUT_FORMATS)
        if self.top_k is not None:
            whole_number("top_k", self.top_k, 1)

    @property
    def ranked(self) -> bool:
        return self.top_k is not None or self.output_format == "trec"

    @property
    def exported(self) -> bool:
        """Whether a second pass makes the output from the scored parts."""
        return self.ranked or self.output_format != "parquet"
