"""The options that only a job over files has. docs/commands.md describes each."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from raytok.errors import InputError
from raytok.options import (
    TAKE_PAIRS,
    ChunkOptions,
    EmbedOptions,
    Options,
    PoolOptions,
    ScoreOptions,
    TokenOptions,
    option,
)

INPUT_FORMATS = ("parquet", "jsonl", "csv", "tsv")
OUTPUT_FORMATS = ("parquet", "jsonl", "trec")
QUOTINGS = ("auto", "csv", "backslash", "none")
RERANK, TAKE_TEXTS = ("rerank",), ("tokenize", "embed", "chunk")


@dataclass(frozen=True)
class InputOptions(Options):
    query_column: str | None = option(None, "default: query", commands=TAKE_PAIRS)
    document_column: str | Sequence[str] | None = option(
        None,
        "a text or a list of candidates (default: document); may be repeated",
        commands=TAKE_PAIRS,
    )
    text_column: str | None = option(
        None, "single texts, not pairs (default for embed and chunk: text)", commands=TAKE_TEXTS
    )
    query_id_column: str | None = option(
        None, "default: query_id or qid, if there is one", commands=TAKE_PAIRS
    )
    document_id_column: str | None = option(None, "default: doc_id or the like, if there is one")
    input_format: str | None = option(None, "default: by the file's ending", choices=INPUT_FORMATS)
    delimiter: str | None = option(None, "of a CSV", metavar="CHAR")
    quoting: str = option(
        "auto", "quotation marks enclose cells (backslash: as Spark does), or not", choices=QUOTINGS
    )
    encoding: str = option("utf-8-sig", "of a text file (default: UTF-8)")
    columns: str | None = option(
        None, "column names for a CSV, TSV or corpus without a header", metavar="A,B,..."
    )
    queries: str | None = option(
        None,
        "with --run: BEIR's queries.jsonl, or a TSV of id and text",
        metavar="PATH",
        commands=TAKE_PAIRS,
    )
    corpus: str | None = option(
        None,
        "with --run: BEIR's corpus.jsonl, or a TSV of id and text",
        metavar="PATH",
        commands=TAKE_PAIRS,
    )
    run: str | None = option(
        None, "a first-stage run, in place of INPUT", metavar="PATH", commands=TAKE_PAIRS
    )
    depth: int | None = option(
        None, "with --run: take each query's first N candidates", least=1, commands=TAKE_PAIRS
    )

    @property
    def document_columns(self) -> tuple[str, ...]:
        given = self.document_column or ()
        return (given,) if isinstance(given, str) else tuple(given)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"--delimiter is {self.delimiter!r}; it must be one character")
        if self.columns is not None and not self.columns.replace(",", "").strip():
            raise InputError(f"--columns is {self.columns!r}, which names no column")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise InputError(
                f"--encoding is {self.encoding!r}, which is no known encoding"
            ) from None
        if 0 < sum(part is not None for part in (self.queries, self.corpus, self.run)) < 3:
            raise InputError("--queries, --corpus and --run go together")
        if self.depth and self.run is None:
            raise InputError("--depth needs a first-stage run: --queries, --corpus and --run")
        if len(set(self.document_columns)) < len(self.document_columns):
            raise InputError("--document-column names one column twice")


@dataclass(frozen=True)
class OutputOptions(Options):
    output_format: str = option(
        "parquet", "default: parquet. trec is for rerank alone", choices=OUTPUT_FORMATS
    )
    top_k: int | None = option(
        None, "keep each query's N best rows, and add their rank", least=1, commands=RERANK
    )
    score_column: str = option("score", "default: score", commands=RERANK)
    rank_column: str = option("rank", "default: rank", commands=RERANK)
    embedding_column: str = option("embedding", "default: embedding", commands=("embed",))
    drop_text: bool = option(False, "leave the texts out of the output")
    keep_shape: bool = option(
        False, "a row for each input row, with lists of scores beside its lists", commands=RERANK
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep_shape and self.ranked:
            raise InputError(
                "--keep-shape and a repeated --document-column keep each row whole, so they do "
                "not go with --top-k or trec"
            )
        if self.ranked and self.rank_column == self.score_column:
            raise InputError("--score-column and --rank-column name the same column")

    @property
    def ranked(self) -> bool:
        return self.top_k is not None or self.output_format == "trec"


FILES: dict[str, type[Options]] = {"input": InputOptions, "output": OutputOptions}
# Each command's option classes, by their heading in --help.
COMMAND_OPTIONS: dict[str, dict[str, type[Options]]] = {
    "rerank": {**FILES, "tokens": TokenOptions, "scoring": ScoreOptions, "actors": PoolOptions},
    "embed": {**FILES, "tokens": TokenOptions, "embedding": EmbedOptions, "actors": PoolOptions},
    "tokenize": {**FILES, "tokens": TokenOptions, "actors": PoolOptions},
    "chunk": {**FILES, "chunks": ChunkOptions, "actors": PoolOptions},
}
