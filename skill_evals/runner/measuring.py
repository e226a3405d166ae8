"""Gathers a plan's trials and grades from the store into a measurement."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from skill_evals.grading.base import Finding
from skill_evals.planning.pairs import paired
from skill_evals.planning.plan import Plan, PlannedCase, PlannedCheck, PlannedTrial
from skill_evals.planning.stored import Stored
from skill_evals.records import ARMS
from skill_evals.runner.bench import Bench
from skill_evals.runner.conditions import Conditions
from skill_evals.runner.coverage import dictation, unopened_files
from skill_evals.runner.gaps import gap_notes, with_gaps_open
from skill_evals.runner.pairs import pair_result
from skill_evals.runner.routing import as_offered, routed
from skill_evals.runner.viewers import renderer_notes
from skill_evals.shortening import brief
from skill_evals.traces.faults import Need, fault_of, missing_in
from skill_evals.traces.prose import closing_question
from skill_evals.traces.trace import Trace
from skill_evals.trials.record import Trial, earlier_leaks, last_error
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement, TrialResult

TOGETHER_SECONDS = 900


def measure(bench: Bench, plan: Plan, baseline_for: Plan | None = None) -> Measurement:
    """A baseline's trials are paired with those of the plan that it is a `baseline_for`."""
    found: defaultdict[str, list[Stored]] = defaultdict(list)
    hidden = False
    for stored in bench.all_stored(plan):
        found[stored.planned.case.id].append(stored)
        hidden |= bool(stored.trace and _hid_description(stored.trace, stored.planned.skill))
    dictated = dictation(bench.store)
    cases = tuple(
        CaseResult(
            id=case.id,
            kind=case.kind,
            prompt=case.prompt,
            key=case.key,
            trials=_trials(case, Conditions(bench, plan, case), found[case.id]),
            should_trigger=case.should_trigger,
            explicit=case.explicit,
            tags=case.tags,
            known_issue=case.known_issue,
            draft=case.draft,
            member=case.member,
            conditions=case.conditions,
            unscored=bool(case.preferences) and not case.is_scored,
            dictated=dictated(case),
        )
        for case in plan.cases
    )
    trials = [one for some in found.values() for one in some]
    pairs = paired(bench.all_stored(baseline_for), trials) if baseline_for else paired(trials)
    measured = Measurement(
        skill=plan.skill,
        subject=plan.subject,
        members=plan.members,
        candidate=plan.candidate,
        path=plan.path,
        version=plan.version,
        target=plan.target,
        harness_version=plan.harness_version,
        sample=plan.sample.id,
        renewed=plan.sample.renewed,
        rest=plan.sample.rest,
        runs=plan.runs,
        plan=plan.id,
        cases=cases,
        commit=plan.commit,
        skill_bytes=plan.skill_bytes,
        siblings=plan.siblings,
        company=plan.company,
        descriptions_hidden=hidden,
        partial=plan.partial,
        notes=(*plan.notes, *gap_notes(trials), *renderer_notes(bench.store, plan, trials)),
        max_runs=plan.max_runs,
        setup=plan.setup,
        dropped=plan.dropped,
        effort=plan.effort,
        pairs=tuple(map(pair_result, pairs)),
        listing=plan.listing,
        unopened=unopened_files(bench.store, plan, trials),
    )
    return as_offered(measured, trials)


def _trials(
    case: PlannedCase, conditions: Conditions, found: Sequence[Stored]
) -> tuple[TrialResult, ...]:
    """Those of one case, with what can be told only from all of them."""
    mixed = conditions.draws.current().mixed if case.kind == "task" else []
    apart = _drawn_apart(found)
    results = []
    for stored in found:
        result = with_gaps_open(routed(trial_result(stored), stored), stored)
        if result.status == "done" and mixed:
            why = f"the {mixed[0]} changed while the trials ran; the next run draws both arms again"
            place = (result.arm, result.repeat)
            result = TrialResult(
                *place, "error", result.id, why, leaks=result.leaks, fault="environment"
            )
        elif stored.trace and stored.trace.missing:
            missing = (*conditions.missing(stored.trace.missing), *result.missing)
            result = replace(result, missing=tuple(dict.fromkeys(missing)))
        results.append(replace(result, drawn_apart=result.repeat in apart))
    results.sort(key=lambda trial: (trial.arm, trial.repeat))
    return tuple(_without_stale_times(case, results))


def _without_stale_times(
    case: PlannedCase, results: Sequence[TrialResult]
) -> Iterator[TrialResult]:
    """A limit on seconds that only one of two trials kept may say how fast the provider was on
    each day. The control's grade is then open, and is counted both ways."""
    timed = {
        c.key for c in case.checks if c.check.kind == "budget" and c.check.params.get("seconds")
    }
    ours = {
        (trial.repeat, grade.check): grade.passed
        for trial in results
        for grade in trial.grades
        if trial.arm == "with_skill" and trial.drawn_apart and grade.check in timed
    }
    why = "it ran at another time than the trial with the skill; --fresh draws both together"
    for trial in results:
        grades = (
            replace(grade, passed=None, evidence=why, fault="provider", refused=True)
            if ours.get((trial.repeat, grade.check), grade.passed) != grade.passed
            else grade
            for grade in trial.grades
        )
        yield replace(trial, grades=tuple(grades))


