"""Looks for plain text or a user's regular expression in a stream of any size."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, TYPE_CHECKING, ClassVar

from skill_evals.grading.base import Evidence, Examining, UndecidedError, UnmetError
from skill_evals.grading.wording import line_at, nearest, quoted
from skill_evals.patterns import lazy

CHUNK = 1 << 20

if TYPE_CHECKING:
    import regex

SECONDS = 5.0

# `regex` would read the braces of "{e}" as a fuzzy match, where Python reads them as text.
_ESCAPE_OR_PLAIN_BRACE = lazy(r"(\\[pPN]\{[^}]*\}|\\.)|\{(?![\d,]+\})", re.DOTALL)


def check_text(text: str) -> None:
    if not text:
        raise ValueError("the text is empty")


def normal_form(text: str) -> str:
    """One spelling for line endings, and for letters with accents."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n") if "\r" in text else text)


def answer_text(evidence: Evidence) -> str:
    if not evidence.trace.answer.strip():
        raise UnmetError("the agent gave no answer")
    return normal_form(evidence.trace.answer)


def find_text(wanted: str, stream: IO[str], ignore_case: bool) -> str | None:
    """The first line that holds `wanted`, with its number."""
    wanted = normal_form(wanted)
    finder = re.compile(re.escape(wanted), re.IGNORECASE if ignore_case else 0)
    window, lines_before = "", 0
    while chunk := stream.read(CHUNK):
        window = normal_form(window + chunk)
        if found := finder.search(window):
            return line_at(window, found.start(), lines_before)
        lines_before += window[: -len(wanted)].count("\n")
        window = window[-len(wanted) :]
    return None


def find_wrapped(wanted: str, text: str, ignore_case: bool) -> str | None:
    """As `find_text`, where any space or hyphen may have become the end of a line."""
    words = (r"(?:-\n|(?<=-)\n)?".join(map(re.escape, w)) for w in normal_form(wanted).split())
    finder = re.compile(r"\s+".join(words) or r"\s", re.IGNORECASE if ignore_case else 0)
    return line_at(text, found.start()) if (found := finder.search(text)) else None


def near_miss(wanted: str, stream: IO[str]) -> str:
    """A clause that names what comes closest to `wanted` near the start of `stream`."""
    head = stream.read(CHUNK // 8)
    loosely = r"\s+".join(map(re.escape, wanted.split()))
    if loosely and (found := re.search(loosely, head, re.IGNORECASE)):
        return f"; letter case or spacing differs at {line_at(head, found.start())}"
    return nearest(wanted, head.splitlines())


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> "regex.Pattern[str]":
    """Raises ValueError for a pattern that is empty or malformed."""
    import regex

    if not pattern:
        raise ValueError("the pattern is empty")
    plain = _ESCAPE_OR_PLAIN_BRACE.sub(lambda found: found[1] or r"\{", normal_form(pattern))
    try:
        return regex.compile(plain)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"{quoted(pattern)} is not a regular expression: {error}") from error
    except MemoryError as error:
        raise ValueError(f"{quoted(pattern)} repeats too much to fit in memory") from error


def positions(pattern: str, text: str) -> Iterator[int]:
    """Where each match starts."""
    try:
        for found in compiled(pattern).finditer(text, timeout=SECONDS):
            yield found.start()
    except (TimeoutError, MemoryError) as error:
        raise UndecidedError(
            f"the pattern {quoted(pattern)} did not finish in {SECONDS:g} s; simplify it"
        ) from error


def first_position(pattern: str, text: str) -> int | None:
    return next(positions(pattern, text), None)


def flag_hint(pattern: str, text: str) -> str:
    """A clause that names the flag with which a pattern that missed would have matched."""
    for flag in ("(?m)", "(?i)", "(?s)"):
        try:
            if compiled(flag + pattern).search(text, timeout=SECONDS / 20):
                return f"; it would with {flag} in front"
        except (TimeoutError, MemoryError, ValueError):
            break
    return ""


def expectation(pattern: str, negate: bool, count: int | None = None) -> str:
    """The words that follow the name of what is searched."""
    if count is not None:
        return f"has exactly {count} of /{pattern}/"
    return f"{'does not match' if negate else 'matches'} /{pattern}/"


class PatternCheck(Examining, frozen=True):
    """A pattern that must match, must not, or must match `count` times."""

    short_form = "pattern"
    # What is searched, in words.
    subject: ClassVar[str]

    pattern: str
    negate: bool = False
    count: int | None = None

    def __post_init__(self) -> None:
        compiled(self.pattern)
        if self.count is not None and (self.negate or self.count < 0):
            raise ValueError("count must be 0 or more, and cannot go with negate")

    def describe(self) -> str:
        return f"{self.subject} {expectation(self.pattern, self.negate, self.count)}"

    def holds(self, matches: int) -> bool:
        return bool(matches) != self.negate if self.count is None else matches == self.count
