"""What `improve` found: the claim, its evidence, the rounds and the diff."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from msgspec.structs import asdict

from skill_evals.features.experiment import diff_text
from skill_evals.features.improve.outcome import CaseScores, Finding, Improvement, Round
from skill_evals.reports.text import case_name, case_names, columns, interval, one_line, percent

FINDINGS: dict[Finding, str] = {
    "gain": "gain",
    "shorter": "shorter, with no gain",
    "no_gain": "no gain",
    "worse": "worse",
    "unchanged": "no gain",
    "too_few": "too few cases to claim a gain",
    "incomplete": "incomplete, so nothing is claimed",
}
ROUNDS_CAVEAT = "These scores chose the changes, so they overestimate them."


def means(case: CaseScores) -> tuple[str, str]:
    return percent(fmean(case.before)), percent(fmean(case.after))


def round_result(one: Round) -> str:
    if one.after is None:
        return f"refused: {one.why}"
    scores = f"{percent(one.before)} to {percent(one.after)}"
    return f"{'kept' if one.kept else 'not kept'}: {one.why} ({scores})"


def improvement_text(found: Improvement) -> str:
    blocks = (_headline(found), _held_out(found), _rounds(found), _diff(found))
    return "\n\n".join(filter(None, ("\n".join(block) for block in blocks)))


def improvement_json(found: Improvement) -> dict[str, Any]:
    confirmation = found.confirmation
    return {
        "skill": found.skill,
        "target": found.target,
        "version": found.version,
        "proposer": found.proposer,
        "finding": confirmation.finding,
        "why": confirmation.why,
        "gain": asdict(confirmation.gain) if confirmation.gain else None,
        "confirmation": [asdict(case) for case in confirmation.cases],
        "shown": found.shown,
        "held_out": found.held_out,
        "rounds": [
            asdict(one) | {"proposal": asdict(one.proposal), "kept": one.kept}
            for one in found.rounds
        ],
        "stopped": found.stopped,
        "set_aside": found.set_aside,
        "tokens": {"before": found.tokens_before, "after": found.tokens_after},
        "diff": diff_text(found.edits),
    }


def _headline(found: Improvement) -> Iterator[str]:
    confirmation = found.confirmation
    parts = [one_line(f"{found.skill} on {found.target}"), FINDINGS[confirmation.finding]]
    parts += [interval(confirmation.gain, " points")] if confirmation.gain else []
    yield "    ".join(parts)
    yield f"  {one_line(confirmation.why, 600)}"


def _held_out(found: Improvement) -> Iterator[str]:
    if cases := found.confirmation.cases:
        head = [f"held out, {len(cases[0].before)} fresh repeats each", "before", "after"]
        rows = [[case_name(case.case, 60), *means(case)] for case in cases]
        yield from (f"  {line}" for line in columns([head, *rows], right=(1, 2)))


def _rounds(found: Improvement) -> Iterator[str]:
    if found.rounds:
        yield f"  Rounds on the shown cases. {ROUNDS_CAVEAT}"
    for number, one in enumerate(found.rounds, 1):
        yield f"  {number}. {one.proposal.part}, {one_line(round_result(one), 400)}"
        yield f"     for {case_names(one.cases)}: {one_line(one.proposal.reason, 300)}"
        if one.kept and one.taken:
            yield f"     taken from the checks: {one_line(', '.join(one.taken), 300)}"
    yield f"  stopped: {found.stopped}"
    for case, why in found.set_aside.items():
        yield f"  skipped: {case_name(case)}: {one_line(why, 300)}"


def _diff(found: Improvement) -> Iterator[str]:
    if found.edits:
        yield diff_text(found.edits).rstrip("\n")
        yield f"\nSKILL.md goes from about {found.tokens_before:,} to {found.tokens_after:,} tokens"
