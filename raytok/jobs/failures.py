"""Turns what Ray raises for a failed job into one error that names the cause."""

import contextlib
import errno
from collections.abc import Iterator

from raytok.distributed.ray_internals import causes_of, is_rays, raytok_message
from raytok.errors import JobError, RaytokError

RESUME = "the same command resumes"


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        causes = causes_of(error)
        for cause in causes:
            if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
                raise JobError(f"the disk is full: make room, and {RESUME}") from error
        ours = [c for c in causes if isinstance(c, RaytokError) and not is_rays(c)]
        if ours:
            raise ours[0] from ours[0].__cause__
        if not is_rays(error) and not isinstance(error, OSError):
            raise
        raise JobError(_summary(causes)) from error


def _summary(causes: list[BaseException]) -> str:
    cause = next((cause for cause in reversed(causes) if str(cause).strip()), causes[0])
    if message := raytok_message(cause):
        return message
    lines = [line.strip() for line in str(cause).splitlines() if line.strip()]
    text = " ".join(lines[-1:] if 'File "' in str(cause) else lines)
    return f"{type(cause).__name__}: {text:.700} ({RESUME})"
