"""opencode."""

from skill_evals.harnesses.opencode.harness import Opencode

__all__ = ["Opencode"]
