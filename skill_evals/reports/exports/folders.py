"""Where an export goes: always a new folder, under names that any file system takes."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from skill_evals.errors import InputError
from skill_evals.records import digest

LONGEST_NAME = 120


@dataclass
class Export:
    """`folder` is a hidden one while it is written, and the numbered one afterwards."""

    folder: Path


@contextmanager
def numbered(parent: Path, stem: str) -> Iterator[Export]:
    """`<stem>-N` appears whole or not at all, with N above all that are there."""
    partial = parent / f".{os.urandom(8).hex()}.part"
    export = Export(partial)
    try:
        partial.mkdir(parents=True)
        yield export
        export.folder = partial.replace(_claim(parent, stem))
    except OSError as error:
        raise InputError(f"cannot write in {parent}: {error.strerror}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def safe_name(name: str) -> str:
    """`name` if it is one plain part of a path; else its likeness, kept distinct by a hash."""
    if re.fullmatch(r"\.?\w[\w .@+-]*", name) and len(name.encode()) <= LONGEST_NAME:
        return name
    likeness = re.sub(r"[^\w.]+", "-", name).encode()[-LONGEST_NAME:].decode(errors="ignore")
    return hashed_name(likeness.lstrip(".-"), name)


def hashed_name(name: str, original: str) -> str:
    return f"{Path(name).stem}-{digest(original)[:6]}{Path(name).suffix}".lstrip("-")


def write_json(path: Path, document: object) -> None:
    """In ASCII, since other tools read it in whatever encoding the locale has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="ascii") as file:
        print(json.dumps(msgspec.to_builtins(document), indent=2), file=file)


def _claim(parent: Path, stem: str) -> Path:
    while True:
        taken = (re.fullmatch(rf"(?i){stem}-(\d+)", path.name) for path in parent.iterdir())
        folder = parent / f"{stem}-{max((int(t[1]) for t in taken if t), default=0) + 1}"
        try:
            folder.mkdir()
        except FileExistsError:  # another export took this number just now
            continue
        return folder
