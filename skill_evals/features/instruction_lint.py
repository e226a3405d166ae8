"""`lint` for an instruction file: what of it a harness would never show the model."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from markdown_it import MarkdownIt

from skill_evals.cases.folders import exists
from skill_evals.cases.instructions import is_own
from skill_evals.cases.model import Problem, Skill
from skill_evals.harnesses.registry import open_harness
from skill_evals.planning.instructions import lost_on

# Claude Code's documentation advises fewer.
MOST_LINES = 200
# The harness that each name is mostly written for.
_READER = {"claude.md": "claude", "gemini.md": "gemini"}
_NOT_A_FILE = re.compile(r"^([A-Za-z][\w+.-]*:|[/~]|$)|[{}$*<>]")


def instruction_problems(skill: Skill) -> Iterator[Problem]:
    page = skill.files[0]
    if skill.path.stem != skill.path.stem.upper() or skill.path.suffix != ".md":
        message = f"harnesses look for {skill.path.stem.upper()}.md, in capitals"
        yield Problem("error", skill.page, message, "rename the file")
    if (lines := len(page.read().splitlines())) > MOST_LINES:
        message = f"{lines} lines are paid for in every conversation; under {MOST_LINES} is advised"
        yield Problem("warning", skill.page, message, "`skill-evals ablate` shows what can go")
    for lost in lost_on(open_harness(_READER.get(skill.path.name.lower(), "codex")), skill):
        yield Problem("warning", skill.page, lost)
    for file in (one for one in skill.files if one is page or is_own(one.path)):
        folder = (skill.folder / file.path).parent
        for target in dict.fromkeys(_links(file.read().decode("utf-8-sig", "replace"))):
            if not (_NOT_A_FILE.search(target) or exists(folder / target)):
                message = f'it points to "{target}", which does not exist'
                yield Problem("warning", file.path, message)


def _links(text: str) -> Iterator[str]:
    for token in (child for block in MarkdownIt().parse(text) for child in block.children or ()):
        if token.type == "link_open":
            yield unquote(str(token.attrs["href"]).partition("#")[0])
