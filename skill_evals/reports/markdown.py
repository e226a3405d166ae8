"""A run for a pull request or a job summary. Others' text appears only as code, where no
markup, link or mention acts."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from skill_evals.reports import text
from skill_evals.reports.across_targets import across_lines
from skill_evals.reports.notes import win_rate_words
from skill_evals.reports.runs import closing_line, note_lines, run_missing_lines, unevaluated_lines
from skill_evals.reports.suites import problem_lines
from skill_evals.reports.terminal import render
from skill_evals.reports.text import one_line
from skill_evals.runner.outcome import Run, Unevaluated
from skill_evals.verdicts.across_targets import across_targets
from skill_evals.verdicts.evaluation import Evaluation, waived
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.preference import Preference

# GitHub takes 65,536 characters in a comment.
MOST_CHARACTERS = 60_000
_MOST_ROWS = 200
_HEADER = (
    "| Skill | Target | Gate | Verdict | Lift (95%) | With | Without | Triggers | Baseline |",
    "|---|---|---|---|---|--:|--:|--:|---|",
)
_GATES = {0: "✅ passed", 1: "❌ failed", 3: "⚠️ could not measure", 4: "❔ not enough evidence"}


def run_markdown(run: Run, root: Path, kept: Sequence[str] = ()) -> str:
    """Gates that did not pass come first, and are the last to be cut."""
    ranked = sorted(run.evaluations, key=lambda e: (e.gate.passed, e.exit_status))
    passed = sum(evaluation.gate.passed for evaluation in ranked)
    lost = [skill for skill in run.unevaluated if skill.lost]
    title = [f"## skill-evals: {passed} of {counted(len(ranked) + len(lost), 'gate')} passed"]
    title += [f"{counted(len(run.broken), 'skill')} not run"] if run.broken else []
    bare = sum(skill.has_page for skill in run.unevaluated)
    title += [f"{counted(bare, 'skill')} with no evals"] if bare else []
    blocks = [", ".join(title)]
    if missing := [*run_missing_lines(run.evaluations)]:
        blocks.append(_fenced("\n".join(missing)[:10_000]))
    if rows := [*map(_lost_row, lost), *map(_row, ranked)]:
        only_skills = all(one.measurement.subject == "skill" for one in ranked)
        header = "\n".join(_HEADER).replace("Skill", "Skill" if only_skills else "Subject")
        blocks.append("\n".join([header, *rows[:_MOST_ROWS]]))
    if across := ["\n".join(across_lines(one)) for one in across_targets(run.evaluations)]:
        blocks.append(_fenced("\n\n".join(across)[:10_000]))
    if run.unevaluated:
        blocks.append(_fenced("\n".join(unevaluated_lines(run.unevaluated))[:10_000]))
    if faults := [*problem_lines(run.broken), *note_lines(run)]:
        blocks.append(_fenced(click.unstyle("\n".join(faults))[:10_000]))
    room = MOST_CHARACTERS - sum(map(len, blocks))
    for place, evaluation in enumerate(ranked):
        details = "\n\n".join(_details(evaluation, root, kept))
        room -= len(details) + 2
        if room < 0 or place == _MOST_ROWS:
            blocks.append(
                f"No room for the details of {len(ranked) - place} more; `--json` has all."
            )
            break
        blocks.append(details)
    return "\n\n".join([*blocks, closing_line(run).replace("$", "\\$")]) + "\n"


def _row(evaluation: Evaluation) -> str:
    lift = text.interval(evaluation.lift, "").replace("95%: ", "") if evaluation.lift else "-"
    cells = [
        _code(evaluation.skill),
        _code(evaluation.target),
        _gate(evaluation),
        _verdict(evaluation),
        _with_win_rate(lift, evaluation.preference),
        text.percent(evaluation.with_skill.score, "-"),
        text.percent(evaluation.without_skill.score, "-"),
        text.percent(evaluation.triggers.accuracy if evaluation.triggers else None, "-"),
        _with_win_rate(_against_baseline(evaluation), evaluation.baseline_preference),
    ]
    return f"| {' | '.join(cells)} |"


def _with_win_rate(cell: str, found: Preference | None) -> str:
    if found is None or found.rate is None:
        return cell
    return ("" if cell == "-" else f"{cell}; ") + f"win rate {win_rate_words(found)}"


def _lost_row(skill: Unevaluated) -> str:
    gone = "evals" if skill.has_page else "SKILL.md"
    return f"| {_code(skill.skill)} | - | {_GATES[1]} | - | - | - | - | - | {gone} deleted |"


def _gate(evaluation: Evaluation) -> str:
    """A reviewer may read no more than this cell."""
    words = [_GATES[evaluation.exit_status]]
    words += ["on some cases only"] if evaluation.measurement.partial else []
    words += ["by a looser `gate:`"] if waived(evaluation) else []
    return ", ".join(words)


def _verdict(evaluation: Evaluation) -> str:
    when = f" at {evaluation.measurement.runs} repeats" if evaluation.stop else ""
    drawn = len(evaluation.samples)
    sample = f", sample {drawn} of {drawn}" if drawn > 1 else ""
    return (evaluation.verdict or "-").replace("_", " ") + when + sample


def _against_baseline(evaluation: Evaluation) -> str:
    found = evaluation.comparison
    if found is None:
        return "-"
    if found.unknown or found.lacking:
        return "could not measure"
    moved = [
        f"{len(cases)} {change}"
        for change in ("worse", "unsettled", "better")
        if (cases := [case for case in found.cases if case.change == change])
    ]
    wholes = (("tasks", found.tasks), ("triggers", found.triggers))
    moved += [f"{kind} {change}" for kind, change in wholes if change != "unchanged"]
    if found.change and not moved:
        doubt = ", a large loss is not ruled out" if found.may_be_large_loss else ""
        return f"{text.points(found.change.estimate)} points{doubt}"
    return ", ".join(moved) or ("no change" if found.cases else "-")


def _details(evaluation: Evaluation, root: Path, kept: Sequence[str]) -> Iterator[str]:
    name = html.escape(one_line(f"{evaluation.skill} on {evaluation.target}"))
    opening = "<details>" if evaluation.gate.passed else "<details open>"
    yield f"{opening}<summary><code>{name}</code></summary>"
    yield _fenced(click.unstyle(render([evaluation], root, kept)))
    yield "</details>"


def _code(words: str) -> str:
    """A bar would end a table's cell, and a backtick the code."""
    return "`" + one_line(words, 64).replace("|", "¦").replace("`", "'") + "`"


def _fenced(lines: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", lines))])
    return f"{fence}text\n{lines}\n{fence}"
