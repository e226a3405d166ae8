"""`run --fix`: failed tasks are tried again with a hint. No attempt counts toward anything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from msgspec.structs import asdict, replace

from skill_evals.features.experiment import Forecast, save_outcome, spent_json
from skill_evals.grading.wording import listed
from skill_evals.planning.plan import Plan, PlannedCase, Sample, load_plan
from skill_evals.records import Record, digest
from skill_evals.reports.runs import closing_line
from skill_evals.reports.text import case_name, one_line
from skill_evals.runner.bench import Bench
from skill_evals.runner.measuring import measure
from skill_evals.runner.outcome import Run, run_of
from skill_evals.runner.rounds import as_asked, due_round
from skill_evals.runner.runner import ModelChangedError, Runner
from skill_evals.shortening import brief
from skill_evals.traces.trace import SECRET_MARK
from skill_evals.verdicts import scores
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult
from skill_evals.verdicts.scores import Outcome, failed_grades

# `flaky` passed too, but so did a repeat with no hint. `unfinished` met a cap or an error.
Status = Literal["fixed", "flaky", "not_fixed", "unfinished"]

MOST_CHECKS = 10
LONGEST_PART = 500
INTRODUCTION = "An earlier attempt at this task fell short. Do it afresh, and put these right:"

DEFAULT_ATTEMPTS = 2
_SUMS = ("ran", "errors", "skipped", "judge_calls", "cost", "estimated_cost")

CAVEAT = (
    "These attempts count toward no score or gate. One pass is a lead, not proof: "
    "a task may pass on a retry with no hint, and a hint may give the answer away."
)
_SIGNS = {"fixed": "✓", "flaky": "?", "not_fixed": "✗", "unfinished": "!"}


class Attempt(Record, frozen=True):
    """`hint` is all that the agent was told; `added` is what the attempt before was not."""

    hint: tuple[str, ...]
    added: tuple[str, ...]
    outcome: Outcome
    trial: str | None
    loaded: bool


class TaskFix(Record, frozen=True):
    case: str
    # Of the evaluation's own repeats, which had no hint.
    passed_unaided: int
    done_unaided: int
    attempts: tuple[Attempt, ...]

    @property
    def status(self) -> Status:
        last = self.attempts[-1].outcome
        if last == "pass":
            return "flaky" if self.passed_unaided else "fixed"
        return "not_fixed" if last in ("fail", "refused") else "unfinished"


class Fixes(Record, frozen=True):
    """`plan` is that of the measurement whose tasks failed."""

    skill: str
    target: str
    plan: str
    tasks: tuple[TaskFix, ...]


def critique(trial: TrialResult) -> list[str]:
    """One line for each thing that made the trial fail."""
    if trial.limit:
        return [f"It used up its {trial.limit} before it had finished."]
    lines = (
        f"Wanted: {brief(grade.text, LONGEST_PART)} | Found: {brief(grade.evidence, LONGEST_PART)}"
        for grade in failed_grades(trial)[:MOST_CHECKS]
    )
    # In a prompt, the mark of a secret would be swapped for its value.
    return [SECRET_MARK.sub(rb"(the secret \1)", line.encode()).decode() for line in lines]


def hinted_plan(plan: Plan, case: PlannedCase, hint: Sequence[str], attempt: int) -> Plan:
    """One trial with the skill, under a key that no case can have. `plain_prompts` stays, so the
    judge grades against the task as it was written."""
    arm = case.arms["with_skill"]
    first, *later = arm.spec.prompts
    told = "\n".join([f"{first}\n\n{INTRODUCTION}", *(f"- {line}" for line in hint)])
    identity = digest("fix", arm.spec.identity, told, attempt)
    spec = replace(arm.spec, identity=identity, prompts=(told, *later))
    hinted = replace(case, arms={"with_skill": replace(arm, spec=spec)})
    return replace(plan, runs=1, raised={}, cases=(hinted,), partial=True)


class Waiting(NamedTuple):
    """A task's next attempt, and how many it has left, that one among them."""

    plan: Plan
    attempts: int


