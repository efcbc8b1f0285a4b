# BPE for many short pre-tokens at once, with no branch that depends on which pair merges.
#
# One merge is a chain of dependent loads: the least rank, its piece, two hash look-ups. So each
# queued pre-token makes one merge in a round, and the chains of a round overlap.
#
#   place    0     1     2     3     4     5          a piece stays at its first byte's place
#   ids    | -  | "th" |    | "e" | "n" | -  |        NO_PIECE at both ends
#   live     1     1     0     1     1     1
#   ranks    each piece's merge with the next, << PLACE_BITS | its place: the least is the leftmost
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from raytok._kernels.ints cimport Ints, ints_reserve
from raytok._kernels.merges cimport NO_PIECE, NO_RANK, Merges, merge_rank
from raytok._kernels.simd cimport (
    highest_bit,
    lanes,
    lanes_fill,
    lanes_least,
    lanes_load,
    lanes_min,
    lanes_store,
    load16,
    lowest_bit,
    rarely,
)
from raytok._kernels.tables cimport Tables
from raytok._kernels.tournament cimport merge_long
from raytok._kernels.trie cimport NO_ID, Node, trie_step
from raytok._kernels.workspace cimport CHAINS, PLACE_BITS, PLACES, Chain, Workspace


cdef enum:
    NO_MERGE = NO_RANK << PLACE_BITS


cdef inline int32_t next_merge(const Chain* chain) noexcept nogil:
    cdef lanes least = lanes_min(lanes_load(chain.ranks), lanes_load(chain.ranks + 16))
    if rarely(chain.live >> 34):
        least = lanes_min(least, lanes_load(chain.ranks + 32))
        least = lanes_min(least, lanes_load(chain.ranks + 48))
    return lanes_least(least)


cdef inline void apply_merge(
    Merges merges, const int32_t* merged, Chain* chain, uint32_t merge
) noexcept nogil:
    cdef uint64_t at = merge & (PLACES - 1), bit = <uint64_t>1 << at
    cdef uint64_t before = chain.live & (bit - 1), later = chain.live ^ before ^ bit
    cdef uint64_t left = highest_bit(before), right = lowest_bit(later)
    later &= later - 1
    cdef int32_t id = merged[merge >> PLACE_BITS], after = chain.ids[lowest_bit(later)]
    chain.live = before | bit | later
    chain.ids[at] = id
    chain.ranks[right] = NO_MERGE
    chain.ranks[left] = merge_rank(merges, chain.ids[left], id) << PLACE_BITS | left
    chain.ranks[at] = merge_rank(merges, id, after) << PLACE_BITS | at


cdef inline void merge_chains(const Tables* t, Workspace* w) noexcept nogil:
    cdef Chain* going[CHAINS]
    cdef int32_t chosen[CHAINS]
    cdef Merges merges = t.bpe.merges
    cdef const int32_t* merged = t.bpe.merged
    cdef Py_ssize_t count = w.chain_count, kept, i
    cdef int32_t merge
    for i in range(count):
        going[i] = w.chains + i
    while count:
        kept = 0
        for i in range(count):
            merge = next_merge(going[i])
            going[kept], chosen[kept] = going[i], merge
            kept += merge < NO_MERGE
        count = kept
        for i in range(count):
            apply_merge(merges, merged, going[i], chosen[i])


cdef inline int bpe_flush(const Tables* t, Workspace* w, Ints* out) except -1 nogil:
    """Append the ids of the queued pre-tokens, and add their number to each one's tally."""
    merge_chains(t, w)
    ints_reserve(out, w.chain_count * PLACES)
    cdef int32_t* ids = out.data + out.size
    cdef const Chain* chain
    cdef uint64_t live
    cdef Py_ssize_t i, count
    for i in range(w.chain_count):
        chain = w.chains + i
        live, count = chain.live - 1, 0
        while live & (live - 1):
            ids[count] = chain.ids[lowest_bit(live)]
            live &= live - 1
            count += 1
        chain.tally[0] += count
        ids += count
    out.size = ids - out.data
    w.chain_count = 0
    return 0


cdef inline int32_t whole_piece(
    const Tables* t, const uint8_t* text, Py_ssize_t size
) noexcept nogil:
    cdef const Node* node = t.nodes + t.bpe.byte_labels[text[0]]
    cdef Py_ssize_t i
    for i in range(1, size):
        node = trie_step(t.nodes, node, t.bpe.byte_labels[text[i]])
        if node == NULL:
            return NO_ID
    return node.id


cdef inline void chain_clear(Chain* chain, Py_ssize_t pieces) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(0, PLACES, 16):
        lanes_store(chain.ranks + i, lanes_fill(NO_MERGE))
    chain.ids[0] = chain.ids[pieces + 1] = NO_PIECE
    chain.live = (<uint64_t>4 << pieces) - 1


cdef inline bint chain_fill(
    const Tables* t, Chain* chain, const uint8_t* text, Py_ssize_t size
) noexcept nogil:
    """Return False if the text is too long for a chain, or holds a byte that is dropped."""
    cdef int32_t id = NO_ID if t.bpe.byte_labels == NULL else whole_piece(t, text, size)
    if id != NO_ID:
        chain_clear(chain, 1)
        chain.ids[1] = id
        return True
    if rarely(size > PLACES - 2):
        return False
    chain_clear(chain, size)
    cdef const int32_t* byte_ids = t.bpe.byte_ids
    cdef const int32_t* byte_ranks = t.bpe.byte_ranks
    cdef int32_t all_ids = byte_ids[text[0]]
    cdef Py_ssize_t i
    chain.ids[1] = all_ids
    for i in range(1, size):
        chain.ranks[i] = byte_ranks[load16(text + i - 1)] << PLACE_BITS | i
        id = chain.ids[i + 1] = byte_ids[text[i]]
        all_ids |= id
    return all_ids != NO_ID


cdef inline int bpe_queue(
    const Tables* t, Workspace* w, const uint8_t* text, Py_ssize_t size, int32_t* tally, Ints* out
) except -1 nogil:
    """Queue a pre-token. Ids reach `out` in the order of the calls, by bpe_flush at the latest."""
    if rarely(w.chain_count == CHAINS):
        bpe_flush(t, w, out)
    cdef Chain* chain = w.chains + w.chain_count
    if chain_fill(t, chain, text, size):
        chain.tally = tally
        w.chain_count += 1
        return 0
    bpe_flush(t, w, out)
    cdef Py_ssize_t before = out.size
    merge_long(t, w, text, size, out)
    tally[0] += out.size - before
    return 0
