"""pi."""

from skill_evals.harnesses.pi.harness import Pi

__all__ = ["Pi"]
