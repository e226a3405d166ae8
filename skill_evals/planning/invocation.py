"""A prompt that names the skill, in the form that each arm should get."""

import re

from skill_evals.cases.model import Case, Skill
from skill_evals.records import Record

# Elsewhere in a sentence, `/name` is more likely a path or a URL.
_BEFORE_SLASH = r"(?i:\b(?:use|using|run|invoke|call|with|via|try)\s+(?:the\s+)?`?)"


class Wording(Record, frozen=True):
    plain: str
    # What follows the invocation; None where the prompt has none.
    arguments: str | None


def read_invocation(prompt: str, skill: Skill) -> Wording:
    if "$" not in prompt and "/" not in prompt:
        return Wording(prompt, None)
    names = "|".join(map(re.escape, {skill.name, skill.folder.name}))
    name = rf"(?:[\w-]+:)?(?:{names})(?![\w/-]|\.\w)"
    words = skill.name.replace("-", " ")
    plain = re.sub(rf"(^\s*|{_BEFORE_SLASH})/{name}|(?<![\w$])()\${name}", rf"\1\2{words}", prompt)
    if plain == prompt:
        return Wording(prompt, None)
    leading = re.match(rf"\s*[$/]{name}\s*", prompt)
    return Wording(plain, prompt[leading.end() :] if leading else plain)


def invokes(case: Case, skill: Skill) -> bool:
    """Whether its first prompt leaves the agent no choice about loading the skill."""
    return case.invoke_skill or read_invocation(case.prompt, skill).arguments is not None
