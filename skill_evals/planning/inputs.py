"""Reads a plan's input files once, so that a later edit cannot be filed under its keys."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import msgspec

from skill_evals.cases.model import InputFile, Skill
from skill_evals.cases.plugins import read_by_hooks
from skill_evals.documents import MAX_BYTES, parse_yaml
from skill_evals.errors import InputError
from skill_evals.harnesses.base import Harness
from skill_evals.planning.blobs import Blobs
from skill_evals.records import digest, encode
from skill_evals.store.store import Store
from skill_evals.store.trees import Entry, Tree
from skill_evals.trials.secrets import Secrets

_FRONTMATTER = re.compile(rb"(?s)\A---[ \t]*\r?\n(.*?)\r?\n---[ \t]*(?:\r?\n|\Z)")


class Snapshot:
    """Nothing is written until `save`, since planning alone writes nothing."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self._blobs = Blobs(secrets)
        self._entries: dict[Path | bytes, Entry] = {}

    def tree(self, files: Iterable[InputFile], under: str = "") -> Tree:
        return {str(PurePosixPath(under, file.path)): self._entry(file) for file in files}

    def name(self, tree: Tree) -> str:
        return self._blobs.add(encode(tree))

    def contents(self, tree: str) -> Iterator[tuple[str, bytes]]:
        """The files, but for large ones, of a tree that `name` has named."""
        entries = msgspec.json.decode(self._blobs[tree], type=Tree) if tree else {}
        return ((path, self._blobs[e.blob]) for path, e in entries.items() if e.size <= MAX_BYTES)

    def save(self, store: Store) -> None:
        self._blobs.save(store)

    def as_listed(self, installed: Tree, hooks: str = "") -> str:
        """A hash of all that a trigger sees: what skills are listed by, and what hooks read."""
        pages = [path for path in installed if path.endswith("/SKILL.md")]
        folders = tuple(path.removesuffix("SKILL.md") for path in pages)
        outside = {
            path: entry
            for path, entry in installed.items()
            if not path.startswith(folders)
            or path.endswith("/agents/openai.yaml")
            or (hooks and _is_hooked(path, folders, hooks))
        }
        heads = {path: _listed_part(self._blobs[installed[path].blob]) for path in pages}
        return digest(outside, heads)

    def _entry(self, file: InputFile) -> Entry:
        if file.source not in self._entries:
            self._entries[file.source] = self._blobs.add_file(file.source)
        read = self._entries[file.source]
        return Entry(read.blob, read.size, executable=file.executable)


def installation(
    snapshot: Snapshot, harness: Harness, skill: Skill, siblings: Iterable[Skill], hooks: str = ""
) -> tuple[Tree, Tree, str | None]:
    """What is installed with the skill and without it, and where under HOME its plugin is."""
    skills = f"workspace/{harness.skills_folder}"
    own, plugin_folder = f"{skills}/{skill.name}", None
    without: Tree = {}
    in_plugin: set[str] = set()
    if plugin := skill.plugin:
        beside = [file for file in plugin.files if file.path.startswith("skills/")]
        in_plugin = {file.path.split("/")[1] for file in beside}
        if harness.takes_plugins:
            plugin_folder = f"plugins/{plugin.name}"
            without = snapshot.tree(plugin.files, f"home/{plugin_folder}")
            own = f"home/{plugin_folder}/{plugin.skill_path}"
        else:
            found = snapshot.tree(beside)
            without = {skills + path.removeprefix("skills"): kept for path, kept in found.items()}
    for sibling in siblings:
        if sibling.name != skill.name and sibling.folder.name not in in_plugin:
            without |= snapshot.tree(sibling.files, f"{skills}/{sibling.name}")
    # In the control a hook finds an empty file, so it neither prints the skill nor complains, and
    # still does the rest of its work. Claude Code does not offer a plugin's empty skill.
    read = [file for file in skill.files if read_by_hooks(hooks, skill.name, file.path)]
    blanks = snapshot.tree((InputFile(file.path, b"", file.executable) for file in read), own)
    return without | snapshot.tree(skill.files, own), without | blanks, plugin_folder


def _is_hooked(path: str, folders: Iterable[str], hooks: str) -> bool:
    inside = (folder for folder in folders if path.startswith(folder) and path.startswith("home/"))
    return any(read_by_hooks(hooks, PurePosixPath(folder).name, path) for folder in inside)


def _listed_part(page: bytes) -> bytes:
    """The frontmatter, or all of it where a harness might fall back on the body."""
    if found := _FRONTMATTER.match(page):
        try:
            fields = parse_yaml(found[1].decode(errors="replace"), "SKILL.md")
        except InputError:
            return page
        if isinstance(fields, dict) and fields.get("description"):
            return found[0]
    return page
