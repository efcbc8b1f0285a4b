# The cache loop, for every splitter and model. Here a word is any run of bytes that encodes to
# the same ids wherever it stands.
#
# 1. copy_section, after which a splitter lists the words in w.bounds.
# 2. probe_words points each word at its slot's ids, and lists the misses.
# 3. The caller points w.sources and w.counts of each miss at its ids.
# 4. emit_words copies the ids out.
# 5. remember_misses, last, since a miss may evict a word that the section found.
#
# Each pass runs over all of the words, so that cache misses overlap.
from libc.stdint cimport int32_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset

from raytok._kernels.cache cimport Slot, key_make, key_slot, slot_fill, slot_holds
from raytok._kernels.ints cimport Ints
from raytok._kernels.simd cimport block_copy, prefetch, rarely
from raytok._kernels.workspace cimport MARGIN, Workspace


cdef struct Words:
    const uint8_t* text
    const uint16_t* bounds  # word i is text[bounds[stride * i]:bounds[stride * i + 1]]
    Py_ssize_t stride  # 1 if each word starts where the last one ends, else 2
    Py_ssize_t count


cdef inline uint8_t* copy_section(
    Workspace* w, Py_ssize_t at, const uint8_t* text, size_t size
) noexcept nogil:
    """Copy to `at` in the section, with spaces around, so that vector loads never leave the
    caller's memory. Return the section's start."""
    cdef uint8_t* section = w.section + MARGIN
    memset(section - 8, 32, 8)
    memcpy(section + at, text, size)
    memset(section + at + size, 32, 64)
    return section


cdef inline const uint8_t* word_start(Words words, Py_ssize_t i) noexcept nogil:
    return words.text + words.bounds[words.stride * i]


cdef inline Py_ssize_t word_size(Words words, Py_ssize_t i) noexcept nogil:
    return <Py_ssize_t>words.bounds[words.stride * i + 1] - words.bounds[words.stride * i]


cdef inline Py_ssize_t probe_words(Workspace* w, Words words) noexcept nogil:
    """Return the number of misses."""
    cdef Py_ssize_t i, misses = 0
    cdef Slot* slot
    for i in range(words.count):
        key_make(w.keys + i, word_start(words, i), word_size(words, i))
        w.slots[i] = key_slot(w.keys + i, word_size(words, i))
        prefetch(w.cache + w.slots[i])
    for i in range(words.count):
        slot = w.cache + w.slots[i]
        w.sources[i] = slot.ids
        w.counts[i] = slot.count
        w.misses[misses] = i
        misses += not slot_holds(slot, w.keys + i)
    return misses


cdef inline void emit_words(
    Workspace* w, Py_ssize_t first, Py_ssize_t stop, bint with_endings, Ints* out
) noexcept nogil:
    """`out` must have room for the misses' ids, and for eight more for each word."""
    cdef int32_t* ids = out.data + out.size
    cdef Py_ssize_t i, count
    for i in range(first, stop):
        count = w.counts[i]
        block_copy(ids, w.sources[i])
        if rarely(count > 8):
            memcpy(ids, w.sources[i], count * sizeof(int32_t))
        ids += count
        if with_endings:
            ids[0] = w.ending_ids[i]
            ids += w.ending_ids[i] >= 0
    out.size = ids - out.data


cdef inline void remember_misses(Workspace* w, Words words, Py_ssize_t misses) noexcept nogil:
    cdef Py_ssize_t i, word
    for i in range(misses):
        word = w.misses[i]
        slot_fill(
            w.cache + w.slots[word], w.keys + word, word_size(words, word), w.sources[word],
            w.counts[word],
        )
