# Encodes the short texts of several rows together, ahead of the rows that need them.
#
# A text of a few hundred bytes misses only a few words, and the model's passes over so few wait
# for memory at each step. Rows that cannot be taken together are left to be encoded one by one.
from libc.stdint cimport uint8_t

from raytok._kernels.codes cimport WHOLE
from raytok._kernels.column cimport IDS, UTF8, Cell, Cells, cell_at
from raytok._kernels.cuts cimport Text, may_end
from raytok._kernels.tables cimport BPE, Tables
from raytok._kernels.text cimport SECTION, section_size
from raytok._kernels.words cimport Section, encode_words
from raytok._kernels.workspace cimport Workspace, note_progress


cdef enum:
    ROWS_AHEAD = 64


cdef struct Ahead:
    const Cells* cells
    Py_ssize_t last  # the call's last row
    Py_ssize_t longest  # a longer text may not need to be read to its end
    Py_ssize_t first  # the rows from `first` up to `stop` have been looked at
    Py_ssize_t stop
    bint encoded  # whether their ids are in w.ahead
    Section sections[ROWS_AHEAD]


cdef inline void ahead_start(
    const Tables* t, Ahead* ahead, const Cells* cells, Py_ssize_t last, Py_ssize_t wanted
) noexcept nogil:
    """`wanted` is the most ids that a row can take from one of these cells."""
    ahead.cells, ahead.last, ahead.longest = cells, last, section_size(wanted)
    ahead.encoded = False
    ahead.stop = 0 if t.fast and t.model != BPE and cells.step else last + 1


cdef inline int read_ahead(
    const Tables* t, Workspace* w, Ahead* ahead, Py_ssize_t row
) except -1 nogil:
    cdef Py_ssize_t count = 0, size = 0
    cdef Cell cell
    cdef Text text
    while count < ROWS_AHEAD and row + count <= ahead.last:
        cell = cell_at(ahead.cells, row + count)
        if cell.form != UTF8 or cell.status != WHOLE or not 0 < cell.size <= ahead.longest:
            break
        text = Text(<const uint8_t*>cell.data, cell.size, False)
        if size + text.size > SECTION or not may_end(t, text, text.size):
            break
        ahead.sections[count] = Section(text.data, text.size, 0, 0)
        size += text.size + 1
        count += 1
    ahead.first, ahead.stop = row, row + count
    w.ahead.size = 0
    ahead.encoded = count > 1 and encode_words(t, w, ahead.sections, count, &w.ahead)
    return note_progress(w, size)


cdef inline int ahead_cell(
    const Tables* t, Workspace* w, Ahead* ahead, Py_ssize_t row, Cell* cell
) except -1 nogil:
    """Set `cell` to the row's ids, which last until the next call, and return True; or else
    to its text."""
    if row >= ahead.stop:
        read_ahead(t, w, ahead, row)
    if not ahead.encoded:
        cell[0] = cell_at(ahead.cells, row)
        return False
    cdef const Section* section = ahead.sections + (row - ahead.first)
    cdef Py_ssize_t start = (section - 1).id_end if row > ahead.first else 0
    cell[0] = Cell(w.ahead.data + start, section.id_end - start, IDS, WHOLE)
    return True
