# Unigram's Viterbi search in float64, sum for sum as the reference does it. It decides whatever
# the faster search in lattice.pxd leaves open.
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t

from raytok._kernels.ints cimport ints_reset
from raytok._kernels.tables cimport LONGEST_PIECE, Tables
from raytok._kernels.trie cimport BREAK, NO_ID, Node, trie_step
from raytok._kernels.utf8 cimport utf8_write
from raytok._kernels.workspace cimport Item, Workspace, note_progress


cdef struct Edge:
    int32_t id
    int32_t length


cdef inline int32_t* found_end(const Tables* t, Workspace* w, const Item* item) noexcept nogil:
    """An item's ids are written backwards from here: one to a label, or four with byte fallback."""
    return w.found.data + (item.end << 2 * t.byte_fallback)


cdef inline int32_t* spell_unknown(
    const Tables* t, const int32_t* points, Py_ssize_t count, int32_t* end
) noexcept nogil:
    """Write, backwards, a piece for each byte; or one unk if any byte has no piece."""
    cdef uint8_t text[4]
    cdef int32_t* ids = end
    cdef Py_ssize_t i, j
    for i in range(count - 1, -1, -1):
        for j in range(utf8_write(points[i], text) - 1, -1, -1):
            if t.unigram.byte_ids[text[j]] == NO_ID:
                (end - 1)[0] = t.unigram.unk_id
                return end - 1
            ids -= 1
            ids[0] = t.unigram.byte_ids[text[j]]
    return ids


cdef inline int viterbi_forward(
    const Tables* t, Workspace* w, const int32_t* labels, Py_ssize_t size, Edge* edges
) except -1 nogil:
    """Set edges[i] to the last piece of the best path that ends with labels[i]."""
    cdef double* sums = w.sums  # a ring: the best sum at each position within reach
    cdef double before, total
    cdef Py_ssize_t start, at
    cdef const Node* node
    cdef bint unknown
    for at in range(t.unigram.longest_piece + 1):
        sums[at] = -INFINITY
    sums[0] = 0
    for start in range(size):
        before = sums[start & LONGEST_PIECE]
        sums[(start + t.unigram.longest_piece) & LONGEST_PIECE] = -INFINITY
        if labels[start] == BREAK:
            sums[(start + 1) & LONGEST_PIECE] = 0
            edges[start] = Edge(NO_ID, 1)
            continue
        node = t.nodes + labels[start]
        at = start
        while node != NULL:
            if node.id != NO_ID:
                unknown = at == start and node.id == t.unigram.unk_id
                total = before + t.unigram.scores[-1 if unknown else node.id]
                if total > sums[(at + 1) & LONGEST_PIECE]:
                    sums[(at + 1) & LONGEST_PIECE] = total
                    edges[at] = Edge(node.id, at + 1 - start)
            at += 1
            node = trie_step(t.nodes, node, labels[at])
        note_progress(w, at - start)
    return 0


cdef inline int viterbi_segment(const Tables* t, Workspace* w, Item* item) except -1 nogil:
    cdef Py_ssize_t at = item.end - item.start, end
    ints_reset(&w.last_edges, 2 * at)
    cdef Edge* edges = <Edge*>w.last_edges.data
    viterbi_forward(t, w, w.labels.data + item.start, at, edges)
    cdef int32_t* ids = found_end(t, w, item)
    cdef int32_t id, unk_id = t.unigram.unk_id
    while at:
        end = at
        id = edges[at - 1].id
        at -= edges[at - 1].length
        while id == unk_id and at and edges[at - 1].id == id:
            at -= edges[at - 1].length
        # The unk piece, spelled out and standing alone, is a piece like any other.
        if id == unk_id and t.byte_fallback and not 1 < edges[end - 1].length == end - at:
            ids = spell_unknown(t, w.label_points.data + item.start + at, end - at, ids)
        elif id != NO_ID:
            ids -= 1
            ids[0] = id
    item.ids = ids
    item.count = found_end(t, w, item) - ids
    return 0
