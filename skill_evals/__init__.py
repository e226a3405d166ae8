"""Evidence about agent skills: `evaluate`, `diagnose`, `compare` scores, and read `frames`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skill_evals.api import diagnose, evaluate
    from skill_evals.reports.exports.tables import frames
    from skill_evals.verdicts.statistics import compare

__all__ = ["compare", "diagnose", "evaluate", "frames"]

# Imported on first use, so that every command does not pay for them.
_MODULES = {
    "compare": "skill_evals.verdicts.statistics",
    "diagnose": "skill_evals.api",
    "evaluate": "skill_evals.api",
    "frames": "skill_evals.reports.exports.tables",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
