# The fast path, for a section in which each word can be encoded without its neighbours.
#
# The section is split at spaces and line feeds. Each pass then runs over all of its words, so that
# cache misses overlap: hash and prefetch; probe the word cache; label the misses straight from
# their bytes, one glyph to a character; segment them together; copy out the ids.
#
# It gives up on a section that holds an added token, invalid UTF-8, or characters that normalize
# together. raytok/tokenizing/compiler/shortcuts.py checks that a pipeline allows it at all.
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from raytok._kernels.cache cimport Slot, key_make, key_slot, slot_fill, slot_holds
from raytok._kernels.general cimport is_plain, segment
from raytok._kernels.ints cimport Ints, ints_reserve
from raytok._kernels.normalize cimport map_point
from raytok._kernels.queue cimport queue_clear, queue_end_word, queue_item, queue_point
from raytok._kernels.simd cimport (
    block_copy,
    bytes_equal,
    count_bits,
    load32,
    lowest_bit,
    prefetch,
    rarely,
)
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
from raytok._kernels.workspace cimport Item, Workspace


cdef inline bint is_separator(uint8_t byte) noexcept nogil:
    return byte == 32 or byte == 10


cdef inline Py_ssize_t find_words(Workspace* w, Py_ssize_t size) noexcept nogil:
    """Fill w.bounds with each word's start and end; return the number of words."""
    cdef uint16_t* bounds = w.bounds
    cdef uint64_t gaps, changes, carry = 1
    cdef Py_ssize_t at, i, j, count
    for at in range(0, size + 1, 64):
        gaps = bytes_equal(w.section + at, 32, 10)
        changes = gaps ^ (gaps << 1 | carry)
        carry = gaps >> 63
        count = count_bits(changes)
        for i in range(0, count, 16):  # in fixed runs, as the count is hard to predict
            for j in range(16):
                bounds[i + j] = at + lowest_bit(changes)
                changes &= changes - 1
        bounds += count
    return (bounds - w.bounds) // 2


cdef inline Py_ssize_t word_size(const Workspace* w, Py_ssize_t word) noexcept nogil:
    return w.bounds[2 * word + 1] - w.bounds[2 * word]


cdef inline Py_ssize_t probe_words(Workspace* w, Py_ssize_t words) noexcept nogil:
    """Point each word at its slot's ids, and list the words that are not there; return how many."""
    cdef Py_ssize_t i, misses = 0
    cdef Slot* slot
    for i in range(words):
        key_make(w.keys + i, w.section + w.bounds[2 * i], word_size(w, i))
        w.slots[i] = key_slot(w.keys + i)
        prefetch(w.cache + w.slots[i])
    for i in range(words):
        slot = w.cache + w.slots[i]
        w.sources[i] = slot.ids
        w.counts[i] = slot.count
        w.misses[misses] = i
        misses += not slot_holds(slot, w.keys + i, word_size(w, i))
    return misses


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
    const Tables* t, Workspace* w, Py_ssize_t misses, Py_ssize_t size
) except -1 nogil:
    cdef Py_ssize_t i, word, room = 2 * size + 2
    cdef int32_t marker = char_of(t, max(t.marker, 0)).label
    queue_clear(w, room)
    for i in range(misses):
        word = w.misses[i]
        if not queue_word(t, w, w.section + w.bounds[2 * word], word_size(w, word), room, marker):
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
    memcpy(w.section, text, size)  # vector loads then never pass the end of the caller's memory
    memset(w.section + size, 32, 64)
    cdef Py_ssize_t words = find_words(w, size)
    cdef Py_ssize_t misses = probe_words(w, words), i, count
    if misses and not encode_misses(t, w, misses, size):
        return False
    ints_reserve(out, 8 * words + (w.labels.size if misses else 0))
    cdef int32_t* ids = out.data + out.size
    for i in range(words):
        count = w.counts[i]
        block_copy(ids, w.sources[i])
        if rarely(count > 8):
            memcpy(ids, w.sources[i], count * sizeof(int32_t))
        ids += count
    out.size = ids - out.data
    cdef const Item* item
    cdef Py_ssize_t word
    for i in range(misses):  # last, since a miss may evict a word that this section found
        word = w.misses[i]
        item = w.items + i
        slot_fill(w.cache + w.slots[word], w.keys + word, word_size(w, word), item.ids, item.count)
    return True
