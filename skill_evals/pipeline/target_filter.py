"""What --target means to the commands that look at stored results."""

from collections.abc import Sequence

from skill_evals.harnesses.base import Target
from skill_evals.harnesses.registry import open_harness


def asked_targets(given: Sequence[str]) -> list[Target]:
    """Without the harness's default model: `claude` stands for all of Claude's here."""
    names = [name.strip() for names in given for name in names.split(",") if name.strip()]
    found = ((open_harness(name).target, ":" in name) for name in names)
    return [Target(t.harness, t.model if has_model else None, t.version) for t, has_model in found]


def is_among(target: str, asked: Sequence[Target]) -> bool:
    """Asking for none is asking for all."""
    head, _, model = target.partition(":")
    name, _, version = head.partition("@")
    return not asked or any(
        name == one.harness and one.model in (None, model) and one.version in (None, version)
        for one in asked
    )
