"""Where a text may be cut into chunks, and which of those cuts to take.

All texts are valid UTF-8, laid end to end. The stretch between two neighbouring cuts is a unit.
White space belongs to the unit that follows it, as it does to the next word in most tokenizers.
"""
import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memcpy

from raytok._kernels.utf8 cimport utf8_continues, utf8_read, utf8_read_last


cpdef enum Level:  # of a cut; a higher one is a better place
    GRAPHEME, WORD, SENTENCE, PARAGRAPH, TEXT_END


cdef inline bint is_space(int32_t point) noexcept nogil:
    """Unicode's White_Space."""
    if point < 0x80:
        return point == 32 or 9 <= point <= 13
    return (
        0x2000 <= point <= 0x200A
        or point in (0x85, 0xA0, 0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)
    )


cdef inline bint closes(int32_t point) noexcept nogil:
    """A closing bracket or quotation mark, which stays with the sentence that it ends."""
    return point in (
        34, 39, 41, 93, 0xBB, 0x2019, 0x201D, 0x300B, 0x300D, 0x300F, 0x3011, 0xFF09
    )


cdef inline bint ends_sentence(int32_t point) noexcept nogil:
    """If a space follows: . ! ? and the Greek, Armenian, Arabic, Indic and Ethiopic marks."""
    return point in (46, 33, 63, 0x37E, 0x589, 0x61F, 0x6D4, 0x964, 0x965, 0x1362, 0x2026)


cdef inline int level_of_wide_mark(int32_t point) noexcept nogil:
    """Chinese and Japanese punctuation needs no space after it. Others give GRAPHEME."""
    if point in (0x3002, 0xFF01, 0xFF1F, 0xFF61):
        return SENTENCE
    return WORD if point in (0x3001, 0xFF0C, 0xFF1B) else GRAPHEME


cdef inline int level_of_gap(
    const uint8_t* text, Py_ssize_t start, Py_ssize_t* place, Py_ssize_t stop
) noexcept nogil:
    """Move `place` past the ASCII white space that starts there, and say what that separates."""
    cdef Py_ssize_t before = place[0], end = place[0], line_ends = 0
    cdef int32_t point = 0
    while end < stop and (text[end] == 32 or 9 <= text[end] <= 13):
        line_ends += text[end] == 10
        end += 1
    place[0] = end
    if line_ends > 1:
        return PARAGRAPH
    while before > start:
        before -= utf8_read_last(text + start, before - start, &point)
        if not closes(point):
            break
    # In "e.g. this", and in a line that was wrapped, the sentence goes on in lower case.
    if end < stop and 97 <= text[end] <= 122:
        return WORD
    return SENTENCE if line_ends or ends_sentence(point) else WORD


cdef struct Cuts:
    int64_t* places
    uint8_t* levels
    Py_ssize_t count


cdef inline void add_cut(Cuts* cuts, Py_ssize_t place, int level) noexcept nogil:
    if place > cuts.places[cuts.count - 1]:
        cuts.places[cuts.count] = place
        cuts.count += 1
        cuts.levels[cuts.count - 1] = level
    elif level > cuts.levels[cuts.count - 1]:
        cuts.levels[cuts.count - 1] = level


cdef void find_in_text(
    const uint8_t* text, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t step, Cuts* cuts
) noexcept nogil:
    cdef Py_ssize_t place = start, cut, word_end = start
    cdef int32_t point = 0
    cdef int level, size
    cdef uint8_t byte
    while place < stop:
        byte = text[place]
        if byte > 32 and byte != 0xE3 and byte != 0xEF:
            place += 1
            continue
        if byte == 32 or 9 <= byte <= 13:
            cut = place
            level = level_of_gap(text, start, &place, stop)
        else:
            place += utf8_read(text + place, stop - place, &point)
            level = level_of_wide_mark(point)
            if level == GRAPHEME:
                continue
            while place < stop:
                size = utf8_read(text + place, stop - place, &point)
                if not closes(point) and level_of_wide_mark(point) == GRAPHEME:
                    break
                place += size
            cut = place
        if cut - cuts.places[cuts.count - 1] > step:
            add_cut(cuts, word_end, WORD)
        if level > WORD or cut - cuts.places[cuts.count - 1] > step:
            add_cut(cuts, cut, level)
        word_end = cut
    if stop - cuts.places[cuts.count - 1] > step:
        add_cut(cuts, word_end, WORD)
    add_cut(cuts, stop, TEXT_END)


