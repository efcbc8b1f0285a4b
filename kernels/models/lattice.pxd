# Unigram's search for many words at once, with no branch that depends on the text.
#
# 1. walk: the trie is walked from every position together, one level at a time. The loads of a
#    level are independent, so their cache misses overlap. edge_scores[start][length - 1] gets
#    each piece's score in fixed point, with length - 1 in the low four bits.
# 2. relax: sixteen lanes hold the best sum so far for each of the next sixteen positions,
#    relative to the present one. A position costs one vector maximum; the winner's length rides
#    along in the low bits. The runner-up is kept in the same way.
# 3. trace: each word is read back from its end.
#
# Fixed point is not what the reference computes, so a result counts only if it is proven: each
# score is off by at most half a unit, so two paths over n characters differ from their true
# difference by at most n units. A word with a winner that leads by less goes to viterbi.pxd.
#
# No overflow: scores span SCORE_RANGE, sums within sixteen positions differ by less than 17 times
# that, and NO_SCORE lies 40 times below zero, of the 64 that an int32 holds.
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t

from raytok._kernels.simd cimport (
    lanes,
    lanes_and,
    lanes_fill,
    lanes_first,
    lanes_load,
    lanes_max,
    lanes_min,
    lanes_shift,
    lanes_spread,
    lanes_store,
    lanes_sub,
    pick,
    prefetch,
    rarely,
)
from raytok._kernels.tables cimport Tables
from raytok._kernels.trie cimport LANES, NO_ID, NO_SCORE, Node, trie_may_follow
from raytok._kernels.viterbi cimport found_end, viterbi_segment
from raytok._kernels.workspace cimport BLOCK, ID_STRIDE, SPAN, Item, Walk, Workspace


cdef enum:
    UNIT = LANES  # one step of a fixed-point score
    SPARE_UNITS = 3  # for the length bits and for the reference's own rounding


ctypedef size_t (*Level)(
    const Node*, Walk*, size_t, const int32_t*, int32_t*, int32_t*
) noexcept nogil

cdef extern from "simd.h" nogil:
    Level opaque(Level function)


cdef inline const Node* node_at(const Node* nodes, size_t place) noexcept nogil:
    """A walk's place counts half nodes, which an x86 address can scale without a shift."""
    return <const Node*>(<const uint64_t*>nodes + place)


cdef inline size_t walk_on(
    const Node* nodes, Walk* walks, size_t alive, size_t start, const Node* node, uint32_t follower,
    uint32_t hit,
) noexcept nogil:
    """List the walk for the next level, and count it only if it may go on."""
    cdef uint32_t place = 2 * (node.base + follower)
    prefetch(node_at(nodes, place))
    walks[alive] = Walk(start, place)
    return alive + (hit & trie_may_follow(node, follower))


cdef inline size_t walk_level(
    const Node* nodes, Walk* walks, size_t count, const int32_t* labels, int32_t* scores,
    int32_t* ids,
) noexcept nogil:
    cdef const Node* node
    cdef const Walk* walk = walks
    cdef const Walk* end = walks + count
    cdef size_t start, alive = 0
    cdef uint32_t hit
    while walk != end:
        start = walk.start
        node = node_at(nodes, walk.place)
        walk += 1
        hit = node.label == <uint16_t>labels[start]
        scores[start * LANES] = pick(hit, node.score, NO_SCORE)
        ids[start] = node.id
        alive = walk_on(nodes, walks, alive, start, node, labels[start + 1], hit)
    return alive


cdef inline bint walk_deeper(
    const Node* nodes, Workspace* w, size_t alive, const int32_t* labels, int32_t* ids
) noexcept nogil:
    """Fill edge_scores, and ids[length - 1][last position]. False if the lanes are too few."""
    cdef size_t depth = 1, i
    while alive and depth < LANES:
        alive = opaque(walk_level)(
            nodes, w.walks, alive, labels + depth, w.edge_scores + depth,
            ids + depth * (ID_STRIDE + 1),
        )
        depth += 1
    for i in range(alive):
        if node_at(nodes, w.walks[i].place).label == labels[w.walks[i].start + LANES]:
            return False
    return True


cdef inline size_t walk_root(
    const Node* nodes, Workspace* w, size_t alive, const int32_t* labels, size_t start, int32_t* ids
) noexcept nogil:
    cdef const Node* node = nodes + <uint32_t>labels[start]
    lanes_store(w.edge_scores + start * LANES, lanes_fill(NO_SCORE))
    w.edge_scores[start * LANES] = node.score
    ids[start] = node.id
    return walk_on(nodes, w.walks, alive, start, node, labels[start + 1], True)


