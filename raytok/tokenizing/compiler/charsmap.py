"""Reads SentencePiece's precompiled character map: a size, a darts-clone trie, then the values."""

import numpy as np

from raytok._kernels import parsing

MOST_PREFIXES = 500_000  # the usual map has 23,000
LONGEST_VALUE = 256  # bytes; the usual map's is 33


def read_charsmap(blob: bytes) -> dict[str, str]:
    """Return the keys that the reference can ever match, with their values; or raise ValueError."""
    size = int.from_bytes(blob[:4], "little")
    if size % 4 or 4 + size > len(blob):
        raise ValueError("its size field does not fit its length")
    units, values = np.frombuffer(blob[4 : 4 + size], np.uint32), blob[4 + size :]
    mapping = {}
    for key, start in parsing.read_charsmap(units, MOST_PREFIXES):
        end = values.find(0, start, start + LONGEST_VALUE + 1)
        if end < 0:
            raise ValueError(f"the value of {key!r} does not end within {LONGEST_VALUE} bytes")
        mapping[key.decode()] = values[start:end].decode()
    return mapping
