# Where a text may be cut into sections that encode to the same ids apart as together.
from libc.stdint cimport int32_t, uint8_t

from raytok._kernels.pairs cimport pair_rule
from raytok._kernels.simd cimport load16
from raytok._kernels.tables cimport (
    BPE,
    CLOSES,
    CUT,
    ENDS,
    GLYPHS,
    HEADS,
    LOOSE,
    STABLE,
    STARTS,
    TAILS,
    WIDE,
    Tables,
)
from raytok._kernels.utf8 cimport utf8_read, utf8_read_last


cdef struct Text:
    const uint8_t* data
    Py_ssize_t size
    bint partial  # whether more follows


cdef struct Cut:
    Py_ssize_t end  # of this section; -1 for no cut
    Py_ssize_t next


cdef inline int edge_at(const Tables* t, Text text, Py_ssize_t at) noexcept nogil:
    cdef int32_t point
    if at >= text.size or not utf8_read(text.data + at, text.size - at, &point):
        return 0
    return t.edges[min(point, GLYPHS)]


cdef inline int edge_before(const Tables* t, Text text, Py_ssize_t at) noexcept nogil:
    cdef int32_t point
    if not at or not utf8_read_last(text.data, at, &point):
        return 0
    return t.edges[min(point, GLYPHS)]


cdef inline bint is_separator(uint8_t byte) noexcept nogil:
    return byte == 32 or byte == 10


cdef inline bint may_end(const Tables* t, Text text, Py_ssize_t at) noexcept nogil:
    """Whether the fast path may take a section that ends here."""
    return t.model == BPE or t.splits_whitespace or edge_before(t, text, at) & ENDS


cdef inline Cut find_separators(
    const Tables* t, Text text, Py_ssize_t at, Py_ssize_t stop
) noexcept nogil:
    """Find the first safe run of separators that reaches into [at, stop)."""
    cdef Py_ssize_t end
    while at < stop:
        if not is_separator(text.data[at]):
            at += 1
            continue
        end = at
        while end and is_separator(text.data[end - 1]):
            end -= 1
        while at < text.size and is_separator(text.data[at]):
            at += 1
        if may_end(t, text, end) and edge_at(t, text, at) & STARTS:
            return Cut(end, at)
    return Cut(-1, -1)


cdef inline bint parts_bytes(const Tables* t, Text text, Py_ssize_t at) noexcept nogil:
    """Whether a byte-level pipeline may be cut before text[at]."""
    cdef int32_t first, second
    cdef int length = utf8_read(text.data + at, text.size - at, &second)
    if not (length and at and utf8_read_last(text.data, at, &first)):
        return False
    cdef int before = t.edges[min(first, GLYPHS)], after = t.edges[min(second, GLYPHS)]
    if not (before & ENDS and after & STARTS) or (before & HEADS and after & TAILS):
        return False
    cdef int rule = t.bytes.byte_rules[load16(text.data + at - 1)]
    if rule & WIDE:
        rule = pair_rule(&t.bytes, first, second, rule)
    return rule & (CUT | LOOSE) != 0 and edge_at(t, text, at + length) & STABLE != 0


cdef inline Cut find_cut(
    const Tables* t, Text text, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    if t.model != BPE:
        return find_separators(t, text, start, stop)
    cdef Py_ssize_t at
    for at in range(start, stop):
        if parts_bytes(t, text, at):
            return Cut(at, at)
    return Cut(-1, -1)


cdef inline Py_ssize_t find_closer(
    const Tables* t, Text text, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Find a place inside a word up to which the ids are settled, or return 0."""
    cdef Py_ssize_t at
    for at in range(start, stop):
        if edge_at(t, text, at) & STARTS and edge_before(t, text, at) & CLOSES:
            return at
    return 0
