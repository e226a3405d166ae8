"""Evaluations as terminal text: the verdict, the two arms, then the cases that need attention."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from skill_evals.cases.nouns import nouns
from skill_evals.reports import notes, text
from skill_evals.reports.across_targets import across_lines
from skill_evals.reports.blind_spots import blind_spot_lines
from skill_evals.reports.routing import routing_lines
from skill_evals.reports.text import case_name, columns, one_line, printable
from skill_evals.verdicts import scores
from skill_evals.verdicts.across_targets import across_targets
from skill_evals.verdicts.arms import (
    Outcomes,
    Triggers,
    count_outcomes,
    failed_loads,
    is_right,
    taker,
)
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.gate import PLACE_UNPROVEN, counted
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult
from skill_evals.verdicts.routing import by_skill

_MOST_CASES = 8
# The worst first: could not be measured, failed, and shown but not gated.
_MARKS = {"!": "yellow", "✗": "red", "~": "cyan"}
_VERDICT_COLOURS = {"helps": "green", "hurts": "red"}
_GATES = {
    0: ("gate passed", "green"),
    1: ("gate failed", "red"),
    3: ("gate not passed: could not measure", "yellow"),
    4: ("gate not passed: not enough evidence", "yellow"),
}


def render(
    evaluations: Sequence[Evaluation], root: Path | None = None, kept: Sequence[str] = ()
) -> str:
    """Coloured text with no final newline. Given the project's `root`, commands work from the
    current folder. They repeat the flags in `kept`."""
    blocks = [block for evaluation in evaluations for block in _blocks(evaluation, root, kept)]
    if len(evaluations) > 1:
        blocks += [_matrix(evaluations), *map(across_lines, across_targets(evaluations))]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _blocks(evaluation: Evaluation, root: Path | None, kept: Sequence[str]) -> Iterator[list[str]]:
    measurement = evaluation.measurement
    yield [click.style(f"! {line}", fg="yellow") for line in notes.missing_lines(measurement)]
    yield [_headline(evaluation), *_indented(_gate_lines(evaluation))]
    yield _indented(_arm_lines(evaluation))
    yield _indented(routing_lines(evaluation))
    if evaluation.comparison:
        yield _indented(notes.baseline_lines(evaluation.comparison))
    yield _indented(notes.preference_lines(evaluation))
    yield _indented(notes.sample_lines(evaluation))
    yield _indented(case_lines(measurement))
    yield _indented(notes.confusion_lines(measurement))
    yield _indented(notes.field_lines(measurement))
    path = os.path.relpath(root / measurement.path) if root else measurement.path
    yield _indented(blind_spot_lines(evaluation, path))
    yield _indented([*notes.observation_lines(measurement), *notes.caveat_lines(measurement)])
    yield _indented(_next_step(evaluation, path, kept))


def _headline(evaluation: Evaluation) -> str:
    words, colour = _GATES[evaluation.exit_status]
    name = f"{one_line(evaluation.skill)} on {one_line(evaluation.target)}"
    effort = evaluation.measurement.effort
    if effort and not evaluation.target.endswith(f"+{effort}"):
        name += f" (effort {one_line(effort)})"
    parts = [click.style(name, bold=True), _verdict(evaluation)]
    if evaluation.lift:
        parts.append(text.interval(evaluation.lift, " points"))
    if evaluation.preference and evaluation.preference.rate:
        parts.append(f"win rate {text.percent(evaluation.preference.rate.estimate)}")
    return "    ".join([*parts, click.style(words, fg=colour)])


def _verdict(evaluation: Evaluation) -> str:
    if evaluation.verdict is None:
        return "routing" if evaluation.measurement.listing else "no lift measured"
    return click.style(evaluation.verdict, fg=_VERDICT_COLOURS.get(evaluation.verdict, "yellow"))


def _gate_lines(evaluation: Evaluation) -> Iterator[str]:
    if stopped := notes.stop_line(evaluation):
        yield stopped
    subject = nouns(evaluation.measurement)
    said = [subject.worded(PLACE_UNPROVEN.text)]  # by the headline
    if [reason.text for reason in evaluation.gate.reasons] != said:
        yield from (f"- {one_line(reason.text, 400)}" for reason in evaluation.gate.reasons)
    yield from notes.waiver_lines(evaluation)
    if evaluation.savings:
        yield f"clearly lower with {subject.the}: {', '.join(evaluation.savings)}"


def _arm_lines(evaluation: Evaluation) -> list[str]:
    ours, theirs = evaluation.with_skill, evaluation.without_skill
    rows = []
    arms = [arm for arm in (ours, theirs) if arm.outcomes != Outcomes(0, 0, 0, 0)]

    def row(label: str, cells: Iterable[str], last: str = "") -> None:
        rows.append([label, *[*cells, "-", "-"][:2], last])

    if any(arm.score is not None for arm in arms):
        so_far = " so far" if evaluation.verdict == "incomplete" else ""
        least = ", at least" if any(arm.outcomes.refused for arm in arms) else ""
        row(f"score{so_far}{least}", (text.percent(arm.score) for arm in arms))
        row("all repeats pass", (text.percent(arm.reliability) for arm in arms))
    if any(arm.score is not None or arm.seconds is not None for arm in (ours, theirs)):
        cost, time = (
            text.interval(change, "%") if change else ""
            for change in (evaluation.cost_change, evaluation.time_change)
        )
        priced = arms or [ours, theirs]
        row("tokens a trial", (text.whole(arm.tokens) for arm in priced))
        row("cost a trial", (text.dollars(arm.cost) for arm in priced), cost)
        row("time a trial", (text.seconds(arm.seconds) for arm in priced), time)
    if arms:
        counts = [arm.outcomes for arm in arms]
        row("pass/fail/error", (f"{n.passed}/{n.failed}/{n.errors}" for n in counts))
        if any(n.missing for n in counts):
            row("not run", (str(n.missing) for n in counts))
        if any(n.refused for n in counts):
            row(notes.refused_word(evaluation.measurement), (str(n.refused) for n in counts))
    if ours.leaks or theirs.leaks:
        names = one_line(", ".join(sorted({*ours.leaked, *theirs.leaked})))
        row("trials that leaked", (str(arm.leaks) for arm in (ours, theirs)), names)
    lines = columns([["", "with", "without"], *rows], right=(1, 2)) if rows else []
    if evaluation.triggers:
        width = max((len(label) for label, *_ in rows), default=0)
        lines.append(f"{'triggers':<{width}}   {_triggers(evaluation.triggers)}")
    return lines


def _triggers(found: Triggers) -> str:
    right, wrong = found.hits + found.rejections, found.misses + found.false_loads
    parts = [
        f"{name} {good}/{good + bad}" if good + bad else f"{name} undefined"
        for name, good, bad in (
            ("recall", found.hits, found.misses),
            ("precision", found.hits, found.false_loads),
            ("accuracy", right, wrong),
        )
    ]
    if explicit := found.explicit_right + found.explicit_wrong:
        parts.append(f"by name {found.explicit_right}/{explicit}")
    return ", ".join(parts)


def _next_step(evaluation: Evaluation, path: str, kept: Sequence[str]) -> Iterator[str]:
    measurement = evaluation.measurement
    words, flags = notes.next_step(evaluation)
    if flags:
        command = ["skill-evals", "run", path, *measurement.flags, "--target", measurement.target]
        command += [*kept, *flags]
        lacks_cases = measurement.partial and "--case" not in kept
        yield f"{words}{', with the same --case' if lacks_cases else ''}:"
        yield f"  {printable(shlex.join(command))}"
    elif words:
        yield words


def _matrix(evaluations: Sequence[Evaluation]) -> list[str]:
    """Skills by targets."""
    targets = list(dict.fromkeys(evaluation.target for evaluation in evaluations))
    skills: dict[tuple[str, str], dict[str, Evaluation]] = {}
    for evaluation in evaluations:
        key = evaluation.skill, evaluation.measurement.path
        skills.setdefault(key, {})[evaluation.target] = evaluation
    several = len(targets) > 1
    rows = [["", *map(one_line, targets), "helps most on" if several else ""]]
    for (skill, _), found in skills.items():
        cells = [_cell(found[target]) if target in found else "-" for target in targets]
        rows.append([one_line(skill), *cells, _helps_most(found) if several else ""])
    return columns(rows)


def _helps_most(by_target: dict[str, Evaluation]) -> str:
    """The target whose lift's interval lies above those of all the others."""
    for target, one in by_target.items():
        others = [other.lift for other in by_target.values() if other is not one]
        low = one.lift.low if one.lift and one.verdict == "helps" else -1
        if others and all(lift and lift.high < low for lift in others):
            return one_line(target)
    return "-"


