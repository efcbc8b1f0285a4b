# The general path: every step of the pipeline in turn, as the reference does them, for any text.
from libc.stdint cimport int32_t, uint8_t

from raytok._kernels.added cimport Match, find_added
from raytok._kernels.byte_level cimport encode_points
from raytok._kernels.ints cimport Ints, ints_extend, ints_put, ints_reset
from raytok._kernels.lattice cimport unigram_segment
from raytok._kernels.normalize cimport normalize
from raytok._kernels.points cimport Points, points_slice
from raytok._kernels.queue cimport ends_word, queue_clear, queue_end_word, queue_item, queue_point
from raytok._kernels.tables cimport ALWAYS, BPE, FIRST, WORDPIECE, Tables
from raytok._kernels.trie cimport BREAK, NO_ID, NORMALIZED_TOKENS, RAW_TOKENS
from raytok._kernels.utf8 cimport utf8_read
from raytok._kernels.wordpiece cimport wordpiece_segment
from raytok._kernels.workspace cimport WORDS_MAX, Workspace, note_progress


cdef enum:
    FLUSH_LABELS = WORDS_MAX // 2


cdef inline int segment(const Tables* t, Workspace* w) except -1 nogil:
    """Give every queued item its ids, by the tokenizer's model."""
    ints_reset(&w.found, w.labels.size << 2 * t.byte_fallback)
    if t.model == WORDPIECE:
        wordpiece_segment(t, w)
    else:
        unigram_segment(t, w)
    return 0


cdef inline int decode(Workspace* w, const uint8_t* text, Py_ssize_t size) except -1 nogil:
    """Fill w.raw with the code points; return whether the text is valid UTF-8."""
    cdef Py_ssize_t at = 0
    cdef int32_t point
    cdef int length
    ints_reset(&w.raw, size)
    while at < size:
        length = utf8_read(text + at, size - at, &point)
        if not length:
            return False
        ints_put(&w.raw, point)
        at += length
    return True


cdef inline int flush_words(const Tables* t, Workspace* w, Ints* out) except -1 nogil:
    cdef Py_ssize_t start = 0, i
    queue_end_word(t, w)
    for i in range(w.labels.size):
        if w.labels.data[i] == BREAK:
            queue_item(w, start, i)
            start = i + 1
    segment(t, w)
    for i in range(w.item_count):
        ints_extend(out, w.items[i].ids, w.items[i].count)
    note_progress(w, 4 * w.labels.size)
    return queue_clear(w, 0)


cdef inline int encode_plain(
    const Tables* t, Workspace* w, Points text, bint at_start, Ints* out
) except -1 nogil:
    """Encode normalized text that holds no added token."""
    if t.model == BPE:
        return encode_points(t, w, text, out)
    cdef Py_ssize_t i
    for i in range(text.size):
        if w.labels.size >= FLUSH_LABELS and (not w.in_word or ends_word(t, text.data[i])):
            flush_words(t, w, out)
        queue_point(
            t, w, text.data[i],
            t.prepend == ALWAYS or (t.prepend == FIRST and at_start and i == 0),
        )
    return flush_words(t, w, out) if w.labels.size else 0


cdef inline int encode_around_tokens(
    const Tables* t, Workspace* w, int group, Points text, bint at_start, Ints* out
) except -1 nogil:
    """Split at one group of added tokens, and pass each stretch between them to the next step."""
    cdef Py_ssize_t at = 0
    cdef Match token
    cdef Points stretch
    while at < text.size:
        token = find_added(t, group, text, at)
        stretch = points_slice(text, at, token.start)
        if stretch.size and group == RAW_TOKENS:
            normalize(t, w, &stretch)
            encode_around_tokens(t, w, NORMALIZED_TOKENS, stretch, at == 0, out)
        elif stretch.size:
            encode_plain(t, w, stretch, at_start and at == 0, out)
        if token.id != NO_ID:
            ints_extend(out, &token.id, 1)
        at = token.end
    return 0


cdef inline int encode_general(
    const Tables* t, Workspace* w, const uint8_t* text, Py_ssize_t size, Ints* out
) except -1 nogil:
    """Append the text's ids; return whether it is valid UTF-8."""
    if not decode(w, text, size):
        return False
    queue_clear(w, 0)
    encode_around_tokens(t, w, RAW_TOKENS, Points(w.raw.data, w.raw.size), True, out)
    return True


cdef inline int is_plain(
    const Tables* t, Workspace* w, const uint8_t* word, Py_ssize_t size
) except -1 nogil:
    """Whether a word is valid and holds no added token. The queue stays as it is."""
    if not decode(w, word, size):
        return False
    cdef Points text = Points(w.raw.data, w.raw.size)
    if find_added(t, RAW_TOKENS, text, 0).id != NO_ID:
        return False
    if t.normalized_tokens:
        normalize(t, w, &text)
    return find_added(t, NORMALIZED_TOKENS, text, 0).id == NO_ID
