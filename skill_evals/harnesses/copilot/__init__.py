"""GitHub Copilot CLI."""

from skill_evals.harnesses.copilot.harness import CopilotCli

__all__ = ["CopilotCli"]
