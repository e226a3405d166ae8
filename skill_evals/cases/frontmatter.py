"""Splits a Markdown file into its YAML frontmatter and its body."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from skill_evals.documents import DocumentError, parse_yaml, read_text
from skill_evals.patterns import lazy
from skill_evals.records import Record

FENCED = lazy(r"(?ms)\s*?^---[ \t]*\r?\n(.*?)^---[ \t]*(?:\r?\n|\Z)")
_PLAIN_VALUE = lazy(r"^([\w-]+):[ \t]+([^\s\"'|>].*(?:\n[ \t]+\S.*)*)", re.MULTILINE)


class Page(Record, frozen=True):
    """`fault` says why the frontmatter is not valid YAML; `fields` is then what could be saved."""

    fields: dict[str, Any]
    frontmatter: str
    body: str
    fault: str = ""


def read_page(path: Path) -> Page:
    return parse_page(read_text(path), path)


@lru_cache(maxsize=1024)
def parse_page(text: str, path: Path) -> Page:
    """A SKILL.md is read for its name and again for its skill, so the result is shared."""
    fenced = FENCED.match(text)
    if not fenced:
        unclosed = text.lstrip().startswith("---")
        return Page({}, "", text, "the frontmatter has no closing ---" if unclosed else "")
    frontmatter, fault = fenced[1], ""
    try:
        fields = parse_yaml(frontmatter, path, text.count("\n", 0, fenced.start(1)) + 1)
    except DocumentError as error:
        fields, fault = _with_values_quoted(frontmatter), error.cause
    if not isinstance(fields, dict | None):
        fields, fault = {}, fault or "the frontmatter is not a list of `key: value` lines"
    named = {str(key): value for key, value in (fields or {}).items()}
    return Page(named, frontmatter, text[fenced.end() :], fault)


def _with_values_quoted(frontmatter: str) -> Any:
    """Harnesses forgive an unquoted colon in a value, so the skill still has a description."""

    def quote(line: re.Match[str]) -> str:
        if line[2].strip() in ("true", "false"):
            return line[0]
        return f"{line[1]}: {json.dumps(' '.join(line[2].split()), ensure_ascii=False)}"

    try:
        return parse_yaml(_PLAIN_VALUE.sub(quote, frontmatter), "")
    except DocumentError:
        return {}