def _cell(evaluation: Evaluation) -> str:
    lift = f" {text.points(evaluation.lift.estimate)}" if evaluation.lift else ""
    if evaluation.preference and evaluation.preference.rate:
        lift += f", wins {text.percent(evaluation.preference.rate.estimate)}"
    if (change := evaluation.comparison) and "worse" in (
        change.tasks,
        change.triggers,
        *(case.change for case in change.cases),
    ):
        lift += ", worse than the baseline"
    mark = {0: "✓", 1: "✗"}.get(evaluation.exit_status, "?")
    return f"{click.style(mark, fg=_GATES[evaluation.exit_status][1])} {_verdict(evaluation)}{lift}"


def _indented(lines: Iterable[str]) -> list[str]:
    return [line and f"  {line}" for line in lines]


class _Remark(NamedTuple):
    mark: str
    words: str
    trial: TrialResult


def unmeasured(measurement: Measurement) -> Iterator[tuple[CaseResult, str, TrialResult]]:
    """Each case with errors or refusals, their cause and the trial that shows it."""
    for case in measurement.cases:
        remarks = _remarks(case, measurement)
        yield from ((case, words, trial) for mark, words, trial in remarks if mark == "!")


def case_lines(measurement: Measurement) -> list[str]:
    """The cases that need attention, each with its cause and the trial that shows it."""
    views = by_skill(measurement)
    found = [(c, remark) for one in views for c in one.cases for remark in _remarks(c, one)]
    found.sort(key=lambda entry: list(_MARKS).index(entry[1].mark))
    rows = []
    for case, (mark, words, trial) in found[:_MOST_CASES]:
        tally = count_outcomes([case], "with_skill")
        name = f"{click.style(mark, fg=_MARKS[mark])} {case_name(case.id, 32 + len(case.member))}"
        passed = "" if case.unscored else f"{tally.passed}/{len(case.arm('with_skill'))}"
        rows.append([name, passed, words])
        if trial.id and trial.status != "missing":
            # Most formats give a trigger no name, so its id says nothing.
            prompt = f'"{one_line(case.prompt, 60)}"   ' if case.kind == "trigger" else ""
            show = click.style(f"skill-evals show {trial.id[:8]}", dim=True)
            rows.append(["", "", prompt + show])
    more = len(found) - _MOST_CASES
    return columns(rows, right=[1]) + ([f"and {more} more; --json has all"] if more > 0 else [])


