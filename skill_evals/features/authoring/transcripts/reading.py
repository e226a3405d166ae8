"""Opens a transcript of any kind that is read, telling the kind by its content."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skill_evals.documents import DocumentError, read_json
from skill_evals.errors import InputError
from skill_evals.features.authoring.transcripts import agit, claude_code, codex
from skill_evals.features.authoring.transcripts.exchange import Exchange

READERS = (claude_code, codex, agit)
LONGEST_LINE = 64_000_000
# In a line. Each takes some twenty times its text in memory.
MOST_BRACKETS = 2_000_000
KINDS = "Claude Code's or Codex's .jsonl file, or `agit steps --json --include-step-objects`"

log = logging.getLogger(__name__)


def read_transcripts(path: Path) -> list[list[Exchange]]:
    """Each conversation in a file, or in the files under a folder, where others are passed over."""
    files = sorted(path.rglob("*.json*")) if path.is_dir() else [path]
    found = []
    for file in files:
        try:
            if (exchanges := _read(file)) is not None:
                found.append(exchanges)
        except DocumentError as error:
            if not path.is_dir():
                raise
            log.warning("passed over %s", error.message)
    if found and not any(found):
        raise InputError(f"{path}: holds no prompt from a user")
    if not found:
        what = "holds no transcript" if path.is_dir() else "not a transcript that can be read"
        raise InputError(f"{path}: {what}", f"give {KINDS}")
    return found


def _read(path: Path) -> list[Exchange] | None:
    if not path.is_file():
        raise DocumentError(path, "not a regular file" if path.exists() else "no such file")
    known = (one for record in _records(path, []) for one in READERS if one.recognises(record))
    if (reader := next(known, None)) is None:
        return None
    damaged: list[int] = []
    try:
        exchanges: list[Exchange] = reader.read(_records(path, damaged))
    except InputError as error:
        raise DocumentError(path, getattr(error, "cause", error.message), error.hint) from error
    if damaged:
        log.warning("%s: lines that are not JSON were left out, from line %d", path, damaged[0])
    return [exchange for exchange in exchanges if exchange.prompt]


def _records(path: Path, damaged: list[int]) -> Iterator[dict[str, Any]]:
    """A line at a time, since a long conversation runs to hundreds of megabytes."""
    started = False
    for number, line in enumerate(_lines(path), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            if not started and line.lstrip().startswith("{") and not line.rstrip().endswith("}"):
                whole = read_json(path)
                yield from [whole] if isinstance(whole, dict) else []
                return
            damaged.append(number)
        else:
            yield from [record] if isinstance(record, dict) else []
        started = True


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            while line := file.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise DocumentError(
                        path, f"a line passes the limit of {LONGEST_LINE // 10**6} MB"
                    )
                if line.count("{") + line.count("[") > MOST_BRACKETS:
                    raise DocumentError(
                        path, f"a line passes the limit of {MOST_BRACKETS:,} objects and lists"
                    )
                yield line
    except UnicodeDecodeError as error:
        raise DocumentError(path, "not UTF-8 text", "save it as UTF-8") from error
    except OSError as error:
        raise DocumentError(path, str(error.strerror)) from error
