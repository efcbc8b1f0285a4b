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
    lanes_least,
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


cdef struct Sums:  # for each of the next sixteen positions
    lanes best
    lanes second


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
    cdef uint32_t goes_on = hit & trie_may_follow(node, follower)
    cdef uint32_t place = 2 * (node.base + follower) & -goes_on  # a dead walk fetches no new line
    prefetch(node_at(nodes, place))
    walks[alive] = Walk(start, place)
    return alive + goes_on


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


cdef inline Sums sums_at_start() noexcept nogil:
    cdef int32_t first[LANES]
    lanes_store(first, lanes_fill(NO_SCORE))
    first[0] = 0
    cdef Sums sums
    sums.best = lanes_load(first)
    sums.second = lanes_fill(NO_SCORE)
    return sums


cdef inline void relax(Workspace* w, Sums* sums, size_t block, size_t start) noexcept nogil:
    cdef lanes here = lanes_and(lanes_spread(sums.best), -UNIT)
    cdef lanes edges = lanes_load(w.edge_scores + start * LANES)
    sums.best = lanes_sub(lanes_shift(sums.best, NO_SCORE), here)
    sums.second = lanes_sub(lanes_shift(sums.second, NO_SCORE), here)
    sums.second = lanes_max(sums.second, lanes_min(sums.best, edges))
    sums.best = lanes_max(sums.best, edges)
    w.winners[block + start] = lanes_first(sums.best)
    w.runners_up[block + start] = lanes_first(sums.second)


cdef inline size_t find_split(const Workspace* w, size_t walked) noexcept nogil:
    """Find a place soon after the block's middle that no piece spans; else return its end."""
    cdef size_t middle = (walked + 1) // 2, reach = 0, i
    cdef lanes depths
    if middle < 2 * LANES:
        return walked
    for i in range(middle - LANES, middle + middle // 2):
        depths = lanes_and(lanes_load(w.edge_scores + i * LANES), LANES - 1)
        reach = max(reach, i + <size_t>-lanes_least(lanes_sub(lanes_fill(0), depths)))
        if (reach == i) & (i + 1 >= middle):
            return i + 1
    return walked


cdef inline size_t relax_block(
    const Node* nodes, Workspace* w, Sums* sums, const int32_t* labels, size_t block, size_t walked,
    bint with_roots,
) noexcept nogil:
    """Relax the `walked` labels before `block`. That is a chain of dependent steps, so it runs as
    two chains, and as many roots of the next block may fill their gaps. Return their live walks."""
    cdef size_t split = find_split(w, walked), alive = 0, i
    cdef Sums early = sums[0], late = sums_at_start()
    for i in range(walked - split):
        relax(w, &early, block - walked, i)
        relax(w, &late, block - walked, split + i)
        if with_roots:
            alive = walk_root(nodes, w, alive, labels + block, i, w.edge_ids + block)
            alive = walk_root(nodes, w, alive, labels + block, split + i, w.edge_ids + block)
    for i in range(walked - split, split):
        relax(w, &early, block - walked, i)
        if with_roots:
            alive = walk_root(nodes, w, alive, labels + block, i, w.edge_ids + block)
    if split < walked:
        early = late
    sums[0] = early
    return alive


cdef inline bint lattice_search(
    const Tables* t, Workspace* w, const int32_t* labels, size_t size
) noexcept nogil:
    """Fill winners, runners_up and previous for the path that ends with each label."""
    cdef Sums sums = sums_at_start()
    cdef const Node* nodes = t.nodes
    cdef size_t block = 0, walked = 0, count, rooted, alive, i
    while block < size or walked:
        count = min(size - block, <size_t>BLOCK)
        if count >= walked:
            alive, rooted = relax_block(nodes, w, &sums, labels, block, walked, True), walked
        else:
            alive, rooted = relax_block(nodes, w, &sums, labels, block, walked, False), 0
        for i in range(rooted, count):
            alive = walk_root(nodes, w, alive, labels + block, i, w.edge_ids + block)
        if not walk_deeper(nodes, w, alive, labels + block, w.edge_ids + block):
            return False
        block, walked = block + count, count
    cdef int32_t last
    for last in range(<int32_t>((size + 15) & ~15)):  # so that a step of the trace is one load
        w.previous[last] = last - 1 - (w.winners[last] & (LANES - 1))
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
        last = w.previous[last]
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
