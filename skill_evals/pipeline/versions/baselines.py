"""An earlier version of a skill, planned on today's cases, checks, target and sample."""

import tempfile
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from skill_evals.benchmark import history
from skill_evals.benchmark.history import Recorded
from skill_evals.benchmark.measurement import Measurement
from skill_evals.cases.model import InputFile, Skill, Suite
from skill_evals.cases.skills import read_skill
from skill_evals.pipeline.bench import Bench
from skill_evals.pipeline.drafting import Draft, draft_plan
from skill_evals.pipeline.versions.git_versions import Commit, git_root
from skill_evals.planning.outlook import Outlook
from skill_evals.planning.plan import Plan, load_plan, save_plan
from skill_evals.records import digest
from skill_evals.store.store import Store
from skill_evals.store.trees import get_tree

PREVIOUS = "previous"


@dataclass(frozen=True)
class Earlier:
    skill: Skill
    commit: str | None


class Baselines(ExitStack):
    """Drafts the baselines of one command. `wanted` is `previous` or a git ref."""

    def __init__(self, bench: Bench, wanted: str) -> None:
        super().__init__()
        self._bench, self._wanted = bench, wanted
        self._commits: dict[Path, Commit] = {}

    @property
    def why_none(self) -> str:
        if self._wanted == PREVIOUS:
            return "no earlier version has been evaluated, so the skill stands alone"
        return f"{self._wanted} has no readable version of the skill, so it stands alone"

    def draft(self, suite: Suite, plan: Plan) -> Draft | None:
        bench = self._bench
        earlier = self._previous(suite, plan) if self._wanted == PREVIOUS else self._at_ref(suite)
        if earlier is None:
            return None
        then = replace(suite, skill=earlier.skill)
        draft = draft_plan(
            bench.project, bench, bench.targets, then, plan.target, sample=plan.sample,
            globs=[case.id for case in plan.cases], to_run=False,
        )  # fmt: skip
        arms = {case.id: case.arms["with_skill"] for case in draft.plan.cases}
        # Today's checks count as they do today, whatever files the earlier version had.
        cases = tuple(replace(case, arms={"with_skill": arms[case.id]}) for case in plan.cases)
        return Draft(replace(draft.plan, cases=cases, commit=earlier.commit), draft.snapshot)

    def _at_ref(self, suite: Suite) -> Earlier | None:
        root = git_root(suite.skill.folder, self._wanted)
        if root not in self._commits:
            commit = Commit(root, self._wanted, self._bench.project)
            self._commits[root] = self.enter_context(closing(commit))
        skill = self._commits[root].skill(suite)
        return Earlier(skill, self._commits[root].id) if skill else None

    def _previous(self, suite: Suite, plan: Plan) -> Earlier | None:
        store = self._bench.store
        last = _last_other_version(store, plan)
        if last is None:
            return None
        files = tuple(
            InputFile(path, store.read_blob(entry.blob), entry.executable)
            for path, entry in get_tree(store, last.version).items()
        )
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "SKILL.md").write_bytes(
                next(file.read() for file in files if file.path == "SKILL.md")
            )
            page = read_skill(Path(folder))
        now = suite.skill
        skill = replace(page, name=now.name, folder=now.folder, files=files, plugin=now.plugin)
        return Earlier(skill, last.commit)


def beside(baseline: Plan, plan: Plan) -> Plan:
    """The baseline in the sample and the round that `plan` has come to."""
    return replace(baseline, sample=plan.sample, runs=plan.runs, max_runs=plan.max_runs)


def unshared(baseline: Plan, plan: Plan) -> Plan:
    """The baseline without the trials that `plan` has too, such as triggers after a body edit."""
    ours = {case.arms["with_skill"].spec.identity for case in plan.cases}
    cases = (c for c in baseline.cases if c.arms["with_skill"].spec.identity not in ours)
    return replace(baseline, cases=tuple(cases))


def baseline_outlook(bench: Bench, baseline: Plan, plan: Plan) -> Outlook:
    own = unshared(beside(baseline, plan), plan)
    outlook = bench.outlook(own)
    # The usual reasons compare with the latest result, which this version is not.
    steps = tuple(
        step
        if stored.trial or stored.lookup.passed_over
        else replace(step, reason="that version has no such trial yet")
        for step, stored in zip(outlook.steps, bench.all_stored(own), strict=True)
    )
    name = f"{plan.skill} (baseline {(baseline.commit or baseline.version)[:8]})"
    return replace(outlook, skill=name, steps=steps)


def remember_baseline(store: Store, plan: Plan, baseline: Plan) -> None:
    save_plan(store, baseline)
    store.put(_name(plan.skill, plan.target), baseline.id)


def last_baseline(store: Store, skill: str, target: str) -> Plan | None:
    plan_id = store.get(_name(skill, target), str)
    return load_plan(store, plan_id) if plan_id else None


def _name(skill: str, target: str) -> str:
    return f"baselines/{digest(skill, target)}"


def _last_other_version(store: Store, plan: Plan) -> Measurement | None:
    """On this target, else on any. A version that never got through a trial is passed over."""

    def is_other(recorded: Recorded) -> bool:
        found = recorded.evaluation.measurement
        trials = (trial for case in found.cases for trial in case.arm("with_skill"))
        return found.version != plan.version and any(t.status == "done" for t in trials)

    last = next(filter(is_other, history.newest_first(store, plan.skill, plan.target)), None)
    if last is None:
        anywhere = filter(is_other, history.history(store, plan.skill))
        last = max(anywhere, key=lambda recorded: recorded.at, default=None)
    return last.evaluation.measurement if last else None
