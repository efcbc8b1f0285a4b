"""A first-stage run, as retrieval toolkits write it: fields between white space."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok.errors import InputError
from raytok.jobs.inputs.files import InputFile
from raytok.jobs.inputs.lines import BadLineError, read_head

QUERY_ID, DOC_ID, RANK, SCORE = "query_id", "doc_id", "first_stage_rank", "first_stage_score"
SCHEMA = pa.schema({QUERY_ID: pa.string(), DOC_ID: pa.string(), RANK: pa.int64(), SCORE: "float64"})
HEADER = re.compile(rb"\s*(qid|query[-_]?id|query|topic)\s[^\d\r\n]*(Q0\s[^\d\r\n]*)?[\r\n]+", re.I)
FORMS = (
    "TREC's 'query Q0 document rank score tag', or 'query document' with a rank, a score or both"
)


@dataclass(frozen=True)
class RunFormat:
    fields: tuple[str | None, ...]  # the column that each one fills
    start: int

    def parse(self, block: bytes, last: bool) -> tuple[pa.Table, int]:
        text = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
        lines = pc.split_pattern(pa.array([text]).view(pa.string()), "\n").flatten()
        lines = pc.ascii_trim_whitespace(lines)
        try:
            return self._table(lines), len(block)
        except pa.ArrowInvalid:
            good, bad = 0, len(lines)  # counts of lines from the top
            while bad - good > 1:
                middle = (good + bad) // 2
                try:
                    self._table(lines[good:middle])
                    good = middle
                except pa.ArrowInvalid:
                    bad = middle
            line = text.split(b"\n")[good].decode(errors="replace").strip()
            raise BadLineError(bad, f"{line!r:.80} is no line of this run: {FORMS}") from None

    def _table(self, lines: pa.Array) -> pa.Table:
        cells = pc.ascii_split_whitespace(lines.filter(pc.binary_length(lines).to_numpy() > 0))
        if (pc.list_value_length(cells).to_numpy() != len(self.fields)).any():
            raise pa.ArrowInvalid("another number of fields")
        columns = {field.name: pa.nulls(len(cells), field.type) for field in SCHEMA}
        for place, name in enumerate(self.fields):
            if name in (RANK, SCORE):
                numbers = pc.list_element(cells, place).cast(pa.float64())
                columns[name] = numbers.cast(SCHEMA.field(name).type)
            elif name:
                columns[name] = pc.list_element(cells, place)
        return pa.table(columns)


def find_run_format(file: InputFile, encoding: str) -> RunFormat:
    start, head = read_head(file, encoding)
    skipped = header.end() if (header := HEADER.match(head)) else 0
    rows = [cells for line in head[skipped:].splitlines() if (cells := line.split())]
    rows = [cells for cells in rows if len(cells) == len(rows[0])]
    width = len(rows[0]) if rows else 6
    seconds = {cells[1].upper() for cells in rows if width > 1}
    if width == 4 and seconds == {b"0"} and all(cells[3].isdigit() for cells in rows):
        raise InputError(
            f"{file}, line 1: 'query 0 document grade' is a file of judgments, not a run"
        )
    fields: list[str | None] = [QUERY_ID, DOC_ID]
    if width > 4 or (width > 2 and seconds == {b"Q0"}):
        fields.insert(1, None)
    numbers = width - len(fields)
    if numbers == 1:
        fields.append(RANK if _holds_ranks(rows, len(fields)) else SCORE)
    elif numbers == 2 and not _holds_ranks(rows, len(fields)) and _holds_ranks(rows, width - 1):
        fields += [SCORE, RANK]
    elif numbers > 1:
        fields += [RANK, SCORE, None][:numbers]
    return RunFormat(tuple(fields), start + skipped)


def _holds_ranks(rows: list[list[bytes]], place: int) -> bool:
    """Ranks are whole. So are some scores, but those fall from line to line."""
    if not all(cells[place].isdigit() for cells in rows):
        return False
    numbers = [int(cells[place]) for cells in rows if cells[0] == rows[0][0]]
    falls = numbers == sorted(numbers, reverse=True) and numbers[0] > numbers[-1]
    return not falls or (numbers[-1] <= 1 and bool((np.diff(numbers) == -1).all()))
