"""SKILL.md against the Agent Skills specification, and against what harnesses accept."""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from skill_evals.cases.frontmatter import Page
from skill_evals.cases.model import Problem, Skill
from skill_evals.cases.written import Severity
from skill_evals.planning.offered import LONGEST_LISTING

Fault = tuple[Severity, str, str]

MAX_LINES = 500
_LENGTHS = {"name": 64, "description": 1024, "compatibility": 500}
_KEYS = (
    *("name", "description", "license", "compatibility", "metadata", "allowed-tools"),
    # Claude Code's own.
    *("when_to_use", "disable-model-invocation", "user-invocable", "argument-hint", "arguments"),
    *("disallowed-tools", "model", "effort", "context", "agent", "background", "hooks", "shell"),
    "paths",
)


def problems(skill: Skill, file: str, page: Page) -> Iterator[Problem]:
    faults = [*_file(skill, file, page)]
    if page.fields or (page.frontmatter and not page.fault):
        faults += [*_required(skill, page.fields), *_optional(page.fields)]
    for severity, message, hint in faults:
        yield Problem(severity, file, message, hint)


def _file(skill: Skill, file: str, page: Page) -> Iterator[Fault]:
    content = skill.files[0].read()
    if file != "SKILL.md":
        yield "error", "harnesses look for SKILL.md, in capitals", "rename the file"
    if content.startswith(codecs.BOM_UTF8):
        hint = "save it as UTF-8 without a BOM"
        yield "error", "a byte order mark can hide the frontmatter from a harness", hint
    if page.fault:
        yield (
            "error",
            page.fault,
            'put quotes around a value that holds ": "' * ("line" in page.fault),
        )
    elif not page.frontmatter:
        yield "error", "no frontmatter", "start with ---, name:, description: and --- again"
    elif not content.removeprefix(codecs.BOM_UTF8).startswith(b"---"):
        yield "error", "the frontmatter does not start on the first line", "remove what is above it"
    if not page.body.strip():
        yield "warning", "no instructions follow the frontmatter", ""
    if (lines := len(content.splitlines())) > MAX_LINES:
        message = f"{lines} lines, where the specification advises under {MAX_LINES}"
        yield "warning", message, "move detail into references/"


def _required(skill: Skill, fields: dict[str, Any]) -> Iterator[Fault]:
    for key in ("name", "description"):
        if fields.get(key) is None or not str(fields[key]).strip():
            yield "error", f"no {key}", "the specification requires it"
        elif not isinstance(fields[key], str):
            yield "error", f"the {key} is not text", "put it in quotes"
    for key, most in _LENGTHS.items():
        if isinstance(fields.get(key), str) and (length := len(fields[key].strip())) > most:
            yield "error", f"the {key} has {length:,} characters, and the limit is {most:,}", ""
    if isinstance(fields.get("name"), str) and (name := _normal(fields["name"])):
        if name != name.lower() or not re.fullmatch(r"[^\W_]+(-[^\W_]+)*", name):
            hint = "use lower-case letters and digits, with single hyphens between them"
            yield "error", f'the name "{name}" is not valid', hint
        # A repository's folder is called whatever it was cloned as.
        elif name != _normal(skill.folder.name) and not (skill.folder / ".git").exists():
            message = f'the name "{name}" differs from the folder\'s, "{skill.folder.name}"'
            yield "warning", message, "Claude Code lists a skill by its folder, Codex by its name"
    if re.search("<[^>]+>", skill.description):
        yield (
            "warning",
            "the description holds a <tag>, which skill-creator's validator rejects",
            "",
        )
    listed = len(skill.description) + len(str(fields.get("when_to_use") or ""))
    if fields.get("when_to_use") and listed > LONGEST_LISTING:
        message = f"Claude Code cuts description and when_to_use at {LONGEST_LISTING:,} characters"
        yield "warning", message, f"they have {listed:,}"


def _optional(fields: dict[str, Any]) -> Iterator[Fault]:
    for key in ("license", "compatibility"):
        if not isinstance(fields.get(key), str | None):
            yield "warning", f"{key} is not text, as the specification has it", ""
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        yield "warning", "metadata should map names to text", "put each value in quotes"
    for key in (key for key in fields if key not in _KEYS):
        near = get_close_matches(key.lower(), _KEYS, n=1, cutoff=0.8)
        hint = f'did you mean "{near[0]}"?' if near else "move it under metadata"
        yield "warning", f'the key "{key}" is not in the specification or Claude Code\'s', hint
    for key in ("model", "effort"):
        if fields.get(key) not in (None, "inherit"):
            message = f'"{key}" overrides the target\'s, so the arms differ in more than the skill'
            yield "warning", message, "remove it while you measure"


def _normal(name: str) -> str:
    return unicodedata.normalize("NFKC", name.strip())
