"""The skill, its tasks and the scripted agent, and how they stand after each step."""

import re
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from skill_evals.records import Arm
from skill_evals_tests.author import DESCRIPTION
from skill_evals_tests.scripted import LoadSkill, Say, WriteFile

SKILL, OUTPUT, MODEL, JOBS = "greeter", "greeting.txt", "sonnet", 4
# The task whose check is edited, and the one that is added.
EDITED, ADDED = "task-6", "task-7"


@dataclass(frozen=True)
class Work:
    # The skill says to greet with this word.
    word: str
    # Each task has one check: that the output holds this word.
    checks: dict[str, str]
    repeats: int

    @property
    def page(self) -> str:
        head = f"---\nname: {SKILL}\ndescription: {DESCRIPTION}\n---\n"
        return f"{head}\nEvery greeting starts with the word {self.word}.\n"

    def should_pass(self, task: str, arm: Arm) -> bool:
        return arm == "with_skill" and self.word == self.checks[task]


class Outcome(NamedTuple):
    task: str
    arm: Arm
    # None where the trial could not be graded.
    passed: bool | None


def _steps() -> dict[str, Work]:
    """Every edit changes a score, so that a stale result is found out."""
    first = Work("Ahoy", {f"task-{number}": "Ahoy" for number in range(1, 7)}, repeats=3)
    body_edit = replace(first, word="Avast")
    check_edit = replace(body_edit, checks=first.checks | {EDITED: "Avast"})
    new_case = replace(check_edit, checks=check_edit.checks | {ADDED: "Avast"})
    revert = replace(new_case, word=first.word)
    return {
        "first-run": first,
        "rerun": first,
        "reread": first,
        "body-edit": body_edit,
        "check-edit": check_edit,
        "new-case": new_case,
        "revert": revert,
        "more-repeats": replace(revert, repeats=5),
    }


STEPS = _steps()
EXTRA_REPEATS = STEPS["more-repeats"].repeats - STEPS["revert"].repeats


def prompt(task: str) -> str:
    return f"Greet the sailor of {task} in {OUTPUT}"


def is_launch(request) -> bool:
    """An agent's first request."""
    return request.step == 0 and "Write" in request.tools and OUTPUT in request.prompt


def agent(reply_seconds: float, request):
    """Loads the skill if it is there, writes a greeting, and ends."""
    time.sleep(reply_seconds)
    has_skill = request.offers(SKILL)
    if has_skill and request.step == 0:
        return LoadSkill(SKILL)
    if request.step == has_skill:
        told = re.search(r"starts with the word (\w+)", request.text)
        return WriteFile(OUTPUT, f"{told[1] if told else 'Hello'}, sailor")
    return Say("Done.")
