"""Tells the files that instruct an agent from the fixtures that it works on."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable

from skill_evals.cases.model import InputFile

SEARCHED_BYTES = 1 << 20

_READ_BY_HARNESSES = re.compile(
    r"(^|/)("
    r"(CLAUDE|AGENTS?|GEMINI)(\.local|\.override)?\.md|\.(cursor|windsurf)rules|opencode\.jsonc?"
    r"|\.github/(copilot-instructions\.md|(instructions|agents|prompts|skills|hooks)/.+)"
    r"|\.(claude|codex|gemini|agents|cursor|opencode|pi)/.+"
    r")$",
    re.IGNORECASE,
)
_IMPORT = re.compile(r"(?<![\w@])@((?:\\ |[^\s`*\"'()<>\[\]#])+)")


def is_instruction(path: str) -> bool:
    """By its path alone: a harness reads it without being asked."""
    return _READ_BY_HARNESSES.search(path) is not None


def instruction_paths(paths: Collection[str], read: Callable[[str], bytes]) -> set[str]:
    """Those of a workspace's files that a harness reads, with what they import as `@path`.
    `read` need give only a file's first SEARCHED_BYTES."""
    found = set(filter(is_instruction, paths))
    waiting = list(found)
    while waiting:
        path = waiting.pop()
        for written in _IMPORT.findall(read(path).decode(errors="replace")):
            named = posixpath.join(posixpath.dirname(path), written.replace("\\ ", " "))
            imported = posixpath.normpath(named.rstrip(".,;:!?"))
            if imported in paths and imported not in found:
                found.add(imported)
                waiting.append(imported)
    return found


def instructions_in(files: Iterable[InputFile]) -> dict[str, InputFile]:
    by_path = {file.path: file for file in files}
    found = instruction_paths(by_path, lambda path: _start(by_path[path]))
    return {path: by_path[path] for path in sorted(found)}


def _start(file: InputFile) -> bytes:
    if isinstance(file.source, bytes):
        return file.source[:SEARCHED_BYTES]
    with file.source.open("rb") as opened:
        return opened.read(SEARCHED_BYTES)
