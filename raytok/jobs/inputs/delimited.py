"""CSV and TSV, as spreadsheets and data sets write them. Every cell stays text.

Arrow parses the blocks that are regular. It would pass over a misplaced quotation mark, so such a
block, like one that it refuses, is read row by row with the `csv` module.
"""

import contextlib
import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from raytok.errors import InputError
from raytok.jobs.inputs.files import InputFile
from raytok.jobs.inputs.lines import BadLineError, line_end, parse_blocks, read_head
from raytok.jobs.inputs.names import Role, listing
from raytok.jobs.inputs.records import text_array
from raytok.jobs.job_options import InputOptions

HEADER_WITHIN = 50  # lines; those above the header are a title
SCAN_BYTES = 16 << 20
QUOTE = ord('"')
# The starts of cells in a TSV: with a doubled mark inside, and quoted for no reason.
DOUBLED = re.compile(rb'"(?<![^\t\n]")[^"\t\n]*""')
NEEDLESS = re.compile(rb'"(?<![^\t\n]")[^"\t\n,;]*"(\t|\r?\n|\Z)')
ADVICE = "mend the line, or set --delimiter or --quoting"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoting: str  # as --quoting; "auto" only for a TSV, until `settle_quoting`
    names: list[str]
    start: int  # of the first row, in bytes
    spaced: bool = False  # whether a space follows each delimiter
    advice: str = ADVICE

    def parse(self, block: bytes, last: bool) -> tuple[pa.Table, int]:
        end = self._regular_end(block, last)
        if end == 0:
            return pa.table({}), 0
        if end is not None:
            with contextlib.suppress(pa.ArrowInvalid):
                return self._by_arrow(block, end), end
        return self._by_row(block, last)

    def _regular_end(self, block: bytes, last: bool) -> int | None:
        """Where the block's last whole row ends, if Arrow can be trusted with it."""
        if self.spaced or not self.delimiter.isascii():
            return None
        if self.quoting == "none" or b'"' not in block:
            return len(block)
        data = np.frombuffer(block, np.uint8)
        marks = np.flatnonzero(data == QUOTE)
        if (last and len(marks) % 2) or (self.quoting == "backslash" and b"\\" in block):
            return None
        # Marks open and close in turn. At the block's edge, a mark is its own neighbour.
        neighbours = data.take(np.concatenate([marks[::2] - 1, marks[1::2] + 1]), mode="clip")
        if not np.isin(neighbours, list(b'"\r\n' + self.delimiter.encode())).all():
            return None
        end = len(block)
        while (count := int(np.searchsorted(marks, end))) % 2:
            end = line_end(block, marks[count - 1])
        return end

    def _by_arrow(self, block: bytes, end: int) -> pa.Table:
        table = arrow_csv.read_csv(
            pa.BufferReader(memoryview(block)[:end]),
            arrow_csv.ReadOptions(use_threads=False, block_size=end + 1, column_names=self.names),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char=self.quoting != "none" and '"',
                newlines_in_values=True,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(self.names, pa.string())
            ),
        )
        blank = np.ones(len(table), bool)
        for column in table.columns:
            blank &= pc.binary_length(pc.ascii_ltrim_whitespace(column)).to_numpy() == 0
            if not blank.any():
                return table
        return table.filter(~blank)

    def _by_row(self, block: bytes, last: bool) -> tuple[pa.Table, int]:
        csv.field_size_limit(2**31 - 1)
        lines, width = block.splitlines(keepends=True), len(self.names)
        standard = self._with_doubled_marks(block) if self.quoting == "backslash" else block
        reader = csv.reader(
            (line.decode(errors="surrogateescape") for line in standard.splitlines(keepends=True)),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self.quoting == "none" else csv.QUOTE_MINIMAL,
            skipinitialspace=self.spaced,
            strict=True,
        )
        rows, whole_lines = [], 0
        try:
            for row in reader:
                if any(cell.strip(" \t\r\n\v\f") for cell in row):
                    if len(row) < width or any(row[width:]):
                        raise csv.Error(f"{len(row)} cells under the columns {listing(self.names)}")
                    rows.append(row[:width])
                whole_lines = reader.line_num
        except csv.Error as error:
            if last or "unexpected end" not in str(error):
                escapes = self.quoting == "csv" and b'\\"' in lines[reader.line_num - 1]
                advice = 'if \\" stands for a quotation mark, pass --quoting backslash'
                cause = f"{error}; {advice if escapes else self.advice}"
                raise BadLineError(reader.line_num, cause) from None
        columns = zip(*rows, strict=True) if rows else [()] * width
        table = pa.table([text_array(column) for column in columns], self.names)
        return table, sum(map(len, lines[:whole_lines]))

    def _with_doubled_marks(self, block: bytes) -> bytes:
        """Spark escapes inside quoted cells alone, while `csv` would drop every backslash."""
        start = rb"(?:^|(?<=%s))" % re.escape(self.delimiter.encode())
        cell = re.compile(start + rb'"(?:[^"\\]++|\\.)*+(?:"|\Z)', re.MULTILINE | re.DOTALL)
        standard = {b'\\"': b'""', b"\\\\": b"\\"}
        return cell.sub(lambda c: re.sub(rb'\\["\\]', lambda e: standard[e[0]], c[0]), block)


