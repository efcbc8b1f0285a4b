# Points a Tables at the compiler's arrays and settings, by name.
#
# Each kind of model names what it reads, so a missing or short array is an error here. What the
# arrays hold is trusted: an image has a checksum.
cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t

from raytok._kernels.merges cimport BUCKET_BITS
from raytok._kernels.tables cimport (
    BLOCK_BITS,
    BPE,
    GLYPHS,
    STARTER,
    TRAITS,
    UNIGRAM,
    WORDPIECE,
    Char,
    Ending,
    Spelling,
    Step,
    Tables,
    Token,
)
from raytok._kernels.trie cimport FIRST_LABEL, Node


cdef inline const void* address(cnp.ndarray array) except? NULL:
    if not cnp.PyArray_IS_C_CONTIGUOUS(array):
        raise ValueError("the array is not contiguous")
    return cnp.PyArray_DATA(array)


cdef inline const void* take(dict arrays, str name, Py_ssize_t least_bytes) except? NULL:
    if name not in arrays or arrays[name].nbytes < least_bytes:
        raise ValueError(f"the array {name} is missing, or has under {least_bytes} bytes")
    return address(arrays[name])


cdef inline int bind_normalizer(Tables* t, dict arrays, dict settings) except -1:
    t.step_count = settings["step_count"]
    t.cluster_count = settings["cluster_count"]
    t.steps = <const Step*>take(arrays, "steps", t.step_count * sizeof(Step))
    t.blocks = <const uint16_t*>take(arrays, "blocks", 2 * (STARTER >> BLOCK_BITS))
    t.chars = <const Char*>take(arrays, "chars", sizeof(Char) << BLOCK_BITS)
    t.mappings = <const int32_t*>take(arrays, "mappings", 8)
    t.cluster_keys = <const uint64_t*>take(arrays, "cluster_keys", 8 * t.cluster_count)
    t.cluster_mappings = <const uint32_t*>take(arrays, "cluster_mappings", 4 * t.cluster_count)
    return 0


cdef inline int bind_queue(Tables* t, dict arrays, dict settings) except -1:
    t.marker = settings["marker"]
    t.prepend = settings["prepend"]
    t.marker_splits = settings["marker_splits"]
    t.splits_whitespace = settings["splits_whitespace"]
    if t.fast:
        t.glyphs = <const uint32_t*>take(arrays, "glyphs", 4 * (GLYPHS + 1))
        t.endings = <const Ending*>take(arrays, "endings", 256 * sizeof(Ending))
        t.before_endings = <const uint8_t*>take(arrays, "before_endings", 1 << 16)
    return 0


cdef inline int bind_unigram(Tables* t, dict arrays, dict settings) except -1:
    t.unigram.unk_id = settings["unk_id"]
    t.unigram.longest_piece = settings["longest_piece"]
    t.unigram.scores = <const double*>take(arrays, "scores", 8 * (t.unigram.unk_id + 2)) + 1
    t.unigram.closers = <const uint8_t*>take(arrays, "closers", FIRST_LABEL)
    t.byte_fallback = settings["byte_fallback"]
    if t.byte_fallback:
        t.unigram.byte_ids = <const int32_t*>take(arrays, "byte_ids", 4 * 256)
    return bind_queue(t, arrays, settings)


cdef inline int bind_wordpiece(Tables* t, dict arrays, dict settings) except -1:
    t.wordpiece.unk_id = settings["unk_id"]
    t.wordpiece.longest_word = settings["longest_word"]
    t.wordpiece.continuation = settings["continuation"]
    if t.fast:
        t.spellings = <const Spelling*>take(arrays, "spellings", sizeof(Spelling) << 16)
    return bind_queue(t, arrays, settings)


cdef inline int bind_byte_level(Tables* t, dict arrays, dict settings) except -1:
    t.bytes.pattern = settings["pattern"]
    t.bytes.digits = settings["digits"]
    t.bytes.prefix_space = settings["prefix_space"]
    t.bytes.traits = <const uint8_t*>take(arrays, "traits", TRAITS + 1)
    t.bytes.trait_rules = <const uint8_t*>take(arrays, "trait_rules", 1 << 16)
    t.bytes.byte_rules = <const uint8_t*>take(arrays, "byte_rules", 1 << 16)
    t.bytes.joins = <const uint32_t*>take(arrays, "joins", (1 << settings["join_bits"]) // 8)
    t.bytes.join_shift = 32 - settings["join_bits"]
    return 0


cdef inline int bind_bpe(Tables* t, dict arrays, dict settings) except -1:
    bits = settings["merge_bits"]
    t.bpe.merges.slots = <const uint64_t*>take(arrays, "merge_slots", 8 << bits)
    t.bpe.merges.pilots = <const uint32_t*>take(arrays, "merge_pilots", 4 << (bits - BUCKET_BITS))
    t.bpe.merges.shift = 64 - bits
    t.bpe.merged = <const int32_t*>take(arrays, "merged", 4 * settings["merge_count"])
    t.bpe.byte_ids = <const int32_t*>take(arrays, "byte_ids", 4 * 256)
    t.bpe.byte_ranks = <const int32_t*>take(arrays, "byte_ranks", 4 << 16)
    if settings["ignore_merges"]:
        t.bpe.byte_labels = <const int32_t*>take(arrays, "byte_labels", 4 * 256)
    return bind_byte_level(t, arrays, settings)


cdef inline int bind_tables(Tables* t, dict arrays, dict settings) except -1:
    """Fill a zeroed Tables. The caller keeps the arrays alive."""
    bind_normalizer(t, arrays, settings)
    t.nodes = <const Node*>take(arrays, "nodes", FIRST_LABEL * sizeof(Node))
    t.tokens = <const Token*>take(arrays, "tokens", 0)
    t.raw_tokens = settings["raw_tokens"]
    t.normalized_tokens = settings["normalized_tokens"]
    t.sections = settings["sections"]
    t.fast = settings["fast"]
    if t.sections:
        t.edges = <const uint8_t*>take(arrays, "edges", GLYPHS + 1)
    t.model = settings["model"]
    if t.model == UNIGRAM:
        return bind_unigram(t, arrays, settings)
    if t.model == WORDPIECE:
        return bind_wordpiece(t, arrays, settings)
    if t.model == BPE:
        return bind_bpe(t, arrays, settings)
    raise ValueError(f"there is no model of kind {t.model}")