def _drawn_apart(found: Sequence[Stored]) -> set[int]:
    """The repeats whose two trials did not meet the provider at the same time."""
    ours, theirs = (
        {s.planned.repeat: s.trial for s in found if s.trial and s.planned.arm == arm}
        for arm in ARMS
    )
    pairs = {repeat: (ours[repeat], theirs[repeat]) for repeat in ours.keys() & theirs.keys()}
    # Trials with no batch were drawn together if the arms took turns.
    starts = [sorted(pair[side].started for pair in pairs.values()) for side in (0, 1)]
    took_turns = len(pairs) < 2 or (starts[0][0] <= starts[1][-1] and starts[1][0] <= starts[0][-1])

    def is_apart(one: Trial, other: Trial) -> bool:
        gap = abs(datetime.fromisoformat(one.started) - datetime.fromisoformat(other.started))
        is_late = gap.total_seconds() > TOGETHER_SECONDS + max(one.seconds, other.seconds)
        return one.batch != other.batch or is_late or not (one.batch or took_turns)

    return {repeat for repeat, pair in pairs.items() if is_apart(*pair)}


def _hid_description(trace: Trace, skill: str) -> bool:
    return trace.descriptions_hidden or skill in trace.undescribed


def trial_result(stored: Stored) -> TrialResult:
    planned, trial, trace = stored.planned, stored.trial, stored.trace
    leaked = tuple(earlier_leaks(stored.store, planned.key))
    if trial is None or trace is None or trace.spoiled:
        error = None if trial else last_error(stored.store, planned.key)
        if error is None:
            return TrialResult(planned.arm, planned.repeat, "missing", leaks=leaked)
        return TrialResult(
            planned.arm,
            planned.repeat,
            "error",
            error.trial,
            error.message,
            leaks=leaked,
            fault=fault_of(error.message.partition(":")[0]),
            missing=planned.case.lacks or _missing_in_setup(error.message),
        )
    findings = [
        (check, stored.finding(check) or Finding(None, "not graded yet")) for check in stored.checks
    ]
    own = "" if planned.plan.members and not planned.case.member else f"{planned.skill}/"
    # A trial that its instruction file did not reach is an error.
    was_given = planned.spec.has_skill and bool(planned.spec.instructions)
    too_late = planned.case.kind == "trigger" and trial.limit is not None
    return TrialResult(
        arm=planned.arm,
        repeat=planned.repeat,
        status="done",
        id=trial.id,
        limit=trial.limit,
        grades=tuple(_grade(stored, check, finding) for check, finding in findings),
        loaded=was_given or (_loaded(planned, trace) and not too_late),
        skill_loads=trace.skill_loads,
        references=tuple(p.removeprefix(own) for p in trace.references if p.startswith(own)),
        leaks=tuple(sorted({*trace.leaks, *leaked})),
        # For a decoy alone, a task that makes a large archive is not kept from the gate.
        masked=trace.masked or (trace.unsearched and bool(planned.spec.stage.secrets)),
        model=None if planned.spec.sets_model else trace.model,
        tokens=trace.tokens,
        cost=stored.cost,
        seconds=trace.seconds,
        damage=(*trace.damage, *trial.left_out),
        events=trace.events,
        refusal=trace.refusal,
        missing=tuple(dict.fromkeys(need for _, finding in findings for need in finding.missing)),
        unanswered=_unanswered(stored, trial, trace, findings),
    )


def _loaded(planned: PlannedTrial, trace: Trace) -> bool:
    plan = planned.plan
    if plan.subject == "whole" and not planned.case.member:
        # Hooks and agents are there without being loaded.
        has_any = not plan.members or not plan.members.keys().isdisjoint(trace.skills_loaded)
        return planned.arm == "with_skill" and has_any
    invoked = [planned.spec.skill] * planned.spec.invoked  # a member's case may invoke a command
    return any(name in trace.skills_loaded for name in (planned.skill, *invoked))


def _unanswered(
    stored: Stored, trial: Trial, trace: Trace, findings: Sequence[tuple[PlannedCheck, Finding]]
) -> str:
    """Of a failed task that ended on a question, unless asking is what a check holds against it."""
    user = stored.planned.spec.stage.user
    if user and trial.user_replies < user.max_replies:
        return ""  # the user could have replied, and took it for finished
    failed = {planned.check.kind for planned, finding in findings if finding.passed is False}
    if not failed or "no_questions" in failed or not (asked := closing_question(trace.answer)):
        return ""
    remedy = "raise the user's `max_replies`" if user else "give the case a `user`"
    return f'ended by asking "{brief(asked, 100)}": {remedy}'


def _missing_in_setup(error: str) -> tuple[Need, ...]:
    said = missing_in(error) if error.startswith("setup:") else ()
    return tuple(dict.fromkeys(need for need in said if need.kind != "path"))


def _grade(stored: Stored, planned: PlannedCheck, finding: Finding) -> Grade:
    check = planned.check
    fault = finding.fault or ("environment" if finding.missing else "check")
    return Grade(
        check=planned.key,
        kind=check.kind,
        text=check.text,
        passed=finding.passed,
        evidence=finding.evidence,
        required=check.required,
        depends_on_arm=planned.depends_on_arm,
        known_issue=check.known_issue,
        judge=stored.planned.plan.judge if planned.judged else None,
        details=finding.details,
        fault=fault if finding.passed is None else None,
        refused=finding.refused,
    )
