"""Compares an evaluation with its snapshot, allowing for noise."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from skill_evals.features.snapshots.files import (
    KEY_LENGTH,
    CaseSnapshot,
    CheckSnapshot,
    SkillSnapshot,
    read_snapshot,
)
from skill_evals.features.snapshots.taking import case_snapshot, judge_of
from skill_evals.records import Record
from skill_evals.settings import Project
from skill_evals.store.store import Store
from skill_evals.verdicts import gate, refusals, scores
from skill_evals.verdicts.comparison import Comparison, compare_with_record
from skill_evals.verdicts.evaluation import Evaluation, gaps, models
from skill_evals.verdicts.gate import Gate, Reason
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement, TrialResult
from skill_evals.verdicts.statistics import Interval, relative_change

# A change in tokens counts once its whole interval lies beyond this share.
TOKEN_ALLOWANCE = 0.25

Pairs = Sequence[tuple[CaseSnapshot, CaseSnapshot]]


class Drift(Record, frozen=True):
    """`gate` passes when nothing got worse beyond chance. Time and `notes` never fail it."""

    skill: str
    target: str
    gate: Gate
    # None while the evaluation is incomplete.
    comparison: Comparison | None = None
    # Relative to the snapshot: 0.25 is a quarter more. None with fewer than two repeats.
    tokens: Interval | None = None
    seconds: Interval | None = None
    notes: tuple[str, ...] = ()

    @property
    def improved(self) -> bool:
        """Nothing got worse, and a score rose or tokens fell beyond chance."""
        if not (self.gate.passed and self.comparison):
            return False
        wholes = (self.comparison.tasks, self.comparison.triggers)
        leaner = self.tokens is not None and self.tokens.high < -TOKEN_ALLOWANCE
        return bool(self.comparison.named("better")) or "better" in wholes or leaner


def check_snapshot(project: Project, evaluation: Evaluation) -> Drift:
    """Spends nothing. Raises InputError where the snapshot is missing or damaged."""
    now = evaluation.measurement
    snapshot = read_snapshot(project.root / now.path, now.target)
    reasons = list(gate.leak_reasons(evaluation.with_skill, evaluation.rules))
    if unknown := [Reason("unmeasured", text) for text in gaps(now)]:
        return Drift(now.skill, now.target, Gate((*reasons, *unknown)))

    store = Store(project.state)
    judge = judge_of(store, now)
    other_judge = bool(snapshot.judge and judge and snapshot.judge != judge)
    then = _as_baseline(_unjudged(snapshot, now) if other_judge else snapshot, now)
    both = [compare_with_record(ours, old) for ours, old in refusals.readings(now, then) if old]
    shown = compare_with_record(now, then)
    comparison = refusals.held_both_ways(shown, both[0], both[-1]) or shown
    best, worst = (Gate(tuple(gate.regression_reasons(one))) for one in (both[0], both[-1]))
    reasons += gate.masking_reasons(now, evaluation.rules)
    reasons += refusals.agreed_gate(best, worst, refusals.why_undecided(now, then)).reasons
    if other_judge:
        why = f"{snapshot.judge} graded the snapshot, and {judge} judges now"
        reasons.append(Reason("unproven", f"{why}: write it again from the version that it holds"))
    elif comparison.unmatched or not comparison.cases:
        lacking = ", ".join(comparison.unmatched) or "any case that can be scored"
        reasons.append(Reason("unproven", f"the snapshot lacks {lacking}: write it again"))
    elif dropped := ", ".join(_dropped(snapshot, now)):
        text = f"the skill changed, and the evals no longer ask all that they did in {dropped}"
        reasons.append(Reason("unproven", f"{text}: restore that, or write the snapshot again"))

    before = {case.key: case for case in snapshot.cases.values()}
    pairs = {
        case.id: (before[case.key[:KEY_LENGTH]], case_snapshot(store, case))
        for case in now.cases
        if case.key[:KEY_LENGTH] in before and not case.known_issue
    }
    tokens, seconds = (_change(list(pairs.values()), name) for name in ("tokens", "seconds"))
    if tokens and tokens.low > TOKEN_ALLOWANCE:
        reasons.append(Reason("failed", f"a task takes {tokens.estimate:.0%} more tokens"))
    missing = {need for case in now.cases for t in case.arm("with_skill") for need in t.missing}
    notes = [f"the sandbox lacks the {need}; {need.remedy}" for need in sorted(missing)]
    notes += [f"{case} {note}" for case, pair in pairs.items() for note in _habits(*pair)]
    if snapshot.models and models(now) and list(snapshot.models) != models(now):
        notes.append(f"{models(now)[0]} now answers in place of {snapshot.models[0]}")
    found = Gate(tuple(reasons))
    return Drift(now.skill, now.target, found, comparison, tokens, seconds, tuple(notes))


def _unjudged(snapshot: SkillSnapshot, now: Measurement) -> SkillSnapshot:
    """Without its judged checks, whose trials are not there to be graded again."""
    grades = (grade for case in now.cases for trial in case.trials for grade in trial.grades)
    judged = {grade.check[:KEY_LENGTH] for grade in grades if grade.judge}
    cases = {
        name: replace(case, checks=tuple(c for c in case.checks if c.key not in judged))
        for name, case in snapshot.cases.items()
    }
    return replace(snapshot, cases=cases)


def _dropped(snapshot: SkillSnapshot, now: Measurement) -> Iterator[str]:
    """The cases that went or lost a check along with a change, whose effect that could hide."""
    if now.partial or now.version.startswith(snapshot.version):
        return
    for name, old in snapshot.cases.items():
        same = [c for c in now.cases if c.key.startswith(old.key) and not c.known_issue]
        kept = {key[:KEY_LENGTH] for case in same for key in scores.scored_checks(case)}
        if not same or (kept and kept < {check.key for check in old.checks}):
            yield name


def _as_baseline(snapshot: SkillSnapshot, now: Measurement) -> Measurement:
    """The file keeps only the start of each key, so the rest is taken from `now`."""
    checks = (key for case in now.cases for key in scores.scored_checks(case))
    whole = {key[:KEY_LENGTH]: key for key in (*checks, *(case.key for case in now.cases))}
    cases = tuple(
        CaseResult(name, case.kind, "", whole[case.key], tuple(_trials(case, whole)))
        for name, case in snapshot.cases.items()
        if case.key in whole
        and (case.kind == "trigger" or case.checks or case.used_up or case.refused)
    )
    return replace(now, version=snapshot.version, commit=None, cases=cases)


def _trials(case: CaseSnapshot, whole: dict[str, str]) -> Iterator[TrialResult]:
    for index, loaded in enumerate(case.loaded):
        trial = TrialResult("with_skill", index + 1, "done", loaded=loaded)
        if trial.repeat in case.refused:
            yield replace(trial, refusal="refused")
        elif case.used_up:
            yield replace(trial, limit="turns")
        else:
            yield replace(trial, grades=tuple(_grade(c, index, whole) for c in case.checks))


def _grade(check: CheckSnapshot, index: int, whole: dict[str, str]) -> Grade:
    passed = {"pass": True, "fail": False}.get(check.results[index])
    key = whole.get(check.key, check.key)
    return Grade(key, "", check.text, passed, "", check.required, refused=passed is None)


def _change(pairs: Pairs, quantity: str) -> Interval | None:
    amounts = [(getattr(old, quantity), getattr(new, quantity)) for old, new in pairs]
    known = [(old, new) for old, new in amounts if old and new]
    return relative_change([new for _, new in known], [old for old, _ in known])


def _habits(old: CaseSnapshot, new: CaseSnapshot) -> Iterator[str]:
    for verb, was, now in (("loads", old.skills, new.skills), ("uses", old.tools, new.tools)):
        for when, names in (("now", {*now} - {*was}), ("no longer", {*was} - {*now})):
            if names:
                yield f"{when} {verb} {', '.join(sorted(names))}"
