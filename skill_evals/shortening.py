"""Sizes and shortens text. `head` and `tail` are for text that is not redacted yet: they split no
word that may be a secret."""

from collections.abc import Sequence

from skill_evals.patterns import lazy

WIDTH = 120
BYTES_A_TOKEN = 4
# The longer part of a secret is recognised by itself, so only a short stump has to go.
_STUMP = lazy(r"[^\s\"',;]{0,64}(?=[\s\"',;])")


def tokens_in(size: int) -> int:
    """An estimate, for a text of this many bytes."""
    return -(-size // BYTES_A_TOKEN)


def brief(text: str, width: int = WIDTH) -> str:
    """`text` on one line of at most `width` characters."""
    line = " ".join(text[: width * 20].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def first_few(items: Sequence[str], most: int = 4) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def ending(output: str, width: int = 400) -> str:
    """The end of a command's output, where the cause of a failure usually is."""
    output = output.strip()
    return output if len(output) <= width else f"…{output[-width:]}"


def excerpt(text: str, size: int) -> str:
    if len(text) <= size:
        return text
    start, end = text[: size * 2 // 3], text[len(text) - size // 3 :]
    return f"{start}\n[{len(text) - len(start) - len(end)} characters left out]\n{end}"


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
