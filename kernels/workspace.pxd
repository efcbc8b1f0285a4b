# One thread's word cache and scratch. It is mapped zeroed, and untouched parts cost no memory.
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t

from raytok._kernels.cache cimport SLOTS, Key, Slot
from raytok._kernels.ints cimport Ints, ints_trim
from raytok._kernels.pages cimport poison
from raytok._kernels.tables cimport LONGEST_PIECE
from raytok._kernels.trie cimport LANES


cdef enum:
    SECTION_MAX = 16384  # bytes that lookup.pxd takes at once
    WORDS_MAX = SECTION_MAX // 2 + 1
    GATHERED_MAX = SECTION_MAX + WORDS_MAX + 1  # the words of a section, with two bytes for a gap
    SPAN = 16384  # labels that lattice.pxd takes at once
    ID_STRIDE = SPAN + 80  # so that the rows of `edge_ids` fall into different cache sets
    BLOCK = 128  # labels that are walked together; 64 is as fast, and 256 is 5% slower
    CHAINS = 32  # pre-tokens that bpe.pxd merges together; they fill half of a 32 kB cache
    PLACE_BITS = 6
    PLACES = 1 << PLACE_BITS
    MARGIN = 64  # readable bytes before a section's copy


cdef struct Item:  # queued labels whose ids are wanted together
    Py_ssize_t start
    Py_ssize_t end  # labels[end] is a BREAK
    const int32_t* ids
    Py_ssize_t count


cdef struct Walk:
    uint32_t start
    uint32_t place


cdef struct Chain:  # a pre-token while it merges; see bpe.pxd
    int32_t ranks[PLACES]
    int32_t ids[PLACES]
    uint64_t live
    int32_t* tally
    uint64_t unused[6]  # keeps the next chain's ranks on a cache line's start


cdef struct Gap:  # AddressSanitizer sees an array's overrun only if it runs into poison
    uint64_t unused[8]


cdef struct Workspace:
    Slot cache[SLOTS]
    Gap after_cache

    # bpe.pxd
    Chain chains[CHAINS]
    Gap after_chains

    # lattice.pxd
    int32_t edge_scores[BLOCK * LANES]
    Gap after_edge_scores
    int32_t edge_ids[LANES * ID_STRIDE]
    Gap after_edge_ids
    int32_t winners[SPAN]
    Gap after_winners
    int32_t runners_up[SPAN]
    Gap after_runners_up
    int32_t previous[SPAN]
    Gap after_previous
    Walk walks[BLOCK + 16]
    Gap after_walks

    # lookup.pxd
    Key keys[WORDS_MAX + 1]
    Gap after_keys
    uint8_t section[MARGIN + SECTION_MAX + 128]
    Gap after_section
    uint16_t bounds[SECTION_MAX + 128]
    Gap after_bounds
    uint16_t misses[WORDS_MAX + 1]
    Gap after_misses
    uint32_t slots[WORDS_MAX]
    Gap after_slots
    int32_t counts[WORDS_MAX]
    Gap after_counts
    const int32_t* sources[WORDS_MAX]
    Gap after_sources

    # words.pxd and labels.pxd
    int32_t ending_ids[WORDS_MAX]
    Gap after_ending_ids
    uint8_t gathered[MARGIN + GATHERED_MAX + 128]
    Gap after_gathered
    uint16_t starts[GATHERED_MAX + 128]
    Gap after_starts

    # pairs.pxd and labels.pxd: a value for each byte
    uint8_t rules[GATHERED_MAX + 128]
    Gap after_rules
    uint16_t befores[WORDS_MAX + 128]
    Gap after_befores
    uint16_t afters[GATHERED_MAX + 128]
    Gap after_afters

    # byte_level.pxd, bpe.pxd and tournament.pxd
    Ints bytes
    Ints traits
    Py_ssize_t chain_count
    Ints tournament

    # queue.pxd
    Ints labels
    Ints label_points  # the code point of each label, kept only for byte fallback
    bint in_word
    Item items[WORDS_MAX]
    Gap after_items
    Py_ssize_t item_count
    Ints found

    # viterbi.pxd
    double sums[LONGEST_PIECE + 1]
    Gap after_sums
    Ints last_edges

    # general.pxd and normalize.pxd
    Ints raw
    Ints normal
    Ints spare
    Ints decomposed

    # rows.pxd, column.pxd and ahead.pxd
    Ints ahead
    Ints utf8
    Ints first
    Ints second
    Ints out
    uint64_t unchecked  # bytes read since the last look for a signal
    const uint8_t* stop  # if not NULL, another thread sets it to end the call


cdef inline void workspace_poison(Workspace* w) noexcept nogil:
    poison(&w.after_cache, sizeof(Gap))
    poison(&w.after_edge_scores, sizeof(Gap))
    poison(&w.after_edge_ids, sizeof(Gap))
    poison(&w.after_winners, sizeof(Gap))
    poison(&w.after_runners_up, sizeof(Gap))
    poison(&w.after_previous, sizeof(Gap))
    poison(&w.after_walks, sizeof(Gap))
    poison(&w.after_keys, sizeof(Gap))
    poison(&w.after_section, sizeof(Gap))
    poison(&w.after_bounds, sizeof(Gap))
    poison(&w.after_misses, sizeof(Gap))
    poison(&w.after_slots, sizeof(Gap))
    poison(&w.after_counts, sizeof(Gap))
    poison(&w.after_sources, sizeof(Gap))
    poison(&w.after_chains, sizeof(Gap))
    poison(&w.after_rules, sizeof(Gap))
    poison(&w.after_befores, sizeof(Gap))
    poison(&w.after_afters, sizeof(Gap))
    poison(&w.after_ending_ids, sizeof(Gap))
    poison(&w.after_gathered, sizeof(Gap))
    poison(&w.after_starts, sizeof(Gap))
    poison(&w.after_items, sizeof(Gap))
    poison(&w.after_sums, sizeof(Gap))


cdef inline void workspace_trim(Workspace* w, Py_ssize_t kept) noexcept nogil:
    ints_trim(&w.labels, kept)
    ints_trim(&w.label_points, kept)
    ints_trim(&w.found, kept)
    ints_trim(&w.last_edges, kept)
    ints_trim(&w.raw, kept)
    ints_trim(&w.normal, kept)
    ints_trim(&w.spare, kept)
    ints_trim(&w.decomposed, kept)
    ints_trim(&w.bytes, kept)
    ints_trim(&w.traits, kept)
    ints_trim(&w.tournament, kept)
    ints_trim(&w.ahead, kept)
    ints_trim(&w.utf8, kept)
    ints_trim(&w.first, kept)
    ints_trim(&w.second, kept)
    ints_trim(&w.out, kept)


cdef extern from "Python.h":
    int PyErr_CheckSignals() except -1


cdef inline int raise_signals(const Workspace* w) except -1 with gil:
    if w.stop != NULL and w.stop[0]:  # only the main thread sees signals
        raise KeyboardInterrupt
    return PyErr_CheckSignals()


cdef inline int note_progress(Workspace* w, Py_ssize_t size) except -1 nogil:
    """Let Ctrl-C through after every 16 MB of work."""
    w.unchecked += size
    if w.unchecked >> 24:
        w.unchecked = 0
        raise_signals(w)
    return 0
