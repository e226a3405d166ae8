"""Compares texts by their words, whatever their letter case, spacing and punctuation."""

import re
import unicodedata
from functools import lru_cache

# Scripts that are written without spaces are taken a character at a time.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")


@lru_cache(maxsize=256)
def words(text: str) -> str:
    """With one space between them."""
    return " ".join(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def holds(whole: str, part: str) -> bool:
    """Both are `words`."""
    return bool(part) and f" {part} " in f" {whole} "


def passages(text: str, length: int) -> list[str]:
    """Every run of `length` words, or all of a text that is shorter."""
    found = words(text).split()
    return [" ".join(found[at : at + length]) for at in range(max(1, len(found) - length + 1))]
