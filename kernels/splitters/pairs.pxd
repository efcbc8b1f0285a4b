# The splitter of byte-level pipelines: it cuts a section into words by looking only at each two
# neighbours, so that no branch depends on the text.
#
# A word need not be a pre-token. Where the pattern needs more context, as in "'s" or a run of
# spaces, there is no cut, and patterns.pxd decides after a miss. Inside a pre-token there is a cut
# between characters that no merge joins, which makes words of Chinese short enough to repeat.
# raytok/tokenizing/compiler/byte_level.py makes the rules.
#
# Nothing here needs valid UTF-8: only valid words enter the cache, and a miss is decoded strictly.
from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memset

from raytok._kernels.lookup cimport Words
from raytok._kernels.simd cimport bytes_with, list_bits, load16
from raytok._kernels.tables cimport CHECK, CUT, JOIN_HASH, JOINED, LOOSE, WIDE, ByteLevelTables
from raytok._kernels.utf8 cimport utf8_before, utf8_from
from raytok._kernels.workspace cimport Workspace


cdef inline uint32_t pair_rule(
    const ByteLevelTables* b, uint32_t first, uint32_t second, uint32_t byte_rule
) noexcept nogil:
    """The rule between two characters below TRAITS. LOOSE stays only if no merge joins them."""
    cdef uint32_t rule = b.trait_rules[<uint32_t>b.traits[first] << 8 | b.traits[second]]
    cdef uint32_t bit = ((first << 16 | second) * <uint32_t>JOIN_HASH) >> b.join_shift
    cdef uint32_t joined = (b.joins[bit >> 5] >> (bit & 31)) * JOINED | byte_rule
    return (rule & ~(joined & JOINED)) | (byte_rule & CHECK)


cdef inline Py_ssize_t list_rules(Workspace* w, Py_ssize_t size, int wanted) noexcept nogil:
    """List in w.bounds the places whose rule has a `wanted` bit; return how many."""
    cdef uint16_t* places = w.bounds
    cdef Py_ssize_t at
    for at in range(0, size + 1, 64):
        places = list_bits(bytes_with(w.rules + at, wanted), at, places)
    return places - w.bounds


cdef inline void decode_neighbours(
    Workspace* w, const uint8_t* text, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range((size + 64) & -64):  # whole vectors
        w.befores[at] = utf8_before(text + at)
        w.afters[at] = utf8_from(text + at)


cdef inline void find_rules(
    ByteLevelTables b, Workspace* w, const uint8_t* text, Py_ssize_t size
) noexcept nogil:
    """Set w.rules[i] to what holds before text[i], for i up to `size`."""
    cdef Py_ssize_t at, i
    for at in range(0, size + 1, 16):
        for i in range(16):
            w.rules[at + i] = b.byte_rules[load16(text + at + i - 1)]
    memset(w.rules + size + 1, 0, 64)
    cdef Py_ssize_t wide = list_rules(w, size, WIDE)
    if wide:
        decode_neighbours(w, text, size)
    for i in range(wide):
        at = w.bounds[i]
        w.rules[at] = pair_rule(&b, w.befores[at], w.afters[at], w.rules[at])


cdef inline Words cut_words(Workspace* w, const uint8_t* text, Py_ssize_t size) noexcept nogil:
    w.rules[0] = w.rules[size] = CUT
    cdef Py_ssize_t cuts = list_rules(w, size, CUT | LOOSE)
    return Words(text=text, bounds=&w.bounds[0], stride=1, count=cuts - 1)
