"""The plugin, its tasks and the scripted agent, and how they stand after each step."""

import json
import re
from dataclasses import dataclass, replace
from itertools import product

from benchmarks.afternoon.work import OUTPUT
from skill_evals.records import Arm
from skill_evals_tests.scripted import LoadSkill, ReadFile, Say, WriteFile

GREETING = "Ahoy sailor"
# The task whose reference is edited, and the skill whose body is.
EDITED_TASK, EDITED_SKILL = "deck-1-task-1", "deck-2"


@dataclass(frozen=True)
class Week:
    skills: int = 6
    tasks: int = 6
    repeats: int = 3
    reference_is_edited: bool = False
    body_is_edited: bool = False
    version: str = "1.0.0"
    has_readme: bool = False

    @property
    def cases(self) -> dict[str, str]:
        """Each task, with its skill."""
        numbers = product(range(1, self.skills + 1), range(1, self.tasks + 1))
        return {f"deck-{skill}-task-{task}": f"deck-{skill}" for skill, task in numbers}

    @property
    def files(self) -> dict[str, str]:
        manifest = json.dumps({"name": "crew", "version": self.version}, indent=2)
        files = {".claude-plugin/plugin.json": f"{manifest}\n"}
        for task, skill in self.cases.items():
            first, second = self._words(task)
            files[f"skills/{skill}/SKILL.md"] = (
                f"---\nname: {skill}\ndescription: Greets the people of {skill}.\n---\n\n"
                f"Start with the word {first}, and read the task's file in references/.\n"
            )
            files[f"skills/{skill}/references/{task}.md"] = f"End with the word {second}.\n"
        if self.has_readme:
            files |= dict.fromkeys(("README.md", "skills/deck-1/README.md"), "For people.\n")
        return files

    def should_pass(self, task: str, arm: Arm) -> bool:
        return arm == "with_skill" and " ".join(self._words(task)) == GREETING

    def _words(self, task: str) -> tuple[str, str]:
        return (
            "Avast" if self.body_is_edited and self.cases[task] == EDITED_SKILL else "Ahoy",
            "lubber" if self.reference_is_edited and task == EDITED_TASK else "sailor",
        )


def steps(first: Week) -> dict[str, Week]:
    reference = replace(first, reference_is_edited=True)
    body = replace(reference, body_is_edited=True)
    version = replace(body, version="1.1.0")
    readme = replace(version, has_readme=True)
    edits = {"reference": reference, "body": body, "version": version, "readme": readme}
    return {"first-run": first, **edits, "crlf": readme, "harness": readme}


def agent(request):
    asked = re.search(r"(deck-\d+)-task-\d+", request.prompt)
    if asked is None:
        return Say("Done.")
    task, skill = asked[0], asked[1]
    has_skill = request.offers(skill)
    if has_skill and request.step == 0:
        return LoadSkill(skill)
    if has_skill and request.step == 1:
        folder = re.search(r"Base directory for this skill: (\S+)", request.text)[1]
        return ReadFile(f"{folder}/references/{task}.md")
    if request.step == 2 * has_skill:
        told = re.findall(r"(?:Start|End) with the word (\w+)", request.text)
        return WriteFile(OUTPUT, " ".join(dict.fromkeys(told)) or "Hello")
    return Say("Done.")
