# The fast path of Unigram and WordPiece, for a section in which each word can be encoded alone.
#
# The section is split at spaces and line feeds, and goes through the cache loop of lookup.pxd.
# The misses are labelled by labels.pxd, and segmented together.
#
# It gives up on a section that holds an added token, invalid UTF-8, or characters that normalize
# together. raytok/tokenizing/compiler/shortcuts.py checks that a pipeline allows it at all.
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint64_t

from raytok._kernels.general cimport segment
from raytok._kernels.ints cimport Ints, ints_reserve
from raytok._kernels.labels cimport queue_misses
from raytok._kernels.lookup cimport Words, copy_section, emit_words, probe_words, remember_misses
from raytok._kernels.simd cimport bytes_equal, list_bits, load16
from raytok._kernels.tables cimport Ending, Tables
from raytok._kernels.workspace cimport Workspace


cdef struct Section:
    const uint8_t* data
    Py_ssize_t size
    Py_ssize_t word_end  # these two are set by encode_words: where its words end among all words,
    Py_ssize_t id_end  # and where its ids end in the output


cdef inline Words find_words(Workspace* w, Section* sections, Py_ssize_t count) noexcept nogil:
    """Lay the sections end to end, with a space after each, and list their words."""
    cdef const uint8_t* text = NULL
    cdef uint16_t* bounds = w.bounds
    cdef uint64_t gaps, carry
    cdef Py_ssize_t start = 0, at, i
    for i in range(count):
        text = copy_section(w, start, sections[i].data, sections[i].size)
        carry = 1
        for at in range(start, start + sections[i].size + 1, 64):
            gaps = bytes_equal(text + at, 32, 10)
            bounds = list_bits(gaps ^ (gaps << 1 | carry), at, bounds)
            carry = gaps >> 63
        sections[i].word_end = (bounds - w.bounds) // 2
        start += sections[i].size + 1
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
    const Tables* t, Workspace* w, Section* sections, Py_ssize_t count, Ints* out
) except -1 nogil:
    """Append the ids of sections that fit SECTION_MAX together; or none, and return False."""
    cdef Words words = find_words(w, sections, count)
    split_endings(t, w, words)
    cdef Py_ssize_t misses = probe_words(w, words), i
    if misses:
        if not queue_misses(t, w, words, misses):
            return False
        segment(t, w)
    for i in range(misses):
        w.sources[w.misses[i]] = w.items[i].ids
        w.counts[w.misses[i]] = w.items[i].count
    ints_reserve(out, 8 * words.count + (w.labels.size if misses else 0))
    for i in range(count):
        emit_words(w, sections[i - 1].word_end if i else 0, sections[i].word_end, True, out)
        sections[i].id_end = out.size
    remember_misses(w, words, misses)
    return True
