"""Turns a written check into its check type."""

import json
from difflib import get_close_matches
from functools import cache

import msgspec

from skill_evals.cases.model import Check
from skill_evals.documents import convert
from skill_evals.errors import InputError
from skill_evals.grading.base import CheckType
from skill_evals.plugins import plugin_classes

_fields = cache(msgspec.structs.fields)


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
    # `no_leaks: true` asks for the check as it is; `verify: true` names a command.
    bare = check.params is None or (
        check.params is True
        and kind.short_form != "command"
        and not any(field.required for field in _fields(kind))
    )
    params = {} if bare else check.params
    if kind.short_form and not isinstance(params, dict):
        params = {kind.short_form: params}
    if isinstance(params, dict) and any(isinstance(v, int | float) for v in params.values()):
        # YAML makes a number of text such as 42.
        texts = {field.encode_name for field in _fields(kind) if field.type is str}
        params = {
            key: json.dumps(value) if key in texts and isinstance(value, int | float) else value
            for key, value in params.items()
        }
    return convert(params, kind, f'check "{check.kind}"')
