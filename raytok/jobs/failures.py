"""Turns what Ray raises for a failed job into one error that names the cause."""

import contextlib
import errno
import re
from collections.abc import Iterator

from raytok.errors import JobError, RaytokError

RESUME = "the same command resumes"


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        causes = list(_causes(error))
        for cause in causes:
            if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
                raise JobError(f"the disk is full: make room, and {RESUME}") from error
        ours = [c for c in causes if isinstance(c, RaytokError) and not _is_rays(c)]
        if ours:
            raise ours[0] from ours[0].__cause__
        if not _is_rays(error) and not isinstance(error, OSError):
            raise
        raise JobError(_summary(causes)) from error


def _summary(causes: list[BaseException]) -> str:
    telling = [c for c in causes if str(c).strip() and type(c).__name__ != "UserCodeException"]
    cause = (telling or causes)[-1]
    # An error in an actor's constructor arrives only as the text of its traceback.
    if ours := re.findall(r"^raytok\.errors\.\w+: (.*)", str(cause), re.MULTILINE):
        return ours[-1]
    lines = [line.strip() for line in str(cause).splitlines() if line.strip()]
    text = " ".join(lines[-1:] if 'File "' in str(cause) else lines)
    return f"{type(cause).__name__}: {text:.700} ({RESUME})"


def _is_rays(error: BaseException) -> bool:
    return any(kind.__module__.startswith("ray.") for kind in type(error).__mro__)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if not isinstance(error, BaseException):
            return
        yield error
        error = getattr(error, "cause", None) or error.__cause__
