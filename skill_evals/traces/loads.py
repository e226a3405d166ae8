"""Finds loads of a skill, and reads of its files, in ordinary tool calls."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from skill_evals.patterns import lazy
from skill_evals.traces.events import SkillLoad, ToolCall, ToolResult

# Each installed skill's name, with the paths of its files.
Installed = Mapping[str, Sequence[str]]

_READERS = r"cat|sed|head|tail|less|more|bat|nl|awk"
_READS = lazy(rf"(?:^|[\s;&|(])(?:{_READERS})\s")
_ONLY_LOOKS = lazy(rf"\s*(?:(?:{_READERS}|cd|ls|find|grep|rg|wc|pwd|echo)\b[^>]*)?")
_NOT_THERE = lazy("No such file|Permission denied|not permitted")


def skills_named(call: ToolCall, installed: Installed) -> list[str]:
    """The skills whose folder the call's path or command names."""
    text = _subject(call)
    return [name for name in installed if re.search(rf"skills/{re.escape(name)}(?![\w-])", text)]


def only_looks(call: ToolCall) -> bool:
    if call.kind != "shell":
        return call.kind in ("read", "search", "skill")
    command = re.sub(r"2>\S+", "", call.command or "")
    return all(map(_ONLY_LOOKS.fullmatch, re.split(r"[;&|\n]", command)))


def loads_by_reading(
    call: ToolCall, result: ToolResult, installed: Installed
) -> Iterator[SkillLoad]:
    text = _subject(call)
    if call.kind not in ("read", "shell") or not re.search(r"(?i)skill\.md|\*", text):
        return
    named = skills_named(call, installed)
    reads = call.kind == "read" or _READS.search(text)
    for name in installed:
        # The frontmatter in the output proves the read, however the path was spelled.
        shown = re.search(
            rf"""(?m)^[\s\d→]*name:\s*["']?{re.escape(name)}["']?\s*$""", result.output
        )
        asked = name in named and reads and "skill.md" in text.lower()
        proven = shown and (named or "skill.md" in text.lower())
        clean = not result.failed and result.output and _succeeded(result, "SKILL.md")
        if proven or (asked and clean):
            yield SkillLoad(name, loaded=True, call=call.id)
        elif asked:
            why = result.output.strip()[:200] or "no output"
            yield SkillLoad(name, loaded=False, reason=f"reading it failed: {why}", call=call.id)


def references_read(call: ToolCall, result: ToolResult, installed: Installed) -> Iterator[str]:
    text = _subject(call)
    lists_only = call.kind == "shell" and only_looks(call) and not re.search(r"grep|rg\b", text)
    if call.kind == "shell":
        used = not lists_only or bool(_READS.search(text))
    else:
        used = call.kind == "read" and not result.failed
    for name in skills_named(call, installed) if used else ():
        words = re.findall(r"""[^\s"';&|()<>=]+""", text)
        patterns = [word.rpartition(f"skills/{name}/")[2].removeprefix("./") for word in words]
        for path in installed[name]:
            mentioned = f"{name}/{path}" in text or any(fnmatchcase(path, p) for p in patterns)
            if mentioned and path.lower() != "skill.md" and _succeeded(result, path):
                yield f"{name}/{path}"


def _succeeded(result: ToolResult, path: str) -> bool:
    complaints = (line for line in result.output.splitlines() if path in line)
    return not result.denied and not any(map(_NOT_THERE.search, complaints))


def _subject(call: ToolCall) -> str:
    return call.command or call.path or ""
