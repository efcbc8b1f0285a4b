# The split patterns of byte-level pipelines, and the Digits step, as scanners.
#
# Each function takes the start of a match and returns its end. The patterns themselves are in
# raytok/tokenizing/compiler/spec.py.
from libc.stdint cimport uint8_t

from raytok._kernels.tables cimport (
    APOSTROPHE,
    BLANK,
    CATEGORY_MASK,
    DIGIT,
    GPT2,
    LETTER,
    LLAMA3,
    NEWLINE,
    NO_DIGITS,
    NUMBER,
    SINGLE_DIGITS,
    SPACE,
    SYMBOL,
)
from raytok._kernels.utf8 cimport utf8_continues


cdef enum:  # sets of categories
    LETTERS = 1 << LETTER
    NUMBERS = 1 << NUMBER
    NEWLINES = 1 << NEWLINE
    SPACES = 1 << SPACE | 1 << NEWLINE | 1 << BLANK
    SYMBOLS = 1 << SYMBOL | 1 << APOSTROPHE


cdef struct Scan:  # valid UTF-8
    const uint8_t* text
    const uint8_t* traits  # for each byte, its character's
    Py_ssize_t end


cdef inline bint is_in(Scan s, Py_ssize_t at, int categories) noexcept nogil:
    return at < s.end and categories >> (s.traits[at] & CATEGORY_MASK) & 1


cdef inline Py_ssize_t run_end(Scan s, Py_ssize_t at, int categories) noexcept nogil:
    while is_in(s, at, categories):
        at += 1
    return at


cdef inline Py_ssize_t character_end(Scan s, Py_ssize_t at) noexcept nogil:
    cdef uint8_t lead = s.text[at]
    return at + 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)


cdef inline Py_ssize_t contraction_end(Scan s, Py_ssize_t at, bint any_case) noexcept nogil:
    """'s|'t|'re|'ve|'m|'ll|'d, or `at` if none matches."""
    if s.text[at] != b"'" or at + 1 == s.end:
        return at
    cdef uint8_t first = s.text[at + 1], second = s.text[at + 2] if at + 2 < s.end else 0
    if any_case:
        if first == 0xC5 and second == 0xBF:  # the long s
            return at + 3
        first, second = first | 0x20, second | 0x20
    if first in b"stmd":
        return at + 2
    if (first in b"rv" and second == b"e") or (first == b"l" and second == b"l"):
        return at + 3
    return at


cdef inline Py_ssize_t spaces_end(Scan s, Py_ssize_t at) noexcept nogil:
    """A run of whitespace leaves its last character to what follows, unless that is all it has."""
    cdef Py_ssize_t end = run_end(s, at, SPACES), last = end - 1
    while utf8_continues(s.text[last]):
        last -= 1
    return last if at < last and end < s.end else end


cdef inline Py_ssize_t gpt2_end(Scan s, Py_ssize_t at) noexcept nogil:
    cdef Py_ssize_t end = contraction_end(s, at, False), body = at + (s.text[at] == 32)
    if end > at:
        return end
    if is_in(s, body, LETTERS):
        return run_end(s, body, LETTERS)
    if is_in(s, body, NUMBERS):
        return run_end(s, body, NUMBERS)
    if is_in(s, body, SYMBOLS):
        return run_end(s, body, SYMBOLS)
    return spaces_end(s, at)


cdef inline Py_ssize_t qwen_end(Scan s, Py_ssize_t at, int most_numbers) noexcept nogil:
    """Llama 3's pattern is Qwen's, with up to three numbers together in place of one."""
    cdef Py_ssize_t end = contraction_end(s, at, True), body = at + (s.text[at] == 32)
    if end > at:
        return end
    if is_in(s, at, NUMBERS):
        while most_numbers and is_in(s, end, NUMBERS):
            end = character_end(s, end)
            most_numbers -= 1
        return end
    end = character_end(s, at)
    if is_in(s, at, LETTERS) or (is_in(s, end, LETTERS) and not is_in(s, at, NEWLINES)):
        return run_end(s, end, LETTERS)
    if is_in(s, body, SYMBOLS):
        return run_end(s, run_end(s, body, SYMBOLS), NEWLINES)
    end = run_end(s, at, SPACES)
    while end > at and not is_in(s, end - 1, NEWLINES):
        end -= 1
    return end if end > at else spaces_end(s, at)


cdef inline Py_ssize_t pattern_end(int pattern, Scan s, Py_ssize_t at) noexcept nogil:
    return gpt2_end(s, at) if pattern == GPT2 else qwen_end(s, at, 3 if pattern == LLAMA3 else 1)


cdef inline Py_ssize_t digits_end(int digits, Scan s, Py_ssize_t at) noexcept nogil:
    """Where the Digits step next splits. A pattern sees nothing past that."""
    if digits == NO_DIGITS:
        return s.end
    cdef int digit = s.traits[at] & DIGIT
    if digit and digits == SINGLE_DIGITS:
        return character_end(s, at)
    while at < s.end and s.traits[at] & DIGIT == digit:
        at += 1
    return at
