"""One evaluation, frozen: all that its trials and grades are made from, and its sample."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from skill_evals.cases.model import CaseKind, Check, Subject
from skill_evals.records import ARMS, Arm, Record, digest
from skill_evals.settings import DEFAULT_RUNS, DockerRules
from skill_evals.store.store import Store, sharded
from skill_evals.traces.faults import Need
from skill_evals.trials.record import Lookup, TrialSpec, look_up
from skill_evals.verdicts.measurement import Listed


class Sample(Record, frozen=True):
    id: str = "first"
    reason: str = ""
    # After `--fresh --case`: by a case's key the sample that renewed it, and that of the others.
    renewed: dict[str, str] = {}
    rest: str = ""
    # The model that answered in the trials that it carries over, if that is known.
    model: str = ""

    def of(self, case_key: str) -> str:
        """The id that is in the keys of this case's trials."""
        return self.renewed.get(case_key, self.rest or self.id)


class PlannedCheck(Record, frozen=True):
    check: Check
    judged: bool
    depends_on_arm: bool
    # The tree of the check's own files, if it has any.
    files: str = ""
    # For a check that runs commands: a hash of the programs and modules that it finds.
    environment: str = ""

    @property
    def key(self) -> str:
        return digest(self.check.kind, self.check.params, *filter(None, [self.files]))


class Lent(Record, frozen=True):
    """A trial of another version. `raw` tells it from one that may later take its place."""

    key: str
    raw: str


class Loan(Record, frozen=True):
    """What a case and arm takes over from another version (see `planning.borrowing`)."""

    # It holds for no other identity, sample or draw than those that this is the hash of.
    name: str
    # By repeat. Later repeats have keys of their own.
    lent: tuple[Lent, ...] = ()
    # Why nothing is lent.
    why: str = ""
    # The installed files that the case has opened in only some of its repeats.
    sometimes: tuple[str, ...] = ()
    # Part of a trigger's keys, once another skill that it read on the way has changed.
    detour: str = ""


class PlannedArm(Record, frozen=True):
    spec: TrialSpec
    # The hashes that make up `spec.identity`, by name, so that `plan` can say what changed.
    parts: dict[str, str]
    loan: Loan | None = None

    def loan_in(self, draw: str) -> Loan | None:
        return self.loan if self.loan and self.loan.name == self.spec.key(draw, 0) else None


class PlannedCase(Record, frozen=True):
    id: str
    kind: CaseKind
    key: str
    prompt: str
    # With any invocation of the skill in plain words. The judge sees these in both arms.
    plain_prompts: tuple[str, ...]
    arms: dict[Arm, PlannedArm]
    checks: tuple[PlannedCheck, ...] = ()
    should_trigger: bool | None = None
    explicit: bool = False
    tags: tuple[str, ...] = ()
    known_issue: str = ""
    draft: bool = False
    # The id of its draw (see `planning.conditions`), which is part of its trials' keys.
    conditions: str = ""
    # Programs that the skill declares and the sandbox lacks. No trial is then run or scored.
    lacks: tuple[Need, ...] = ()
    # The services for which a call with no answer is the agent's mistake.
    complete_services: tuple[str, ...] = ()
    # Its `prefer` checks, which are asked of pairs of trials and are in no score.
    preferences: tuple[PlannedCheck, ...] = ()
    # Where the subject has members: the one whose case this is, if any.
    member: str = ""

    def draw(self, sample: Sample) -> str:
        return sample.of(self.key) + self.conditions

    def trial_key(self, arm: Arm, sample: Sample, repeat: int) -> str:
        lent = self.lent(arm, sample, repeat)
        return lent.key if lent else self.own_key(arm, sample, repeat)

    def own_key(self, arm: Arm, sample: Sample, repeat: int) -> str:
        draw = self.draw(sample)
        loan = self.arms[arm].loan_in(draw)
        return self.arms[arm].spec.key(draw + (loan.detour if loan else ""), repeat)

    def lent(self, arm: Arm, sample: Sample, repeat: int) -> Lent | None:
        loan = self.arms[arm].loan and self.arms[arm].loan_in(self.draw(sample))
        return loan.lent[repeat - 1] if loan and repeat <= len(loan.lent) else None

    @property
    def is_scored(self) -> bool:
        scored = any(not (c.depends_on_arm or c.check.known_issue) for c in self.checks)
        return self.kind == "task" and not self.known_issue and scored

    @property
    def is_repeated(self) -> bool:
        """Whether rounds after the first add to its repeats."""
        asked = any(not one.check.known_issue for one in self.preferences)
        routed = self.kind == "trigger" and bool(self.member)
        return self.is_scored or ((asked or routed) and not self.known_issue)


