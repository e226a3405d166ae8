"""The skill as it was measured: its page, its references, and what they cost in context."""

import re
from contextlib import suppress
from pathlib import PurePosixPath

from skill_evals.cases.frontmatter import FENCED
from skill_evals.planning.plan import load_plan
from skill_evals.records import Record
from skill_evals.shortening import tokens_in
from skill_evals.store.store import LostBlobError, Store
from skill_evals.store.trees import Tree, get_tree
from skill_evals.verdicts.measurement import Measurement

_READ_AS_TEXT = (".md", ".txt", ".rst", ".csv", ".tsv", ".json", ".yaml", ".yml")


class SkillText(Record, frozen=True):
    """`references` has the size of each file that an agent is meant to read."""

    frontmatter: str
    body: str
    references: dict[str, int]


class ContextCost(Record, frozen=True):
    """Estimated tokens: in every conversation, once the skill loads, and if all is read."""

    listing: int
    body: int
    references: int


def skill_text(store: Store, measurement: Measurement, member: str = "") -> SkillText | None:
    """None where the store no longer has it. A plugin or folder has only its members'."""
    with suppress(LostBlobError):
        if measurement.subject == "instructions":
            return _instructions(store, measurement)
        files = _files(store, measurement, member) if member or not measurement.members else {}
        if "SKILL.md" in files:
            page = store.read_blob(files["SKILL.md"].blob).decode("utf-8-sig", errors="replace")
            head = FENCED.match(page)
            sizes = {path: file.size for path, file in files.items() if is_reference(path, page)}
            return SkillText(
                head[1].removesuffix("\n") if head else "", page[head.end() if head else 0 :], sizes
            )
    return None


def _instructions(store: Store, measurement: Measurement) -> SkillText:
    """With its imports, as one body."""
    files = sorted(get_tree(store, measurement.version).items())
    texts = (store.read_blob(file.blob).decode("utf-8-sig", "replace") for _, file in files)
    return SkillText("", "\n\n".join(texts), {})


def context_cost(text: SkillText) -> ContextCost:
    listed = re.findall(r"(?m)^(?:name|description|when_to_use):(.*(?:\n\s.*)*)", text.frontmatter)
    sizes = len("".join(listed).encode()), len(text.body.encode()), sum(text.references.values())
    return ContextCost(*map(tokens_in, sizes))


def _files(store: Store, measurement: Measurement, member: str) -> Tree:
    """The skill's own files, among all that was installed."""
    plan = load_plan(store, measurement.plan)
    if plan is None or not plan.cases:
        return {}
    case = next((case for case in plan.cases if case.member == member), plan.cases[0])
    installed = get_tree(store, case.arms["with_skill"].spec.installed)
    folders = [path.parent for path in map(PurePosixPath, installed) if path.name == "SKILL.md"]
    folders.sort(key=lambda folder: len(folder.parts))
    names = (member,) if member else (measurement.skill, PurePosixPath(measurement.path).name)
    own = next((f"{f}/" for name in names for f in folders if f.name == name), None)
    if own is None:
        return {}
    return {
        path.removeprefix(own): file for path, file in installed.items() if path.startswith(own)
    }


def is_reference(path: str, page: str) -> bool:
    pointed_to = path.startswith(("references/", "reference/")) or path in page
    return path != "SKILL.md" and pointed_to and path.lower().endswith(_READ_AS_TEXT)
