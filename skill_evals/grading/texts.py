"""Looks for plain text in a stream of any size."""

import re
import unicodedata
from typing import IO

from skill_evals.grading.base import Evidence
from skill_evals.grading.examining import UnmetError
from skill_evals.grading.wording import line_at, nearest

CHUNK = 1 << 20


def check_text(text: str) -> None:
    if not text:
        raise ValueError("the text is empty")


def normal_form(text: str) -> str:
    """One spelling for line endings, and for letters with accents."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n"))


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


def near_miss(wanted: str, stream: IO[str]) -> str:
    """A clause that names what comes closest to `wanted` near the start of `stream`."""
    head = stream.read(CHUNK // 8)
    loosely = r"\s+".join(map(re.escape, wanted.split()))
    if loosely and (found := re.search(loosely, head, re.IGNORECASE)):
        return f"; letter case or spacing differs at {line_at(head, found.start())}"
    return nearest(wanted, head.splitlines())
