# The fast path of Unigram and WordPiece, for a section in which each word can be encoded alone.
#
# The section is split at spaces and line feeds, and goes through the cache loop of lookup.pxd.
# The misses are labelled by labels.pxd, and segmented together.
#
# It gives up on a section that holds an added token, invalid UTF-8, or characters that normalize
# together. raytok/tokenizing/compiler/shortcuts.py checks that a pipeline allows it at all.
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint64_t

from raytok._kernels.general cimport segment
from raytok._kernels.ints cimport Ints
from raytok._kernels.labels cimport queue_misses
from raytok._kernels.lookup cimport Words, copy_section, emit_words, probe_words
from raytok._kernels.simd cimport bytes_equal, list_bits, load16
from raytok._kernels.tables cimport Ending, Tables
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


cdef inline void split_endings(const Tables* t, Workspace* w, Words words) noexcept nogil:
    """Take a last comma or the like off each word, so that "tea," finds "tea" in the cache."""
    cdef const Ending* endings = t.endings
    cdef const uint8_t* before_endings = t.before_endings
    cdef const uint8_t* end
    cdef Ending ending
    cdef int32_t splits
    cdef Py_ssize_t i
    for i in range(words.count):
        end = words.text + w.bounds[2 * i + 1]
        ending = endings[(end - 1)[0]]
        splits = before_endings[load16(end - 3)] & ending.bit != 0
        w.bounds[2 * i + 1] -= splits
        w.ending_ids[i] = ending.id | (splits - 1)  # NO_ID, without a branch


cdef inline int encode_words(
    const Tables* t, Workspace* w, const uint8_t* text, Py_ssize_t size, Ints* out
) except -1 nogil:
    """Append the ids of at most SECTION_MAX bytes; or append nothing and return False."""
    cdef Words words = find_words(w, copy_section(w, text, size), size)
    split_endings(t, w, words)
    cdef Py_ssize_t misses = probe_words(w, words), i
    if misses:
        if not queue_misses(t, w, words, misses):
            return False
        segment(t, w)
    for i in range(misses):
        w.sources[w.misses[i]] = w.items[i].ids
        w.counts[w.misses[i]] = w.items[i].count
    emit_words(w, words, w.ending_ids, misses, w.labels.size if misses else 0, out)
    return True
