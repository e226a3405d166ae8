"""Writes cases as EVAL.yaml, and adds to one without touching what is there."""

import re
import shutil
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from skill_evals.cases.each import MAX_CASES
from skill_evals.cases.formats.eval_yaml import EvalDocument
from skill_evals.documents import MAX_BYTES, parse_yaml, read_bytes, read_yaml
from skill_evals.errors import InputError
from skill_evals.records import Record

NAME = "EVAL.yaml"


class NewCase(Record, frozen=True):
    """`keys` are those of docs/formats.md. Every new case is written as a draft."""

    name: str
    keys: dict[str, Any]

    @property
    def row(self) -> dict[str, Any]:
        given = {key: value for key, value in self.keys.items() if value not in ([], "", None)}
        return {"name": self.name, **given, "draft": True}

    @property
    def is_task(self) -> bool:
        return "expectations" in self.keys


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        # Only quotes keep trailing blank lines, and YAML's other line breaks, whatever follows.
        if re.search(r"[\x85\u2028\u2029]|(\A|\n)\n\Z", value):
            style = '"'
        elif "\n" in value:
            style = "|"
        return super().represent_scalar(tag, value, style)


def slug(text: str, words: int = 4) -> str:
    return "-".join(re.findall(r"[^\W_]+", text.lower())[:words])[:40].rstrip("-") or "case"


def as_items(cases: Sequence[NewCase], indent: int = 2) -> str:
    items = (
        yaml.dump([case.row], Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=90)
        for case in cases
    )
    return textwrap.indent("\n".join(items), " " * indent)


def create(path: Path, comment: str, cases: Sequence[NewCase]) -> None:
    heading = textwrap.indent(textwrap.fill(comment, 96), "# ")
    text = f"{heading}\ncases:\n{as_items(cases)}"
    _require_readable(path, text, len(cases))
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def can_append(path: Path) -> bool:
    trial = NewCase("case", {"prompt": "Hello"})
    try:
        _appended(path, [trial])
    except InputError:
        return False
    return True


def append(path: Path, cases: Sequence[NewCase]) -> None:
    """By inserting text, so that every comment and choice of layout stays as it is."""
    _replace(path, _appended(path, cases))


def _appended(path: Path, cases: Sequence[NewCase]) -> bytes:
    before = _rows(read_yaml(path))
    text = read_bytes(path).decode()
    body = text.removeprefix("\ufeff")
    added = _with_cases(body, cases) if before is not None else None
    wanted = [*(before or ()), *(case.row for case in cases)]
    if added is None or _rows(parse_yaml(added, path)) != wanted:
        raise InputError(
            f"{path}: cannot add to it, as it does not hold a list of cases written with dashes",
            "--dry-run prints the cases for you to paste",
        )
    _require_readable(path, added, len(wanted))
    return (text.removesuffix(body) + added).encode()


def _require_readable(path: Path, text: str, cases: int) -> None:
    if cases > MAX_CASES or len(text.encode()) >= MAX_BYTES:
        limit = f"{MAX_CASES:,} cases or {MAX_BYTES // 10**6} MB"
        raise InputError(f"{path} would pass the limit of {limit}", "import fewer transcripts")


def _rows(document: object) -> list[Any] | None:
    if isinstance(document, dict) and set(document) <= set(EvalDocument.__struct_fields__):
        document = document.get("cases")
    return document if isinstance(document, list) else [] if document is None else None


def _with_cases(text: str, cases: Sequence[NewCase]) -> str | None:
    newline = "\r\n" if "\r\n" in text else "\n"

    def inserted(start: int, end: int, addition: str) -> str:
        return text[:start] + addition.replace("\n", newline) + text[end:]

    node = yaml.compose(text, yaml.SafeLoader)
    if isinstance(node, yaml.MappingNode):
        if node.flow_style:
            return None
        node = next((value for key, value in node.value if key.value == "cases"), None)
    if node is None:
        return inserted(len(text), len(text), f"\ncases:\n{as_items(cases)}")
    if not isinstance(node, yaml.SequenceNode) or not node.value:
        return inserted(node.start_mark.index, node.end_mark.index, f"\n{as_items(cases)}")
    if node.flow_style:
        return None
    lines = text[: node.end_mark.index].splitlines(keepends=True)
    # Comments above a key that follows belong to that key.
    while node.end_mark.index < len(text) and (lines[-1][0] == "#" or not lines[-1].strip()):
        lines.pop()
    end = len("".join(lines))
    gap = "\n" if lines[-1].endswith("\n") else "\n\n"
    return inserted(end, end, gap + as_items(cases, node.start_mark.column))


def _replace(path: Path, content: bytes) -> None:
    """All at once, so that a full disk cannot cost the user their file."""
    real = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=real.parent, prefix=".") as folder:
            new = Path(folder, real.name)
            new.write_bytes(content)
            shutil.copymode(real, new)
            new.replace(real)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
