# Where a row's text comes from: UTF-8 buffers, Python strings, or ids that another engine made.
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcmp

from raytok._kernels.codes cimport MAX_TEXT, MISSING, NOT_UTF8, OVERSIZED, SURROGATE, WHOLE
from raytok._kernels.cuts cimport Text
from raytok._kernels.ints cimport Ints, ints_extend, ints_reset
from raytok._kernels.tables cimport Tables
from raytok._kernels.text cimport DONE, STARVED, encode_text
from raytok._kernels.utf8 cimport utf8_from_units
from raytok._kernels.workspace cimport Workspace


cdef extern from "Python.h" nogil:  # a str never changes, so reading one needs no GIL
    PyObject* Py_None
    void* str_data "PyUnicode_DATA"(PyObject* text)
    Py_ssize_t str_length "PyUnicode_GET_LENGTH"(PyObject* text)
    int str_width "PyUnicode_KIND"(PyObject* text)
    bint str_is_ascii "PyUnicode_IS_ASCII"(PyObject* text)


cdef enum Form:
    UTF8 = 0
    UCS1 = 1
    UCS2 = 2
    UCS4 = 4
    IDS = 5


cdef struct Cell:
    const void* data
    Py_ssize_t size  # in the form's units
    int form
    int status


cdef struct Cells:
    PyObject** strings  # each a str or None; or NULL, and then:
    const uint8_t* data
    const int64_t* offsets
    const uint8_t* statuses  # NULL if no row is known to be bad
    int form
    Py_ssize_t step  # 0 repeats one value for every row


cdef inline Py_ssize_t unit_size(int form) noexcept nogil:
    return min(max(form, 1), 4)


cdef inline Cell str_cell(PyObject* text) noexcept nogil:
    if text == Py_None:
        return Cell(NULL, 0, UTF8, MISSING)
    return Cell(
        str_data(text), str_length(text), UTF8 if str_is_ascii(text) else str_width(text), WHOLE
    )


cdef inline Cell cell_at(const Cells* cells, Py_ssize_t row) noexcept nogil:
    row *= cells.step
    if cells.strings != NULL:
        return str_cell(cells.strings[row])
    return Cell(
        cells.data + cells.offsets[row] * unit_size(cells.form),
        cells.offsets[row + 1] - cells.offsets[row],
        cells.form,
        WHOLE if cells.statuses == NULL else cells.statuses[row],
    )


cdef inline bint cells_equal(Cell a, Cell b) noexcept nogil:
    return a.size == b.size and a.form == b.form and (
        a.data == b.data or not a.size  # a null cell has no address to compare at
        or memcmp(a.data, b.data, a.size * unit_size(a.form)) == 0
    )


cdef inline Py_ssize_t transcode(Cell cell, Py_ssize_t count, uint8_t* text) noexcept nogil:
    if cell.form == UCS1:
        return utf8_from_units(<const uint8_t*>cell.data, count, text)
    if cell.form == UCS2:
        return utf8_from_units(<const uint16_t*>cell.data, count, text)
    return utf8_from_units(<const uint32_t*>cell.data, count, text)


cdef inline int encode_cell(
    const Tables* t, Workspace* w, Cell cell, Py_ssize_t wanted, Ints* out
) except -1 nogil:
    """Append the cell's ids, or a start of them at least `wanted` long; return a Status."""
    if cell.form == IDS:
        ints_extend(out, <const int32_t*>cell.data, min(cell.size, wanted))
        return WHOLE
    if cell.size > MAX_TEXT:
        return OVERSIZED
    cdef Text text = Text(<const uint8_t*>cell.data, cell.size, False)
    cdef Py_ssize_t before = out.size, count = 8 * min(wanted, MAX_TEXT) + 256
    cdef int outcome = STARVED
    while outcome == STARVED:
        if cell.form != UTF8:  # only as much of a long str is converted as its ids need
            count = min(count, cell.size)
            ints_reset(&w.utf8, count)
            text.data = <const uint8_t*>w.utf8.data
            text.size = transcode(cell, count, <uint8_t*>w.utf8.data)
            text.partial = count < cell.size
            if text.size < 0:
                return SURROGATE
            count *= 4
        out.size = before
        outcome = encode_text(t, w, text, wanted, out)
    return WHOLE if outcome == DONE else NOT_UTF8
