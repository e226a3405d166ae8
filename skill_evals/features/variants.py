"""A skill with some of its files rewritten or removed."""

import codecs
import io
import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from msgspec.structs import replace

from skill_evals.cases.frontmatter import parse_page
from skill_evals.cases.model import InputFile, Skill
from skill_evals.records import Record

PAGE = "SKILL.md"
# By path in the skill: the new text, with plain newlines and no BOM, or None to remove the file.
Changes = Mapping[str, str | None]
_ENDING = re.compile(r"\r\n?|\n")


class Edit(Record, frozen=True):
    """A file as it is saved, with secrets as marks. None where there is no such file."""

    path: str
    before: bytes | None
    after: bytes | None


def text_of(content: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "surrogateescape").read()


def edits_of(files: Mapping[str, bytes], changes: Changes) -> tuple[Edit, ...]:
    edits = (
        Edit(path, files.get(path), None if text is None else _saved(text, files.get(path, b"")))
        for path, text in sorted(changes.items())
    )
    return tuple(edit for edit in edits if edit.before != edit.after)


def edited(skill: Skill, edits: Sequence[Edit]) -> Skill:
    """It keeps its name, and so its place in a plugin."""
    files = {file.path: file for file in skill.files}
    for edit in edits:
        if edit.after is None:
            del files[edit.path]
        else:
            old = files.get(edit.path)
            files[edit.path] = InputFile(edit.path, edit.after, bool(old and old.executable))
    if skill.subject == "instructions":
        return replace(skill, files=tuple(files.values()))
    page = parse_page(text_of(files[PAGE].read()), skill.folder / PAGE)
    description = page.fields.get("description")
    return replace(
        skill,
        description=description.strip() if isinstance(description, str) else "",
        frontmatter=page.fields,
        frontmatter_text=page.frontmatter,
        files=tuple(files.values()),
    )


def _saved(text: str, original: bytes) -> bytes:
    """With the original's BOM. A line that stays keeps its ending, and a new one gets the first."""
    bom = codecs.BOM_UTF8 if original.startswith(codecs.BOM_UTF8) else b""
    written = original.decode("utf-8-sig", "surrogateescape")
    first = _ENDING.search(written)
    plain = io.StringIO(text, newline=None).readlines()
    lines = [line.replace("\n", first[0] if first else "\n") for line in plain]
    if len(set(_ENDING.findall(written))) > 1:
        old = io.StringIO(written, newline="").readlines()
        matcher = SequenceMatcher(None, [_ENDING.sub("\n", line) for line in old], plain)
        for was, now, count in matcher.get_matching_blocks():
            lines[now : now + count] = old[was : was + count]
    return bom + "".join(lines).encode("utf-8", "surrogateescape")
