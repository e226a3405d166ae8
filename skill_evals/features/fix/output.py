"""Failed tasks that were tried again with a hint: the plan, and what came of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict

from skill_evals.features.experiment_output import spent_json
from skill_evals.features.fix.outcome import Fixes, TaskFix
from skill_evals.reports.runs import closing_line
from skill_evals.reports.terminal_text import case_name, one_line
from skill_evals.runner.outcome import Run
from skill_evals.verdicts.gate import counted

CAVEAT = (
    "These attempts count toward no score or gate. One pass is a lead, not proof: "
    "a task may pass on a retry with no hint, and a hint may give the answer away."
)
_SIGNS = {"fixed": "✓", "flaky": "?", "not_fixed": "✗", "unfinished": "!"}


def summary(task: TaskFix) -> str:
    number, last = len(task.attempts), task.attempts[-1]
    unaided = f"{task.passed_unaided} of {task.done_unaided} passed with no hint"
    if task.status == "unfinished":
        why = "did not run" if last.outcome == "missing" else "ended in an error"
        return f"attempt {number} {why}; the next run carries on"
    if task.status == "not_fixed":
        return f"still failed after {counted(number, 'attempt')} with a hint; {unaided}"
    unloaded = "" if last.loaded else ", without loading the skill"
    if task.status == "flaky":
        return f"passed at attempt {number}{unloaded}, but {unaided}, so it may be chance"
    if not last.added:
        return f"passed at attempt {number}{unloaded}, with a hint that had just failed; {unaided}"
    return f"passed at attempt {number}{unloaded}; {unaided}"


@dataclass(frozen=True)
class Retried:
    found: Sequence[Fixes]
    spent: Run

    def text(self) -> str:
        blocks = ["\n".join(_lines(fixes)) for fixes in self.found if fixes.tasks]
        if not blocks:
            return "--fix: no task failed with the skill"
        return "\n\n".join([*blocks, f"{CAVEAT}\n--fix: {closing_line(self.spent)}"])

    def json(self) -> dict[str, Any]:
        tasks = [
            {"skill": fixes.skill, "target": fixes.target, "status": task.status}
            | asdict(task)
            | {"attempts": [asdict(attempt) for attempt in task.attempts]}
            for fixes in self.found
            for task in fixes.tasks
        ]
        return {"tasks": tasks} | spent_json(self.spent)


def _lines(fixes: Fixes) -> Iterator[str]:
    yield f"{one_line(f'{fixes.skill} on {fixes.target}')}, retried with hints"
    for task in fixes.tasks:
        yield f"  {_SIGNS[task.status]} {case_name(task.case)}   {summary(task)}"
        last = task.attempts[-1]
        for line in last.hint if last.outcome == "pass" else ():
            label = "new hint" if len(task.attempts) > 1 and line in last.added else "hint"
            yield f"      {label}: {one_line(line, 400)}"
        if last.trial:
            yield f"      skill-evals show {last.trial[:8]}"
