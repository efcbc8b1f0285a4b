# One text, cut into sections that encode to the same ids apart as together. Cutting keeps the
# scratch small, lets one odd word slow only its own section, and stops a long text early.
from libc.stdint cimport int32_t, uint8_t

from raytok._kernels.general cimport encode_general
from raytok._kernels.ints cimport Ints
from raytok._kernels.tables cimport CLOSES, ENDS, GLYPHS, STARTS, Tables
from raytok._kernels.utf8 cimport utf8_continues, utf8_read
from raytok._kernels.words cimport encode_words, is_separator
from raytok._kernels.workspace cimport SECTION_MAX, Workspace, note_progress


cdef enum:
    SECTION = 4096
    TAIL = 64


cdef enum Outcome:
    DONE
    INVALID
    STARVED  # the ids depend on text past the part given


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
    cdef Py_ssize_t start = at - 1
    while start > max(at - 4, 0) and utf8_continues(text.data[start]):
        start -= 1
    return edge_at(t, text, start) if at else 0


cdef inline bint may_end(const Tables* t, Text text, Py_ssize_t at) noexcept nogil:
    return t.splits_whitespace or edge_before(t, text, at) & ENDS


cdef inline Cut find_cut(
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


cdef inline Py_ssize_t find_closer(
    const Tables* t, Text text, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Find a place inside a word up to which the ids are settled, or return 0."""
    cdef Py_ssize_t at
    for at in range(start, stop):
        if edge_at(t, text, at) & STARTS and edge_before(t, text, at) & CLOSES:
            return at
    return 0


cdef inline int encode_section(
    const Tables* t, Workspace* w, Text text, Py_ssize_t size, Ints* out
) except -1 nogil:
    """Append the ids of the first `size` bytes; return whether those are valid UTF-8."""
    note_progress(w, size)
    if t.fast and size <= SECTION_MAX and may_end(t, text, size):
        if encode_words(t, w, text.data, size, out):
            return True
    return encode_general(t, w, text.data, size, out)


cdef inline int encode_text(
    const Tables* t, Workspace* w, Text text, Py_ssize_t wanted, Ints* out
) except -1 nogil:
    """Append the text's ids, or any start of them that is at least `wanted` long."""
    cdef Py_ssize_t goal = out.size + wanted, reach, stop, closer, before
    cdef Cut cut
    while text.size and out.size < goal:
        cut = Cut(-1, -1)
        before = out.size
        reach = min(5 * min(goal - before, SECTION) + 16, SECTION)  # a token is 4 to 5 bytes
        while t.sections and cut.end < 0 and reach < text.size:
            stop = min(2 * reach, text.size)
            cut = find_cut(t, text, reach, stop)
            if cut.end < 0 and stop < text.size and reach // 4 >= goal - before:
                # A very long word: its start may be enough.
                closer = find_closer(t, text, reach, stop)
                if closer and encode_section(t, w, text, closer, out) and out.size >= goal:
                    return DONE
                out.size = before
            reach = stop
        if cut.end < 0 and text.partial:
            return STARVED
        if cut.end < 0 and t.fast and not may_end(t, text, text.size):
            cut = find_cut(t, text, max(text.size - TAIL, 0), text.size)
        if cut.end < 0:
            cut = Cut(text.size, text.size)
        if not encode_section(t, w, text, cut.end, out):
            return INVALID
        text.data += cut.next
        text.size -= cut.next
    return DONE
