"""Reads users' files into values, with errors that name the file and the place."""

from skill_evals.documents.files import (
    MAX_BYTES,
    MAX_TOGETHER,
    DocumentError,
    make_room,
    read_bytes,
    read_text,
    reading_together,
)
from skill_evals.documents.json_files import parse_json, read_json, read_json_lines
from skill_evals.documents.limits import check_repeated
from skill_evals.documents.shapes import convert, suggest
from skill_evals.documents.tables import read_table
from skill_evals.documents.yaml_files import parse_yaml, read_yaml

__all__ = [
    "MAX_BYTES",
    "MAX_TOGETHER",
    "DocumentError",
    "check_repeated",
    "convert",
    "make_room",
    "parse_json",
    "parse_yaml",
    "read_bytes",
    "read_json",
    "read_json_lines",
    "read_table",
    "read_text",
    "read_yaml",
    "reading_together",
    "suggest",
]