def find_cuts(const uint8_t[::1] data not None, const int64_t[::1] offsets not None, int step):
    """Return the cuts' places and levels, from the first text's start on.

    There is one at each paragraph and sentence, and at enough words that a unit is one word, or at
    most `step` bytes.
    """
    cdef Py_ssize_t row, most = offsets[len(offsets) - 1] - offsets[0] + 1
    # Memory that is not written to is never taken from the system.
    places, levels = np.empty(most, np.int64), np.empty(most, np.uint8)
    cdef int64_t[::1] place_view = places
    cdef uint8_t[::1] level_view = levels
    cdef Cuts cuts = Cuts(&place_view[0], &level_view[0], 1)
    place_view[0], level_view[0] = offsets[0], TEXT_END
    with nogil:
        for row in range(len(offsets) - 1):
            find_in_text(&data[0], offsets[row], offsets[row + 1], step, &cuts)
    return places[:cuts.count], levels[:cuts.count]


cdef inline Py_ssize_t choose_end(
    const int64_t* totals, const uint8_t* levels, Py_ssize_t first, Py_ssize_t least, int64_t room
) noexcept nogil:
    """The last of the best cuts that leave a chunk two thirds full; `least` if none fits."""
    cdef Py_ssize_t best = least, cut = least
    while levels[cut] != TEXT_END and totals[cut + 1] - totals[first] <= room:
        cut += 1
        if levels[cut] >= levels[best] or 3 * (totals[best] - totals[first]) < 2 * room:
            best = cut
    return best


cdef inline Py_ssize_t choose_start(
    const int64_t* totals, const uint8_t* levels, Py_ssize_t first, Py_ssize_t end, int64_t overlap
) noexcept nogil:
    """The earliest cut within `overlap` tokens of `end`; inside a word only as a last resort."""
    cdef Py_ssize_t best = end, cut = end - 1
    while cut > first and totals[end] - totals[cut] <= overlap:
        if levels[cut] != GRAPHEME or best == end or levels[best] == GRAPHEME:
            best = cut
        cut -= 1
    return best


def choose_chunks(
    const int64_t[::1] totals not None, const uint8_t[::1] levels not None, int64_t room,
    int64_t overlap,
):
    """Return the cuts at which chunks start, and those at which they end.

    `totals` are the tokens before each cut.
    """
    cdef Py_ssize_t count = 0, first = 0, end = 0
    firsts, ends = np.empty((2, len(levels)), np.int64)
    cdef int64_t[::1] first_view = firsts, end_view = ends
    with nogil:
        while end + 1 < len(levels):
            end = choose_end(&totals[0], &levels[0], first, end + 1, room)
            first_view[count], end_view[count] = first, end
            count += 1
            if levels[end] == TEXT_END or not overlap:
                first = end
            else:  # the next chunk must have room for one more unit
                first = choose_start(
                    &totals[0], &levels[0], first, end,
                    min(overlap, room - (totals[end + 1] - totals[end])),
                )
    return firsts[:count], ends[:count]


def trim(
    const uint8_t[::1] data not None, int64_t[::1] starts not None, int64_t[::1] ends not None
):
    """Move each start and end past white space."""
    cdef Py_ssize_t i, size
    cdef int32_t point = 0
    with nogil:
        for i in range(len(starts)):
            while starts[i] < ends[i]:
                size = utf8_read(&data[starts[i]], ends[i] - starts[i], &point)
                if not is_space(point):
                    break
                starts[i] += size
            while starts[i] < ends[i]:
                size = utf8_read_last(&data[starts[i]], ends[i] - starts[i], &point)
                if not is_space(point):
                    break
                ends[i] -= size


def gather(
    const uint8_t[::1] data not None, const int64_t[::1] starts not None,
    const int64_t[::1] offsets not None,
):
    """Return the stretches that begin at `starts`, laid out at `offsets`."""
    out = np.empty(offsets[len(starts)], np.uint8)
    cdef uint8_t[::1] view = out
    cdef Py_ssize_t i
    with nogil:
        for i in range(len(starts)):
            if offsets[i + 1] > offsets[i]:
                memcpy(&view[offsets[i]], &data[starts[i]], offsets[i + 1] - offsets[i])
    return out


def count_characters(const uint8_t[::1] data not None, const int64_t[::1] places not None):
    """The characters from the first place to each. It is quick if the places mostly rise."""
    out = np.zeros(len(places), np.int64)
    cdef int64_t[::1] view = out
    cdef Py_ssize_t i, at
    cdef uint32_t between  # a text has at most 2^28 bytes; a narrow sum vectorizes better
    with nogil:
        for i in range(1, len(places)):
            between = 0
            for at in range(min(places[i - 1], places[i]), max(places[i - 1], places[i])):
                between += not utf8_continues(data[at])
            view[i] = view[i - 1] + (1 if places[i] > places[i - 1] else -1) * <int64_t>between
    return out