cdef inline void relax(
    Workspace* w, lanes* best, lanes* second, size_t block, size_t start
) noexcept nogil:
    cdef lanes here = lanes_and(lanes_spread(best[0]), -UNIT)
    cdef lanes edges = lanes_load(w.edge_scores + start * LANES)
    best[0] = lanes_sub(lanes_shift(best[0], NO_SCORE), here)
    second[0] = lanes_sub(lanes_shift(second[0], NO_SCORE), here)
    second[0] = lanes_max(second[0], lanes_min(best[0], edges))
    best[0] = lanes_max(best[0], edges)
    w.winners[block + start] = lanes_first(best[0])
    w.runners_up[block + start] = lanes_first(second[0])


cdef inline bint lattice_search(
    const Tables* t, Workspace* w, const int32_t* labels, size_t size
) noexcept nogil:
    """Fill winners and runners_up for the path that ends with each label."""
    lanes_store(w.edge_scores, lanes_fill(NO_SCORE))
    w.edge_scores[0] = 0
    cdef lanes best = lanes_load(w.edge_scores), second = lanes_fill(NO_SCORE)
    cdef const Node* nodes = t.nodes
    cdef size_t block = 0, walked = 0, count, alive, i
    while block < size or walked:
        # Relaxing one block is a chain of dependent steps; the next block's roots fill its gaps.
        count, alive = min(size - block, <size_t>BLOCK), 0
        for i in range(min(count, walked)):
            relax(w, &best, &second, block - walked, i)
            alive = walk_root(nodes, w, alive, labels + block, i, w.edge_ids + block)
        for i in range(count, walked):
            relax(w, &best, &second, block - walked, i)
        for i in range(walked, count):
            alive = walk_root(nodes, w, alive, labels + block, i, w.edge_ids + block)
        if not walk_deeper(nodes, w, alive, labels + block, w.edge_ids + block):
            return False
        block, walked = block + count, count
    return True


cdef inline bint lead_is_safe(
    const Tables* t, const int32_t* labels, Py_ssize_t first, Py_ssize_t last, int64_t lead
) noexcept nogil:
    """All paths meet after a label that no piece goes on from, so errors count only from there."""
    cdef Py_ssize_t start = last
    while start > first and not t.unigram.closers[labels[start - 1]]:
        start -= 1
    return lead > (last + 1 - start + SPARE_UNITS) * UNIT


cdef inline bint lattice_trace(
    const Tables* t, Workspace* w, Item* item, Py_ssize_t origin
) noexcept nogil:
    """Read an item's ids from the search that began at label `origin`. False if unproven."""
    cdef Py_ssize_t first = item.start - origin, last = item.end - origin - 1, depth
    cdef int64_t lead, needed = (item.end - item.start + SPARE_UNITS) * UNIT
    cdef int32_t* end = found_end(t, w, item)
    cdef int32_t* ids = end
    cdef int32_t id, after = NO_ID, unk_id = t.unigram.unk_id
    while last >= first:
        lead = <int64_t>w.winners[last] - w.runners_up[last]
        if rarely(lead <= needed):
            if not lead_is_safe(t, w.labels.data + origin, first, last, lead):
                return False
        depth = w.winners[last] & (LANES - 1)
        id = w.edge_ids[depth * ID_STRIDE + last]
        if not rarely(id == NO_ID or (id == unk_id and after == id)):
            ids -= 1
            ids[0] = id
        after = id
        last -= depth + 1
    item.ids = ids
    item.count = end - ids
    return True


cdef inline int unigram_segment(const Tables* t, Workspace* w) except -1 nogil:
    """Give every queued item its ids."""
    cdef Py_ssize_t first = 0, stop, origin, size, i
    cdef bint searched
    while first < w.item_count:
        origin = w.items[first].start
        stop = w.item_count if w.labels.size - origin <= SPAN else first + 1
        while stop < w.item_count and w.items[stop].end - origin <= SPAN:
            stop += 1
        size = w.items[stop - 1].end - origin
        searched = (
            size <= SPAN and not t.byte_fallback
            and lattice_search(t, w, w.labels.data + origin, size)
        )
        for i in range(first, stop):
            if not (searched and lattice_trace(t, w, w.items + i, origin)):
                viterbi_segment(t, w, w.items + i)
        first = stop
    return 0
