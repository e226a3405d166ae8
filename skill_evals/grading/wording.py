"""Short, concrete words for a finding's evidence."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import islice

from skill_evals.shortening import WIDTH, brief


def quoted(text: str) -> str:
    return f'"{brief(text)}"'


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
