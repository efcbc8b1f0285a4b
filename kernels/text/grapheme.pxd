# Extended grapheme cluster boundaries (Unicode Standard Annex 29).
from libc.stdint cimport int32_t

from raytok._kernels.tables cimport Tables, char_of


cdef enum:  # Char.kind, in the order of GRAPHEME_KINDS in raytok/tokenizing/compiler/unicode.py
    OTHER, CR, LF, CONTROL, PREPEND, REGIONAL, PICTURE, CONSONANT
    JAMO_L, JAMO_V, JAMO_T, JAMO_LV, JAMO_LVT
    SPACING_MARK, JOINER, EXTEND, CONJUNCT_EXTEND, LINKER  # these attach to what precedes them


cdef inline bint jamo_join(int before, int kind) noexcept nogil:
    if before == JAMO_L:
        return kind in (JAMO_L, JAMO_V, JAMO_LV, JAMO_LVT)
    if before in (JAMO_V, JAMO_LV):
        return kind in (JAMO_V, JAMO_T)
    return before in (JAMO_T, JAMO_LVT) and kind == JAMO_T


cdef inline Py_ssize_t cluster_end(
    const Tables* t, const int32_t* points, Py_ssize_t start, Py_ssize_t size
) noexcept nogil:
    """Return the end of the cluster that begins at `start`."""
    cdef int before = char_of(t, points[start]).kind, kind
    cdef int base = before  # the last character, looking past the marks that may follow it
    cdef bint linked = False, paired = False
    cdef Py_ssize_t end = start + 1
    if before in (CR, LF, CONTROL):
        return end + (before == CR and end < size and points[end] == 10)
    while end < size:
        kind = char_of(t, points[end]).kind
        if kind >= SPACING_MARK:
            if (
                kind == SPACING_MARK or (base == CONSONANT and kind == EXTEND)
                or (base == PICTURE and before == JOINER)
            ):
                base = OTHER
            linked |= kind == LINKER
        elif kind not in (CR, LF, CONTROL) and (
            before == PREPEND or jamo_join(before, kind)
            or (kind == base == CONSONANT and linked)
            or (kind == base == PICTURE and before == JOINER)
            or (kind == before == REGIONAL and not paired)
        ):
            paired = before == REGIONAL
            base = kind
            linked = False
        else:
            break
        before = kind
        end += 1
    return end
