# Added tokens: the leftmost match, then the longest.
from libc.stdint cimport int32_t, uint8_t, uint32_t

from raytok._kernels.normalize cimport whitespace_end, whitespace_start
from raytok._kernels.points cimport Points
from raytok._kernels.simd cimport pick
from raytok._kernels.tables cimport (
    LSTRIP,
    RSTRIP,
    SINGLE_WORD,
    WORD,
    Tables,
    Token,
    char_of,
    has_flag,
)
from raytok._kernels.trie cimport NO_ID, NORMALIZED_TOKENS, RAW_TOKENS, Node, trie_step
from raytok._kernels.utf8 cimport utf8_read


cdef struct Match:
    Py_ssize_t start  # with the whitespace that the token swallows
    Py_ssize_t end
    int32_t id


cdef inline bint touches_word(
    const Tables* t, Points text, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    return (
        (start > 0 and has_flag(t, text.data[start - 1], WORD))
        or (end < text.size and has_flag(t, text.data[end], WORD))
    )


cdef inline Py_ssize_t next_candidate(
    const Tables* t, int group, Points text, Py_ssize_t at
) noexcept nogil:
    """Skip to where a token's first two characters match. A token may start with a space, so a
    branch on the first alone would often be mispredicted."""
    cdef const Node* firsts = t.nodes + t.nodes[group].base
    cdef const Node* node
    cdef bint goes_on
    cdef uint32_t label, following = char_of(t, text.data[at]).label
    while at + 1 < text.size:
        label, following = following, char_of(t, text.data[at + 1]).label
        node = firsts + label
        goes_on = (node.id != NO_ID) | (t.nodes[node.base + following].label == following)
        if pick(node.label == label, goes_on, False):
            break
        at += 1
    return at


cdef inline Match find_added(
    const Tables* t, int group, Points text, Py_ssize_t lowest
) noexcept nogil:
    """Find the group's next token; if there is none, NO_ID and an empty match at the end."""
    cdef const Node* node
    cdef const Token* token
    cdef Py_ssize_t start = lowest, end = 0, i
    if not (t.raw_tokens if group == RAW_TOKENS else t.normalized_tokens):
        start = text.size
    while start < text.size:
        start = next_candidate(t, group, text, start)
        token = NULL
        node = t.nodes + group
        for i in range(start, text.size):
            node = trie_step(t.nodes, node, char_of(t, text.data[i]).label)
            if node == NULL:
                break
            if node.id != NO_ID:
                token = t.tokens + node.id
                end = i + 1
        if token == NULL:
            start += 1
        elif token.flags & SINGLE_WORD and touches_word(t, text, start, end):
            start = end
        else:
            if token.flags & LSTRIP:
                start = whitespace_start(t, text, start, lowest)
            if token.flags & RSTRIP:
                end = whitespace_end(t, text, end)
            return Match(start, end, token.id)
    return Match(text.size, text.size, NO_ID)


cdef inline bint starts_added(const Tables* t, const uint8_t* text, Py_ssize_t size) noexcept nogil:
    """Whether UTF-8 starts with the spelling of a token of either group."""
    cdef const Node* node
    cdef Py_ssize_t at
    cdef int32_t point
    cdef int group, length
    for group in range(RAW_TOKENS, NORMALIZED_TOKENS + 1):
        node, at = t.nodes + group, 0
        while node != NULL:
            if node.id != NO_ID:
                return True
            length = utf8_read(text + at, size - at, &point) if at < size else 0
            node = trie_step(t.nodes, node, char_of(t, point).label) if length else NULL
            at += length
    return False
