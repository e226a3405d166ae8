"""Numbers, columns and colour for the terminal, and others' text made safe to print."""

import unicodedata
from collections.abc import Sequence

import click

from skill_evals.patterns import lazy
from skill_evals.shortening import brief
from skill_evals.verdicts.statistics import Interval

_CONTROLS = lazy("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

UNKNOWN = "unknown"


def printable(text: str) -> str:
    """`text` with control characters, other than tab and newline, spelled out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, most: int = 160) -> str:
    """Someone else's text, made harmless and short."""
    return brief(printable(" ".join(text.split())), most)


def case_name(case: str, most: int = 160) -> str:
    """Most evals.json files number their cases, and a bare number reads as a count."""
    return f"case {one_line(case, most)}" if case.isdecimal() else one_line(case, most)


def case_names(cases: Sequence[str]) -> str:
    if len(cases) > 1 and all(case.isdecimal() for case in cases):
        return one_line(f"cases {', '.join(cases)}")
    return one_line(", ".join(map(case_name, cases)))


def percent(share: float | None, unknown: str = UNKNOWN) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return unknown
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    return f"${amount:,.{2 if amount >= 0.1 or amount == 0 else 3 if amount >= 0.01 else 4}f}"


def seconds(time: float | None) -> str:
    return UNKNOWN if time is None else f"{time:,.{0 if time >= 10 else 1}f} s"


def whole(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def size(count: int) -> str:
    if count < 1000:
        return f"{count} B"
    return f"{count / 1e3:.1f} kB" if count < 1e6 else f"{count / 1e6:,.1f} MB"


def points(share: float) -> str:
    """With a decimal where rounding would hide which side of zero it is on."""
    return "0" if share == 0 else f"{share * 100:+.{1 if abs(share) < 0.01 else 0}f}"


def interval(found: Interval, unit: str) -> str:
    return f"{points(found.estimate)}{unit} (95%: {points(found.low)} to {points(found.high)})"


def paid_by(payer: str, verb: str = "") -> str:
    """Who pays for a target, in words. `payer` is as in the `paid_by` of `plan --json`."""
    if payer.startswith("nobody yet: "):
        return f"has no login yet: {payer.removeprefix('nobody yet: ')}"
    if payer.startswith("nobody, since the model runs on this computer"):
        return "runs on this computer, at no cost"
    return f"{verb}paid by {payer}"


def columns(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Lines with the cells aligned; the columns in `right` to the right. Rows may be short."""
    count = max(map(len, rows), default=0)
    widths = [max(_width(row[i]) for row in rows if i < len(row)) for i in range(count)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - _width(cell))
        return gap + cell if index in right else cell + gap

    return ["   ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows]


def _width(cell: str) -> int:
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in click.unstyle(cell)
    )
