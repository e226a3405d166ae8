"""The skills in a workspace, as the loop offers them."""

import re
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from skill_evals.cases.frontmatter import read_page
from skill_evals.errors import InputError
from skill_evals.harnesses.api import wording
from skill_evals.harnesses.base import Box
from skill_evals.records import Record

FOLDER = ".agents/skills"
# The API allows 64 characters; the rest is room to tell two like names apart.
LONGEST_TOOL_NAME = 60


class InstalledSkill(Record, frozen=True):
    name: str
    description: str
    instructions: str
    loads_by_itself: bool


def find_skills(box: Box) -> tuple[list[InstalledSkill], list[str]]:
    """The skills, and why any other was rejected."""
    skills, complaints = [], []
    for file in sorted((box.workspace / FOLDER).glob("*/SKILL.md")):
        name = file.parent.name
        if not (file.is_file() and file.resolve().is_relative_to(box.workspace.resolve())):
            complaints.append(f"{name}: SKILL.md is not a file in the workspace")
            continue
        try:
            page = read_page(file)
        except InputError as error:
            complaints.append(error.message.replace(str(file), f"{name}/SKILL.md"))
            continue
        if page.fault and not page.fields:
            complaints.append(f"{name}: {page.fault}")
            continue
        instructions = page.body.strip()
        description = page.fields.get("description")
        if not (isinstance(description, str) and description.strip()):
            description = instructions.partition("\n\n")[0]
        if any(other != file for other in file.parent.iterdir()):
            instructions += "\n\n" + wording.SKILL_FOLDER.format(folder=f"{FOLDER}/{name}")
        automatic = loads_by_itself(page.fields)
        skills.append(InstalledSkill(name, description.strip(), instructions, automatic))
    return skills, complaints


def loads_by_itself(frontmatter: Mapping[str, Any]) -> bool:
    return str(frontmatter.get("disable-model-invocation")).lower() != "true"


def tool_names(skills: Sequence[InstalledSkill]) -> dict[str, InstalledSkill]:
    named: dict[str, InstalledSkill] = {}
    for skill in skills:
        plain = re.sub(r"\W", "_", skill.name, flags=re.ASCII)
        name = stem = wording.SKILL_TOOL.format(name=plain)[:LONGEST_TOOL_NAME]
        numbers = count(2)
        while name in named:
            name = f"{stem}_{next(numbers)}"
        named[name] = skill
    return named


def invoked_skill(
    prompt: str, skills: Sequence[InstalledSkill]
) -> tuple[InstalledSkill, str] | None:
    """The skill that `/name …` calls for, and the prompt with its instructions put in."""
    for skill in skills:
        if found := re.match(rf"/{re.escape(skill.name)}(\s+|\Z)", prompt):
            return skill, wording.INVOKED.format(
                name=skill.name, instructions=skill.instructions, prompt=prompt[found.end() :]
            )
    return None
