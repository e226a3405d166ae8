"""Our own small agent loop, on the Anthropic SDK."""

from skill_evals.harnesses.api.harness import ApiHarness

__all__ = ["ApiHarness"]
