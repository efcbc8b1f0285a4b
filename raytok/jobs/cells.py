"""Carries tables from the tasks of one round to those of the next, through the output folder.

A task writes all its tables into one file, each as an Arrow stream for one target. It returns
where they lie, so a later task reads just its own bytes, and a lost node loses nothing.
"""

import secrets
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raytok.jobs.folder import Folder


class Cell(NamedTuple):
    target: int
    file: str
    offset: int
    size: int
    rows: int


def write_cells(folder: Folder, tables: Iterable[tuple[int, pa.Table]]) -> list[Cell]:
    name, cells = secrets.token_hex(8), []
    (folder.work / "cells").make_folder()
    with folder.writing(folder.work / "cells" / name) as file:
        for target, table in tables:
            offset = file.tell()
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            cells.append(Cell(target, name, offset, file.tell() - offset, len(table)))
    return cells


def read_cells(folder: Folder, cells: Iterable[Cell]) -> pa.Table:
    """One table of at least one cell."""
    contents = ((folder.work / "cells" / c.file).read(c.offset, c.size) for c in cells)
    return pa.concat_tables(pa.ipc.open_stream(content).read_all() for content in contents)


def split(table: pa.Table, targets: NDArray[np.integer]) -> Iterator[tuple[int, pa.Table]]:
    """Each target's rows, in their order."""
    order = np.argsort(targets, kind="stable")
    found, starts = np.unique(targets[order], return_index=True)
    for target, rows in zip(found.tolist(), np.split(order, starts[1:]), strict=False):
        yield target, table if len(found) == 1 else table.take(rows)


def by_target(results: Iterable[dict]) -> dict[int, list[Cell]]:
    """Sort the `cells` in the results of a round."""
    found: dict[int, list[Cell]] = {}
    for result in results:
        for cell in map(Cell._make, result["cells"]):
            found.setdefault(cell.target, []).append(cell)
    return dict(sorted(found.items()))


def size_of(cells: Iterable[Cell]) -> int:
    return sum(cell.size for cell in cells)
