"""Codex."""

from skill_evals.harnesses.codex.harness import Codex

__all__ = ["Codex"]
