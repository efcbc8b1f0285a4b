"""The batch loop, and the classes that own what it reads and writes."""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset

import numpy as np

from raytok._kernels.ahead cimport Ahead, ahead_cell, ahead_start
from raytok._kernels.binding cimport address, bind_normalizer, bind_tables
from raytok._kernels.codes cimport MISSING, ORDINARY, TRANSPARENT, WHOLE
from raytok._kernels.column cimport IDS, UTF8, Cell, Cells, cell_at, str_cell, unit_size
from raytok._kernels.ints cimport KEPT, Ints
from raytok._kernels.normalize cimport normalize
from raytok._kernels.pages cimport SANITIZING, pages_map, pages_unmap
from raytok._kernels.points cimport Points
from raytok._kernels.rows cimport RowRules, Side, encode_pair, encode_single, side_set
from raytok._kernels.tables cimport Tables
from raytok._kernels.workspace cimport Workspace, workspace_poison, workspace_trim

cnp.import_array()

cdef extern from "Python.h":
    int PyUnicode_READY(object text) except -1


@cython.final
cdef class Column:
    """One side of a batch. A column that `repeats` gives its first value for every row."""

    cdef Cells cells
    cdef Py_ssize_t rows
    cdef object owners

    @staticmethod
    def from_strings(tuple strings not None, bint repeats):
        """Wrap values that are str or None. For any other, raise TypeError(its row)."""
        cdef Column column = Column.__new__(Column)
        cdef Py_ssize_t row
        for row in range(len(strings)):
            if isinstance(strings[row], str):
                PyUnicode_READY(strings[row])
            elif strings[row] is not None:
                raise TypeError(row)
        column.owners = strings
        column.rows = len(strings)
        column.cells.strings = PySequence_Fast_ITEMS(strings)
        column.cells.step = not repeats
        return column

    @staticmethod
    def from_buffers(
        cnp.ndarray data not None, const int64_t[::1] offsets not None,
        const uint8_t[::1] statuses, bint repeats,
    ):
        """Wrap UTF-8 (uint8) or ids (int32). For bad offsets, raise ValueError(their row)."""
        cdef Column column = Column.__new__(Column)
        cdef Py_ssize_t row
        column.owners = data, offsets, statuses
        column.rows = len(offsets) - 1
        column.cells.form = IDS if data.itemsize == 4 else UTF8
        cdef int64_t size = data.nbytes // unit_size(column.cells.form)
        for row in range(column.rows):
            if not 0 <= offsets[row] <= offsets[row + 1] <= size:
                raise ValueError(row)
        if statuses is not None and column.rows:
            if len(statuses) != column.rows:
                raise ValueError(len(statuses))
            column.cells.statuses = &statuses[0]
        column.cells.data = <const uint8_t*>address(data)
        column.cells.offsets = &offsets[0]
        column.cells.step = not repeats
        return column


@cython.final
cdef class Plan:
    """How rows are cut and put together."""

    cdef RowRules rules
    cdef int32_t[::1] specials

    def __init__(
        self, list before, list between, list after, Py_ssize_t budget, Py_ssize_t first_cap,
        Py_ssize_t second_cap, int strategy,
    ):
        self.specials = np.array(before + between + after + [0], np.int32)
        self.rules = RowRules(
            specials=&self.specials[0], before=len(before), between=len(between), after=len(after),
            budget=budget, first_cap=first_cap, second_cap=second_cap, strategy=strategy,
        )


@cython.final
cdef class Scratch:
    """Owns a Workspace. Reserved huge pages are not used: writing to one after a fork can kill
    the child."""

    cdef Workspace* w

    def __cinit__(self, int best_kind):
        self.w = <Workspace*>pages_map(sizeof(Workspace), min(best_kind, TRANSPARENT))
        if self.w == NULL:
            raise MemoryError("could not map the word cache")
        workspace_poison(self.w)

    def __dealloc__(self):
        if self.w != NULL:
            workspace_trim(self.w, 0)
            pages_unmap(self.w, sizeof(Workspace))


cdef void free_capsule(object capsule) noexcept:
    free(PyCapsule_GetPointer(capsule, NULL))


cdef cnp.ndarray take_ids(Ints* out):
    """Copy a small result, so that its buffer stays warm; hand over a large one."""
    cdef cnp.npy_intp size = out.size
    cdef cnp.ndarray ids
    if out.capacity <= KEPT:
        ids = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT32, 0)
        if size:
            memcpy(cnp.PyArray_DATA(ids), out.data, size * sizeof(int32_t))
        return ids
    cdef void* data = realloc(out.data, (size + 1) * sizeof(int32_t))
    if data == NULL:
        raise MemoryError()
    out[0] = Ints(NULL, 0, 0)
    owner = PyCapsule_New(data, NULL, free_capsule)
    ids = cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_INT32, data)
    cnp.set_array_base(ids, owner)
    return ids


