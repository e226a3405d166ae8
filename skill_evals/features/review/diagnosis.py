"""`diagnose`: why each failing case failed, and so what to fix."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, Literal

import click
import msgspec
from msgspec.structs import replace

from skill_evals.cases.nouns import nouns
from skill_evals.errors import SetupError
from skill_evals.features.review.opinions import (
    ask_opinion,
    judge_for,
    stored_opinion,
)
from skill_evals.features.review.skill_text import skill_text
from skill_evals.planning.plan import load_plan
from skill_evals.records import Record
from skill_evals.reports.text import case_name, one_line
from skill_evals.runner.bench import Bench
from skill_evals.store.store import Store
from skill_evals.verdicts import scores
from skill_evals.verdicts.arms import is_right, taker
from skill_evals.verdicts.measurement import GAP, CaseResult, Measurement, TrialResult
from skill_evals.verdicts.routing import by_skill

# `undecided` is the body or the eval, until a model is asked. `elsewhere` is no fault of the
# skill or its evals: a load that was denied, a description that the harness hid.
Bucket = Literal["environment", "description", "body", "eval", "undecided", "elsewhere"]

HEADINGS: dict[Bucket, str] = {
    "environment": "Fix the environment",
    "description": "Fix the description",
    "body": "Fix the body",
    "eval": "Fix the eval",
    "undecided": "The body or the eval",
    "elsewhere": "Not the skill's fault",
}


class Diagnosis(Record, frozen=True):
    """`evidence` is a fact of `trial`'s trace and grades. Where a model chose the bucket,
    `opinion` has its reason and `opinion_of` its name."""

    case: str
    bucket: Bucket
    evidence: str
    trial: str
    # Of the repeats with the skill: how many failed, and how many finished.
    failed: int
    done: int
    opinion: str = ""
    opinion_of: str | None = None
    # References that none of the failing trials read, though they loaded the skill.
    unread: tuple[str, ...] = ()
    # In a plugin or folder: the files of the skills and commands to fix, from the project's root.
    files: tuple[str, ...] = ()

    @property
    def is_opinion(self) -> bool:
        return self.opinion_of is not None


def diagnose(bench: Bench, measurement: Measurement) -> list[Diagnosis]:
    """Asks at most one question a failing case, under the caps. Where no model answers, the
    case stays `undecided` and `bench.tally.notes` says why."""
    plan, texts = load_plan(bench.store, measurement.plan), _Texts(bench.store, measurement)
    judge = judge_for(bench, measurement.target, plan.judge if plan else None)

    def ask(trial: TrialResult) -> None:
        try:
            ask_opinion(bench, judge, trial, texts.loaded_by(trial))
        except SetupError as error:
            bench.tally.note(error.message)

    trials = [alike[0] for found, alike in _facts(measurement) if found.bucket == "undecided"]
    for asked in [bench.pool.submit(partial(ask, trial)) for trial in trials]:
        asked.result()
    return stored_diagnosis(bench.store, measurement)


def stored_diagnosis(store: Store, measurement: Measurement) -> list[Diagnosis]:
    """The facts, with whatever opinions the store has. Spends nothing."""
    texts, cases = _Texts(store, measurement), {case.id: case for case in measurement.cases}
    diagnoses = []
    for found, alike in _facts(measurement):
        trial, case = alike[0], cases[found.case]
        text = texts.of(case.member)
        if found.bucket == "undecided" and (opinion := stored_opinion(store, trial)):
            wrong_work: Bucket = "body" if trial.loaded else "elsewhere"
            bucket = "eval" if opinion.check_at_fault else wrong_work
            found = replace(
                found, bucket=bucket, opinion=opinion.evidence, opinion_of=opinion.model
            )
        if text and trial.loaded and found.bucket in ("body", "undecided"):
            read = {path for one in alike for path in one.references}
            found = replace(found, unread=tuple(p for p in text.references if p not in read))
        if found.bucket in ("description", "body", "undecided"):
            found = replace(found, files=tuple(measurement.pages_to_fix(case, trial)))
        diagnoses.append(found)
    return diagnoses


class _Texts:
    """The subject's, or by name those of its members."""

    def __init__(self, store: Store, measurement: Measurement) -> None:
        self._members = measurement.members
        self.of = cache(partial(skill_text, store, measurement))

    def loaded_by(self, trial: TrialResult) -> str:
        loads = (load.name for load in trial.skill_loads if load.loaded)
        names = [name for name in dict.fromkeys(loads) if name in self._members]
        texts = map(self.of, names or [""] * trial.loaded)
        return "\n\n".join(text.body for text in texts if text)


