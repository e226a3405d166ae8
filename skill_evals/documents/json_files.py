"""JSON, and lines of JSON."""

import json
from itertools import islice
from pathlib import Path
from typing import Any

from skill_evals.documents.files import DocumentError, read_text
from skill_evals.documents.limits import MAX_VALUES, check_size, too_deep


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, where: object, first_line: int = 1) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) != value:
                raise DocumentError(where, f'the key "{key}" is given twice in one object')
        return found

    try:
        value = json.loads(text, object_pairs_hook=unique, strict=False)
        check_size(value, where)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno + first_line - 1}, column {error.colno}"
        hint = "JSON wants double quotes, no comments and no comma after the last item"
        raise DocumentError(where, f"{place}: not valid JSON: {error.msg}", hint) from error
    except RecursionError as error:
        raise too_deep(where) from error
    except ValueError as error:
        raise DocumentError(where, f"not valid JSON: {error}") from error
    return value


def read_json_lines(path: Path) -> list[Any]:
    lines = enumerate(read_text(path).split("\n"), 1)
    filled = ((number, line) for number, line in lines if line.strip())
    values = [parse_json(line, path, number) for number, line in islice(filled, MAX_VALUES)]
    check_size(values, path)
    return values