@cython.final
cdef class Encoder:
    """Encodes with one tokenizer's tables, which it trusts. Without tables it takes only ids.

    Each call borrows a Scratch, so any number of threads may call at once.
    """

    cdef Tables t
    cdef object arrays
    cdef list idle
    cdef Py_ssize_t most_idle
    cdef int best_kind

    def __init__(self, dict arrays, dict settings, int best_kind, Py_ssize_t most_idle):
        self.arrays, self.idle, self.best_kind, self.most_idle = arrays, [], best_kind, most_idle
        if arrays is None:
            return
        if SANITIZING:  # each gets bounds of its own
            self.arrays = {name: array.copy() for name, array in arrays.items()}
        bind_tables(&self.t, self.arrays, settings)

    cdef Scratch borrow(self):
        return self.idle.pop() if self.idle else Scratch(self.best_kind)

    cdef give_back(self, Scratch scratch):
        workspace_trim(scratch.w, 0 if SANITIZING else KEPT)  # spare room would hide an overrun
        scratch.w.stop = NULL
        if len(self.idle) < self.most_idle:
            self.idle.append(scratch)

    def encode(self, Plan plan not None, str text not None, str pair):
        """Return one row's ids, or its Status if it has none."""
        if self.arrays is None:
            raise TypeError("this encoder takes only ids")
        cdef Scratch scratch = self.borrow()
        cdef Workspace* w = scratch.w
        cdef Side first = Side(str_cell(<PyObject*>text), &w.first, 0, WHOLE)
        cdef Side second = Side(str_cell(<PyObject*>pair), &w.second, 0, WHOLE)
        cdef int32_t pair_start
        cdef int status
        try:
            with nogil:
                if second.cell.status == MISSING:
                    status = encode_single(&self.t, w, &plan.rules, first.cell)
                else:
                    status = encode_pair(&self.t, w, &plan.rules, &first, &second, &pair_start)
            return take_ids(&w.out) if status < MISSING else status
        finally:
            self.give_back(scratch)

    cdef check(self, Column column, Py_ssize_t stop):
        if column.rows < (stop if column.cells.step else 1):
            raise IndexError(f"the column has {column.rows} rows")
        if self.arrays is None and column.cells.form != IDS:
            raise TypeError("this encoder takes only ids")

    def encode_rows(
        self, Plan plan not None, Column texts not None, Column pairs, Py_ssize_t start,
        int32_t[::1] lengths not None, int32_t[::1] pair_starts not None,
        uint8_t[::1] statuses not None, const uint8_t[::1] stop=None,
    ):
        """Encode len(lengths) rows from `start`, filling the three arrays; return the flat ids.

        Setting stop[0] ends the call. Raises OverflowError as soon as there are more ids than
        32-bit offsets can address.
        """
        cdef Py_ssize_t rows = len(lengths), row, before
        if start < 0 or len(pair_starts) != rows or len(statuses) != rows:
            raise IndexError("the arrays do not match")
        self.check(texts, start + rows)
        cdef bint paired = pairs is not None
        if paired:
            self.check(pairs, start + rows)
        cdef Scratch scratch = self.borrow()
        cdef Workspace* w = scratch.w
        cdef Side first = Side(str_cell(<PyObject*>None), &w.first, 0, WHOLE)
        cdef Side second = Side(str_cell(<PyObject*>None), &w.second, 0, WHOLE)
        cdef Column documents = pairs if paired else texts
        cdef Py_ssize_t cap = plan.rules.second_cap if paired else plan.rules.first_cap
        cdef Ahead ahead
        ahead_start(
            &self.t, &ahead, &documents.cells, start + rows - 1, min(plan.rules.budget, cap)
        )
        cdef Cell cell
        cdef int status
        if stop is not None and len(stop):
            w.stop = &stop[0]
        try:
            with nogil:
                for row in range(rows):
                    before = w.out.size
                    pair_starts[row] = 0
                    if ahead_cell(&self.t, w, &ahead, start + row, &cell):
                        second.wanted = 0  # the last row's ids may have been at the same address
                    if paired:
                        side_set(&first, cell_at(&texts.cells, start + row))
                        side_set(&second, cell)
                        status = encode_pair(
                            &self.t, w, &plan.rules, &first, &second, &pair_starts[row]
                        )
                    else:
                        status = encode_single(&self.t, w, &plan.rules, cell)
                    if status >= MISSING:
                        w.out.size = before
                    if w.out.size > INT32_MAX:
                        raise OverflowError()
                    statuses[row] = status
                    lengths[row] = w.out.size - before
            return take_ids(&w.out)
        finally:
            self.give_back(scratch)


def normalize_texts(dict arrays not None, dict settings not None, list texts not None):
    """Normalize arrays of code points, none empty. The compiler spells added tokens by this."""
    cdef Tables t
    memset(&t, 0, sizeof(t))
    bind_normalizer(&t, arrays, settings)
    cdef Scratch scratch = Scratch(ORDINARY)
    cdef const int32_t[::1] points
    cdef Points text
    results = []
    for points in texts:
        text = Points(&points[0], len(points))
        normalize(&t, scratch.w, &text)
        results.append([text.data[i] for i in range(text.size)])
    return results
