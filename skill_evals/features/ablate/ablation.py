"""Runs an ablation as an experiment: its forecast, its trials and its stored outcome."""

from collections.abc import Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from skill_evals.cases.nouns import nouns
from skill_evals.errors import InputError
from skill_evals.features.ablate.paragraphs import Paragraphs
from skill_evals.features.ablate.parts import Outline, Part, mentions
from skill_evals.features.ablate.search import LEAK, Ask, Cut, Seen, Task, UnmeasuredError
from skill_evals.features.ablate.study import Finding, Findings, study
from skill_evals.features.experiment import Experiment, Forecast, save_outcome
from skill_evals.features.variants import Edit
from skill_evals.planning.plan import Plan, PlannedCase, Sample
from skill_evals.records import Record
from skill_evals.shipped import manual
from skill_evals.trials.spending import DEFAULT_MAX_TRIALS
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.measurement import TrialResult
from skill_evals.verdicts.scores import task_score
from skill_evals.verdicts.statistics import NEGLIGIBLE

DEFAULT_BUDGET = DEFAULT_MAX_TRIALS
DEFAULT_MARGIN = round(NEGLIGIBLE * 100)


class Ablation(Record, frozen=True):
    """`edits` make the confirmed cut. `checks` has the words for those that findings name."""

    skill: str
    target: str
    version: str
    tasks: tuple[str, ...]
    parts: tuple[Part, ...]
    findings: Findings
    checks: dict[str, str]
    edits: tuple[Edit, ...]

    @property
    def kind(self) -> str:
        return "file" if self.parts[0].kind == "paragraph" else "skill"

    @property
    def rows(self) -> list[tuple[Part, Finding]]:
        return list(zip(self.parts, self.findings.parts, strict=True))

    @property
    def exit_status(self) -> int:
        return {"finished": 0, "stopped": 3}.get(self.findings.ending, 4)


class Ablator:
    def __init__(self, experiment: Experiment, budget: int, margin: float) -> None:
        """`margin` is in points."""
        self._experiment, self._budget, self._margin = experiment, budget, margin / 100
        self._outline = (
            Paragraphs(experiment.files)
            if experiment.suite.skill.subject == "instructions"
            else Outline(experiment.files, _used_by_others(experiment))
        )
        self._trials = _Trials(experiment, self._outline)
        skill = experiment.original.skill
        if not experiment.scored_tasks:
            raise InputError(
                f"{skill} has no task with a score, so nothing can show what a part earns",
                f"add a case with checks; see {manual('writing-evals')}",
            )
        if not self._outline.parts:
            raise InputError(f"{skill} has no section or reference file to take out")

    def forecast(self) -> Forecast:
        kinds = [part.kind for part in self._outline.parts]
        parts = [counted(kinds.count(kind), kind) for kind in dict.fromkeys(kinds)]
        subject = nouns(self._experiment.original)
        steps = (
            f"measure {subject.the} and the control on {counted(len(self._trials.tasks), 'task')}",
            f"take out {' and '.join(parts)}, the largest first",
            f"test the shorter {subject.kind}, and each part that seems to matter, on fresh trials",
        )
        cap = self._experiment.bench.ledger.max_trials
        return self._experiment.forecast(
            steps, self._budget if cap is None else min(self._budget, cap)
        )

    def run(self) -> Ablation:
        experiment, parts, trials = self._experiment, self._outline.parts, self._trials
        tokens = [part.tokens for part in parts]
        findings = study(tokens, trials.tasks, trials, self._budget, self._margin)
        plan = experiment.original
        words = {c.key: c.check.text for case in plan.cases for c in case.checks} | {LEAK: LEAK}
        named = {c for part in findings.parts for checks in part.where.values() for c in checks}
        found = Ablation(
            skill=plan.skill,
            target=plan.target,
            version=plan.version,
            tasks=tuple(task.id for task in trials.tasks),
            parts=parts,
            findings=findings,
            checks={check: words[check] for check in named},
            edits=experiment.edits(self._outline.without(findings.cut)),
        )
        if trials.first:
            experiment.record_if_first(trials.first)
            save_outcome(experiment.bench.store, plan.skill, plan.target, found)
        return found


