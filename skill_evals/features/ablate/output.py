"""An ablation in words, for the terminal and the report, and as JSON."""

from collections.abc import Iterator
from typing import Any

import click
import msgspec

from skill_evals.features.ablate.ablation import Ablation
from skill_evals.features.ablate.search import LEAK
from skill_evals.features.ablate.study import Finding
from skill_evals.features.experiment import diff_text
from skill_evals.reports.text import case_names, columns, interval, one_line, points, whole
from skill_evals.verdicts.gate import counted

_COLOURS = {"needed": "green", "harmful": "red", "safe_to_cut": "cyan", "not_known": "yellow"}
_OBSTACLES = {
    "never_loads": ("the {} never loaded", "Fix its description first."),
    "scores_zero": ("the {} scores 0", "`skill-evals diagnose` says what to fix first."),
    "no_lift": (
        "the {} was not shown to beat the control",
        "`skill-evals run --runs auto` can settle whether it does.",
    ),
}


def headline(found: Ablation) -> str:
    findings = found.findings
    if findings.ending in _OBSTACLES:
        return f"not ablated, since {_OBSTACLES[findings.ending][0].format(found.kind)}"
    if not findings.cut:
        all_needed = all(part.label == "needed" for part in findings.parts)
        return "every part is needed" if all_needed else "no cut was confirmed"
    saved, total = _tokens(found)
    parts = f"{len(findings.cut)} of {counted(len(found.parts), 'part')}"
    return f"{parts} can go, {whole(saved)} of about {counted(total, 'token')}"


def was_searched(found: Ablation) -> bool:
    return found.findings.ending not in _OBSTACLES


def earns(finding: Finding) -> str:
    if finding.earns is None:
        return ""
    return f"{'' if finding.label == finding.hunch else '≈'}{points(finding.earns)}"


def reason(found: Ablation, finding: Finding) -> str:
    if finding.hunch == "untried":
        return "not tried"
    if finding.hunch == "idle":
        return "" if finding.label == "safe_to_cut" else "seemed to have no effect"
    checks = {check for named in finding.where.values() for check in named}
    tasks = list(finding.where)
    where = case_names(tasks) if len(tasks) <= 3 else counted(len(tasks), "task")
    side = "without it" if finding.hunch == "needed" else "with it"
    if checks == {LEAK}:
        said = f"a secret leaked {side} in {where}"
    elif len(checks) == 1:
        said = (
            f"{where} {'fails' if len(tasks) == 1 else 'fail'} {side}: {found.checks[checks.pop()]}"
        )
    else:
        said = f"{where} {'does' if len(tasks) == 1 else 'do'} worse {side}"
    return said if finding.label == finding.hunch else f"seemed {finding.hunch}: {said}"


def conclusions(found: Ablation) -> Iterator[str]:
    findings, kind = found.findings, found.kind
    margin = f"{findings.margin * 100:.3g} points"
    if findings.lift:
        yield f"The whole {kind}'s lift is {interval(findings.lift, ' points')}."
    if findings.ending in _OBSTACLES:
        advice = _OBSTACLES[findings.ending][1]
        yield f"Every part of such a {kind} would show no effect. {advice}"
    if findings.cut and findings.change:
        change = interval(findings.change, " points")
        yield f"On fresh trials the cut changes the score by {change}."
        yield f"Safe to cut: together they lose under {margin}, and no check clearly falls."
        tasks = "this task" if len(found.tasks) == 1 else f"these {len(found.tasks)} tasks"
        yield f"That holds for {tasks} on this target only: a part that no task needs looks unused."
        if any(part.label == "needed" for part in findings.parts):
            yield f"Needed: in the shorter {kind}, where a part that said the same may be gone."
    elif findings.change:
        change = interval(findings.change, " points")
        yield f"The cut that was tested changes the score by {change}, and may lose something."
    if findings.ending == "stopped":
        yield "A cap or an error stopped it. The same command resumes, and pays nothing twice."
    elif findings.budget_wanted:
        budget = -(-findings.budget_wanted // 100) * 100
        yield f"Too few trials to settle it: try --budget {budget}, or a wider --margin."
    elif findings.ending == "unconfirmed":
        yield f"Cutting all that showed no effect may break a check, leak or lose {margin}."


def ablation_text(found: Ablation) -> str:
    title = click.style(one_line(f"{found.skill} on {found.target}"), bold=True)
    rows = [["", "tokens", "earns"]] + [
        [
            one_line(part.name, 40),
            whole(part.tokens),
            earns(finding),
            click.style(finding.label.replace("_", " "), fg=_COLOURS[finding.label]),
            one_line(reason(found, finding), 90),
        ]
        for part, finding in found.rows
    ]
    table = [*(f"  {line}" for line in columns(rows, right=(1, 2))), ""]
    lines = [f"{title}    {headline(found)}", "", *(table if was_searched(found) else ())]
    return "\n".join([*lines, *conclusions(found)])


def ablation_json(found: Ablation) -> dict[str, Any]:
    findings = found.findings
    saved, total = _tokens(found)
    parts = [
        msgspec.structs.asdict(part)
        | {"label": finding.label, "seemed": finding.hunch, "earns": finding.earns}
        | {"checks": {t: [found.checks[c] for c in named] for t, named in finding.where.items()}}
        | {"cut": number in findings.cut}
        for number, (part, finding) in enumerate(found.rows)
    ]
    return {
        "skill": found.skill,
        "target": found.target,
        "version": found.version,
        "ending": findings.ending,
        "tasks": list(found.tasks),
        "lift": msgspec.to_builtins(findings.lift),
        "parts": parts,
        "tokens": {"before": total, "after": total - saved},
        "change": msgspec.to_builtins(findings.change),
        "margin": findings.margin,
        "budget": {"used": findings.trials, "wanted": findings.budget_wanted},
        "diff": diff_text(found.edits),
    }


def _tokens(found: Ablation) -> tuple[int, int]:
    saved = sum(found.parts[part].tokens for part in found.findings.cut)
    return saved, sum(part.tokens for part in found.parts)
