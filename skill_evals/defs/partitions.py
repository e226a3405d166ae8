"""Evaluations are a dynamic dimension, and arms a static one."""

from urllib.parse import quote, unquote

import dagster as dg

from skill_evals.records import ARMS, Arm

evaluations = dg.DynamicPartitionsDefinition(name="evaluation")
arms = dg.MultiPartitionsDefinition(
    {"evaluation": evaluations, "arm": dg.StaticPartitionsDefinition(ARMS)}
)


def evaluation_key(skill: str, target: str) -> str:
    """Quoted, since Dagster takes any dynamic key and later splits it at `|` and `,`."""
    return f"{quote(skill, safe='')} on {quote(target, safe=':/@+')}"


def read_evaluation_key(key: str) -> tuple[str, str]:
    skill, _, target = key.partition(" on ")
    return unquote(skill), unquote(target)


def arm_key(evaluation: str, arm: Arm) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"evaluation": evaluation, "arm": arm})


def read_arm_key(key: str) -> tuple[str, Arm]:
    arm, _, evaluation = key.partition("|")  # dimensions are joined in alphabetical order
    return evaluation, ARMS[ARMS.index(arm)]


def evaluation_of(key: str) -> str:
    """From the key of an arm or of an evaluation."""
    return key.rpartition("|")[2]
