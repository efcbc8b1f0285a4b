# The read-only tables of one tokenizer. raytok/tokenizing/compiler builds them.
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t

from raytok._kernels.merges cimport Merges
from raytok._kernels.trie cimport Node


cpdef enum:  # Char.flags
    WHITESPACE = 1
    WORD = 2  # what an added token with single_word may not touch
    SPLITS = 4  # the pre-tokenizer drops it and ends the word
    ALONE = 8  # the pre-tokenizer makes it a word
    SPACED = 16  # the normalizer puts spaces around it
    REPLACED = 32  # NFC never leaves it as it is
    COMPOSES_BACK = 64  # NFC may compose it with a character before it
    COMPOSES_ON = 128  # a mark after it may change it, or a character before it


cdef struct Char:
    uint32_t mapping  # 0 if it stays; else an index into `mappings`: a count, then code points
    uint16_t label
    uint8_t kind  # its grapheme class for Precompiled, else its combining class
    uint8_t flags


# A glyph is all that the fast path needs to know of a raw character, in 32 bits.
cpdef enum:
    GLYPHS = 0x20000  # code points from here on share the last glyph, which is HARD
    LABEL_MASK = 0x7FFF  # the label of the one character that it normalizes to, unless INDIRECT
    INDIRECT = 1 << 15  # it needs its Char: it expands, vanishes, splits, or is WATCHED or HARD
    # Two fields of three bits, by UTF-8 length, for each of "is a key" and "is anything". A
    # character whose JOINS field meets its predecessor's BASE field may normalize along with it.
    BASE_SHIFT = 16
    JOINS_SHIFT = 22
    CONTEXT_MASK = 63
    WATCHED = 1 << 28  # an added token may start here
    HARD = 1 << 29  # only the general path handles it


cdef struct Spelling:  # for WordPiece, what a character that is not INDIRECT adds to the queue
    uint16_t labels[3]
    uint16_t count


cdef struct Ending:  # an ASCII mark, such as a comma, that is its own piece at the end of a word
    int32_t id
    int32_t bit  # in Tables.before_endings; 0 for any other byte


cpdef enum:  # Tables.edges, by raw character
    STARTS = 1  # a text may be cut at a separator before it
    ENDS = 2  # a text may be cut at a separator after it
    CLOSES = 4  # what follows cannot change the tokens up to it, unless that JOINS it
    # For byte-level pipelines, where a text may be cut between any ENDS and STARTS:
    STABLE = 8  # NFC does not let it change the character before it
    HEADS = 16  # an added token goes on after it
    TAILS = 32  # an added token holds it, past its first character


cpdef enum:  # Step.kind
    MAP_CLUSTERS, MAP_POINTS, ORDER_MARKS, STRIP_LEFT, STRIP_RIGHT, COLLAPSE_SPACES, COMPOSE


cpdef enum:  # Tables.prepend
    NEVER, FIRST, ALWAYS


cpdef enum:  # Token.flags
    LSTRIP = 1
    RSTRIP = 2
    SINGLE_WORD = 4


cpdef enum:
    STARTER = 0x110000  # left by MAP_POINTS for a dropped mark that ORDER_MARKS may not sort past
    CLUSTER_BYTES = 5  # Precompiled looks a cluster up whole only up to this size
    BLOCK_BITS = 7
    LONGEST_PIECE = 1023


cdef struct Token:
    int32_t id
    int32_t flags


cdef struct Step:
    int32_t kind
    uint32_t mapping  # what COLLAPSE_SPACES writes


cpdef enum:  # the low bits of ByteLevelTables.traits: what a split pattern sees in a character
    SYMBOL, LETTER, NUMBER, APOSTROPHE, SPACE, NEWLINE, BLANK


cpdef enum:
    CATEGORY_MASK = 7
    DIGIT = 8  # the Digits step splits at it; the bits above this one only choose a rule
    TRAITS = 0x40000  # code points from here on share the last traits
    ASTRAL = 0xD800  # stands for any character of four bytes, where only 16 bits are decoded


