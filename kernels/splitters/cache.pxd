# The word cache: direct-mapped, one cache line a word, keyed by the word's raw bytes.
#
#   | key: 32 bytes | 7 ids | count |
#
# A key is the word's bytes, then its length in every byte that is left. A word that is kept has 1
# to 31 bytes, so the key's last byte tells it from any other word, and from a zeroed slot.
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from raytok._kernels.simd cimport block_blend, block_copy, block_equal, pick


cdef enum:
    SLOT_BITS = 18
    SLOTS = 1 << SLOT_BITS
    KEY_BYTES = 32
    SLOT_IDS = 7


cdef struct Key:
    uint64_t part[4]


cdef struct Slot:
    Key key
    int32_t ids[SLOT_IDS]
    int32_t count


cdef extern from *:
    """
    static const unsigned char KEY_MASKS[64] __attribute__((aligned(64))) = {[0 ... 31] = 255};
    """
    const uint8_t* KEY_MASKS


cdef inline void key_make(Key* key, const uint8_t* word, Py_ssize_t size) noexcept nogil:
    """`word` must have 32 readable bytes. A longer word gets a key that no slot holds."""
    block_blend(key, word, KEY_MASKS + KEY_BYTES - min(size, KEY_BYTES - 1), min(size, KEY_BYTES))


cdef inline uint32_t key_slot(const Key* key, Py_ssize_t size) noexcept nogil:
    """Words that are too long to keep share one slot, so that they cost no load from memory."""
    cdef uint64_t mixed = (
        key.part[0] * 0x9E3779B97F4A7C15ULL + key.part[1] * 0xC2B2AE3D27D4EB4FULL
        + key.part[2] * 0x165667B19E3779F9ULL + key.part[3] * 0xD6E8FEB86659FD93ULL
    )
    return pick(size < KEY_BYTES, mixed >> (64 - SLOT_BITS), 0)


cdef inline bint slot_holds(const Slot* slot, const Key* key) noexcept nogil:
    return block_equal(&slot.key, key)


cdef inline void slot_fill(
    Slot* slot, const Key* key, Py_ssize_t size, const int32_t* ids, Py_ssize_t count
) noexcept nogil:
    """Remember the word if it fits. `ids` must have eight readable values."""
    if size < KEY_BYTES and count <= SLOT_IDS:
        block_copy(&slot.key, key)
        block_copy(slot.ids, ids)
        slot.count = count
