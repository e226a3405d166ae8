"""Finds the harness for a target."""

import inspect
import re
from contextlib import suppress
from functools import cache

from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.base import Harness, Target
from skill_evals.plugins import plugin_classes

_EFFORT = re.compile(r"\+([A-Za-z]+)$")


@cache
def harness_types(only: str | None = None) -> dict[str, type[Harness]]:
    found = plugin_classes("skill_evals.harnesses", Harness, only)
    return {kind.name: kind for kind in found if not inspect.isabstract(kind)}


def open_harness(target: str) -> Harness:
    effort = _EFFORT.search(target.strip())
    head, _, model = _EFFORT.sub("", target.strip()).partition(":")
    name, _, version = head.partition("@")
    # A harness is usually in a module of its own name, which saves importing the others.
    kind = harness_types(name.lower()).get(name.lower()) or harness_types().get(name.lower())
    if kind is None:
        raise InputError(
            f'target "{target}": no harness is called "{name}"',
            f"write harness[:model], with one of {', '.join(sorted(harness_types()))}",
        )
    level = effort[1].lower() if effort else None
    if level and level not in kind.efforts:
        raise InputError(
            f'target "{target}": {kind.name} has no reasoning effort "{level}"',
            f"use {', '.join(kind.efforts)}" if kind.efforts else f"leave out +{level}",
        )
    return kind(Target(kind.name, model or kind.default_model, version or None, level))


def default_harness() -> Harness:
    """The first harness that is installed and logged in."""
    candidates = [kind for kind in harness_types().values() if kind.preference is not None]
    for kind in sorted(candidates, key=lambda kind: kind.preference or 0):
        with suppress(SetupError):
            harness = open_harness(kind.name)
            harness.login()
            harness.identity()
            return harness
    raise SetupError(
        "no harness is installed and logged in",
        "`skill-evals doctor` shows what each one lacks; `--target local` needs no login",
    )