class Retrier:
    """Each hint follows from stored grades, so a second run finds the first one's attempts."""

    def __init__(self, bench: Bench, measurements: Sequence[Measurement], attempts: int) -> None:
        self._bench, self._measurements, self._attempts = bench, measurements, attempts
        self._before = run_of(bench.tally, [])
        # The plans of attempts that another model made or judged. A pass there is not the hint's.
        self._unlike: set[str] = set()

    def forecast(self) -> Forecast | None:
        """None where every attempt is stored."""
        bench, waiting = self._bench, self._waiting()
        if not waiting:
            return None
        outlooks = [bench.outlook(plan) for plan, _ in waiting]
        # The next attempt may lack only its grades, so it is no guide to the later ones.
        for plan, left in waiting:
            outlooks += [bench.outlook(replace(plan, sample=Sample("forecast")))] * (left - 1)
        cases = listed([plan.cases[0].id for plan, _ in waiting])
        return Forecast(
            skill=listed(list(dict.fromkeys(plan.skill for plan, _ in waiting))),
            target=listed(list(dict.fromkeys(plan.target for plan, _ in waiting))),
            steps=(f"--fix: up to {counted(self._attempts, 'attempt')} at each task ({cases})",),
            trials=sum(attempts for _, attempts in waiting),
            cost=sum(outlook.cost for outlook in outlooks),
            guessed=tuple(sorted({kind for outlook in outlooks for kind in outlook.guessed})),
            payers=bench.payers(outlooks),
        )

    def would_retry(self, plan: Plan) -> bool:
        """Whether a task that failed in the stored trials of `plan` lacks an attempt."""
        due = due_round(self._bench, as_asked(plan, self._bench.project.settings))
        return any(waiting for _, waiting in self._tasks(measure(self._bench, due), due))

    def retry(self) -> None:
        """An attempt that meets a cap or an error is left for the next run."""
        runner, tried = Runner(self._bench), set[str]()
        while plans := [plan for plan, _ in self._waiting() if plan.id not in tried]:
            tried.update(plan.id for plan in plans)
            try:
                runner.measure(plans, like=self._measurements)
            except ModelChangedError as changed:
                self._bench.tally.note(f"--fix: {changed.message}; {changed.hint}")
                self._unlike.update(plan.id for plan in changed.plans)

    def record(self) -> list[Fixes]:
        """Kept for the report, apart from the results that history and the tables are made of."""
        found = [
            Fixes(one.skill, one.target, one.plan, tuple(fix for fix, _ in self._tasks(one)))
            for one in self._measurements
        ]
        for fixes in found:
            save_outcome(self._bench.store, fixes.skill, fixes.target, fixes)
        return found

    def spent(self) -> Run:
        """What the attempts have added to the bench's tally."""
        bench, before = self._bench, self._before
        now = run_of(bench.tally, [])
        tasks = (fix for one in self._measurements for fix, _ in self._tasks(one))
        done = sum(a.outcome in ("pass", "fail", "refused") for fix in tasks for a in fix.attempts)
        added = {name: getattr(now, name) - getattr(before, name) for name in _SUMS}
        notes = tuple(note for note in now.notes if note not in before.notes)
        return replace(now, **added, reused=max(0, done - added["ran"]), saved=0.0, notes=notes)

    def _waiting(self) -> list[Waiting]:
        tasks = (task for measurement in self._measurements for task in self._tasks(measurement))
        return [waiting for _, waiting in tasks if waiting]

    def _tasks(
        self, measurement: Measurement, plan: Plan | None = None
    ) -> Iterator[tuple[TaskFix, Waiting | None]]:
        plan = plan or load_plan(self._bench.store, measurement.plan)
        assert plan, "a plan is saved before it is measured"
        planned = {case.id: case for case in plan.cases}
        for case in measurement.cases:
            ours = case.arm("with_skill")
            failed = [trial for trial in ours if scores.outcome(case, trial) == "fail"]
            if failed and case.kind == "task" and not case.known_issue:
                attempts, waiting = self._follow(plan, planned[case.id], case, failed[0])
                passed = sum(scores.outcome(case, trial) == "pass" for trial in ours)
                yield TaskFix(case.id, passed, passed + len(failed), tuple(attempts)), waiting

    def _follow(
        self, plan: Plan, planned: PlannedCase, case: CaseResult, trial: TrialResult
    ) -> tuple[list[Attempt], Waiting | None]:
        """The attempts as far as the store has them. A hint keeps the lines of the one before,
        so that fixing one fault does not bring another back."""
        attempts: list[Attempt] = []
        hint: tuple[str, ...] = ()
        for made in range(self._attempts):
            added = tuple(dict.fromkeys(line for line in critique(trial) if line not in hint))
            hint += added
            hinted = hinted_plan(plan, planned, hint, made + 1)
            [trial] = measure(self._bench, hinted).cases[0].trials
            outcome = "error" if hinted.id in self._unlike else scores.outcome(case, trial)
            attempts.append(Attempt(hint, added, outcome, trial.id, trial.loaded))
            if outcome in ("pass", "refused"):  # a refusal is stored, and gives no hint
                break
            if outcome != "fail":
                return attempts, Waiting(hinted, self._attempts - made)
        return attempts, None


def summary(task: TaskFix) -> str:
    number, last = len(task.attempts), task.attempts[-1]
    unaided = f"{task.passed_unaided} of {task.done_unaided} passed with no hint"
    if task.status == "unfinished":
        why = "did not run" if last.outcome == "missing" else "ended in an error"
        return f"attempt {number} {why}; the next run resumes it"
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
