"""Results for a terminal: the answer first, then what to look at."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from skill_evals.reports import terminal_notes as notes
from skill_evals.reports import text as text
from skill_evals.reports.terminal_cases import case_lines
from skill_evals.reports.terminal_notes import missing_lines, next_step, stop_line
from skill_evals.reports.text import columns, one_line, printable
from skill_evals.verdicts.arms import Outcomes, Triggers
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.gate import PLACE_UNPROVEN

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
        blocks.append(_matrix(evaluations))
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _blocks(evaluation: Evaluation, root: Path | None, kept: Sequence[str]) -> Iterator[list[str]]:
    measurement = evaluation.measurement
    yield [click.style(f"! {line}", fg="yellow") for line in missing_lines(measurement)]
    yield [_headline(evaluation), *_indented(_gate_lines(evaluation))]
    yield _indented(_arm_lines(evaluation))
    if evaluation.comparison:
        yield _indented(notes.baseline_lines(evaluation.comparison))
    yield _indented(notes.sample_lines(evaluation))
    yield _indented(case_lines(measurement))
    yield _indented(notes.confusion_lines(measurement))
    yield _indented(notes.field_lines(measurement))
    yield _indented([*notes.observation_lines(measurement), *notes.caveat_lines(measurement)])
    yield _indented(_next_step(evaluation, root, kept))


def _headline(evaluation: Evaluation) -> str:
    words, colour = _GATES[evaluation.exit_status]
    name = f"{one_line(evaluation.skill)} on {one_line(evaluation.target)}"
    effort = evaluation.measurement.effort
    if effort and not evaluation.target.endswith(f"+{effort}"):
        name += f" (effort {one_line(effort)})"
    parts = [click.style(name, bold=True), _verdict(evaluation)]
    if evaluation.lift:
        parts.append(text.interval(evaluation.lift, " points"))
    return "    ".join([*parts, click.style(words, fg=colour)])


def _verdict(evaluation: Evaluation) -> str:
    if evaluation.verdict is None:
        return "no lift measured"
    return click.style(evaluation.verdict, fg=_VERDICT_COLOURS.get(evaluation.verdict, "yellow"))


def _gate_lines(evaluation: Evaluation) -> Iterator[str]:
    if stopped := stop_line(evaluation):
        yield stopped
    if evaluation.gate.reasons != (PLACE_UNPROVEN,):  # which the headline has just said
        yield from (f"- {one_line(reason.text, 400)}" for reason in evaluation.gate.reasons)
    yield from notes.waiver_lines(evaluation)
    if evaluation.savings:
        yield f"clearly lower with the skill: {', '.join(evaluation.savings)}"


def _arm_lines(evaluation: Evaluation) -> list[str]:
    ours, theirs = evaluation.with_skill, evaluation.without_skill
    rows = []
    arms = [arm for arm in (ours, theirs) if arm.outcomes != Outcomes(0, 0, 0, 0)]

    def row(label: str, cells: Iterable[str], last: str = "") -> None:
        rows.append([label, *[*cells, "-", "-"][:2], last])

    if any(arm.score is not None for arm in arms):
        so_far = " so far" if evaluation.verdict == "incomplete" else ""
        cost, time = (
            text.interval(change, "%") if change else ""
            for change in (evaluation.cost_change, evaluation.time_change)
        )
        row(f"score{so_far}", (text.percent(arm.score) for arm in arms))
        row("all repeats pass", (text.percent(arm.reliability) for arm in arms))
        row("tokens a trial", (text.whole(arm.tokens) for arm in arms))
        row("cost a trial", (text.dollars(arm.cost) for arm in arms), cost)
        row("time a trial", (text.seconds(arm.seconds) for arm in arms), time)
    if arms:
        counts = [arm.outcomes for arm in arms]
        row("pass/fail/error", (f"{n.passed}/{n.failed}/{n.errors}" for n in counts))
        if any(n.missing for n in counts):
            row("not run", (str(n.missing) for n in counts))
        if any(n.refused for n in counts):
            row("refused", (str(n.refused) for n in counts))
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


def _next_step(evaluation: Evaluation, root: Path | None, kept: Sequence[str]) -> Iterator[str]:
    measurement = evaluation.measurement
    words, flags = next_step(evaluation)
    if flags:
        path = os.path.relpath(root / measurement.path) if root else measurement.path
        command = ["skill-evals", "run", path, "--target", measurement.target, *kept, *flags]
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
        lifts = {t: e.lift.estimate for t, e in found.items() if e.lift and e.verdict == "helps"}
        best = [one_line(t) for t, lift in lifts.items() if lift == max(lifts.values())]
        cells = [_cell(found[target]) if target in found else "-" for target in targets]
        rows.append([one_line(skill), *cells, (", ".join(best) or "-") if several else ""])
    return columns(rows)


def _cell(evaluation: Evaluation) -> str:
    lift = f" {text.points(evaluation.lift.estimate)}" if evaluation.lift else ""
    mark = {0: "✓", 1: "✗"}.get(evaluation.exit_status, "?")
    return f"{click.style(mark, fg=_GATES[evaluation.exit_status][1])} {_verdict(evaluation)}{lift}"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