class Plan(Record, frozen=True):
    skill: str
    # These paths lead from the project's root, so a moved project has the same plan.
    path: str
    private: tuple[str, ...]
    version: str
    skill_bytes: int
    target: str
    harness_version: str
    sandbox: str
    sample: Sample
    runs: int
    cases: tuple[PlannedCase, ...]
    judge: str | None = None
    judge_identity: str = ""
    commit: str | None = None
    siblings: tuple[str, ...] = ()
    partial: bool = False
    notes: tuple[str, ...] = ()
    docker: DockerRules | None = None
    # Set on a round of `--runs auto`. Only scored tasks are repeated after the first round.
    max_runs: int | None = None
    # The hash of the skill with its plugin, siblings and instruction files. Empty up to 0.2.0.
    setup: str = ""
    # Cases that the baseline was gated on, and that this change to the set-up deletes or excuses.
    dropped: tuple[str, ...] = ()
    # The reasoning effort, from the target or the harness's own configuration.
    effort: str = ""
    # By case, the repeats with the skill that rounds against a baseline have raised it to.
    raised: dict[str, int] = {}
    # What draws documents and pages for the judge, in both arms. None where it sees no images.
    renderers: tuple[str, ...] | None = None
    subject: Subject = "skill"
    # Of a plugin or folder: the file of each skill and command by its name, from `path`.
    members: dict[str, str] = {}
    # Of a baseline that is another candidate: its path, as it was given.
    candidate: str = ""
    # The hash of its plugin and siblings, the same on every harness. Empty where it has neither.
    company: str = ""
    listing: tuple[Listed, ...] = ()

    @property
    def id(self) -> str:
        return digest(self)

    @property
    def most_runs(self) -> int:
        return max([self.runs, *self.raised.values()])

    def trials(self, arm: Arm | None = None) -> Iterator["PlannedTrial"]:
        for case, one, repeat in self.places():
            if arm in (None, one):
                key = case.trial_key(one, self.sample, repeat)
                yield PlannedTrial(self, case, one, repeat, key)

    def places(self) -> Iterator[tuple[PlannedCase, Arm, int]]:
        """In launch order: arms side by side, and each case once before any is repeated."""
        later = {case.id for case in self.cases if self.max_runs is None or case.is_repeated}
        for repeat in range(1, self.most_runs + 1):
            arms = ARMS if repeat % 2 else ARMS[::-1]
            for case in self.cases:
                if repeat <= self.runs and (repeat <= DEFAULT_RUNS or case.id in later):
                    yield from ((case, arm, repeat) for arm in arms if arm in case.arms)
                elif repeat <= self.raised.get(case.id, 0):
                    yield case, "with_skill", repeat


class PlannedTrial(NamedTuple):
    plan: Plan
    case: PlannedCase
    arm: Arm
    repeat: int
    key: str

    @property
    def spec(self) -> TrialSpec:
        return self.case.arms[self.arm].spec

    @property
    def skill(self) -> str:
        """What its case and checks mean by "the skill"."""
        return self.case.member or self.plan.skill

    @property
    def own_key(self) -> str:
        """Where a new trial is stored. `key` differs from it where one is borrowed."""
        return self.case.own_key(self.arm, self.plan.sample, self.repeat)

    def look_up(self, store: Store) -> Lookup:
        if lent := self.case.lent(self.arm, self.plan.sample, self.repeat):
            return find_trial(store, lambda: self.own_key, lent, self.spec)[1]
        return look_up(store, self.key, self.spec)

    @property
    def checks(self) -> list[PlannedCheck]:
        """A check that the arm decides says nothing about the baseline."""
        return [c for c in self.case.checks if self.arm == "with_skill" or not c.depends_on_arm]


