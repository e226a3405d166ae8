"""CSV and its kin."""

import csv
import io
from pathlib import Path

from skill_evals.documents.files import DocumentError, read_text
from skill_evals.documents.limits import MAX_VALUES, too_many


def read_table(path: Path, separator: str, first_line: int) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with the line that it starts on."""
    lines = io.StringIO(read_text(path)).readlines()[first_line - 1 :]
    # A quote that is never closed would swallow every later row, this last one too.
    reader = csv.reader([*lines, "\n", "\n"], delimiter=separator, skipinitialspace=True)
    rows, line, count = [], first_line, 0
    try:
        for cells in reader:
            if cells and reader.line_num == len(lines) + 2:
                raise csv.Error("a double quote is never closed")
            if any(cell.strip() for cell in cells):
                rows.append((line, [cell.strip() for cell in cells]))
                if (count := count + len(cells)) > MAX_VALUES:
                    raise too_many(path)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise DocumentError(path, f"line {line}: {error}") from error
    return rows
