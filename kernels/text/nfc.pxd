# NFC (Unicode Standard Annex 15). Nearly all text is composed already, so it is copied, and only
# the characters around a doubtful pair are decomposed, ordered and composed again.
from libc.stdint cimport int32_t, uint64_t

from raytok._kernels.ints cimport Ints, ints_extend, ints_reserve
from raytok._kernels.points cimport Points, find_cluster, map_point, order_marks
from raytok._kernels.tables cimport COMPOSES_BACK, COMPOSES_ON, REPLACED, Char, Tables, char_of


cdef enum:  # Hangul composes by arithmetic
    SYLLABLE = 0xAC00
    LEAD = 0x1100
    VOWEL = 0x1161
    TRAIL = 0x11A7  # stands for no trailing consonant
    LEADS = 19
    VOWELS = 21
    TRAILS = 28


cdef inline int32_t composite(const Tables* t, int32_t first, int32_t second) noexcept nogil:
    """Return the character that the two compose to, or 0."""
    if LEAD <= first < LEAD + LEADS and VOWEL <= second < VOWEL + VOWELS:
        return SYLLABLE + ((first - LEAD) * VOWELS + second - VOWEL) * TRAILS
    if SYLLABLE <= first < SYLLABLE + LEADS * VOWELS * TRAILS and TRAIL < second < TRAIL + TRAILS:
        return 0 if (first - SYLLABLE) % TRAILS else first + second - TRAIL
    cdef Py_ssize_t mapping = find_cluster(t, <uint64_t>first << 42 | <uint64_t>second << 21)
    return t.mappings[mapping + 1] if mapping else 0


cdef inline bint nfc_may_change(const Tables* t, int32_t before, int32_t point) noexcept nogil:
    """A text in which this holds for no character is in NFC."""
    cdef const Char* char = char_of(t, point)
    if is_stable(char):
        return False
    cdef const Char* last = char_of(t, before)
    if char.flags & REPLACED or last.kind > char.kind > 0:
        return True
    if not (char.flags & COMPOSES_BACK and last.flags & COMPOSES_ON):
        return False
    return char.kind != 0 or composite(t, before, point) != 0


cdef inline bint is_stable(const Char* char) noexcept nogil:
    """Whether the text before this character and the text from it on normalize apart."""
    return not (char.kind | char.flags & (REPLACED | COMPOSES_BACK))


cdef inline void compose_from(const Tables* t, Ints* text, Py_ssize_t start) noexcept nogil:
    """Compose, in place, the decomposed and ordered characters from `start` on."""
    cdef Py_ssize_t base = -1, end = start, i
    cdef int32_t point, composed
    cdef int kind, last_kind = 0
    for i in range(start, text.size):
        point = text.data[i]
        kind = char_of(t, point).kind
        if base >= 0 and (base == end - 1 or last_kind < kind):  # nothing blocks it from the base
            composed = composite(t, text.data[base], point)
            if composed:
                text.data[base] = composed
                continue
        if not kind:
            base = end
        last_kind = kind
        text.data[end] = point
        end += 1
    text.size = end


cdef inline int nfc_text(const Tables* t, Points text, Ints* decomposed, Ints* out) except -1 nogil:
    cdef Py_ssize_t done = 0, at = 0, start, i
    while at < text.size:
        if not nfc_may_change(t, text.data[at - 1] if at else 32, text.data[at]):
            at += 1
            continue
        start = at
        while start > done and not is_stable(char_of(t, text.data[start])):
            start -= 1
        while at < text.size and not is_stable(char_of(t, text.data[at])):
            at += 1
        decomposed.size = 0
        for i in range(start, at):
            map_point(t, text.data[i], decomposed)
        ints_extend(out, text.data + done, start - done)
        ints_reserve(out, decomposed.size)
        start = out.size
        order_marks(t, Points(decomposed.data, decomposed.size), out)
        compose_from(t, out, start)
        done = at
    return ints_extend(out, text.data + done, text.size - done)
