# WordPiece: the longest piece first, and one unk for a word that cannot be spelled.
from libc.stdint cimport int32_t

from raytok._kernels.simd cimport pick
from raytok._kernels.tables cimport Tables
from raytok._kernels.trie cimport BREAK, NO_ID, Node, trie_step
from raytok._kernels.workspace cimport Item, Workspace


cdef inline const Node* continuation_step(const Tables* t, int32_t label) noexcept nogil:
    if t.wordpiece.continuation >= 0:
        return trie_step(t.nodes, t.nodes + t.wordpiece.continuation, label)
    return t.nodes + label if t.wordpiece.continuation == -1 else NULL


cdef inline const int32_t* wordpiece_word(
    const Tables* t, const int32_t* word, int32_t** cursor
) noexcept nogil:
    """Write the ids of the word that starts here; return the place of its BREAK."""
    cdef const int32_t* start = word
    cdef const int32_t* at
    cdef const Node* node = t.nodes + word[0]
    cdef int32_t* ids = cursor[0]
    cdef int32_t id
    while True:
        id = NO_ID
        at = start
        while node != NULL:
            at += 1
            if node.id != NO_ID:
                id = node.id
                start = at
            node = trie_step(t.nodes, node, at[0])
        ids[0] = id
        ids += 1
        if id == NO_ID or start[0] == BREAK:
            break
        node = continuation_step(t, start[0])
    while start[0] != BREAK:
        start += 1
    if id == NO_ID or start - word > t.wordpiece.longest_word:
        cursor[0][0] = t.wordpiece.unk_id
        ids = cursor[0] + 1
    cursor[0] = ids
    return start


cdef inline void wordpiece_segment(const Tables* t, Workspace* w) noexcept nogil:
    """Give every queued item its ids."""
    cdef int32_t* ids = w.found.data
    cdef const int32_t* word
    cdef Item* item
    cdef int32_t id
    cdef Py_ssize_t i
    for i in range(w.item_count):
        item = w.items + i
        item.ids = ids
        word = w.labels.data + item.start
        while word < w.labels.data + item.end:
            if word[0] == BREAK:  # the fast path puts one on each side of a punctuation mark
                word += 1
            elif word[1] == BREAK and t.wordpiece.longest_word:  # all of Chinese
                id = t.nodes[word[0]].id
                ids[0] = pick(id == NO_ID, t.wordpiece.unk_id, id)
                ids += 1
                word += 2
            else:
                word = wordpiece_word(t, word, &ids) + 1
        item.count = ids - item.ids
