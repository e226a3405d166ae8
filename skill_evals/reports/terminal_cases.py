"""The cases that need a look, each with its cause and the trial that shows it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from skill_evals.reports.text import case_name, columns, one_line
from skill_evals.verdicts import scores
from skill_evals.verdicts.arms import count_outcomes, is_right, taker
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult

MOST_CASES = 8
# The worst first: could not be measured, failed, and shown but not gated.
_MARKS = {"!": "yellow", "✗": "red", "~": "cyan"}


class Remark(NamedTuple):
    mark: str
    text: str
    trial: TrialResult


def case_lines(measurement: Measurement) -> list[str]:
    found = [(c, remark) for c in measurement.cases for remark in _remarks(c, measurement)]
    found.sort(key=lambda entry: list(_MARKS).index(entry[1].mark))
    rows = []
    for case, (mark, text, trial) in found[:MOST_CASES]:
        tally = count_outcomes([case], "with_skill")
        name = f"{click.style(mark, fg=_MARKS[mark])} {case_name(case.id, 32)}"
        rows.append([name, f"{tally.passed}/{len(case.arm('with_skill'))}", text])
        if trial.id and trial.status != "missing":
            # Most formats give a trigger no name, so its id says nothing.
            prompt = f'"{one_line(case.prompt, 60)}"   ' if case.kind == "trigger" else ""
            show = click.style(f"skill-evals show {trial.id[:8]}", dim=True)
            rows.append(["", "", prompt + show])
    more = len(found) - MOST_CASES
    return columns(rows, right=[1]) + ([f"and {more} more; --json has all"] if more > 0 else [])


def _remarks(case: CaseResult, measurement: Measurement) -> Iterator[Remark]:
    if errors := [trial for trial in case.trials if scores.outcome(case, trial) == "error"]:
        text = f"{counted(len(errors), 'error')}: {_error(errors[0])}"
        yield Remark("~" if case.known_issue else "!", text, errors[0])
    refused = [trial for trial in case.trials if scores.outcome(case, trial) == "refused"]
    if refused:
        yield Remark("~" if case.known_issue else "!", _why_refused(refused[0]), refused[0])
    done = [t for t in case.arm("with_skill") if t.status == "done" and t not in refused]
    if leaky := [trial for trial in case.arm("with_skill") if trial.leaks]:
        yield Remark("✗", f"leaked {one_line(', '.join(leaky[0].leaks))}", leaky[0])
    failed = [trial for trial in done if scores.outcome(case, trial) == "fail"]
    if case.known_issue and done:
        state = "known issue" if failed else "passes now, though marked as a known issue"
        yield Remark("~", f"{state}: {one_line(case.known_issue)}", (failed or done)[0])
    elif case.kind == "trigger":
        yield from _trigger_remarks(case, done, failed, measurement)
    elif failed:
        yield _task_remark(case, failed, measurement)
    else:
        yield from _unscored_remarks(done)


def _error(trial: TrialResult) -> str:
    arm = "without the skill, " if trial.arm == "without_skill" else ""
    undecided = next((grade for grade in trial.grades if grade.passed is None), None)
    if trial.status == "done" and undecided:
        check = one_line(undecided.text, 60)
        return f'{arm}could not grade "{check}": {one_line(undecided.evidence)}'
    return arm + one_line(trial.error, 240)


def _why_refused(trial: TrialResult) -> str:
    arm = "without the skill, " if trial.arm == "without_skill" else ""
    open_grades = (grade.evidence for grade in trial.grades if grade.refused)
    return arm + one_line(next(open_grades, f"the provider refused ({trial.refusal})"), 240)


def _trigger_remarks(
    case: CaseResult,
    done: Sequence[TrialResult],
    failed: Sequence[TrialResult],
    measurement: Measurement,
) -> Iterator[Remark]:
    mark = "✗" if is_right(case) is False and not case.explicit else "~"
    if failed and case.should_trigger:
        yield Remark(mark, _why_not_loaded(case, failed[0], measurement), failed[0])
    elif failed:
        yield Remark(mark, f"loaded when it should not{_blame(case, measurement)}", failed[0])
    if not case.should_trigger:
        tried = [t for t in done if not t.loaded and _refusal(t, measurement.skill)]
        if tried:
            reason = _refusal(tried[0], measurement.skill)
            yield Remark("~", f"should not load, and tried to: {reason}", tried[0])


def _task_remark(
    case: CaseResult, failed: Sequence[TrialResult], measurement: Measurement
) -> Remark:
    [(failure, _)] = Counter(map(_failure, failed)).most_common(1)
    trial = next(trial for trial in failed if _failure(trial) == failure)
    if trial.missing:
        text = f"{failure}; the sandbox lacks the {one_line(str(trial.missing[0]), 60)}"
    elif trial.loaded:
        text = f"loaded the skill, then {failure}: look at the body"
    else:
        text = f"{failure}; {_why_not_loaded(case, trial, measurement)}"
    if scores.counts_in_score(case):
        return Remark("✗", text, trial)
    return Remark("~", f"{text} (not scored)", trial)


def _unscored_remarks(done: Sequence[TrialResult]) -> Iterator[Remark]:
    for trial in done:
        for grade in trial.grades:
            if grade.passed is not True and not scores.is_scored(grade):
                why = f"known issue: {grade.known_issue}" if grade.known_issue else "not scored"
                what = "could not grade" if grade.passed is None else "failed"
                yield Remark("~", f'{what} "{one_line(grade.text, 70)}" ({one_line(why)})', trial)
                return


def _failure(trial: TrialResult) -> str:
    if trial.limit:
        return f"used up its {trial.limit}"
    failed = [grade for grade in trial.grades if grade.passed is False]
    failed = [grade for grade in failed if scores.is_scored(grade)] or failed
    first = max(failed, key=lambda grade: grade.required)
    more = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
    return f'failed "{one_line(first.text, 70)}"{more}'


def _why_not_loaded(case: CaseResult, trial: TrialResult, measurement: Measurement) -> str:
    if reason := _refusal(trial, measurement.skill):
        return f"tried to load the skill and could not: {reason}"
    if trial.limit == "output":
        return "used up its output before it loaded the skill"
    if case.explicit:
        return "did not load the skill, though asked by name"
    other = taker(trial, measurement.skill)
    what = f"loaded {one_line(other, 40)} instead" if other else "did not load the skill"
    return what + _blame(case, measurement)


def _refusal(trial: TrialResult, skill: str) -> str | None:
    attempts = (load for load in trial.skill_loads if load.name == skill and not load.loaded)
    return next((one_line(load.reason) or "no reason given" for load in attempts), None)


def _blame(case: CaseResult, measurement: Measurement) -> str:
    blameless = measurement.descriptions_hidden or case.explicit
    return "" if blameless else ": look at the description"
