# One row: truncation and the template. Each side is encoded only as far as the outcome needs.
from libc.stdint cimport int32_t

from raytok._kernels.codes cimport LONGEST_FIRST, NO_ROOM, ONLY_FIRST, ONLY_SECOND, TRUNCATED, WHOLE
from raytok._kernels.column cimport Cell, cells_equal, encode_cell
from raytok._kernels.ints cimport Ints, ints_extend
from raytok._kernels.tables cimport Tables
from raytok._kernels.workspace cimport Workspace


cdef struct RowRules:
    const int32_t* specials  # the template's ids: before, between and after the sides
    Py_ssize_t before
    Py_ssize_t between
    Py_ssize_t after
    Py_ssize_t budget  # for both sides together
    Py_ssize_t first_cap
    Py_ssize_t second_cap
    int strategy


cdef struct Side:
    Cell cell
    Ints* ids
    Py_ssize_t wanted  # what `ids` were encoded for; 0 if they are not this cell's
    int status


cdef inline void side_set(Side* side, Cell cell) noexcept nogil:
    """Keep the ids of a text that repeats, as a query does for its candidates."""
    if not (side.wanted and cells_equal(side.cell, cell)):
        side.wanted = 0
    side.cell = cell


cdef inline Py_ssize_t side_length(
    const Tables* t, Workspace* w, Side* side, Py_ssize_t enough, Py_ssize_t cap
) except -1 nogil:
    """Return the least of the side's length, `enough` and `cap`."""
    cdef Py_ssize_t wanted = min(enough, cap + 1)
    if not side.wanted or side.wanted <= side.ids.size < wanted:
        side.ids.size = 0
        side.status = encode_cell(t, w, side.cell, wanted, side.ids)
        side.wanted = wanted if side.status == WHOLE else 0
    return min(side.ids.size, enough, cap) if side.status == WHOLE else 0


cdef inline int encode_single(
    const Tables* t, Workspace* w, const RowRules* rules, Cell cell
) except -1 nogil:
    """Append a row of one text to w.out; return its Status."""
    if cell.status != WHOLE:
        return cell.status
    cdef Py_ssize_t kept = min(rules.budget, rules.first_cap)
    ints_extend(&w.out, rules.specials, rules.before)
    cdef Py_ssize_t start = w.out.size
    cdef int status = encode_cell(t, w, cell, kept + 1, &w.out)
    if status == WHOLE and w.out.size - start > kept:
        w.out.size = start + kept
        if rules.strategy == ONLY_SECOND and 0 < kept < rules.first_cap:
            return NO_ROOM
        status = TRUNCATED
    ints_extend(&w.out, rules.specials + rules.before, rules.after)
    return status


cdef inline bint truncate(
    int strategy, Py_ssize_t budget, Py_ssize_t* a, Py_ssize_t* b
) noexcept nogil:
    """Cut two lengths to the budget; return False if the strategy cannot."""
    if a[0] + b[0] <= budget:
        return True
    if strategy == ONLY_FIRST or (strategy == LONGEST_FIRST and a[0] > b[0]):
        a, b = b, a  # b is now the side that gives way
    if strategy == LONGEST_FIRST or not budget:
        a[0] = min(a[0], budget // 2)
    elif a[0] >= budget:
        return False
    b[0] = budget - a[0]
    return True


cdef inline int encode_pair(
    const Tables* t, Workspace* w, const RowRules* rules, Side* first, Side* second,
    int32_t* pair_start,
) except -1 nogil:
    """Append a row of two texts to w.out; return its Status."""
    if first.cell.status != WHOLE or second.cell.status != WHOLE:
        return max(first.cell.status, second.cell.status)
    cdef Py_ssize_t budget = rules.budget, enough = budget + 1
    cdef Py_ssize_t a = side_length(t, w, first, enough, rules.first_cap)
    cdef Py_ssize_t b = side_length(
        t, w, second, enough if rules.strategy == ONLY_FIRST else max(enough - a, a),
        rules.second_cap,
    )
    # The odd token of an odd budget goes to the longer side, so read on until one side ends.
    while a == b == enough and budget & 1 and rules.strategy == LONGEST_FIRST:
        enough *= 4
        a = side_length(t, w, first, enough, rules.first_cap)
        b = side_length(t, w, second, enough, rules.second_cap)
    if first.status != WHOLE or second.status != WHOLE:
        return max(first.status, second.status)
    if not truncate(rules.strategy, budget, &a, &b):
        return NO_ROOM
    pair_start[0] = rules.before + a + rules.between
    ints_extend(&w.out, rules.specials, rules.before)
    ints_extend(&w.out, first.ids.data, a)
    ints_extend(&w.out, rules.specials + rules.before, rules.between)
    ints_extend(&w.out, second.ids.data, b)
    ints_extend(&w.out, rules.specials + rules.before + rules.between, rules.after)
    return TRUNCATED if a < first.ids.size or b < second.ids.size else WHOLE
