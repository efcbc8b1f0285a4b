# A double-array trie over characters. Each character of the vocabulary has a 16-bit label.
#
#   | score | id | base | label | followers |      16 bytes, four to a cache line
#
# The child of a node by `label` is nodes[node.base + label], if that slot holds the same label.
# No two nodes with children share a base, so the label alone proves parenthood. The root's base
# is 0 and it has a child for every label. `followers` has bit (label % 16) set for each child,
# which ends most failing walks without touching another cache line.
from libc.stdint cimport int32_t, uint16_t, uint32_t


cpdef enum:
    # Labels that stand for no character.
    BREAK = 0  # ends a word
    UNKNOWN = 1  # any character that no piece holds
    RAW_TOKENS = 2  # the added tokens matched before normalizing hang below this label
    NORMALIZED_TOKENS = 3
    FIRST_LABEL = 4
    FREE = 0xFFFF  # the label of an empty slot

    NO_ID = -1

    # Node.score is (the score in fixed point) << 4 | (characters - 1); see lattice.pxd.
    LANES = 16
    SCORE_RANGE = 1 << 25
    NO_SCORE = -40 * (1 << 25)


cdef struct Node:
    int32_t score
    int32_t id
    uint32_t base
    uint16_t label
    uint16_t followers


cdef inline uint32_t trie_may_follow(const Node* node, uint32_t label) noexcept nogil:
    return (<uint32_t>node.followers >> (label & 15)) & 1


cdef inline const Node* trie_step(
    const Node* nodes, const Node* node, uint32_t label
) noexcept nogil:
    """Return the child, or NULL."""
    if not trie_may_follow(node, label):
        return NULL
    node = nodes + node.base + label
    return node if node.label == label else NULL
