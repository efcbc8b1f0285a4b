"""Loads a tokenizer.json that the kernel lacks into the `tokenizers` library."""

import contextlib
from collections.abc import Iterator
from typing import Any

from raytok.errors import InvalidTokenizerError


def load_library(source: bytes, reason: str) -> Any:
    """`reason` says why the kernel does not take the file."""
    import tokenizers

    with library_errors(f"{reason}, and tokenizers refuses it"):
        return tokenizers.Tokenizer.from_buffer(source)


@contextlib.contextmanager
def library_errors(what: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in the library is not an Exception
        raise InvalidTokenizerError(f"{what}: {error}") from None
