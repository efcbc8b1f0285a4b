# One text, cut into sections that encode to the same ids apart as together. Cutting keeps the
# scratch small, lets one odd word slow only its own section, and stops a long text early.
from raytok._kernels.byte_level cimport BYTES_MAX, encode_bytes
from raytok._kernels.cuts cimport Cut, Text, find_closer, find_cut, may_end
from raytok._kernels.general cimport encode_general
from raytok._kernels.ints cimport Ints
from raytok._kernels.tables cimport BPE, Tables
from raytok._kernels.words cimport Section, encode_words
from raytok._kernels.workspace cimport SECTION_MAX, Workspace, note_progress


cdef enum:
    SECTION = 4096
    TAIL = 64


cdef enum Outcome:
    DONE
    INVALID
    STARVED  # the ids depend on text past the part given


cdef inline Py_ssize_t section_size(Py_ssize_t wanted) noexcept nogil:
    """How many bytes to read at once for the `wanted` ids."""
    return min(5 * min(wanted, SECTION) + 16, SECTION)  # a token is 4 to 5 bytes


cdef inline int encode_section(
    const Tables* t, Workspace* w, Text text, Py_ssize_t size, Ints* out
) except -1 nogil:
    """Append the ids of the first `size` bytes; return whether those are valid UTF-8."""
    cdef Section section = Section(text.data, size, 0, 0)
    note_progress(w, size)
    if t.model == BPE:
        if size <= BYTES_MAX and encode_bytes(t, w, text.data, size, True, out):
            return True
    elif t.fast and size <= SECTION_MAX and may_end(t, text, size):
        if encode_words(t, w, &section, 1, out):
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
        reach = section_size(goal - before)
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