def find_trial(
    store: Store, own_key: Callable[[], str], lent: Lent | None, spec: TrialSpec
) -> tuple[str, Lookup]:
    """With its key. Where a borrowed trial no longer serves, this version runs its own."""
    passed_over = ""
    if lent:
        found = look_up(store, lent.key, spec)
        if found.trial and found.trial.raw.startswith(lent.raw):
            return lent.key, found
        passed_over = found.passed_over
    found = look_up(store, key := own_key(), spec)
    return key, found if found.trial else replace(
        found, passed_over=found.passed_over or passed_over
    )


def save_plan(store: Store, plan: Plan) -> None:
    name = sharded("plans", plan.id)
    if store.get(name, Plan) is None:
        store.put(name, plan)


def load_plan(store: Store, plan_id: str) -> Plan | None:
    return store.get(sharded("plans", plan_id), Plan)


def arm_version(plan: Plan, arm: Arm) -> str:
    """Changes exactly when this arm has something new to run or grade."""

    judge = plan.judge_identity + "".join(plan.renderers or ())
    trials = (
        digest(
            t.key,
            t.spec.limits,
            sorted((c.key + c.environment, c.judged and judge) for c in t.checks),
        )
        for t in replace(plan, raised={}).trials(arm)
    )
    return digest(sorted(trials))[:16]


def inputs_version(plan: Plan) -> str:
    """Changes with the skill, its evals and the settings; not with the harness or the sample."""
    arms = [
        (arm.parts | {"harness version": ""}, arm.spec.limits)
        for case in plan.cases
        for arm in (case.arms[name] for name in sorted(case.arms))
    ]
    cases = [replace(case, arms={}) for case in plan.cases]
    return digest(plan.version, plan.runs, plan.judge_identity, cases, arms)[:16]


def current_sample(store: Store, skill: str, target: str) -> Sample:
    found = (store.get(name, Sample) for name in _names(skill, target))
    return next(filter(None, found), Sample())


def fresh_sample(reason: str) -> Sample:
    return Sample(os.urandom(6).hex(), reason)


def renewal(current: Sample, plan: Plan, model: str) -> Sample:
    """`current`, with the plan's cases in the plan's own sample."""
    renewed = current.renewed | {case.key: plan.sample.id for case in plan.cases}
    return replace(plan.sample, renewed=renewed, rest=current.rest or current.id, model=model)


def sample_after_model_change(plan: Plan, old: str, new: str) -> Sample:
    """The same for everyone who notices the same change, so that they share its trials."""
    return Sample(digest(plan.sample.id, new)[:12], f"{new} now answers in place of {old}")


def open_sample(store: Store, skill: str, target: str, sample: Sample) -> None:
    if (left := current_sample(store, skill, target)).id != sample.id:
        store.put(f"{_left_folder(skill, target)}/{left.id}", left)
    for name in _names(skill, target):
        if (store.get(name, Sample) or Sample()) != sample:
            store.put(name, sample)


def left_samples(store: Store, skill: str, target: str) -> list[Sample]:
    """Those that made way for another. One that was interrupted is in no result."""
    return list(store.records(_left_folder(skill, target), Sample))


def _left_folder(skill: str, target: str) -> str:
    return f"left-samples/{digest(skill, target)}"


def _names(skill: str, target: str) -> tuple[str, str]:
    """Kept twice: it cannot be made again, and without it an old sample would give the verdict."""
    name = f"samples/{digest(skill, target)}"
    return name, f"{name}-copy"