def _used_by_others(experiment: Experiment) -> set[str]:
    """Files that the rest of its plugin points to, and those that a case lists as fixtures. The
    latter are withheld from the workspace with a warning, but must exist."""
    suite, plugin = experiment.suite, experiment.suite.skill.plugin
    warnings = "\n".join(problem.message for problem in suite.problems if problem.case)
    pages = [f.read() for f in plugin.files if f.path.endswith(".md")] if plugin else []
    return {
        path
        for path in experiment.files
        if mentions(warnings, path)
        or any(f"/{suite.skill.folder.name}/{path}".encode() in page for page in pages)
    }


class _Trials:
    """A `Measure`. Triggers are left out, since no cut changes what they see."""

    def __init__(self, experiment: Experiment, outline: Outline | Paragraphs) -> None:
        self._experiment, self._outline = experiment, outline
        watched = (_watched(case) for case in experiment.original.cases if case.kind == "task")
        self.tasks = [task for task in watched if task]
        self._checks = {task.id: frozenset(task.checks) for task in self.tasks}
        self._variant, self._fresh = cache(self._plan_variant), cache(self._fresh_sample)
        # Both arms of the whole skill, as first measured.
        self.first: Plan | None = None

    def __call__(self, asks: Sequence[Ask]) -> list[Mapping[str, Sequence[Seen]]]:
        measured = self._experiment.measure([self._plan(ask) for ask in asks])
        found: list[Mapping[str, Sequence[Seen]]] = [
            {case.id: [self._seen(case.id, trial) for trial in case.trials] for case in one.cases}
            for one in measured
        ]
        self.first = self.first or _narrowed(self._experiment.original, asks[0])
        return found

    def _plan(self, ask: Ask) -> Plan:
        cut, confirming = ask.variant
        plan = _narrowed(self._variant(cut), ask)
        return plan if confirming is None else replace(plan, sample=self._fresh(confirming))

    def _plan_variant(self, cut: Cut | None) -> Plan:
        original = self._experiment.original
        if cut is not None:
            return self._experiment.plan(self._outline.without(cut), self._checks)
        bare = (
            replace(case, arms={"without_skill": case.arms["without_skill"]})
            for case in original.cases
            if case.is_scored
        )
        return replace(original, cases=tuple(bare), partial=True)

    def _fresh_sample(self, cut: Cut) -> Sample:
        return self._experiment.fresh_sample(self._outline.without(cut))

    def _seen(self, task: str, trial: TrialResult) -> Seen:
        checks = self._checks[task]
        asked = (g for g in trial.grades if g.check in checks and not g.refused)
        undecided = [g.evidence for g in asked if g.passed is None]
        if trial.status != "done" or undecided:
            tally = self._experiment.bench.tally
            if not tally.notes:
                tally.note(f"case {task}: {trial.error or next(iter(undecided), 'not run')}")
            raise UnmeasuredError
        ended = trial.limit or trial.refusal
        failed = set(checks if ended else (g.check for g in trial.grades if not g.passed))
        leaked = {LEAK} if trial.leaks or trial.masked else set()
        return Seen(task_score(trial) or 0.0, frozenset(failed & checks | leaked), trial.loaded)


def _watched(case: PlannedCase) -> Task | None:
    """A check that only the skill can pass is in no score, and a cut must still not break it."""
    checks = tuple(c.key for c in case.checks if not (c.check.known_issue or case.known_issue))
    stage = case.arms["with_skill"].spec.stage
    return (
        Task(case.id, checks, case.is_scored) if checks or stage.secrets or stage.decoys else None
    )


def _narrowed(plan: Plan, ask: Ask) -> Plan:
    cases = tuple(case for case in plan.cases if case.id in ask.tasks)
    partial = plan.partial or len(cases) < len(plan.cases)
    return replace(plan, cases=cases, runs=ask.runs, partial=partial)
