# BPE for one pre-token of any length, in O(n log n). bpe.pxd leaves the long ones to it.
#
# Each piece's rank with its right neighbour is a leaf of a binary tree, in which a node holds the
# least rank below it. The next merge is the leftmost leaf that equals the root.
from libc.stdint cimport int32_t, uint8_t

from raytok._kernels.ints cimport Ints, ints_put, ints_reserve, ints_reset
from raytok._kernels.merges cimport NO_PIECE, NO_RANK, merge_rank
from raytok._kernels.tables cimport Tables
from raytok._kernels.trie cimport NO_ID
from raytok._kernels.workspace cimport Workspace, note_progress


cdef inline void set_leaf(int32_t* tree, Py_ssize_t node, int32_t rank) noexcept nogil:
    while node and tree[node] != rank:
        tree[node] = rank
        rank = min(rank, tree[node ^ 1])
        node >>= 1


cdef inline Py_ssize_t winning_leaf(const int32_t* tree, Py_ssize_t leaves) noexcept nogil:
    cdef Py_ssize_t node = 1
    while node < leaves:
        node = 2 * node + (tree[2 * node] != tree[1])
    return node


cdef inline int merge_long(
    const Tables* t, Workspace* w, const uint8_t* text, Py_ssize_t size, Ints* out
) except -1 nogil:
    """Append the pre-token's ids."""
    cdef Py_ssize_t leaves = 2, count = 0, at, left, right, after
    while leaves < size + 2:
        leaves *= 2
    ints_reset(&w.tournament, 2 * leaves + 2 * (size + 2))
    cdef int32_t* tree = w.tournament.data
    cdef int32_t* ids = tree + 2 * leaves  # at each piece's first place; places count from 1
    cdef int32_t* lengths = ids + size + 2  # at each piece's first place, and at its last
    for at in range(size):
        ids[count + 1] = t.bpe.byte_ids[text[at]]
        count += ids[count + 1] != NO_ID
    ids[0] = ids[count + 1] = NO_PIECE
    for at in range(count + 1):
        lengths[at] = 1
        tree[leaves + at] = merge_rank(t.bpe.merges, ids[at], ids[at + 1])
    for at in range(count + 1, leaves):
        tree[leaves + at] = NO_RANK
    for at in range(leaves - 1, 0, -1):
        tree[at] = min(tree[2 * at], tree[2 * at + 1])
    tree[0] = NO_RANK

    while tree[1] != NO_RANK:
        at = winning_leaf(tree, leaves) - leaves
        left, right = at - lengths[at - 1], at + lengths[at]
        after = right + lengths[right]
        ids[at] = t.bpe.merged[tree[1]]
        lengths[at] = lengths[after - 1] = after - at
        set_leaf(tree, leaves + right, NO_RANK)
        set_leaf(tree, leaves + left, merge_rank(t.bpe.merges, ids[left], ids[at]))
        set_leaf(tree, leaves + at, merge_rank(t.bpe.merges, ids[at], ids[after]))
        note_progress(w, 8)

    ints_reserve(out, count)
    at = 1
    while at <= count:
        ints_put(out, ids[at])
        at += lengths[at]
    return 0
