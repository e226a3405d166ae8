"""Evidence about agent skills: `evaluate` a skill, or `compare` two sets of scores."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skill_evals.api import evaluate
    from skill_evals.benchmark.statistics import compare

__all__ = ["compare", "evaluate"]

# Imported on first use, so that every command does not pay for them.
_MODULES = {"evaluate": "skill_evals.api", "compare": "skill_evals.benchmark.statistics"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
