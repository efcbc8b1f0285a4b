# Queues the words that the cache missed, straight from their bytes, one glyph to a character.
#
# The words are gathered into one text and decoded with vectors. One loop then labels it all, and
# branches only for the few characters that are INDIRECT.
#
#   | space | word | line feed | space | word | line feed |
#
# A word holds neither separator. So the line feed's glyph is BREAK, and the space's is Metaspace's
# marker; without a marker to prepend, the spaces are left out.
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

from raytok._kernels.general cimport is_plain
from raytok._kernels.ints cimport ints_put, ints_reserve
from raytok._kernels.lookup cimport Words, word_size, word_start
from raytok._kernels.points cimport map_point
from raytok._kernels.queue cimport queue_clear, queue_end_word, queue_point
from raytok._kernels.simd cimport block_copy, bytes_with, list_bits, rarely, widen_four
from raytok._kernels.tables cimport (
    ALWAYS,
    BASE_SHIFT,
    CONTEXT_MASK,
    GLYPHS,
    HARD,
    INDIRECT,
    JOINS_SHIFT,
    LABEL_MASK,
    STARTER,
    WATCHED,
    Spelling,
    Tables,
    char_of,
)
from raytok._kernels.utf8 cimport utf8_continues, utf8_faulty, utf8_from, utf8_read
from raytok._kernels.workspace cimport MARGIN, Item, Workspace


cdef struct Labelling:  # how far the loop over the characters has come
    Py_ssize_t done  # characters
    Py_ssize_t count
    uint32_t last_glyph
    uint32_t joined  # the BASE bits that the next character's JOINS have met
    Py_ssize_t bare  # the size of the queue at which a word is open, but has no character yet
    Py_ssize_t checked  # the last item that is known to hold no added token


cdef inline Py_ssize_t gather_misses(
    Workspace* w, Words words, Py_ssize_t misses, bint marked
) noexcept nogil:
    """Fill w.gathered; return the size."""
    cdef uint8_t* text = w.gathered + MARGIN
    cdef Py_ssize_t i, size
    memset(text - 8, 10, 8)
    for i in range(misses):
        size = word_size(words, w.misses[i])
        text[0] = 32
        text += marked
        block_copy(text, word_start(words, w.misses[i]))
        if rarely(size > 32):
            memcpy(text, word_start(words, w.misses[i]), size)
        text[size] = 10
        text += size + 1
    memset(text, 10, 72)
    return text - w.gathered - MARGIN


cdef inline Py_ssize_t decode_gathered(Workspace* w, Py_ssize_t size) noexcept nogil:
    """List each character's place in w.starts, and put it there in w.afters. Return their number,
    or -1 for invalid UTF-8; surrogates and characters of four bytes are not checked here."""
    cdef Py_ssize_t at, rounded = (size + 63) & -64
    cdef uint8_t faults = 0
    for at in range(rounded):
        w.afters[at] = utf8_from(&w.gathered[MARGIN + at])
        w.rules[at] = not utf8_continues(w.gathered[MARGIN + at])
        faults |= utf8_faulty(&w.gathered[MARGIN + at])
    cdef uint16_t* starts = w.starts
    for at in range(0, rounded, 64):
        starts = list_bits(bytes_with(w.rules + at, 1), at, starts)
    return -1 if faults else (starts - w.starts) - (rounded - size)


cdef inline void label_direct(
    const Tables* t, Workspace* w, Labelling* state, bint spelled
) noexcept nogil:
    """Queue characters up to the next INDIRECT one, and end an item at each line feed."""
    cdef const uint32_t* glyphs = t.glyphs
    cdef const Spelling* spellings = t.spellings
    cdef int32_t* labels = w.labels.data
    cdef Item* item = w.items + w.item_count
    cdef Py_ssize_t i = state.done, count = state.count, size = w.labels.size
    cdef uint32_t glyph, before = state.last_glyph, joined = state.joined
    cdef size_t point
    while i < count:
        point = w.afters[w.starts[i]]
        glyph = glyphs[point]
        if rarely(glyph & INDIRECT):
            break
        joined |= before & glyph >> (JOINS_SHIFT - BASE_SHIFT)
        before = glyph
        item.end = size
        item += point == 10
        if spelled:
            widen_four(labels + size, spellings[point].labels)
            size += spellings[point].count
        else:
            labels[size] = glyph & LABEL_MASK
            size += 1
        i += 1
    state.done, state.last_glyph, state.joined = i, before, joined
    w.labels.size, w.item_count = size, item - w.items


cdef inline int queue_indirect(const Tables* t, Workspace* w, int32_t point) except -1 nogil:
    cdef Py_ssize_t i
    w.spare.size = 0
    map_point(t, point, &w.spare)
    for i in range(w.spare.size):
        if w.spare.data[i] == 32:  # runs of spaces collapse in every pipeline that comes here
            queue_end_word(t, w)
        elif w.spare.data[i] != STARTER:
            queue_point(t, w, w.spare.data[i], t.prepend == ALWAYS)
    return 0


cdef inline int label_indirect(
    const Tables* t, Workspace* w, Words words, Labelling* state
) except -1 nogil:
    """Queue one character by the pre-tokenizer's own steps; return False to give up."""
    cdef const uint8_t* text = &w.gathered[MARGIN + w.starts[state.done]]
    cdef int32_t point
    cdef int length = utf8_read(text, 4, &point)
    cdef uint32_t glyph = t.glyphs[min(point, GLYPHS)]
    if not length or glyph & HARD:
        return False
    cdef Py_ssize_t word = w.misses[w.item_count]
    if glyph & WATCHED and state.checked != w.item_count:
        state.checked = w.item_count
        if not is_plain(t, w, word_start(words, word), word_size(words, word)):
            return False
    state.joined |= state.last_glyph & glyph >> (JOINS_SHIFT - BASE_SHIFT)
    state.last_glyph = glyph
    state.done += 1

    # A marker is queued before its word's first character is known, so it may be taken back.
    cdef bint marked = t.prepend == ALWAYS
    w.in_word = not ((text - 1)[0] in (10, 32) or w.labels.size == state.bare)
    w.labels.size -= marked and not w.in_word
    queue_indirect(t, w, point)
    ints_reserve(&w.labels, 3 * (state.count - state.done) + 1)
    state.bare = -1
    if w.in_word:
        return True
    if text[length] != 10:
        if marked:
            ints_put(&w.labels, char_of(t, t.marker).label)
        state.bare = w.labels.size
    elif w.labels.size > (w.items[w.item_count - 1].end + 1 if w.item_count else 0):
        w.labels.size -= 1  # the line feed will give this BREAK again
    return True


cdef inline int queue_misses(
    const Tables* t, Workspace* w, Words words, Py_ssize_t misses
) except -1 nogil:
    """Queue each missed word as one item; return False to give up."""
    cdef Py_ssize_t count = decode_gathered(w, gather_misses(w, words, misses, t.prepend == ALWAYS))
    if count < 0:
        return False
    cdef Labelling state = Labelling(
        done=0, count=count, last_glyph=0, joined=0, bare=-1, checked=-1
    )
    queue_clear(w, 3 * count)
    while state.done < count:
        if t.spellings != NULL:
            label_direct(t, w, &state, True)
        else:
            label_direct(t, w, &state, False)
        if state.done < count and not label_indirect(t, w, words, &state):
            return False
    cdef Py_ssize_t i, start = 0
    for i in range(misses):
        w.items[i].start = start
        start = w.items[i].end + 1
    return not state.joined & CONTEXT_MASK << BASE_SHIFT
