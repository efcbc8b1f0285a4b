# The pre-tokenizers. They turn normalized characters into a queue of labels, with a BREAK after
# each word, for the model to segment in one go.
from libc.stdint cimport int32_t

from raytok._kernels.ints cimport ints_put, ints_reserve, ints_reset
from raytok._kernels.tables cimport ALONE, SPLITS, Char, Tables, char_of
from raytok._kernels.trie cimport BREAK
from raytok._kernels.workspace cimport Item, Workspace


cdef inline int queue_clear(Workspace* w, Py_ssize_t room) except -1 nogil:
    w.in_word = False
    w.item_count = 0
    w.label_points.size = 0
    return ints_reset(&w.labels, room)


cdef inline int queue_put(
    const Tables* t, Workspace* w, int32_t label, int32_t point
) except -1 nogil:
    ints_reserve(&w.labels, 1)
    ints_put(&w.labels, label)
    if t.byte_fallback:
        ints_reserve(&w.label_points, 1)
        ints_put(&w.label_points, point)
    w.in_word = label != BREAK
    return 0


cdef inline int queue_end_word(const Tables* t, Workspace* w) except -1 nogil:
    return queue_put(t, w, BREAK, 0) if w.in_word else 0


cdef inline bint is_marker(const Tables* t, int32_t point) noexcept nogil:
    return t.marker >= 0 and (point == 32 or point == t.marker)


cdef inline bint ends_word(const Tables* t, int32_t point) noexcept nogil:
    """Whether the word before this character is over."""
    return char_of(t, point).flags & (SPLITS | ALONE) or (t.marker_splits and is_marker(t, point))


cdef inline int queue_point(
    const Tables* t, Workspace* w, int32_t point, bint prepend
) except -1 nogil:
    """Queue one normalized character; `prepend` puts Metaspace's marker before a new word."""
    cdef const Char* char = char_of(t, point)
    if ends_word(t, point):
        queue_end_word(t, w)
    if char.flags & SPLITS:
        return 0
    if is_marker(t, point) or (prepend and not w.in_word):
        queue_put(t, w, char_of(t, t.marker).label, t.marker)
    if not is_marker(t, point):
        queue_put(t, w, char.label, point)
    if char.flags & ALONE:
        queue_end_word(t, w)
    return 0


cdef inline void queue_item(Workspace* w, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef Item* item = w.items + w.item_count
    item.start = start
    item.end = end
    w.item_count += 1