def find_dialect(
    file: InputFile, roles: Sequence[Role], options: InputOptions, fallback: Sequence[str]
) -> Dialect:
    """`fallback` names the columns if the file has no header."""
    csv.field_size_limit(2**31 - 1)
    first, head = read_head(file, options.encoding)
    filled, end = [], first  # lines, each with where the next begins
    for raw in head.splitlines(keepends=True)[:HEADER_WITHIN]:
        end += len(raw)
        if (line := raw.decode(errors="surrogateescape")).strip():
            filled.append((line, end))
    usual = "\t" if file.format == "tsv" else ","
    required = [role for role in roles if role.required]
    seen: list[str] = []
    for line, end in [] if options.columns else filled:
        delimiter = options.delimiter or _sniff(line, usual)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        seen = (
            max(seen, cells, key=lambda row: sum(bool(role.find(row)) for role in required))
            or cells
        )
        if all(role.find(cells) for role in required):
            spaced = delimiter != "\t" and 0 < line.count(delimiter) == line.count(delimiter + " ")
            quoting = _quoting(options, delimiter, line.startswith('"') or '\t"' in line)
            return Dialect(delimiter, quoting, _clean_header(file, cells, roles), end, spaced)
    given = options.columns.split(",") if options.columns else fallback
    if filled and not given:
        try:
            for role in required:
                role.require(seen, file)
        except InputError as error:
            raise InputError(f"{error}; a file without a header needs --columns") from None
    names = _clean_header(file, given or [role.names[0] for role in required], roles)
    if filled and usual not in filled[0][0]:  # in a row of prose, the sniffer would take a comma
        usual = _sniff(filled[0][0], usual)
    delimiter, advice = options.delimiter or usual, ADVICE
    if fallback and not options.columns:
        advice += "; name more columns in a header, or a corpus's with --columns id,url,title,text"
    return Dialect(delimiter, _quoting(options, delimiter, False), names, first, advice=advice)


def _quoting(options: InputOptions, delimiter: str, header_is_quoted: bool) -> str:
    if options.quoting == "auto" and (delimiter != "\t" or header_is_quoted):
        return "csv"
    return options.quoting


def _sniff(line: str, usual: str) -> str:
    with contextlib.suppress(csv.Error):
        return csv.Sniffer().sniff(line[:2000], ",;\t|").delimiter
    return usual


def _clean_header(file: InputFile, cells: Sequence[str], roles: Sequence[Role]) -> list[str]:
    names = [cell.strip().encode(errors="replace").decode() for cell in cells]
    while not names[-1]:  # a spreadsheet's unused columns
        names.pop()
    for role in roles:
        for spelling in role.names:
            if found := role.named(spelling).find(names):
                names[names.index(found)] = spelling
    names = [name or f"column_{place}" for place, name in enumerate(names, 1)]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(f"{file} has more than one column {listing(sorted(repeated))}")
    return names


def settle_quoting(file: InputFile, encoding: str, dialect: Dialect) -> Dialect:
    """Spreadsheets quote a TSV's cells where they must; data sets such as MS MARCO never do."""
    if dialect.quoting != "auto":
        return dialect
    quoted, plain = replace(dialect, quoting="csv"), replace(dialect, quoting="none")
    signs = set()

    def look(block: bytes, last: bool) -> tuple[None, int]:
        if block.startswith(b'"') or b'\t"' in block or b'\n"' in block:
            signs.update(["opens", *(sign for sign in (DOUBLED, NEEDLESS) if sign.search(block))])
        return None, len(block)

    def count_rows(trial: Dialect) -> int | None:
        try:
            blocks = parse_blocks(file, encoding, trial.parse, trial.start, None, SCAN_BYTES)
            return sum(len(table) for _, _, table in blocks)
        except InputError:
            return None

    list(parse_blocks(file, encoding, look, dialect.start, None, SCAN_BYTES))
    if not signs or (quoted_rows := count_rows(quoted)) is None:
        return plain
    if DOUBLED in signs and NEEDLESS not in signs:
        return quoted
    plain_rows = count_rows(plain)
    if plain_rows is None or (quoted_rows == plain_rows and NEEDLESS not in signs):
        return quoted
    raise InputError(
        f"{file} has cells that start with a quotation mark, and reads either way: pass "
        "--quoting csv if the marks enclose cells, or --quoting none if they are text"
    )
