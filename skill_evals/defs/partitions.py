"""Each evaluation, a skill on a target, is one dynamic partition."""

from urllib.parse import quote, unquote

import dagster as dg

from skill_evals.errors import InputError

NAME = "evaluation"
# Dagster's tag on a run.
PARTITION = "dagster/partition"

evaluations = dg.DynamicPartitionsDefinition(name=NAME)


def evaluation_key(skill: str, target: str) -> str:
    """Quoted, since Dagster takes any dynamic key and later splits it at `|` and `,`."""
    return f"{quote(skill, safe='+')} on {quote(target, safe=':/@+')}"


def read_evaluation_key(key: str) -> tuple[str, str]:
    if "|" in key:
        arm, _, evaluation = key.partition("|")
        raise InputError(
            f'"{key}" is not a partition', f'use "{evaluation}", and `arm: {arm}` in the launchpad'
        )
    skill, _, target = key.partition(" on ")
    return unquote(skill), unquote(target)
