"""Moved to notes.py."""

from skill_evals.reports.notes import loss_words as loss_words
from skill_evals.reports.notes import missing_lines as missing_lines
