"""`snapshot`: a committed file of how a skill behaved, and what has changed since it."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec.structs import replace

from skill_evals.cases.model import CaseKind
from skill_evals.documents import convert, read_yaml
from skill_evals.errors import InputError, SetupError
from skill_evals.features.review.opinions import narrate
from skill_evals.harnesses.registry import read_target
from skill_evals.planning.plan import load_plan
from skill_evals.planning.stored import judge_model
from skill_evals.planning.suites import require_skill
from skill_evals.records import ARMS, Record
from skill_evals.reports.notes import baseline_lines
from skill_evals.reports.text import interval, one_line
from skill_evals.runner.bench import Bench
from skill_evals.runner.earlier_samples import earlier_samples
from skill_evals.runner.selection import Selection
from skill_evals.runner.viewers import renderers_needed
from skill_evals.settings import Project
from skill_evals.store.store import Store
from skill_evals.traces.events import ToolCall
from skill_evals.traces.trace import Trace
from skill_evals.verdicts import gate, refusals, samples, scores
from skill_evals.verdicts.comparison import Comparison, compare_with_record
from skill_evals.verdicts.evaluation import Evaluation, gaps, models, same_model
from skill_evals.verdicts.gate import Gate, Reason
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement, TrialResult
from skill_evals.verdicts.statistics import Interval, relative_change

FOLDER = "__snapshots__"
KEY_LENGTH = 12
HEADER = "# Written by `skill-evals snapshot`. Lists of results have one entry a repeat.\n"

Amounts = tuple[Annotated[float, msgspec.Meta(ge=0)], ...]

# A change in tokens counts once its whole interval lies beyond this share.
TOKEN_ALLOWANCE = 0.25

_STATES = {
    0: "no worse than its snapshot",
    1: "worse than its snapshot",
    3: "could not measure",
    4: "not enough evidence",
}


class CheckSnapshot(Record, frozen=True):
    text: str
    key: str
    results: tuple[Literal["pass", "fail", "refused"], ...]
    required: bool = False


class CaseSnapshot(Record, frozen=True):
    """The with-skill arm. `tokens` and `seconds` are empty unless every repeat's is known."""

    kind: CaseKind
    key: str
    loaded: tuple[bool, ...]
    score: float | None = None
    skills: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    tokens: tuple[Annotated[int, msgspec.Meta(ge=0)], ...] = ()
    seconds: Amounts = ()
    checks: tuple[CheckSnapshot, ...] = ()
    # Every repeat that was not refused used up a limit, so none was graded.
    used_up: bool = False
    # The repeats, from 1, that the provider refused.
    refused: tuple[int, ...] = ()
    summary: str = ""

    def __post_init__(self) -> None:
        if any(len(check.results) != len(self.loaded) for check in self.checks):
            raise ValueError("each check needs one result for each entry of `loaded`")


class SkillSnapshot(Record, frozen=True, kw_only=True):
    skill: str
    target: str
    version: str
    models: tuple[str, ...] = ()
    # The model that graded its judged checks.
    judge: str | None = None
    # The renderers that its files needed, and whether the judge had the pictures of each.
    renderers: dict[str, bool] = {}
    verdict: str | None = None
    score: dict[str, float] = {}
    cases: dict[str, CaseSnapshot]


def snapshot_path(skill_folder: Path, target: str) -> Path:
    """Where it is, else in the skill's evals/ if there is one. A pinned harness shares the file."""
    name = re.sub(r"[^\w.-]+", "-", str(replace(read_target(target), version=None)))[-100:]
    in_evals, beside = (skill_folder / under / FOLDER / f"{name}.yaml" for under in ("evals", ""))
    evals = skill_folder / "evals"
    is_own = evals.is_dir() and not evals.is_symlink()  # a linked one may serve other skills too
    return in_evals if is_own and not beside.exists() else beside


def read_snapshot(skill_folder: Path, target: str) -> SkillSnapshot:
    path = snapshot_path(skill_folder, target)
    if not path.exists():
        raise InputError(f"{path}: no snapshot yet", "write it with `skill-evals snapshot`")
    try:
        return convert(read_yaml(path), SkillSnapshot, str(path))
    except InputError as error:
        hint = "restore it from git, or write it again with `skill-evals snapshot`"
        raise InputError(error.message, hint) from error


