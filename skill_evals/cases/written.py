"""What a reader makes of an eval file, before its cases have a skill, final ids and files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from skill_evals.cases.environment import WrittenEnvironment
from skill_evals.cases.model import Case, Problem
from skill_evals.documents import DocumentError
from skill_evals.errors import InputError
from skill_evals.records import Record

Severity = Literal["error", "warning"]


class Fixture(Record, frozen=True):
    """A file or folder at `source`, or `content`. With no `target`, the prompt places it."""

    source: str = ""
    target: str | None = None
    content: str | None = None


class WrittenCase(Record, frozen=True):
    """`case` is None where it could not be read. `skills` are those that it says it is about."""

    id: str
    case: Case | None
    fixtures: tuple[Fixture, ...] = ()
    skills: tuple[str, ...] = ()
    # The skill that should load, which for any other skill makes this a negative.
    expected_skill: str = ""
    errors: tuple[InputError, ...] = ()
    warnings: tuple[str, ...] = ()
    environment: WrittenEnvironment | None = None
    solution_files: tuple[Fixture, ...] = ()


class EvalFile(Record, frozen=True):
    """`unread` names a format that we do not read. `parts` are other files that belong to it."""

    path: Path
    cases: tuple[WrittenCase, ...] = ()
    skills: tuple[str, ...] = ()
    parts: tuple[Path, ...] = ()
    unread: str = ""
    error: InputError | None = None
    warnings: tuple[str, ...] = ()


def unreadable(error: InputError | OSError, folder: Path, subject: Path) -> Problem:
    """What kept a subject from being read, at the file that the error names, if any."""
    if isinstance(error, DocumentError):
        return problem("error", folder, Path(str(error.where)), error.cause, error.hint)
    if isinstance(error, InputError):
        return problem("error", folder, subject, error.message, error.hint)
    return problem("error", folder, Path(error.filename or subject), str(error.strerror))


def problem(
    severity: Severity,
    skill: Path,
    file: Path,
    message: str,
    hint: str = "",
    case: str | None = None,
) -> Problem:
    return Problem(severity, os.path.relpath(file, skill), message, hint, case)


def plain(name: str) -> str:
    """A skill's name without its plugin, path, letter case or choice of separator."""
    path = name.strip().removesuffix("/SKILL.md").rstrip("/")
    return re.sub(r"[\s_-]+", "-", re.split("[/:]", path)[-1].lstrip("$").lower())


def quoted(names: Iterable[object], most: int = 5) -> str:
    every = [f'"{name}"' for name in names]
    more = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more


def unread_warnings(keys: Iterable[str]) -> tuple[str, ...]:
    named = quoted(dict.fromkeys(keys), most=12)
    return (f"these keys are not read, and change nothing: {named}",) if named else ()
