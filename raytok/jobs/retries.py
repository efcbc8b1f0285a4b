"""Tries storage again after an error that passes, such as S3's 503."""

import re

import tenacity

PASSING = re.compile(
    r"AWS Error (INTERNAL_FAILURE|NETWORK_CONNECTION|SLOW_DOWN|SERVICE_UNAVAILABLE|THROTTLING"
    r"|REQUEST_TIMEOUT)|HTTP status (429|5\d\d)|google::cloud::Status\((UNAVAILABLE|DEADLINE)"
)
ATTEMPTS = 8  # with the pauses below, an outage of about a minute


def is_passing(error: BaseException) -> bool:
    if getattr(error, "status", None) in (429, 500, 502, 503, 504):  # from an http(s) input
        return True
    if isinstance(error, ConnectionResetError | TimeoutError):
        return True
    return isinstance(error, OSError) and bool(PASSING.search(str(error)))


retried = tenacity.retry(
    retry=tenacity.retry_if_exception(is_passing),
    wait=tenacity.wait_random_exponential(1, 40),
    stop=tenacity.stop_after_attempt(ATTEMPTS),
    reraise=True,
)
