# BPE's merges, in a perfect hash table: finding a pair's rank takes two loads and no branch.
#
#   | left id: 21 bits | right id: 21 bits | rank: 22 bits |      an empty slot is all ones
#
# A pair's hash chooses a bucket. The bucket's pilot is a multiplier, found when the table was
# built, that sends each of its pairs to a slot of its own.
from libc.stdint cimport int32_t, uint32_t, uint64_t


cpdef enum:
    ID_BITS = 21
    RANK_BITS = 22
    NO_PIECE = (1 << 21) - 1  # an id that merges with nothing
    NO_RANK = (1 << 22) - 1
    BUCKET_BITS = 2  # there are four slots for each bucket


cdef struct Merges:
    const uint64_t* slots
    const uint32_t* pilots
    int shift  # 64 - log2 of the slots


cdef inline uint64_t pair_key(uint64_t left, uint64_t right) noexcept nogil:
    return left << ID_BITS | right


cdef inline uint64_t pair_hash(uint64_t key) noexcept nogil:
    return key * 0x9E3779B97F4A7C15ULL


cdef inline int32_t merge_rank(Merges merges, uint32_t left, uint32_t right) noexcept nogil:
    cdef uint64_t key = pair_key(left, right), mixed = pair_hash(key)
    cdef uint64_t pilot = merges.pilots[mixed >> merges.shift >> BUCKET_BITS]
    cdef uint64_t slot = merges.slots[(mixed * pilot) >> merges.shift]
    return min(slot ^ (key << RANK_BITS), <uint64_t>NO_RANK)
