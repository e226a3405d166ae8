"""The settings that the operator keeps for a harness. They are only read."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from skill_evals.documents import read_text
from skill_evals.errors import InputError, SetupError


def read_settings(path: Path) -> dict[str, Any]:
    """JSON that may have comments. Empty where there is no file."""
    if not path.exists():
        return {}
    import pyjson5

    try:
        found = pyjson5.decode(read_text(path).strip() or "{}")
    except InputError as error:
        raise SetupError(error.message, error.hint) from error
    except pyjson5.Json5Exception as error:
        raise SetupError(f"{path} is not JSON", "correct it, or move it away") from error
    return found if isinstance(found, dict) else {}


def section(settings: Mapping[str, Any], *path: str) -> dict[str, Any]:
    for name in path:
        found = settings.get(name)
        settings = found if isinstance(found, dict) else {}
    return dict(settings)


def merged(earlier: Any, later: Any) -> Any:
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {name: merged(earlier.get(name), value) for name, value in later.items()}


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: with_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def variable_value(name: str, needed_by: object) -> str:
    if not os.environ.get(name):
        raise SetupError(f"{name} is not set", f"{needed_by} names it")
    return os.environ[name]
