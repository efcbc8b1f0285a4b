# The fast path of Unigram and WordPiece, for a section in which each word can be encoded alone.
#
# The section is split at spaces and line feeds, and goes through the cache loop of lookup.pxd.
# The misses are labelled straight from their bytes, one glyph to a character, and segmented
# together.
#
# It gives up on a section that holds an added token, invalid UTF-8, or characters that normalize
# together. raytok/tokenizing/compiler/shortcuts.py checks that a pipeline allows it at all.
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t

from raytok._kernels.general cimport is_plain, segment
from raytok._kernels.ints cimport Ints, ints_reserve
from raytok._kernels.lookup cimport (
    Words,
    copy_section,
    emit_words,
    probe_words,
    word_size,
    word_start,
)
from raytok._kernels.points cimport map_point
from raytok._kernels.queue cimport queue_clear, queue_end_word, queue_item, queue_point
from raytok._kernels.simd cimport bytes_equal, list_bits, load32, rarely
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
    Tables,
    char_of,
)
from raytok._kernels.trie cimport BREAK
from raytok._kernels.utf8 cimport utf8_unpack
from raytok._kernels.workspace cimport Workspace


cdef inline Words find_words(Workspace* w, const uint8_t* text, Py_ssize_t size) noexcept nogil:
    cdef uint16_t* bounds = w.bounds
    cdef uint64_t gaps, carry = 1
    cdef Py_ssize_t at
    for at in range(0, size + 1, 64):
        gaps = bytes_equal(text + at, 32, 10)
        bounds = list_bits(gaps ^ (gaps << 1 | carry), at, bounds)
        carry = gaps >> 63
    return Words(text=text, bounds=&w.bounds[0], stride=2, count=(bounds - w.bounds) // 2)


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


cdef inline int queue_word(
    const Tables* t, Workspace* w, const uint8_t* word, Py_ssize_t size, Py_ssize_t room,
    int32_t marker,
) except -1 nogil:
    """Queue a raw word as one item, leaving `room` labels free; return False to give up."""
    cdef const uint32_t* glyphs = t.glyphs
    cdef const uint8_t* at = word
    cdef const uint8_t* end = word + size
    cdef Py_ssize_t start = w.labels.size, marked = t.prepend == ALWAYS
    cdef int32_t* labels = w.labels.data + start
    cdef uint32_t glyph, before = 0, joined = 0, seen = 0
    cdef int32_t point
    cdef int length
    # A word is opened before its first character is known; `empty` is where it is still bare.
    labels[0] = marker
    labels += marked
    cdef int32_t* empty = labels
    while at < end:
        length = utf8_unpack(load32(at), &point)
        if rarely(not length):
            return False
        at += length
        glyph = glyphs[min(point, GLYPHS)]
        joined |= before & glyph >> (JOINS_SHIFT - BASE_SHIFT)
        before = glyph
        if not rarely(glyph & INDIRECT):
            labels[0] = glyph & LABEL_MASK
            labels += 1
            continue
        if glyph & HARD:
            return False
        seen |= glyph
        w.in_word = labels != empty
        w.labels.size = labels - w.labels.data - (0 if w.in_word else marked)
        queue_indirect(t, w, point)
        ints_reserve(&w.labels, room)
        labels = w.labels.data + w.labels.size
        empty = NULL
        if not w.in_word:
            labels[0] = marker
            labels += marked
            empty = labels
    if joined & CONTEXT_MASK << BASE_SHIFT:
        return False
    if rarely(labels == empty):
        labels -= marked + (labels - marked > w.labels.data + start)
    labels[0] = BREAK
    w.labels.size = labels + 1 - w.labels.data
    queue_item(w, start, w.labels.size - 1)
    return is_plain(t, w, word, size) if rarely(seen & WATCHED) else 1


cdef inline int encode_misses(
    const Tables* t, Workspace* w, Words words, Py_ssize_t misses, Py_ssize_t size
) except -1 nogil:
    cdef Py_ssize_t i, word, room = 2 * size + 2
    cdef int32_t marker = char_of(t, max(t.marker, 0)).label
    queue_clear(w, room)
    for i in range(misses):
        word = w.misses[i]
        if not queue_word(t, w, word_start(words, word), word_size(words, word), room, marker):
            return False
    segment(t, w)
    for i in range(misses):
        w.sources[w.misses[i]] = w.items[i].ids
        w.counts[w.misses[i]] = w.items[i].count
    return True


cdef inline int encode_words(
    const Tables* t, Workspace* w, const uint8_t* text, Py_ssize_t size, Ints* out
) except -1 nogil:
    """Append the ids of at most SECTION_MAX bytes; or append nothing and return False."""
    cdef Words words = find_words(w, copy_section(w, text, size), size)
    cdef Py_ssize_t misses = probe_words(w, words)
    if misses and not encode_misses(t, w, words, misses, size):
        return False
    emit_words(w, words, misses, w.labels.size if misses else 0, out)
    return True
