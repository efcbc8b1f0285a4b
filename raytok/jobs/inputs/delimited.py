"""CSV and TSV, as spreadsheets and data sets write them. Every cell stays text."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from raytok.errors import InputError
from raytok.jobs.inputs.files import InputFile
from raytok.jobs.inputs.names import Role, listing
from raytok.jobs.inputs.records import in_groups, text_array
from raytok.jobs.job_options import InputOptions

HEADER_WITHIN = 50  # lines; those above the header are a title


@dataclass(frozen=True)
class Layout:
    file: InputFile
    encoding: str
    delimiter: str
    quoted: bool
    names: list[str]
    skipped: int  # lines before the first row
    spaced: bool = False  # whether a space follows each delimiter


def read_delimited(
    file: InputFile, roles: Sequence[Role], options: InputOptions, fallback: Sequence[str] = ()
) -> Iterator[pa.Table]:
    """Yield at least one table. `fallback` names the columns if the file has no header."""
    csv.field_size_limit(2**31 - 1)
    layout = _find_layout(file, roles, options, fallback)
    if options.quoting != "auto":
        layout = replace(layout, quoted=options.quoting == "csv")
    elif layout.delimiter == "\t":
        layout = replace(layout, quoted=_tabs_are_quoted(layout))
    for rows in in_groups((row, sum(map(len, row))) for row in _rows(layout)):
        columns = zip(*rows, strict=True) if rows else [()] * len(layout.names)
        yield pa.table([text_array(column) for column in columns], layout.names)


def _find_layout(
    file: InputFile, roles: Sequence[Role], options: InputOptions, fallback: Sequence[str]
) -> Layout:
    with file.text(options.encoding) as text:
        lines = list(itertools.islice(text, HEADER_WITHIN))
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if filled and "\0" in filled[0][1]:
        raise InputError(f"{file} looks like UTF-16: pass --encoding utf-16")
    usual = "\t" if file.format == "tsv" else ","
    required = [role for role in roles if role.required]
    seen: list[str] = []
    for number, line in [] if options.columns else filled:
        delimiter = options.delimiter or _sniff(line, usual)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        seen = (
            max(seen, cells, key=lambda row: sum(bool(role.find(row)) for role in required))
            or cells
        )
        if all(role.find(cells) for role in required):
            spaced = delimiter != "\t" and 0 < line.count(delimiter) == line.count(delimiter + " ")
            names = _clean_header(file, cells, roles)
            return Layout(file, options.encoding, delimiter, True, names, number, spaced)
    given = options.columns.split(",") if options.columns else fallback
    if filled and not given:
        try:
            for role in required:
                role.require(seen, file)
        except InputError as error:
            raise InputError(f"{error}; a file without a header needs --columns") from None
    names = _clean_header(file, given or [role.names[0] for role in required], roles)
    if filled and usual not in filled[0][1]:  # in a row of prose, the sniffer would take a comma
        usual = _sniff(filled[0][1], usual)
    return Layout(file, options.encoding, options.delimiter or usual, True, names, 0)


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


def _rows(layout: Layout) -> Iterator[list[str]]:
    width = len(layout.names)
    with layout.file.text(layout.encoding) as text:
        reader = csv.reader(
            itertools.islice(text, layout.skipped, None),
            delimiter=layout.delimiter,
            quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
            skipinitialspace=layout.spaced,
            strict=True,
        )
        try:
            for row in reader:
                if not any(map(str.strip, row)):
                    continue
                if len(row) != width and (len(row) < width or any(row[width:])):
                    raise csv.Error(f"{len(row)} cells under the columns {listing(layout.names)}")
                yield row[:width]
        except csv.Error as error:
            raise InputError(
                f"{layout.file}, line {layout.skipped + reader.line_num}: {error}; "
                "mend the line, or set --delimiter or --quoting"
            ) from None


def _tabs_are_quoted(layout: Layout) -> bool:
    """Spreadsheets quote a TSV's cells where they must; data sets such as MS MARCO never do."""
    opens = needless = doubled = False
    with layout.file.text(layout.encoding) as text:
        for number, line in enumerate(text, 1):
            if number >= layout.skipped and (line.startswith('"') or '\t"' in line):
                if number == layout.skipped:
                    return True
                opens = True
                doubled = doubled or bool(re.search(r'(^|\t)"[^"\t]*""', line))
                needless = needless or bool(re.search(r'(^|\t)"[^"\t,;]*"(\t|\r?$)', line))
    if not opens or (quoted := _count_rows(replace(layout, quoted=True))) is None:
        return False
    if doubled and not needless:
        return True
    plain = _count_rows(replace(layout, quoted=False))
    if plain is None or (quoted == plain and not needless):
        return True
    raise InputError(
        f"{layout.file} has cells that start with a quotation mark, and reads either way: pass "
        "--quoting csv if the marks enclose cells, or --quoting none if they are text"
    )


def _count_rows(layout: Layout) -> int | None:
    try:
        return sum(1 for _ in _rows(layout))
    except InputError:
        return None
