"""Builds the perfect hash table of merges.pxd."""
from libc.stdint cimport UINT64_MAX, int32_t, int64_t, uint32_t, uint64_t

import numpy as np


cdef enum:
    TRIES = 1 << 16  # pilots for one bucket


cdef bint place_bucket(
    const uint64_t* entries, Py_ssize_t count, uint64_t pilot, int shift, uint64_t* slots
) noexcept:
    """Put all of a bucket's entries into empty slots, or none of them."""
    cdef Py_ssize_t i, j
    cdef uint64_t* slot
    for i in range(count):
        slot = slots + ((pair_hash(entries[i] >> RANK_BITS) * pilot) >> shift)
        if slot[0] != UINT64_MAX:
            for j in range(i):
                slots[(pair_hash(entries[j] >> RANK_BITS) * pilot) >> shift] = UINT64_MAX
            return False
        slot[0] = entries[i]
    return True


def build_merges(
    const int32_t[::1] lefts, const int32_t[::1] rights, const int32_t[::1] ranks, int bits
):
    """Return 2**bits slots and their pilots, or None if the pairs, all different, do not fit."""
    cdef Py_ssize_t count = len(ranks), i, attempt
    cdef uint64_t[::1] entries = np.empty(count, np.uint64)
    cdef int64_t[::1] buckets = np.empty(count, np.int64)
    cdef int shift = 64 - bits
    for i in range(count):
        entries[i] = pair_key(lefts[i], rights[i]) << RANK_BITS | <uint64_t>ranks[i]
        buckets[i] = pair_hash(pair_key(lefts[i], rights[i])) >> shift >> BUCKET_BITS
    cdef int64_t[::1] sizes = np.bincount(buckets, minlength=1 << (bits - BUCKET_BITS))
    order = np.lexsort((buckets, -np.asarray(sizes)[buckets]))  # the fullest buckets go first
    entries, buckets = np.asarray(entries)[order], np.asarray(buckets)[order]

    cdef uint64_t[::1] slots = np.full(1 << bits, UINT64_MAX, np.uint64)
    cdef uint32_t[::1] pilots = np.ones(len(sizes), np.uint32)
    cdef uint32_t pilot
    i = 0
    while i < count:
        for attempt in range(1, TRIES):
            pilot = pair_hash(attempt) >> 32 | 1
            if place_bucket(&entries[i], sizes[buckets[i]], pilot, shift, &slots[0]):
                break
        else:
            return None
        pilots[buckets[i]] = pilot
        i += sizes[buckets[i]]
    return np.asarray(slots), np.asarray(pilots)
