"""Takes one contender through the steps, and checks that it knows every score after each."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks.afternoon.contender import Contender
from benchmarks.afternoon.work import STEPS, Outcome, Work, agent, is_launch
from benchmarks.timing import clean_environment, require
from skill_evals.records import ARMS, Arm
from skill_evals_tests.scripted import ScriptedModel
from skill_evals_tests.scripted.programs import harness_path


class Figures(NamedTuple):
    launches: int
    requests: int
    seconds: float
    cpu_seconds: float


class Notebook:
    """Every score reported so far, by what it depends on: the books that an author would keep."""

    def __init__(self) -> None:
        self._scores: defaultdict[tuple[str, ...], list[bool | None]] = defaultdict(list)

    def note(self, work: Work, outcomes: Sequence[Outcome]) -> None:
        reported: defaultdict[tuple[str, ...], list[bool | None]] = defaultdict(list)
        for task, arm, passed in outcomes:
            reported[_key(work, task, arm)].append(passed)
        for key, scores in reported.items():
            are_extra = len(scores) < work.repeats
            self._scores[key] = self._scores[key] + scores if are_extra else scores

    def require_right(self, work: Work, where: str) -> None:
        for task, arm in product(work.checks, ARMS):
            found = self._scores[_key(work, task, arm)]
            expected = [work.should_pass(task, arm)] * work.repeats
            require(found == expected, f"{where}: {task} {arm} scored {found}, not {expected}")


def play(kind: type[Contender], steps: Sequence[str], reply_seconds: float) -> dict[str, Figures]:
    figures, notebook = {}, Notebook()
    script = partial(agent, reply_seconds)
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(script) as model:
        folder = Path(scratch)
        harness_path(folder / "programs")
        # Nobody waits for, or reaches, any other host.
        offline = {"HTTPS_PROXY": model.url, "NO_PROXY": "127.0.0.1"}
        offline["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        contender = kind(folder / "project", clean_environment(folder, model) | offline)
        for step in steps:
            work = STEPS[step]
            contender.write(work)
            notebook.note(work, list(contender.take(step, work)))
            notebook.require_right(work, f"{kind.name}, {step}")
            figures[step] = Figures(
                sum(map(is_launch, model.requests)),
                len(model.requests),
                sum(cost.seconds for cost in contender.costs),
                sum(cost.cpu_seconds for cost in contender.costs),
            )
            model.requests.clear()
            contender.costs.clear()
    return figures


def _key(work: Work, task: str, arm: Arm) -> tuple[str, ...]:
    return task, work.checks[task], work.word if arm == "with_skill" else arm