def _facts(measurement: Measurement) -> Iterator[tuple[Diagnosis, list[TrialResult]]]:
    """For each failing case, its commonest way of failing and the trials that failed so."""
    if measurement.listing:
        yield from (found for one in by_skill(measurement) for found in _facts(one))
        return
    for case in measurement.cases:
        done = [trial for trial in case.arm("with_skill") if trial.status == "done"]
        failed = [t for t in done if scores.outcome(case, t) == "fail" and not _is_known(t)]
        if hindered := [t for t in case.trials if _hindrance(t) and not case.known_issue]:
            trial, count = hindered[0], len(case.arm(hindered[0].arm))
            same_arm = sum(other.arm == trial.arm for other in hindered)
            evidence = _hindrance(trial)
            yield (
                Diagnosis(case.id, "environment", evidence, trial.id or "", same_arm, count),
                hindered,
            )
            continue
        if (gaps := list(filter(scores.has_gap, done))) and not (failed or case.known_issue):
            evidence = next(g.evidence for g in gaps[0].grades if GAP in g.details)
            yield Diagnosis(case.id, "eval", evidence, gaps[0].id or "", len(gaps), len(done)), gaps
            continue
        if not failed or case.known_issue or (case.kind == "trigger" and is_right(case)):
            continue
        by_bucket: defaultdict[Bucket, list[TrialResult]] = defaultdict(list)
        for trial in failed:
            by_bucket[_fact(measurement, case, trial)[0]].append(trial)
        alike = max(by_bucket.values(), key=len)
        bucket, evidence = _fact(measurement, case, alike[0])
        yield Diagnosis(case.id, bucket, evidence, alike[0].id or "", len(failed), len(done)), alike


def _is_known(trial: TrialResult) -> bool:
    """Whether it failed only checks that are marked as known issues."""
    failed = scores.failed_grades(trial)
    return bool(failed) and all(grade.known_issue for grade in failed)


def _hindrance(trial: TrialResult) -> str:
    """How the environment kept a trial from having a result, if it did."""
    said = [trial.error] if trial.fault == "environment" else []
    said += [grade.evidence for grade in trial.grades if grade.fault == "environment"]
    return _lack(trial) if said and trial.missing else next(iter(said), "")


def _lack(trial: TrialResult) -> str:
    return f"The sandbox lacks the {trial.missing[0]}: {trial.missing[0].remedy}."


def _fact(measurement: Measurement, case: CaseResult, trial: TrialResult) -> tuple[Bucket, str]:
    if trial.missing:
        return "environment", _lack(trial)
    if trial.unanswered:
        return "eval", f"The agent {trial.unanswered}."
    wanted = case.should_trigger is not False
    if trial.loaded == wanted:
        start = "The skill loaded" if wanted else "The skill rightly stayed out"
        if measurement.subject == "instructions":
            start = f"The model had {nouns(measurement).the}"
        if trial.limit:
            return "body" if wanted else "elsewhere", (
                f"{start}, and the agent used up its {trial.limit}."
            )
        first, *more = scores.failed_grades(trial)
        failed = f"{len(more) + 1} checks failed, among them" if more else "a check failed"
        return "undecided", f"{start}, and {failed}: {first.text} ({first.evidence})"
    own = [load for load in trial.skill_loads if load.name in measurement.skills_for(case)]
    if not wanted:
        what = "The skill loaded on a prompt that is not for it"
    elif any(load.loaded for load in own):
        what = "The skill loaded only after the trigger's budget of tool calls"
    elif own:
        why = own[0].reason or "no reason given"
        return "elsewhere", f"The agent tried to load the skill and could not: {why}"
    elif other := taker(trial, case.member or measurement.skill):
        what = f"The agent loaded {other} instead"
    else:
        is_one = case.member or not measurement.members
        what = "The skill never loaded" if is_one else "None of the skills loaded"
    if case.explicit:
        return "elsewhere", f"{what}, though the prompt names it."
    if measurement.descriptions_hidden:
        return "elsewhere", f"{what}, and the harness hid its description from the model."
    return "description", f"{what}."


def diagnosis_lines(measurement: Measurement, diagnoses: Sequence[Diagnosis]) -> Iterator[str]:
    yield click.style(one_line(f"{measurement.skill} on {measurement.target}"), bold=True)
    if not diagnoses:
        yield f"  no finished case failed with {nouns(measurement).the}"
    for found in diagnoses:
        heading = click.style(nouns(measurement).worded(HEADINGS[found.bucket]), bold=True)
        fate = "did not pass" if found.bucket == "environment" else "failed"
        yield f"\n  {heading}: {case_name(found.case, 60)} {fate} {found.failed} of {found.done}"
        yield f"    {one_line(found.evidence, 400)}"
        if found.opinion_of:
            yield f"    the opinion of {one_line(found.opinion_of)}: {one_line(found.opinion, 400)}"
        if found.files:
            yield f"    in {one_line(', '.join(found.files), 400)}"
        if found.unread:
            yield f"    never read: {one_line(', '.join(found.unread), 400)}"
        if found.trial:
            yield click.style(f"    skill-evals show {found.trial[:8]}", dim=True)


def diagnosis_json(measurement: Measurement, diagnoses: Sequence[Diagnosis]) -> dict[str, Any]:
    return {
        "skill": measurement.skill,
        "target": measurement.target,
        "diagnoses": [msgspec.structs.asdict(found) for found in diagnoses],
    }
