"""Users' regular expressions, matched under a time limit."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar

from skill_evals.grading.examining import Examining, UndecidedError
from skill_evals.grading.texts import normal_form
from skill_evals.grading.wording import quoted

if TYPE_CHECKING:
    import regex

SECONDS = 5.0

# `regex` would read the braces of "{e}" as a fuzzy match, where Python reads them as text.
_ESCAPE_OR_PLAIN_BRACE = re.compile(r"(\\[pPN]\{[^}]*\}|\\.)|\{(?![\d,]+\})", re.DOTALL)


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