def save_snapshot(bench: Bench, evaluation: Evaluation, *, summaries: bool = True) -> Path:
    """Write it beside the skill's evals. A summary is one judge call for each task."""
    measurement, name = evaluation.measurement, f"{evaluation.skill} on {evaluation.target}"
    if measurement.partial:
        raise InputError(f"{name}: a snapshot holds every case, and only some were run")
    if evaluation.verdict == "incomplete":
        raise SetupError(
            f"{name}: no snapshot written: {'; '.join(r.text for r in evaluation.gate.reasons)}",
            "`skill-evals run` shows why, and fills in what is missing",
        )
    # Nothing depends on a case with a known issue, which may lack trials or grades.
    cases = sorted((c for c in measurement.cases if not c.known_issue), key=lambda c: c.id)
    taken = {case.id: _of_case(bench.store, case) for case in cases}
    told = {
        case.id: bench.pool.submit(partial(narrate, bench, _typical(case).id or ""))
        for case in cases
        if summaries and case.kind == "task"
    }
    try:
        taken |= {case: replace(taken[case], summary=one.result()) for case, one in told.items()}
    except SetupError as error:
        message = f"{name}: no snapshot written: {error.message}"
        raise SetupError(message, "try again, or with --no-summaries") from error
    plan = load_plan(bench.store, measurement.plan)
    by_arm = {arm: evaluation.arm(arm).score for arm in ARMS}
    snapshot = SkillSnapshot(
        skill=measurement.skill,
        target=measurement.target,
        version=measurement.version[:KEY_LENGTH],
        models=tuple(models(measurement)),
        judge=_judge_of(bench.store, measurement),
        renderers=renderers_needed(plan, bench.all_stored(plan, "with_skill")) if plan else {},
        verdict=evaluation.verdict,
        score={arm: round(score, 2) for arm, score in by_arm.items() if score is not None},
        cases=taken,
    )
    return _write(bench.project.root / measurement.path, snapshot)


