"""What --target means to the commands that look at stored results."""

from collections.abc import Sequence

from skill_evals.harnesses.base import Target
from skill_evals.harnesses.registry import harness_name, open_harness, read_target


def asked_targets(given: Sequence[str]) -> list[Target]:
    """Without the harness's default model: `claude` stands for all of Claude's here."""
    names = [name for names in given for name in names.split(",") if name.strip()]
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
