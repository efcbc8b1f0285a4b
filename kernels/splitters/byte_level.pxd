# Byte-level BPE from end to end: pairs.pxd cuts words, lookup.pxd finds most of them, and the rest
# are split into pre-tokens (patterns.pxd) and merged (bpe.pxd).
#
# The fast path does this to raw text, once it has seen that NFC and the added tokens leave that
# as it is. The general path does it to each normalized stretch between added tokens.
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.string cimport memcpy

from raytok._kernels.added cimport starts_added
from raytok._kernels.bpe cimport bpe_flush, bpe_queue
from raytok._kernels.ints cimport Ints, ints_reserve, ints_reset
from raytok._kernels.lookup cimport (
    Words,
    copy_section,
    emit_words,
    probe_words,
    remember_misses,
    word_size,
    word_start,
)
from raytok._kernels.nfc cimport nfc_may_change
from raytok._kernels.pairs cimport cut_words, find_rules, list_rules
from raytok._kernels.patterns cimport Scan, digits_end, pattern_end
from raytok._kernels.points cimport Points
from raytok._kernels.simd cimport rarely
from raytok._kernels.tables cimport CHECK, TRAITS, Tables
from raytok._kernels.utf8 cimport utf8_from_units, utf8_read, utf8_read_last
from raytok._kernels.workspace cimport WORDS_MAX, Workspace, note_progress


cdef enum:
    BYTES_MAX = WORDS_MAX - 2  # each byte may be a word, and so may the prefix space


cdef inline bint read_traits(
    const Tables* t, const uint8_t* text, Py_ssize_t size, uint8_t* traits
) noexcept nogil:
    """Give each byte its character's traits; return whether the text is valid UTF-8."""
    cdef const uint8_t* traits_of = t.bytes.traits
    cdef Py_ssize_t at = 0
    cdef int32_t point
    cdef uint32_t repeated
    cdef int length
    while at < size:
        length = utf8_read(text + at, 4, &point)
        if rarely(not length):
            return False
        repeated = traits_of[min(point, TRAITS)] * 0x01010101U
        memcpy(traits + at, &repeated, 4)
        at += length
    return at == size


cdef inline int queue_text(
    const Tables* t, Workspace* w, const uint8_t* text, Py_ssize_t size, int32_t* tally, Ints* out
) except -1 nogil:
    """Queue each pre-token; return whether the text is valid. Three more bytes must be readable."""
    ints_reset(&w.traits, size // 4 + 1)
    if not read_traits(t, text, size, <uint8_t*>w.traits.data):
        return False
    cdef Scan whole = Scan(text, <const uint8_t*>w.traits.data, size), part = whole
    cdef Py_ssize_t at = 0, end
    while at < size:
        part.end = digits_end(t.bytes.digits, whole, at)
        while at < part.end:
            end = pattern_end(t.bytes.pattern, part, at)
            bpe_queue(t, w, text + at, end - at, tally, out)
            note_progress(w, end - at)
            at = end
    return True


cdef inline int merge_misses(
    const Tables* t, Workspace* w, Words words, Py_ssize_t misses
) except -1 nogil:
    cdef Py_ssize_t i, word
    w.chain_count = w.found.size = 0
    for i in range(misses):
        word = w.misses[i]
        w.counts[word] = 0
        if not queue_text(
            t, w, word_start(words, word), word_size(words, word), w.counts + word, &w.found
        ):
            return False
    bpe_flush(t, w, &w.found)
    cdef const int32_t* ids = w.found.data
    for i in range(misses):
        w.sources[w.misses[i]] = ids
        ids += w.counts[w.misses[i]]
    return True


cdef inline bint stays_as_it_is(
    const Tables* t, Workspace* w, const uint8_t* text, Py_ssize_t size
) noexcept nogil:
    """Whether the text surely holds no added token, and nothing that NFC changes."""
    cdef Py_ssize_t i, at
    cdef int32_t before, point
    for i in range(list_rules(w, size, CHECK)):
        at = w.bounds[i]
        if at and starts_added(t, text + at - 1, size - at + 1):
            return False
        if t.step_count and utf8_read(text + at, 4, &point):
            if not utf8_read_last(text - 4, at + 4, &before) or nfc_may_change(t, before, point):
                return False
    return True


cdef inline int encode_bytes(
    const Tables* t, Workspace* w, const uint8_t* text, Py_ssize_t size, bint raw, Ints* out
) except -1 nogil:
    """Append the ids of 1 to BYTES_MAX bytes; or, if they are `raw`, maybe return False instead."""
    cdef bint prefixed = t.bytes.prefix_space and text[0] != 32
    text = copy_section(w, 0, text, size) - prefixed
    size += prefixed
    find_rules(t.bytes, w, text, size)
    if raw and not stays_as_it_is(t, w, text, size):
        return False
    cdef Words words = cut_words(w, text, size)
    cdef Py_ssize_t misses = probe_words(w, words)
    if misses and not merge_misses(t, w, words, misses):
        return False
    ints_reserve(out, 8 * words.count + size)
    emit_words(w, 0, words.count, False, out)
    remember_misses(w, words, misses)
    return True


cdef inline int encode_points(
    const Tables* t, Workspace* w, Points stretch, Ints* out
) except -1 nogil:
    """Append the ids of normalized text that holds no added token."""
    ints_reset(&w.bytes, stretch.size + 2)
    cdef uint8_t* text = <uint8_t*>w.bytes.data + 1
    cdef Py_ssize_t size = utf8_from_units(<const uint32_t*>stretch.data, stretch.size, text)
    if size <= BYTES_MAX:
        return encode_bytes(t, w, text, size, False, out)
    if t.bytes.prefix_space and text[0] != 32:
        text, size = text - 1, size + 1
        text[0] = 32
    cdef int32_t tally = 0
    w.chain_count = 0
    queue_text(t, w, text, size, &tally, out)
    return bpe_flush(t, w, out)
