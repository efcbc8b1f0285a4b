"""Cuts a text file into blocks of whole lines, which can be parsed each on its own."""

import codecs
from collections.abc import Callable, Iterator

import pyarrow as pa

from raytok.errors import InputError
from raytok.jobs.inputs.files import InputFile

LINE_LIMIT = 256 << 20
HEAD_BYTES = 256 << 10  # what a file's layout is told from

# Takes whole lines, and whether they are the last. Gives their rows, and the bytes that those
# took: a quoted cell may go on in the next block.
Parse = Callable[[bytes, bool], tuple[pa.Table, int]]


class BadLineError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause  # the line counts from 1, within the block


def line_end(data: bytes, before: int | None = None) -> int:
    """Where the last whole line ends, or 0."""
    return data.rfind(b"\n", 0, before) + 1 or data.rfind(b"\r", 0, before) + 1


def read_head(file: InputFile, encoding: str) -> tuple[int, bytes]:
    """Where the text begins, after any byte order mark; and its first lines."""
    with file.utf8(encoding) as read:
        head = read(HEAD_BYTES)
    if len(head) >= HEAD_BYTES:
        head = head[: line_end(head) or None]
    text = head.removeprefix(codecs.BOM_UTF8)
    if b"\0" in text.lstrip()[:8]:
        raise InputError(f"{file} looks like UTF-16: pass --encoding utf-16")
    return len(head) - len(text), text


def next_line(file: InputFile, encoding: str, offset: int) -> int:
    """The first start of a line at or after `offset`."""
    with file.utf8(encoding, offset - 1) as read:
        for at in range(offset - 1, offset + LINE_LIMIT, HEAD_BYTES):
            data = read(HEAD_BYTES)
            if (end := data.find(b"\n") + 1 or data.find(b"\r") + 1) or len(data) < HEAD_BYTES:
                return at + (end or len(data))
    raise too_long(file, _count_lines(file, encoding, offset) + 1)


def parse_blocks(
    file: InputFile, encoding: str, parse: Parse, start: int, stop: int | None, size: int
) -> Iterator[tuple[int, int, pa.Table]]:
    """Yield each block's start, end and rows. `start` and `stop` are starts of lines."""
    pending, last = b"", False
    with file.utf8(encoding, start) as read:
        while not last:
            wanted = min(max(size, len(pending)), LINE_LIMIT + 1 - len(pending))
            if stop is not None:
                wanted = min(wanted, stop - start - len(pending))
            fresh = read(wanted)
            pending += fresh
            last = len(fresh) < wanted or start + len(pending) == stop
            if end := len(pending) if last else line_end(pending):
                try:
                    table, used = parse(pending[:end], last)
                except BadLineError as error:
                    line = _count_lines(file, encoding, start) + error.line
                    raise InputError(f"{file}, line {line}: {error.cause}") from None
                if used:
                    yield start, start + used, table
                    start, pending = start + used, pending[used:]
            if len(pending) > LINE_LIMIT:
                raise too_long(file, _count_lines(file, encoding, start) + 1)


def too_long(file: InputFile, line: int) -> InputError:
    return InputError(f"{file}, line {line}: a row is over the limit of {LINE_LIMIT >> 20} MiB")


def _count_lines(file: InputFile, encoding: str, stop: int) -> int:
    feeds = returns = 0
    with file.utf8(encoding) as read:
        while stop > 0 and (data := read(min(stop, 1 << 24))[:stop]):
            feeds, returns = feeds + data.count(b"\n"), returns + data.count(b"\r")
            stop -= len(data)
    return feeds or returns
