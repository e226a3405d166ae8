"""Tells the checks that having the skill decides by construction, which stay out of the lift."""

import re
from pathlib import PurePosixPath

from skill_evals.cases.answer_key import HARNESS_FOLDER
from skill_evals.cases.instructions import NAMES, is_own
from skill_evals.cases.model import Case, Skill
from skill_evals.grading.base import CheckType

_SKILL_FOLDER = (
    rf"SKILL\.md|{HARNESS_FOLDER}/skills"
    r"|skills/{0}(?![\w-])|{0}/(scripts|references|assets)"
)


def names_skill_folder(text: str, skill: str) -> bool:
    """Whether a command or pattern speaks of files that are there only with the skill."""
    return bool(re.search(_SKILL_FOLDER.format(re.escape(skill)), _unescaped(text)))


def only_with_skill(check: CheckType, skill: Skill, case: Case) -> bool:
    """Whether a check depends on the arm, as one does that names a script of the skill's."""
    if check.depends_on_arm(skill.name):
        return True
    if not check.mentions():
        return False
    text = _unescaped(check.mentions())
    given = " ".join([*(file.path for file in case.files), *case.setup, case.prompt])
    if skill.subject == "instructions":
        own = (*NAMES, *(file.path for file in skill.files if is_own(file.path)))
        return any(name in text for name in own)
    paths = (PurePosixPath(file.path) for file in skill.files)
    # By its bare name only a script counts: a skill's template often shares the output's name.
    names = (
        path.name if path.parts[0] == "scripts" else str(path) for path in paths if path.parent.name
    )
    return any(
        re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text)
        for name in names
        if name in text and name not in given and ("." in name or "/" in name)
    )


def _unescaped(pattern: str) -> str:
    return re.sub(r"\\[bBsS][+*]?", " ", pattern).replace("[.]", ".").replace("\\", "")
