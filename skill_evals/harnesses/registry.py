"""Reads a target, and finds its harness."""

import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.base import Harness, Target
from skill_evals.plugins import plugin_classes

FORM = "harness[:model][+effort]"
_USUAL_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra")


@cache
def harness_types(only: str | None = None) -> dict[str, type[Harness]]:
    found = plugin_classes("skill_evals.harnesses", Harness, only)
    return {kind.name: kind for kind in found if not inspect.isabstract(kind)}


def open_harness(target: str) -> Harness:
    kind, written = _harness_type(target), read_target(target)
    return kind(replace(written, model=written.model or kind.default_model))


def read_target(target: str) -> Target:
    """As it is written, without the harness's default model."""
    kind = _harness_type(target)
    rest, plus, word = target.strip().rpartition("+")
    effort, model = word.lower(), target.strip().partition(":")[2]
    if not (plus and effort in kind.efforts):
        # A model's name or path may have a plus sign of its own.
        if plus and (not model or (effort in _USUAL_EFFORTS and not Path(model).is_file())):
            raise InputError(
                f'target "{target}": {kind.name} has no reasoning effort "{word}"',
                f"use {', '.join(kind.efforts)}" if kind.efforts else f"leave out +{word}",
            )
        rest, effort = target.strip(), ""
    head, _, model = rest.partition(":")
    if "+" in head:
        raise InputError(f'target "{target}": a target has one effort, at its end', f"write {FORM}")
    return Target(kind.name, model or None, head.partition("@")[2] or None, effort or None)


def small_model(harness: Harness) -> Target:
    """The default judge and user: on the same login, so that no transcript goes anywhere else.
    One serves all efforts."""
    target = harness.target
    return Target(harness.name, harness.judge_model or target.model, target.version)


def harness_name(target: str) -> str:
    return re.split("[@:+]", target.strip(), maxsplit=1)[0]


def _harness_type(target: str) -> type[Harness]:
    name = harness_name(target)
    # A harness is usually in a module of its own name, which saves importing the others.
    kind = harness_types(name.lower()).get(name.lower()) or harness_types().get(name.lower())
    if kind is None:
        raise InputError(
            f'target "{target}": no harness is called "{name}"',
            f"write {FORM}, with one of {', '.join(sorted(harness_types()))}",
        )
    return kind


def default_harness() -> Harness:
    """The first harness that is installed and logged in."""
    candidates = [kind for kind in harness_types().values() if kind.preference is not None]
    lacking_login: list[SetupError] = []
    for kind in sorted(candidates, key=lambda kind: kind.preference or 0):
        with suppress(SetupError):
            harness = open_harness(kind.name)
            harness.identity()
            try:
                harness.login()
            except SetupError as error:
                lacking_login.append(error)
            else:
                return harness
    message = "no harness is installed and logged in"
    hint = "`skill-evals doctor` shows what each one lacks; `--target local` needs no login"
    for first in lacking_login[:1]:
        message, hint = f"{message}: {first.message}", "; ".join(filter(None, (first.hint, hint)))
    raise SetupError(message, hint)


def split_targets(given: Sequence[str]) -> list[str]:
    return [name for names in given for name in names.split(",") if name.strip()]


def asked_targets(given: Sequence[str]) -> list[Target]:
    """Without the harness's default model: `claude` stands for all of Claude's here."""
    names = split_targets(given)
    # A harness spells a model's short name out.
    return [open_harness(n).target if read_target(n).model else read_target(n) for n in names]


def is_among(target: str, asked: Sequence[Target]) -> bool:
    """Asking for none is asking for all, and so is leaving out a version, model or effort."""
    return not asked or any(_matches(target, one) for one in asked)


def _matches(target: str, asked: Target) -> bool:
    if harness_name(target) != asked.harness:  # its harness may no longer be installed
        return False
    found = read_target(target)
    parts = ("version", "model", "effort")
    return all(getattr(asked, part) in (None, getattr(found, part)) for part in parts)
