# The numbers that the encoder and its Python caller exchange.

cpdef enum:
    MAX_TEXT = 1 << 28  # bytes of UTF-8, or characters of a str


cpdef enum:  # the status of a row
    WHOLE
    TRUNCATED
    MISSING  # this and those below have no ids
    NOT_UTF8
    SURROGATE
    OVERSIZED
    NO_ROOM  # the side that may not be cut fills max_length


cpdef enum:  # truncation strategies
    LONGEST_FIRST, ONLY_FIRST, ONLY_SECOND


cpdef enum:  # kinds of page
    ORDINARY, TRANSPARENT, HUGETLB
