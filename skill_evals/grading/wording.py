"""Short, concrete words for a finding's evidence."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import islice

WIDTH = 120


def brief(text: str, width: int = WIDTH) -> str:
    """`text` on one line of at most `width` characters."""
    line = " ".join(text[: width * 20].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def quoted(text: str) -> str:
    return f'"{brief(text)}"'


def ending(output: str, width: int = 400) -> str:
    """The end of a command's output, where the cause of a failure usually is."""
    output = output.strip()
    return output if len(output) <= width else f"…{output[-width:]}"


def line_at(text: str, position: int, lines_before: int = 0) -> str:
    """The number of the line that holds `position`, and the words around it."""
    start = max(text.rfind("\n", 0, position) + 1, position - WIDTH // 3)
    line = text[start : position + WIDTH].partition("\n")[0]
    number = lines_before + text.count("\n", 0, position) + 1
    return f"line {number}: {quoted(line)}"


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(brief, names[:most])) + more


def times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def nearest(wanted: str, candidates: Iterable[str]) -> str:
    """A clause that names the near miss, if there is one."""
    by_folded = {brief(each).casefold(): each for each in islice(candidates, 2000)}
    close = get_close_matches(brief(wanted).casefold(), by_folded, n=1)
    return f"; the nearest is {quoted(by_folded[close[0]])}" if close else ""
