"""A library's routing, as lines for the terminal and the report, and as plain values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import click

from skill_evals.reports.text import columns, one_line, whole
from skill_evals.verdicts.arms import Triggers
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.routing import Routing, Theft, routing_of

_MOST_SKILLS, _MOST_THEFTS, _MOST_NAMED = 20, 10, 8


class SkillRow(NamedTuple):
    name: str
    recall: str
    precision: str
    tokens: str
    remarks: list[str]


def routing_lines(evaluation: Evaluation) -> list[str]:
    """Empty for any other subject."""
    if (found := routing_of(evaluation.measurement)) is None:
        return []
    skills = [[*row[:4], "; ".join(row.remarks)] for row in skill_rows(evaluation, found)]
    lines = _table(["skill", "recall", "precision", "tokens listed"], skills, _MOST_SKILLS, 1, 2, 3)
    if found.thefts:
        header = ["taken by", "from", "prompts", "trials"]
        lines += ["", *_table(header, list(map(_theft_row, found.thefts)), _MOST_THEFTS, 2, 3)]
    elif is_whole(evaluation) and not (evaluation.comparison and evaluation.comparison.takers):
        lines += ["", "no skill takes another's prompts"]
    return [*lines, "", *listing_lines(found)]


def is_whole(evaluation: Evaluation) -> bool:
    return evaluation.verdict != "incomplete" and not evaluation.measurement.partial


def skill_rows(evaluation: Evaluation, found: Routing) -> Iterator[SkillRow]:
    changed = evaluation.comparison.changed if evaluation.comparison else {}
    for skill in found.skills:
        listed, counts = skill.listed, skill.triggers or Triggers(0, 0, 0, 0)
        by_name = counts.explicit_right + counts.explicit_wrong
        remarks = {
            changed.get(listed.name, ""): listed.name in changed,
            "no triggers": not (skill.triggers or evaluation.measurement.partial),
            f"by name {counts.explicit_right}/{by_name}": by_name,
            "description dropped": listed.dropped,
            "not offered to the model": not listed.offered,
            "a hook gives it to every conversation": listed.injected,
            "loads ahead of the others, as a guide": skill.guide,
        }
        yield SkillRow(
            one_line(listed.name, 40),
            _share(counts.hits, counts.misses),
            _share(counts.hits, counts.false_loads),
            whole(skill.tokens),
            [words for words, holds in remarks.items() if holds],
        )


def listing_lines(found: Routing) -> Iterator[str]:
    cost = f"the listing costs about {whole(found.listing_tokens)} tokens"
    injected = found.injected_tokens
    hooks = f", and hooks add about {whole(injected)}" if injected else ""
    yield f"{cost} in every conversation{hooks} (estimated from the text, not measured)"
    if dropped := found.dropped:
        more = f" and {len(dropped) - _MOST_NAMED} more" if len(dropped) > _MOST_NAMED else ""
        names = one_line(", ".join(dropped[:_MOST_NAMED]), 400) + more
        yield f"the harness dropped or cut {counted(len(dropped), 'description')}: {names}"
        yield "a miss of these is not the description's fault: list fewer skills, or shorter ones"


def routing_json(evaluation: Evaluation) -> dict[str, Any] | None:
    if (found := routing_of(evaluation.measurement)) is None:
        return None
    return {
        "skills": [skill.row() for skill in found.skills],
        "thefts": [theft.row() for theft in found.thefts],
        "listing": {
            "tokens": found.listing_tokens,
            "injected_tokens": found.injected_tokens,
            "estimated": True,
            "dropped": found.dropped,
        },
    }


def _theft_row(theft: Theft) -> list[str]:
    show = click.style(f"skill-evals show {theft.example[:8]}", dim=True) if theft.example else ""
    names = (one_line(theft.thief, 40), one_line(theft.owner, 40))
    return [*names, str(len(theft.cases)), f"{theft.trials}/{theft.owner_trials}", show]


def _share(good: int, bad: int) -> str:
    return f"{good}/{good + bad}" if good + bad else "-"


def _table(header: list[str], rows: list[list[str]], most: int, *right: int) -> list[str]:
    more = [f"and {len(rows) - most} more; --json has all"] if len(rows) > most else []
    return [*columns([header, *rows[:most]], right), *more]
