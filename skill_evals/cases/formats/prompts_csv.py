"""Reads a table of prompts. Its columns have the names of the evals.json family."""

import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from skill_evals.cases.formats import aliases, evals_json
from skill_evals.cases.written import EvalFile, WrittenCase
from skill_evals.documents import DocumentError, read_table, read_text
from skill_evals.errors import InputError

_SEPARATORS = ",;\t|"
_LIST_COLUMN = re.compile(r".*(assertions|expectations|checks|files|tags)")


def read(path: Path, root: Path) -> EvalFile | None:
    """None where no row is a header with a prompt."""
    found = _header(path)
    if found is None and "prompts" in path.stem.lower():
        raise DocumentError(path, "no prompt column", "start with id,should_trigger,prompt")
    if found is None:
        return None
    header_line, separator = found
    (_, header), *rows = read_table(path, separator, header_line)
    names = [aliases.snake(cell) for cell in header]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise DocumentError(path, f'line {header_line}: two columns are called "{twice[0]}"')
    rows = [(line, cells) for line, cells in rows if cells != header and not _is_comment(cells)]
    read = evals_json.read_rows(path, [_row(names, cells) for _, cells in rows], root, (), [])
    cases = (_placed(case, *row, names) for case, row in zip(read.cases, rows, strict=True))
    return replace(read, cases=tuple(cases))


def _header(path: Path) -> tuple[int, str] | None:
    for number, line in enumerate(read_text(path).split("\n", 50)[:50], 1):
        for separator in _SEPARATORS:
            cells = [aliases.snake(cell.strip().strip('"')) for cell in line.split(separator)]
            if len(list(filter(None, cells))) > 1 and set(cells) & set(aliases.PROMPT):
                return number, separator
    return None


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(map(aliases.is_truth, cells[1:]))


def _row(names: list[str], cells: list[str]) -> dict[str, Any]:
    return {
        name: [part.strip() for part in re.split("[;\n]", cell)]
        if _LIST_COLUMN.fullmatch(name)
        else cell
        for name, cell in zip(names, cells, strict=False)
        if name
    }


def _placed(case: WrittenCase, line: int, cells: list[str], names: list[str]) -> WrittenCase:
    width = max(number for number, name in enumerate(names, 1) if name)
    if any(cells[width:]):
        hint = "put double quotes around a prompt that holds the separator"
        case = replace(case, case=None, errors=(InputError("more cells than columns", hint),))
    errors = (InputError(f"line {line}: {error.message}", error.hint) for error in case.errors)
    return replace(case, errors=tuple(errors))
