"""Measures variants of one skill on one target, and records no result."""

from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.model import Suite
from skill_evals.errors import InputError, SetupError
from skill_evals.features.variants import Changes, Edit, edited, edits_of, text_of
from skill_evals.planning.one_suite import one_suite
from skill_evals.planning.plan import Plan, Sample, save_plan
from skill_evals.planning.planner import Planner
from skill_evals.planning.stored import judge_model
from skill_evals.planning.suites import require_sound, siblings_of
from skill_evals.records import Record, digest
from skill_evals.runner.bench import Bench
from skill_evals.runner.drafting import draft_plan
from skill_evals.runner.selection import select
from skill_evals.runner.stages import Stages
from skill_evals.runner.targets import Targets
from skill_evals.settings import Project
from skill_evals.shipped import manual
from skill_evals.verdicts import history
from skill_evals.verdicts.measurement import Measurement


class Forecast(Record, frozen=True):
    """The most that an experiment can spend if nothing is stored, and its steps in words."""

    skill: str
    target: str
    steps: tuple[str, ...]
    trials: int
    cost: float
    # The kinds of work in `cost` that have no earlier figures to go by.
    guessed: tuple[str, ...]
    payers: dict[str, str]


class Experiment:
    """The files are read once, so an edit made meanwhile is in no variant. `original` is the
    skill's own plan, with both arms and in the current sample."""

    def __init__(
        self,
        bench: Bench,
        suite: Suite,
        target: str,
        globs: Sequence[str] = (),
        project: Project | None = None,
    ) -> None:
        """`project` stands in for the bench's, where the evaluation has flags of its own."""
        self.bench, self.stages = bench, Stages(bench)
        self.project = project or bench.project
        self._targets = (
            bench.targets if self.project is bench.project else Targets(self.project.settings)
        )
        files = tuple(replace(file, source=file.read()) for file in suite.skill.files)
        self.suite = replace(suite, skill=replace(suite.skill, files=files))
        draft = draft_plan(self.project, bench, self._targets, self.suite, target, globs)
        self.original, self._snapshot = draft.plan, draft.snapshot
        self.secrets = draft.snapshot.secrets
        self.files = {file.path: self.secrets.conceal(file.read()) for file in files}
        self._siblings = siblings_of(suite, self.project)
        # The model that graded what has been measured so far.
        self._judge: str | None = None

    @property
    def scored_tasks(self) -> list[str]:
        """The ids of the cases that count in a score."""
        return [case.id for case in self.original.cases if case.is_scored]

    def text(self, path: str) -> str:
        """A file of the skill as `Changes` wants it, with secrets as marks."""
        return text_of(self.files[path])

    def edits(self, changes: Changes) -> tuple[Edit, ...]:
        return edits_of(self.files, changes)

    def plan(
        self,
        changes: Changes,
        cases: Collection[str] | None = None,
        runs: int | None = None,
        sample: Sample | None = None,
    ) -> Plan:
        """The with-skill arm of a variant. With no changes, its trials are those of `run`."""
        original, targets, target = self.original, self._targets, self.original.target
        wanted = [case for case in original.cases if cases is None or case.id in cases]
        planner = Planner(
            self.project,
            replace(self.suite, skill=edited(self.suite.skill, self.edits(changes))),
            self._siblings,
            targets.harness(target),
            targets.identity(target),
            targets.sandbox(target),
            self._snapshot,
        )
        variant = planner.plan(original.sample, [case.id for case in wanted])
        # The checks stay the original's: which of them count depends on the skill's files.
        planned = tuple(
            replace(case, arms={"with_skill": other.arms["with_skill"]})
            for case, other in zip(wanted, variant.cases, strict=True)
        )
        return replace(
            original,
            version=variant.version,
            skill_bytes=variant.skill_bytes,
            commit=None,
            cases=planned,
            partial=variant.partial,
            runs=runs or original.runs,
            sample=sample or original.sample,
        )

    def fresh_sample(self, changes: Changes) -> Sample:
        """For confirming this variant: measure it and the original there. No search draws from
        it, and it is the same every time, so running again neither pays nor finds better luck."""
        named = digest("confirmation", self.original.sample.id, self.plan(changes, ()).version)
        return Sample(named[:12], "a confirmation")

    def measure(self, plans: Sequence[Plan]) -> list[Measurement]:
        """Side by side and under the caps. Trials that a cap kept back are `missing`."""
        store = self.bench.store
        store.create()
        self._snapshot.save(store)
        for plan in plans:
            save_plan(store, plan)
        measurements = self.stages.complete(plans)
        if any(map(self.stages.successor, plans)):
            raise SetupError(
                f"another model began to answer for {self.original.target}",
                "run the command again, to compare trials of the new model only",
            )
        before, self._judge = self._judge, judge_model(store, self.original)
        if before not in (None, self._judge):
            raise SetupError(
                f"{self._judge} began to answer as the judge, in place of {before}",
                "run the command again: it keeps the trials, and the new judge grades them all",
            )
        return measurements

    def record_if_first(self, plan: Plan) -> None:
        """The report shows an experiment under a result, so a skill that was never run gets one.
        `plan` is `original` or some of its cases, and has been measured."""
        if not history.names(self.bench.store, plan.skill, plan.target):
            self.stages.reach_verdict(plan)

    def forecast(self, steps: Sequence[str], trials: int) -> Forecast:
        """For `trials` of this skill's tasks, or of its triggers where it has none."""
        unrun = self.plan({}, self.scored_tasks or None, 1, Sample("forecast"))
        outlook = self.bench.outlook(unrun)
        cost = outlook.cost / len(outlook.steps) * trials
        payers = self.bench.payers([outlook])
        return Forecast(
            unrun.skill, unrun.target, tuple(steps), trials, cost, outlook.guessed, payers
        )


def open_experiment(bench: Bench, path: Path, globs: Sequence[str] = ()) -> Experiment:
    """On the one skill at `path`, and the one target."""
    folder = one_suite(path, bench.project).skill.folder
    target, *others = bench.targets.names
    if others:
        raise InputError(
            f"an experiment runs on one target, and there are {len(others) + 1}",
            f"name one, as in --target {target}",
        )
    [suite] = [one for one in select(bench, [path], globs).suites if one.skill.folder == folder]
    require_sound(suite)
    experiment = Experiment(bench, suite, target, globs)
    if not experiment.original.cases:
        raise InputError(f"no eval cases for {suite.skill.name}", f"see {manual('writing-evals')}")
    return experiment
