# Added tokens: the leftmost match, then the longest.
from libc.stdint cimport int32_t

from raytok._kernels.normalize cimport Points, whitespace_end, whitespace_start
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
from raytok._kernels.trie cimport NO_ID, RAW_TOKENS, Node, trie_step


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