def _remarks(case: CaseResult, measurement: Measurement) -> Iterator[_Remark]:
    if errors := [trial for trial in case.trials if scores.outcome(case, trial) == "error"]:
        words = f"{counted(len(errors), 'error')}: {_error(errors[0], measurement)}"
        yield _Remark("~" if case.known_issue else "!", words, errors[0])
    refused = [trial for trial in case.trials if scores.outcome(case, trial) == "refused"]
    if refused:
        yield _Remark(
            "~" if case.known_issue else "!", _why_refused(refused[0], measurement), refused[0]
        )
    done = [t for t in case.arm("with_skill") if t.status == "done" and t not in refused]
    if leaky := [trial for trial in case.arm("with_skill") if trial.leaks]:
        yield _Remark("✗", f"leaked {one_line(', '.join(leaky[0].leaks))}", leaky[0])
    failed = [trial for trial in done if scores.outcome(case, trial) == "fail"]
    if case.known_issue and done:
        state = "known issue" if failed else "passes now, though marked as a known issue"
        yield _Remark("~", f"{state}: {one_line(case.known_issue)}", (failed or done)[0])
    elif case.kind == "trigger":
        yield from _trigger_remarks(case, done, failed, measurement)
    elif failed:
        yield _task_remark(case, failed, measurement)
    else:
        yield from _unscored_remarks(done)


def _error(trial: TrialResult, measurement: Measurement) -> str:
    arm = f"without {nouns(measurement).the}, " if trial.arm == "without_skill" else ""
    undecided = next((grade for grade in trial.grades if grade.passed is None), None)
    if trial.status == "done" and undecided:
        check = one_line(undecided.text, 60)
        return f'{arm}could not grade "{check}": {one_line(undecided.evidence)}'
    return arm + one_line(trial.error, 240)


