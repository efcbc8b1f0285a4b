"""Builds the double array of trie.pxd."""
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

import numpy as np

from raytok._kernels.simd cimport lowest_bit

NODE = np.dtype(
    [("score", "i4"), ("id", "i4"), ("base", "u4"), ("label", "u2"), ("followers", "u2")]
)


cdef struct Branch:  # a node of the linked trie that is built first
    int32_t label
    int32_t key
    int32_t child
    int32_t sibling
    int32_t parent
    int32_t slot


cdef Py_ssize_t link_keys(
    const int32_t[::1] labels, const int64_t[::1] offsets, const int64_t[::1] order,
    Py_ssize_t alphabet, Branch* branches,
) except -1:
    """Number the nodes as the keys first reach them, after one for each label; return the count."""
    cdef int bits = int(len(labels) + 1).bit_length()
    cdef int32_t[::1] hashed = np.zeros(1 << bits, np.int32)
    cdef Py_ssize_t count = alphabet, key, at, i
    cdef int32_t node, child, label
    cdef uint64_t place, mask = len(hashed) - 1
    for node in range(alphabet):
        branches[node] = Branch(node, -1, 0, 0, -1, node)
    for i in range(len(order)):
        key = order[i]
        node = labels[offsets[key]]
        for at in range(offsets[key] + 1, offsets[key + 1]):
            label = labels[at]
            child = branches[node].child
            if child and branches[child].label != label:  # the first child is not hashed
                place = ((<uint64_t>node << 16 | label) * 0x9E3779B97F4A7C15ULL) >> (64 - bits)
                while hashed[place] and not (
                    branches[hashed[place]].parent == node
                    and branches[hashed[place]].label == label
                ):
                    place = (place + 1) & mask
                if not hashed[place]:
                    hashed[place] = count
                    branches[count] = Branch(label, -1, 0, branches[child].sibling, node, 0)
                    branches[child].sibling = count
                    count += 1
                child = hashed[place]
            elif not child:
                child = branches[node].child = count
                branches[count] = Branch(label, -1, 0, 0, node, 0)
                count += 1
            node = child
        branches[node].key = max(branches[node].key, key)
    return count


cdef inline uint64_t bits_from(const uint64_t* bitmap, Py_ssize_t at) noexcept:
    return bitmap[at >> 6] >> (at & 63) | bitmap[(at >> 6) + 1] << 1 << (63 - (at & 63))


cdef inline void set_bit(uint64_t* bitmap, Py_ssize_t at) noexcept:
    bitmap[at >> 6] |= <uint64_t>1 << (at & 63)


cdef Py_ssize_t find_base(
    const Branch* branches, int32_t first_child, const uint64_t* taken, const uint64_t* bases,
    Py_ssize_t base,
) noexcept:
    """Return the first unused base from `base` that has room for all children, 64 at a try."""
    cdef uint64_t blocked
    cdef int32_t child
    while True:
        blocked = bits_from(bases, base)
        child = first_child
        while child and ~blocked:
            blocked |= bits_from(taken, base + branches[child].label)
            child = branches[child].sibling
        if ~blocked:
            return base + lowest_bit(~blocked)
        base += 64


def build_trie(
    const int32_t[::1] labels, const int64_t[::1] offsets, const int64_t[::1] order,
    const int32_t[::1] ids, const int32_t[::1] scores, Py_ssize_t alphabet,
):
    """Build the double array of trie.pxd from the keys labels[offsets[k]:offsets[k + 1]].

    `order` lists the keys to insert, none empty; keys near each other in it get nearby slots.
    Of equal keys the one with the highest k counts.
    """
    cdef uint8_t[::1] memory = np.empty((len(labels) + alphabet) * sizeof(Branch), np.uint8)
    cdef Branch* branches = <Branch*>&memory[0]
    cdef Py_ssize_t count = link_keys(labels, offsets, order, alphabet, branches)
    cdef uint64_t[::1] taken = np.zeros(0, np.uint64), bases = taken
    cdef uint32_t[::1] base_of = np.zeros(count, np.uint32)
    cdef Py_ssize_t[32] resume = [1] * 32  # where the last search ended, by log2 of the children
    cdef Py_ssize_t highest = 0, base, children, node
    cdef int32_t child
    cdef int size_class
    for node in range(count):
        if len(taken) * 64 < highest + 3 * alphabet + 256:
            more = np.zeros(len(taken) + alphabet + 8, np.uint64)
            taken, bases = np.concatenate([taken, more]), np.concatenate([bases, more])
        if node == 0:
            for child in range(alphabet):
                set_bit(&taken[0], child)
        children, child = 0, branches[node].child
        while child:
            children, child = children + 1, branches[child].sibling
        if not children:
            continue
        size_class = 0
        while children >> (size_class + 1):
            size_class += 1
        base = find_base(branches, branches[node].child, &taken[0], &bases[0], resume[size_class])
        resume[size_class] = max(resume[size_class], base - (512 << min(size_class, 4)))
        highest = max(highest, base)
        base_of[node] = base
        set_bit(&bases[0], base)
        child = branches[node].child
        while child:
            branches[child].slot = base + branches[child].label
            set_bit(&taken[0], branches[child].slot)
            child = branches[child].sibling

    result = np.empty(highest + alphabet, NODE)
    cdef uint8_t[::1] view = result.view(np.uint8)
    cdef Node* nodes = <Node*>&view[0]
    cdef Branch* branch
    for base in range(highest + alphabet):
        nodes[base] = Node(NO_SCORE, NO_ID, 0, FREE, 0)
    for node in range(count):
        branch = branches + node
        nodes[branch.slot].label = branch.label
        nodes[branch.slot].base = base_of[node]
        if branch.key >= 0:
            nodes[branch.slot].id = ids[branch.key]
            nodes[branch.slot].score = scores[branch.key]
        if branch.parent >= 0:
            nodes[branches[branch.parent].slot].followers |= 1 << (branch.label & 15)
    return result
