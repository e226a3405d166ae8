"""The skills that a hook put before the model, with no call to load them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from skill_evals.cases.frontmatter import parse_page
from skill_evals.harnesses.claude.output import Hook
from skill_evals.harnesses.lines import parse

# What any other hook prints is not shown to the model.
PRINTS_TO_THE_MODEL = ("SessionStart", "UserPromptSubmit")


def added_context(hook: Hook) -> str:
    match parse(hook.stdout):
        case {"hookSpecificOutput": {"additionalContext": str(context)}}:
            return context
        case record if not record and hook.exit_code == 0:
            return hook.stdout if hook.hook_event in PRINTS_TO_THE_MODEL else ""
    return ""


def skills_in(context: str, pages: Mapping[str, str]) -> Iterator[str]:
    """Those of which `context` holds at least half the body, by lines. A mention is no load."""
    shown = _squeezed(context)
    for name, page in pages.items():
        body = parse_page(page.replace("\r\n", "\n"), Path("SKILL.md")).body
        lines = [_squeezed(line) for line in body.splitlines()]
        if 0 < sum(map(len, lines)) <= 2 * sum(len(line) for line in lines if line in shown):
            yield name


def _squeezed(text: str) -> str:
    return re.sub(r"\s+", "", text)