def _why_refused(trial: TrialResult, measurement: Measurement) -> str:
    arm = f"without {nouns(measurement).the}, " if trial.arm == "without_skill" else ""
    open_grades = (grade.evidence for grade in trial.grades if grade.refused)
    return arm + one_line(next(open_grades, f"the provider refused ({trial.refusal})"), 240)


def _trigger_remarks(
    case: CaseResult,
    done: Sequence[TrialResult],
    failed: Sequence[TrialResult],
    measurement: Measurement,
) -> Iterator[_Remark]:
    mark = "✗" if is_right(case) is False and not case.explicit else "~"
    if failed and case.should_trigger:
        yield _Remark(mark, _why_not_loaded(case, failed[0], measurement), failed[0])
    elif failed:
        yield _Remark(mark, f"loaded when it should not{_blame(case, measurement)}", failed[0])
    if not case.should_trigger:
        tried = [t for t in done if not t.loaded and failed_loads(t, measurement.skill)]
        if tried:
            reason = one_line(failed_loads(tried[0], measurement.skill)[0])
            yield _Remark("~", f"should not load, and tried to: {reason}", tried[0])


def _task_remark(
    case: CaseResult, failed: Sequence[TrialResult], measurement: Measurement
) -> _Remark:
    [(failure, _)] = Counter(map(_failure, failed)).most_common(1)
    trial = next(trial for trial in failed if _failure(trial) == failure)
    if trial.missing:
        words = f"{failure}; the sandbox lacks the {one_line(str(trial.missing[0]), 60)}"
    elif trial.unanswered:
        words = f"{failure}; it {one_line(trial.unanswered, 200)}"
    elif measurement.subject == "instructions":
        words = f"{failure}: look at {one_line(nouns(measurement).to_fix)}"
    elif trial.loaded and (pages := measurement.pages_to_fix(case, trial)):
        words = f"{failure}: look at {one_line(', '.join(pages), 200)}"
    elif trial.loaded and measurement.subject == "whole":
        words = f"{failure}: look at its hooks and agents"
    elif trial.loaded:
        words = f"loaded the skill, then {failure}: look at the body"
    else:
        words = f"{failure}; {_why_not_loaded(case, trial, measurement)}"
    if scores.counts_in_score(case):
        return _Remark("✗", words, trial)
    return _Remark("~", f"{words} (not scored)", trial)


def _unscored_remarks(done: Sequence[TrialResult]) -> Iterator[_Remark]:
    for trial in done:
        for grade in trial.grades:
            if grade.passed is not True and not scores.is_scored(grade):
                why = f"known issue: {grade.known_issue}" if grade.known_issue else "not scored"
                what = "could not grade" if grade.passed is None else "failed"
                yield _Remark("~", f'{what} "{one_line(grade.text, 70)}" ({one_line(why)})', trial)
                return


def _failure(trial: TrialResult) -> str:
    if trial.limit:
        return f"used up its {trial.limit}"
    failed = scores.failed_grades(trial)
    first = max(failed, key=lambda grade: grade.required)
    more = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
    return f'failed "{one_line(first.text, 70)}"{more}'


def _why_not_loaded(case: CaseResult, trial: TrialResult, measurement: Measurement) -> str:
    names = measurement.skills_for(case)
    if reasons := [reason for name in names for reason in failed_loads(trial, name)]:
        return f"tried to load the skill and could not: {one_line(reasons[0])}"
    if trial.limit == "output":
        return "used up its output before it loaded the skill"
    if case.explicit:
        return "did not load the skill, though asked by name"
    if measurement.members and not case.member:
        return "loaded none of its skills"
    other = taker(trial, names[0])
    what = f"loaded {one_line(other, 40)} instead" if other else "did not load the skill"
    blame = _blame(case, measurement)
    pages = measurement.pages_to_fix(case, trial) if blame else []
    return what + blame + "".join(f" in {one_line(page)}" for page in pages[:1])


def _blame(case: CaseResult, measurement: Measurement) -> str:
    blameless = measurement.descriptions_hidden or case.explicit
    return "" if blameless else ": look at the description"
