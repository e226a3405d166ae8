"""Moved to terminal.py."""

from skill_evals.reports.terminal import case_lines as case_lines
