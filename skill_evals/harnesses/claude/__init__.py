"""Claude Code."""

from skill_evals.harnesses.claude.harness import ClaudeCode

__all__ = ["ClaudeCode"]