def _write(skill_folder: Path, snapshot: SkillSnapshot) -> Path:
    path = snapshot_path(skill_folder, snapshot.target)
    text = yaml.safe_dump(
        msgspec.json.decode(msgspec.json.encode(snapshot)),
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=100,
    )
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_text(HEADER + text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    return path


def _judge_of(store: Store, measurement: Measurement) -> str | None:
    plan = load_plan(store, measurement.plan)
    return judge_model(store, plan) if plan else None


def _of_case(store: Store, case: CaseResult) -> CaseSnapshot:
    trials = case.arm("with_skill")
    loads = {load.name for trial in trials for load in trial.skill_loads if load.loaded}
    taken = CaseSnapshot(
        case.kind, case.key[:KEY_LENGTH], tuple(t.loaded for t in trials), skills=(*sorted(loads),)
    )
    refused = (place for place, t in enumerate(trials, 1) if t.refusal and not t.limit)
    taken = replace(taken, refused=tuple(refused))
    if case.kind == "trigger":  # it is stopped early, so what it used says nothing
        return taken
    known = scores.case_scores(case, "with_skill")
    worked = () if taken.refused else trials  # a refusal is quick, and does none of the work
    return replace(
        taken,
        score=round(fmean(known), 2) if known else None,
        tools=tuple(sorted({name for trial in trials for name in _tools(store, trial)})),
        tokens=tuple(map(int, _rounded(t.tokens.total if t.tokens else None for t in worked))),
        seconds=_rounded(trial.seconds for trial in worked),
        checks=tuple(_checks(trials)),
        used_up=all(t.limit or t.refusal for t in trials) and any(t.limit for t in trials),
    )


def _checks(trials: Sequence[TrialResult]) -> Iterator[CheckSnapshot]:
    """The scored ones. A trial that used up a limit fails them all."""
    grades = {g.check: g for trial in trials for g in trial.grades if scores.is_scored(g)}
    for key, grade in grades.items():
        yield CheckSnapshot(
            grade.text,
            key[:KEY_LENGTH],
            tuple(_result(trial, key) for trial in trials),
            grade.required,
        )


def _result(trial: TrialResult, check: str) -> Literal["pass", "fail", "refused"]:
    grades = [grade for grade in trial.grades if grade.check == check]
    if not trial.limit and (trial.refusal or any(grade.refused for grade in grades)):
        return "refused"
    return "pass" if any(grade.passed for grade in grades) else "fail"


def _tools(store: Store, trial: TrialResult) -> Iterator[str]:
    events = Trace(trial.events).read_events(store) if trial.events else ()
    return (event.name for event in events if isinstance(event, ToolCall))


def _typical(case: CaseResult) -> TrialResult:
    """The repeat with the median score."""
    ranked = sorted(case.arm("with_skill"), key=lambda trial: scores.task_score(trial) or 0)
    return ranked[(len(ranked) - 1) // 2]


def _rounded(amounts: Iterable[float | None]) -> tuple[float, ...]:
    """To two figures, which keeps a diff quiet."""
    given = list(amounts)
    return () if None in given else tuple(float(f"{amount:.2g}") for amount in given)


class Drift(Record, frozen=True):
    """`gate` passes when nothing got significantly worse. Time and `notes` never fail it."""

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
        """Nothing got worse, and a score rose or tokens fell significantly."""
        if not (self.gate.passed and self.comparison):
            return False
        wholes = (self.comparison.tasks, self.comparison.triggers)
        leaner = self.tokens is not None and self.tokens.high < -TOKEN_ALLOWANCE
        return bool(self.comparison.named("better")) or "better" in wholes or leaner


def leave_out_instructions(bench: Bench, selection: Selection) -> None:
    """A snapshot beside an instruction file would be in the repository that its cases work in."""
    skills = [suite for suite in selection.suites if suite.skill.subject != "instructions"]
    for suite in (one for one in selection.suites if one not in skills):
        if not skills:
            require_skill(suite.skill, "snapshot")
        bench.tally.note(f"{suite.skill.name} is left out: an instruction file has no snapshot")
    selection.suites = skills
    selection.drafts = [d for d in selection.drafts if d.plan.subject != "instructions"]


def require_snapshots(bench: Bench, selection: Selection) -> None:
    """Before a check spends anything: each evaluation has a snapshot, and each snapshot evals."""
    for draft in selection.drafts:
        read_snapshot(bench.project.root / draft.plan.path, draft.plan.target)
    for suite in (one for one in selection.suites if not (one.cases or one.has_error)):
        kept = (snapshot_path(suite.skill.folder, name) for name in bench.targets.names)
        if path := next(filter(Path.exists, kept), None):
            why = f"{os.path.relpath(path)}: {suite.skill.name} has a snapshot, and no evals"
            raise InputError(why, "restore them, or delete the snapshot too")


def check_snapshot(bench: Bench, evaluation: Evaluation) -> Drift:
    """Spends nothing. Raises InputError where the snapshot is missing or damaged."""
    now, drift = evaluation.measurement, partial(_drift, bench.project, evaluation)
    found, plan = drift(now), load_plan(bench.store, now.plan)
    if not (plan and evaluation.samples and found.gate.passed):
        return found
    drawn = (one.measurement for one in earlier_samples(bench, plan, None, regrade=False))
    earlier = [one for one in drawn if same_model(one, now)]
    failed = [one for one in earlier if drift(samples.made_whole(one, now)).gate.failures]
    if not failed:
        return found
    together = samples.pooled(now, earlier)
    reasons = [
        Reason(reason.kind, f"over all samples of this version, {reason.text}")
        for reason in drift(together).gate.failures
    ]
    if not samples.is_outweighed(failed, together):
        text = (
            "an earlier sample of this version was worse than the snapshot, which stands until "
            f"the others have {samples.OUTWEIGHED_BY} times its repeats: "
            "fix the skill, or raise --runs"
        )
        reasons.append(Reason("unproven", text))
    return replace(found, gate=Gate(tuple(reasons)))


def _drift(project: Project, evaluation: Evaluation, now: Measurement) -> Drift:
    snapshot = read_snapshot(project.root / now.path, now.target)
    reasons = list(gate.leak_reasons(evaluation.with_skill, evaluation.rules))
    if unknown := [Reason("unmeasured", text) for text in gaps(now)]:
        return Drift(now.skill, now.target, Gate((*reasons, *unknown)))

    store = Store(project.state)
    other_judge = _other_judging(store, snapshot, now)
    then = _as_measurement(_unjudged(snapshot, now) if other_judge else snapshot, now)
    both = [compare_with_record(ours, old) for ours, old in refusals.readings(now, then) if old]
    shown = compare_with_record(now, then)
    comparison = refusals.held_both_ways(shown, both[0], both[-1]) or shown
    best, worst = (Gate(tuple(gate.regression_reasons(one))) for one in (both[0], both[-1]))
    reasons += gate.masking_reasons(now, evaluation.rules)
    reasons += refusals.agreed_gate(best, worst, refusals.why_undecided(now, then)).reasons
    if other_judge:
        remedy = "write it again from the version that it holds"
        reasons.append(Reason("unproven", f"{other_judge}: {remedy}"))
    elif now.pairs and not any(map(scores.is_gated, now.cases)):
        reasons.append(Reason("unproven", "no case has a score: add a check that is scored"))
    elif comparison.unmatched or not comparison.cases:
        lacking = ", ".join(comparison.unmatched) or "any case that can be scored"
        reasons.append(Reason("unproven", f"the snapshot lacks {lacking}: write it again"))
    elif dropped := ", ".join(_dropped(snapshot, now)):
        text = f"the skill changed, and the evals no longer ask all that they did in {dropped}"
        reasons.append(Reason("unproven", f"{text}: restore that, or write the snapshot again"))

    before = {case.key: case for case in snapshot.cases.values()}
    pairs = {
        case.id: (before[case.key[:KEY_LENGTH]], _of_case(store, case))
        for case in now.cases
        if case.key[:KEY_LENGTH] in before and not case.known_issue
    }
    tokens, seconds = (_change(list(pairs.values()), name) for name in ("tokens", "seconds"))
    if tokens and tokens.low > TOKEN_ALLOWANCE:
        reasons.append(Reason("failed", f"a task takes {tokens.estimate:.0%} more tokens"))
    missing = {need for case in now.cases for t in case.arm("with_skill") for need in t.missing}
    notes = [f"the sandbox lacks the {need}; {need.remedy}" for need in sorted(missing)]
    notes += [f"{case} {note}" for case, pair in pairs.items() for note in _usage_changes(*pair)]
    if snapshot.models and models(now) and list(snapshot.models) != models(now):
        notes.append(f"{models(now)[0]} now answers in place of {snapshot.models[0]}")
    if now.pairs:
        notes.append("a snapshot holds no `prefer` check: `run --baseline` compares those")
    found = Gate(tuple(reasons))
    return Drift(now.skill, now.target, found, comparison, tokens, seconds, tuple(notes))


def _other_judging(store: Store, snapshot: SkillSnapshot, now: Measurement) -> str:
    """Why the snapshot's judged grades cannot be compared with today's, if they cannot."""
    judge, plan = _judge_of(store, now), load_plan(store, now.plan)
    if snapshot.judge and judge and snapshot.judge != judge:
        return f"{snapshot.judge} graded the snapshot, and {judge} judges now"
    for name, had in snapshot.renderers.items():
        if plan and plan.judge and had != (name in (plan.renderers or ())):
            then, today = ("with", "without") if had else ("without", "with")
            return f"the snapshot was graded {then} {name}, and this run {today} it"
    return ""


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


def _as_measurement(snapshot: SkillSnapshot, now: Measurement) -> Measurement:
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


def _change(pairs: Sequence[tuple[CaseSnapshot, CaseSnapshot]], quantity: str) -> Interval | None:
    amounts = [(getattr(old, quantity), getattr(new, quantity)) for old, new in pairs]
    known = [(old, new) for old, new in amounts if old and new]
    return relative_change([new for _, new in known], [old for old, _ in known])


def _usage_changes(old: CaseSnapshot, new: CaseSnapshot) -> Iterator[str]:
    for verb, was, now in (("loads", old.skills, new.skills), ("uses", old.tools, new.tools)):
        for when, names in (("now", {*now} - {*was}), ("no longer", {*was} - {*now})):
            if names:
                yield f"{when} {verb} {', '.join(sorted(names))}"


def drift_text(drift: Drift) -> str:
    state = "better than its snapshot" if drift.improved else _STATES[drift.gate.exit_status]
    headline = f"{one_line(f'{drift.skill} on {drift.target}')}    {state}"
    return "\n  ".join([headline, *_lines(drift)])


def drift_json(drift: Drift) -> dict[str, Any]:
    return {
        "skill": drift.skill,
        "target": drift.target,
        "passed": drift.gate.passed,
        "improved": drift.improved,
        "reasons": [reason.text for reason in drift.gate.reasons],
        "cases": msgspec.to_builtins(drift.comparison.cases if drift.comparison else ()),
        "change": msgspec.to_builtins(drift.comparison and drift.comparison.change),
        "loss_ruled_out": drift.comparison and drift.comparison.loss_ruled_out,
        "tokens_change": msgspec.to_builtins(drift.tokens),
        "time_change": msgspec.to_builtins(drift.seconds),
        "notes": list(drift.notes),
    }


def _lines(drift: Drift) -> Iterator[str]:
    yield from (f"- {one_line(reason.text, 400)}" for reason in drift.gate.reasons)
    yield from baseline_lines(drift.comparison) if drift.comparison else ()
    for name, change in (("tokens", drift.tokens), ("time", drift.seconds)):
        if change and not change.low <= 0 <= change.high:
            yield f"{name} {interval(change, '%')}"
    yield from (f"note: {one_line(note, 400)}" for note in drift.notes)
