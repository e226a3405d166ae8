"""Shortens text that is not redacted yet, without splitting a word that may be a secret."""

import re

# The longer part of a secret is recognised by itself, so only a short stump has to go.
_STUMP = re.compile(r"[^\s\"',;]{0,64}(?=[\s\"',;])")


def head(text: str, size: int) -> str:
    """The start of `text`, at most `size` characters long."""
    if len(text) <= size or text[size].isspace():
        return text[:size]
    return text[: size - _stump(text[max(0, size - 65) : size][::-1])]


def tail(text: str, size: int) -> str:
    """The end of `text`, at most `size` characters long."""
    start = len(text) - size
    if start <= 0 or text[start - 1].isspace():
        return text[max(0, start) :]
    return text[start + _stump(text[start : start + 65]) :]


def _stump(from_the_cut: str) -> int:
    word = _STUMP.match(from_the_cut)
    return word.end() if word else 0
