"""The readers of tokenizer.json that are too slow in Python."""
from libc.stdint cimport UINT64_MAX, int64_t, uint32_t, uint64_t

from raytok._kernels.tables cimport CLUSTER_BYTES


cdef double[309] POWERS = [float(f"1e{power}") for power in range(309)]


def parse_float(str text not None):
    """Read a JSON number as the reference does, which is not always the nearest float.

    The digits that fit 64 bits become one integer, which is then scaled by a power of ten.
    """
    cdef uint64_t digits = 0
    cdef int64_t exponent = 0
    cdef bint fraction = False, full = False
    cdef Py_UCS4 letter
    cdef Py_ssize_t at = 0
    cdef int digit
    for letter in text:
        at += 1
        if letter in "eE":
            exponent += <int64_t>max(-1e9, min(1e9, float(text[at:])))
            break
        if letter == ".":
            fraction, full = True, False
        elif letter != "-":
            digit = <int>letter - 48
            full = full or digits > (UINT64_MAX - digit) // 10
            if full:
                exponent += not fraction
            else:
                digits = digits * 10 + digit
                exponent -= fraction
    cdef double value = digits
    while exponent < -308 and value:
        value /= POWERS[308]
        exponent += 308
    if value:
        if exponent > 308:
            return float(text)
        value = value * POWERS[exponent] if exponent >= 0 else value / POWERS[-exponent]
    return -value if text[0] == "-" else value


def read_charsmap(const uint32_t[::1] units not None, Py_ssize_t most):
    """List (key, offset of its value) for a darts-clone trie's keys that a cluster can match.

    Raises ValueError if the trie points outside itself or has more than `most` short prefixes.
    """
    cdef list found = [], pending = [(b"", 0)]
    cdef bytes prefix
    cdef uint64_t at
    cdef uint32_t unit, byte
    if not len(units):
        raise ValueError("its trie is empty")
    while pending:
        prefix, at = pending.pop()
        unit = units[at]
        at ^= (unit >> 10) << ((unit & 0x200) >> 6)
        if at | 255 >= <uint64_t>len(units):
            raise ValueError("its trie points past its end")
        most -= 1
        if most < 0:
            raise ValueError("its trie has too many keys")
        if unit & 0x100 and prefix:
            found.append((prefix, units[at] & 0x7FFFFFFF))
        elif len(prefix) < CLUSTER_BYTES:  # only the shortest key ever counts
            for byte in range(1, 256):
                if units[at ^ byte] & 0x800000FFU == byte:
                    pending.append((prefix + (<char*>&byte)[:1], at ^ byte))
    return found
