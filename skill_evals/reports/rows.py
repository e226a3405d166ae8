"""The answer to a query as a table, JSON or CSV."""

import csv
import io
import json
from decimal import Decimal

import msgspec

from skill_evals.benchmark.tables import Rows
from skill_evals.reports.text import columns, one_line, printable
from skill_evals.verdicts.gate import counted

_JSON = msgspec.json.Encoder(enc_hook=str, decimal_format="number")
_NUMBERS = (int, float, Decimal)


def as_table(rows: Rows) -> str:
    numeric = [
        index
        for index in range(len(rows.columns))
        if any(isinstance(row[index], _NUMBERS) for row in rows.values)
    ]
    cells = [[one_line(_short(value), 100) for value in row] for row in rows.values]
    lines = columns([[one_line(name) for name in rows.columns], *cells], right=numeric)
    return "\n".join([*lines, f"({counted(len(cells), 'row')})", ""])


def as_json(rows: Rows) -> str:
    names: list[str] = []
    for name in rows.columns:
        while name in names:
            name += "_"
        names.append(name)
    objects = [dict(zip(names, row, strict=True)) for row in rows.values]
    # Written again in ASCII, so that no character can act on a terminal.
    return json.dumps(json.loads(_JSON.encode(objects)), indent=2) + "\n"


def as_csv(rows: Rows) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (rows.columns, *rows.values))
    return text.getvalue()


def _inert(value: object) -> object:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    if value is None or isinstance(value, _NUMBERS):
        return value
    text = printable(_text(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _short(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e6 else f"{value:.0f}"
    return "NULL" if value is None else _text(value)


def _text(value: object) -> str:
    return _JSON.encode(value).decode() if isinstance(value, list | dict | tuple) else str(value)
