"""Viterbi over the published trie layout, and the kernel's two searches, on the same words."""
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from raytok._kernels.codes cimport TRANSPARENT
from raytok._kernels.ints cimport ints_put, ints_reset
from raytok._kernels.lattice cimport unigram_segment
from raytok._kernels.pages cimport pages_map, pages_unmap
from raytok._kernels.queue cimport queue_clear, queue_item
from raytok._kernels.tables cimport Tables
from raytok._kernels.trie cimport BREAK, Node
from raytok._kernels.utf8 cimport utf8_read
from raytok._kernels.viterbi cimport viterbi_segment
from raytok._kernels.workspace cimport Workspace, workspace_trim


cdef enum:
    LONGEST_WORD = 1 << 15  # bytes


cdef struct WideNode:  # 64 bytes
    uint64_t children[4]
    double score
    uint32_t base
    int32_t id
    uint64_t unused[2]


def published(const uint8_t[::1] memory, const uint8_t[::1] text, double unk_score, int32_t unk_id):
    """Segment words that each end in a space, byte by byte; return the sum of their ids."""
    cdef const WideNode* nodes = <const WideNode*>&memory[0]
    cdef const WideNode* node
    cdef double[LONGEST_WORD] sums
    cdef int32_t[LONGEST_WORD] ids, starts
    cdef const uint8_t* word = &text[0]
    cdef const uint8_t* end = word + len(text)
    cdef Py_ssize_t size, start, at, step
    cdef uint64_t total = 0
    cdef bint known
    while word < end:
        size = 0
        while word[size] != 32:
            size += 1
            sums[size] = -INFINITY
        sums[0] = start = 0
        while start < size:
            step = 1 + (word[start] >= 0xC0) + (word[start] >= 0xE0) + (word[start] >= 0xF0)
            node, known, at = nodes, False, start
            while at < size and node.children[word[at] >> 6] >> (word[at] & 63) & 1:
                node = nodes + node.base + word[at] + 1
                at += 1
                if node.id >= 0:
                    known |= at == start + step
                    if sums[start] + node.score > sums[at]:
                        sums[at], ids[at], starts[at] = sums[start] + node.score, node.id, start
            at = start + step
            if not known and sums[start] + unk_score > sums[at]:
                sums[at], ids[at], starts[at] = sums[start] + unk_score, unk_id, start
            start = at
        at = size
        while at:
            if not (ids[at] == unk_id and starts[at] and ids[starts[at]] == unk_id):
                total += ids[at]
            at = starts[at]
        word += size + 1
    return total


def compact(
    const uint8_t[::1] nodes, const uint8_t[::1] scores, const uint8_t[::1] closers, settings,
    const int32_t[::1] labels, const uint8_t[::1] text, bint lattice,
):
    """The same with the kernel's nodes: by its plain search, or by its lattice."""
    cdef Tables t
    t.nodes = <const Node*>&nodes[0]
    t.byte_fallback = False
    t.unigram.scores = <const double*>&scores[8]
    t.unigram.closers = &closers[0]
    t.unigram.unk_id = settings["unk_id"]
    t.unigram.longest_piece = settings["longest_piece"]
    cdef Workspace* w = <Workspace*>pages_map(sizeof(Workspace), TRANSPARENT)
    cdef Py_ssize_t at = 0, size = len(text), start, i, j
    cdef uint64_t total = 0
    cdef int32_t point
    while at < size:
        queue_clear(w, 2 * LONGEST_WORD)
        while at < size and w.labels.size < 500:  # about a document
            start = w.labels.size
            while text[at] != 32:
                at += utf8_read(&text[at], size - at, &point)
                ints_put(&w.labels, labels[point])
            at += 1
            queue_item(w, start, w.labels.size)
            ints_put(&w.labels, BREAK)
        ints_reset(&w.found, w.labels.size)
        if lattice:
            unigram_segment(&t, w)
        for i in range(w.item_count):
            if not lattice:
                viterbi_segment(&t, w, w.items + i)
            for j in range(w.items[i].count):
                total += w.items[i].ids[j]
    workspace_trim(w, 0)
    pages_unmap(w, sizeof(Workspace))
    return total
