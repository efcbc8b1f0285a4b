"""What an output row holds: the input's columns, and the scores or token ids that go with them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from raytok.distributed.blocks import refuse_overwrite, take_traces
from raytok.jobs.arrays import is_list, make_lists
from raytok.jobs.columns import ERROR, INPUT_NUMBER, ROW, Columns
from raytok.jobs.inputs.candidates import candidate_counts
from raytok.jobs.inputs.pairs import PairShape
from raytok.jobs.inputs.parquet import empty_table
from raytok.jobs.inputs.schemas import conform
from raytok.jobs.ledger import SCORE
from raytok.jobs.report import Tally
from raytok.jobs.rows import FileReader, Numbering, Piece, number_rows, repair_table, with_column
from raytok.tokenizing.columns import is_text_type
from raytok.tokenizing.token_rows import spans

VALUES_AT_ONCE = 1 << 22  # of the scores or vectors that are attached to rows
Scores = Callable[[int, int], pa.Table]


class Output(Protocol):
    """Makes the rows of an output that keeps the input's order."""

    @property
    def schema(self) -> pa.Schema: ...

    def tables(self, piece: Piece, kept: Scores, tally: Tally) -> Iterator[pa.Table]:
        """`kept` gives the scores of the rows from a start to a stop."""


@dataclass(frozen=True)
class ScoredPairs:
    numbering: Numbering
    columns: Columns
    carried: list[str]  # with ROW and ERROR
    score_column: str
    score_type: pa.DataType  # float32; for embedding, a list of them

    @property
    def schema(self) -> pa.Schema:
        fields = map(self.numbering.schema.field, self.carried)
        return pa.schema([*fields, (self.score_column, self.score_type)])

    def tables(self, piece: Piece, kept: Scores, tally: Tally) -> Iterator[pa.Table]:
        rows = max(1, VALUES_AT_ONCE // getattr(self.score_type, "list_size", 1))
        for table in (
            t[at : at + rows] for t in self.read(piece, tally) for at in range(0, len(t), rows)
        ):
            start = table[ROW][0].as_py()
            yield self.attach(table, kept(start, start + len(table)), tally)

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        return self.numbering.read(piece, self.carried, tally.add_repaired)

    def attach(self, table: pa.Table, scores: pa.Table, tally: Tally) -> pa.Table:
        table = with_column(table.select(self.carried), ERROR, scores[ERROR])
        tally.add_problems(table, self.columns.ids)
        return table.append_column(self.score_column, scores[SCORE])


@dataclass(frozen=True)
class ScoredInputRows:
    """The input's own rows, with a score or a list of them beside each document column."""

    reader: FileReader
    shape: PairShape
    input_schema: pa.Schema
    score_column: str
    drop_text: bool

    @property
    def schema(self) -> pa.Schema:
        scores = pa.table({SCORE: pa.array([], pa.float32()), ERROR: pa.array([], pa.string())})
        return self._attach(empty_table(self.input_schema), 0, scores, Tally())[0].schema

    def tables(self, piece: Piece, kept: Scores, tally: Tally) -> Iterator[pa.Table]:
        start, scores = piece.input_start, kept(piece.start, piece.stop)
        for table in self.reader.input_tables(piece, None):
            table, used = self._attach(conform(table, self.input_schema), start, scores, tally)
            yield table
            start, scores = start + len(table), scores[used:]

    def _attach(
        self, table: pa.Table, start: int, scores: pa.Table, tally: Tally
    ) -> tuple[pa.Table, int]:
        """Also return how many scores that took. A row without candidates takes one, a null."""
        documents = self.shape.document_columns(table)
        counts = {name: candidate_counts(column) for name, column in documents.items()}
        totals = np.sum(list(counts.values()), axis=0)
        taken = np.maximum(totals, 1)
        firsts = np.cumsum(taken) - taken
        pairs = scores[: taken.sum()].take(spans(firsts, totals))
        owners = np.repeat(np.arange(len(table)), totals)

        table = repair_table(number_rows(table, start), (), tally.add_repaired)
        tally.add_problems(pa.table({ROW: owners + start, ERROR: pairs[ERROR]}), [])
        failed = np.flatnonzero(pairs[ERROR].is_valid().to_numpy())[::-1]
        first_failed = np.full(len(table), -1)
        first_failed[owners[failed]] = failed
        table = with_column(
            table, ERROR, pairs[ERROR].take(pa.array(first_failed, mask=first_failed < 0))
        )
        for name, column in documents.items():
            values = scores[SCORE].take(spans(firsts, counts[name])).combine_chunks()
            added = f"{name}_{self.score_column}"
            if is_list(column.type):
                values = make_lists(values, counts[name], column.is_null().combine_chunks())
                added += "s"
            refuse_overwrite(table.column_names, [added], "--score-column")
            table, firsts = table.append_column(added, values), firsts + counts[name]
        if self.drop_text:  # objects stay, for their ids
            texts = [role.find(table.column_names) for role in self.shape.roles[:-2]]
            plain = [n for n in texts if n and _is_texts(table[n].type)]
            table = table.drop_columns(plain)
        return table, int(taken.sum())


def _is_texts(kind: pa.DataType) -> bool:
    return is_text_type(kind.value_type if is_list(kind) else kind)


@dataclass(frozen=True)
class EncodedRows:
    """Tokenizing and chunking cost no more than reading and writing, so are done on the way."""

    numbering: Numbering
    columns: Columns
    schema: pa.Schema
    make_stage: Callable[..., Callable[[pa.Table], pa.Table]]

    def tables(self, piece: Piece, kept: Scores, tally: Tally) -> Iterator[pa.Table]:
        stage = self.make_stage(error_column=ERROR, traced=True)
        for table in self.numbering.read(piece, None, tally.add_repaired):
            table, found = take_traces(stage(table))
            tally.spans += found
            tally.add_problems(table, self.columns.ids)
            if INPUT_NUMBER in self.schema.names and INPUT_NUMBER not in table.column_names:
                table = table.append_column(INPUT_NUMBER, table[ROW])
            yield table.select(self.schema.names)
