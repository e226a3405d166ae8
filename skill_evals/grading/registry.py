"""Turns a written check into its check type."""

from difflib import get_close_matches
from functools import cache

from skill_evals.cases.model import Check
from skill_evals.documents import convert
from skill_evals.errors import InputError
from skill_evals.grading.base import CheckType
from skill_evals.plugins import plugin_classes


@cache
def check_types() -> dict[str, type[CheckType]]:
    found = plugin_classes("skill_evals.checks", CheckType)
    return {kind.kind: kind for kind in found if "kind" in vars(kind)}


def build_check(check: Check) -> CheckType:
    kind = check_types().get(check.kind)
    if kind is None:
        near = get_close_matches(check.kind, check_types(), n=1)
        raise InputError(
            f'no check is called "{check.kind}"',
            f'did you mean "{near[0]}"?' if near else f"use {', '.join(sorted(check_types()))}",
        )
    params = {} if check.params is None else check.params
    if kind.short_form and not isinstance(params, dict):
        params = {kind.short_form: params}
    return convert(params, kind, f'check "{check.kind}"')
