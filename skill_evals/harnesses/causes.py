"""Tells why a provider failed, from an HTTP status or from a program's words."""

import re
from collections.abc import Iterator

from skill_evals.patterns import lazy
from skill_evals.traces.events import Cause, Failed

CAUSES: dict[Cause, str] = {
    "usage_limit": "usage.limit|Quota exceeded|insufficient_quota|credit balance|daily quota"
    "|exceeded your current quota|hit your.{0,20} limit",
    "bad_model": "model.?not.?found|model is not supported|model.* (does not exist|not available)",
    "login": "unauthorized|log ?in again|sign in again|API.key.(not.valid|invalid)",
    "rate_limit": "rate.limit|too many requests",
    "outage": "stream (disconnected|ended)|high demand|overloaded|connect|server_error|capacity"
    "|terminated|fetch failed|socket|timed out",
}
# Few providers give an error code for this.
TOO_LONG = lazy(
    r"(prompt|input) is too long|exceeds?\b.*\bcontext|context.length.exceeded"
    r"|maximum context length|token count.* exceeds",
    re.IGNORECASE,
)
STATUS = lazy(r"""(?:^|\(|API Error: |status\W{1,3}|"code":\s*)([45]\d\d)\b""")


def is_too_long(message: str) -> bool:
    """Whether a request was turned down because it does not fit in the model's context."""
    return bool(TOO_LONG.search(message))


def cause_of_status(status: int | None) -> Cause:
    """A request that got no status, or failed after a 200, met an outage."""
    known: dict[int | None, Cause] = {
        401: "login",
        402: "usage_limit",
        403: "login",
        404: "bad_model",
        408: "outage",
        409: "outage",
        429: "rate_limit",
        499: "outage",
    }
    return known.get(status, "crash" if status and 400 <= status < 500 else "outage")


def cause_in_words(message: str, otherwise: Cause = "crash") -> Cause:
    named = (cause for cause, words in CAUSES.items() if re.search(words, message, re.IGNORECASE))
    return next(named, otherwise)


def cause_of(message: str, status: int | None = None, otherwise: Cause = "crash") -> Cause:
    if status is None and (stated := STATUS.search(message)):
        status = int(stated[1])
    named = cause_in_words(message, otherwise)
    # A quota by the minute is also "exceeded", and passes by itself.
    if status is None or (status in (400, 429) and named != otherwise):
        return "rate_limit" if re.search("(?i)per.?minute|retry in", message) else named
    return cause_of_status(status)


def subagent_failure(message: str, status: int | None = None) -> Iterator[Failed]:
    """The main agent goes on without a sub-agent that its provider cut off, and would be scored.

    A model that is not to be had, or a context that ran out, would be there in real use too.
    """
    if (cause := cause_of(message, status)) in ("outage", "rate_limit", "usage_limit"):
        yield Failed(cause, f"a sub-agent was cut off: {message}")
