"""Gemini CLI."""

from skill_evals.harnesses.gemini.harness import GeminiCli

__all__ = ["GeminiCli"]