cpdef enum:  # a rule: what holds between two characters, or two bytes
    CUT = 1  # the text on each side encodes to the same ids alone
    LOOSE = 2  # of characters: that is so unless a merge joins them
    JOINED = 2  # of bytes: a merge joins them, and holds only part of a character
    CHECK = 4  # NFC may act here, or an added token start with these bytes
    WIDE = 8  # of bytes: they part two characters that are not both ASCII


cpdef enum:  # ByteLevelTables.pattern
    GPT2, QWEN, LLAMA3


cpdef enum:  # ByteLevelTables.digits
    NO_DIGITS, DIGIT_RUNS, SINGLE_DIGITS


cpdef enum:
    JOIN_HASH = 0x2C1B3C6D  # a pair's bit in `joins` is the top of (first << 16 | second) * this


cdef struct ByteLevelTables:
    const uint8_t* traits  # by code point
    const uint8_t* trait_rules  # by first << 8 | second
    const uint8_t* byte_rules  # by first | second << 8
    const uint32_t* joins  # a bit is set for each two whole characters that a merge joins
    int32_t join_shift
    int32_t pattern
    int32_t digits
    bint prefix_space


cpdef enum:  # Tables.model
    UNIGRAM, WORDPIECE, BPE


cdef struct BpeTables:
    Merges merges
    const int32_t* merged  # by rank: the id of the piece that the merge makes
    const int32_t* byte_ids  # NO_ID for a byte that is dropped
    const int32_t* byte_ranks  # the first merge of two bytes, by first | second << 8
    const int32_t* byte_labels  # for ignore_merges, to find whole pieces in the trie; else NULL


cdef struct UnigramTables:
    const double* scores  # by id; scores[-1] is an unknown character's
    const uint8_t* closers  # by label: whether no piece goes on after it
    const int32_t* byte_ids  # NULL without byte fallback
    int32_t unk_id
    int32_t longest_piece  # in characters


cdef struct WordPieceTables:
    int32_t unk_id
    int32_t longest_word  # in characters
    int32_t continuation  # the node of "##", -1 for the root, or -2 for none


cdef struct Tables:
    # Characters and the normalizer
    const uint16_t* blocks
    const Char* chars
    const int32_t* mappings
    const uint64_t* cluster_keys  # sorted; up to three code points of 21 bits, the first highest
    const uint32_t* cluster_mappings
    int32_t cluster_count
    const Step* steps
    int32_t step_count

    # Added tokens, which share the trie with the model's pieces
    const Node* nodes
    const Token* tokens
    bint raw_tokens  # whether there are any
    bint normalized_tokens

    # The pre-tokenizers of queue.pxd
    int32_t marker  # Metaspace's replacement, or -1 without Metaspace
    int32_t prepend
    bint marker_splits
    bint splits_whitespace

    ByteLevelTables bytes  # BPE's pre-tokenizers

    # Shortcuts
    bint sections  # whether a text may be cut into sections
    bint fast  # whether a section may take the fast path
    const uint8_t* edges
    const uint32_t* glyphs
    const Spelling* spellings  # by code point below U+10000
    const Ending* endings  # by byte
    const uint8_t* before_endings  # by two bytes: the endings that leave the ids before them alone

    # Only the tables of this kind of model are set.
    int32_t model
    bint byte_fallback
    UnigramTables unigram
    WordPieceTables wordpiece
    BpeTables bpe


cdef inline const Char* char_of(const Tables* t, int32_t point) noexcept nogil:
    cdef Py_ssize_t block = t.blocks[point >> BLOCK_BITS]
    return t.chars + (block << BLOCK_BITS) + (point & ((1 << BLOCK_BITS) - 1))


cdef inline bint has_flag(const Tables* t, int32_t point, int flag) noexcept nogil:
    return char_of(t, point).flags & flag != 0
