"""The `api` loop on a model run on this computer."""

from skill_evals.harnesses.local.harness import LocalHarness

__all__ = ["LocalHarness"]
