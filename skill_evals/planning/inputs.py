"""Reads a plan's input files once, so that a later edit cannot be filed under its keys."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader, BytesIO
from pathlib import Path, PurePosixPath
from typing import IO, cast

import msgspec

from skill_evals.cases.frontmatter import FENCED
from skill_evals.cases.model import InputFile, Skill, Suite
from skill_evals.cases.skills import read_by_hooks
from skill_evals.documents import MAX_BYTES, parse_yaml
from skill_evals.errors import InputError
from skill_evals.harnesses.base import Harness
from skill_evals.planning.forms import Forms
from skill_evals.planning.instructions import as_installed, read_by
from skill_evals.planning.repositories import Repositories
from skill_evals.planning.whole import installed_files
from skill_evals.records import digest, encode
from skill_evals.store.store import Store
from skill_evals.store.trees import Entry, Tree
from skill_evals.trials.archives import without_secrets
from skill_evals.trials.secrets import Secrets

# One command holds the plans of hundreds of skills, each with its siblings.
MOST_HELD = 2_000_000


class Inputs:
    """Nothing is written until `save`, since planning alone writes nothing."""

    def __init__(self, secrets: Secrets, forms: Forms | None = None) -> None:
        self.secrets, self._forms = secrets, forms
        self.repositories = Repositories(secrets)
        self._blobs = Blobs(secrets)
        self._entries: dict[Path | bytes, Entry] = {}

    def as_installed(
        self, suite: Suite, siblings: Sequence[Skill] = ()
    ) -> tuple[Suite, Sequence[Skill]]:
        """Without their harmless changes."""
        return self._forms.of(suite, siblings, self.secrets) if self._forms else (suite, siblings)

    def tree(self, files: Iterable[InputFile], under: str = "") -> Tree:
        return {str(PurePosixPath(under, file.path)): self.entry(file) for file in files}

    def name(self, tree: Tree) -> str:
        return self._blobs.add(encode(tree))

    def version(self, skill: Skill) -> str:
        """The hash of the skill's own files, by which results name it."""
        return self.name(self.tree(skill.files))

    def contents(self, tree: str) -> Iterator[tuple[str, bytes]]:
        """The files, but for large ones, of a tree that `name` has named."""
        entries = msgspec.json.decode(self._blobs[tree], type=Tree) if tree else {}
        return ((path, self._blobs[e.blob]) for path, e in entries.items() if e.size <= MAX_BYTES)

    def read(self, blob: str) -> bytes:
        """Raises KeyError for one that is none of these inputs."""
        return self._blobs[blob]

    def save(self, store: Store) -> None:
        self._blobs.save(store)
        self.repositories.save(store)
        if self._forms:
            self._forms.save()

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
        heads = {path: listed_part(self._blobs[installed[path].blob]) for path in pages}
        return digest(outside, heads)

    def entry(self, file: InputFile) -> Entry:
        if file.source not in self._entries:
            self._entries[file.source] = self._blobs.add_file(file.source)
        read = self._entries[file.source]
        return Entry(read.blob, read.size, executable=file.executable)


def installation(
    inputs: Inputs, harness: Harness, skill: Skill, siblings: Iterable[Skill], hooks: str = ""
) -> tuple[Tree, Tree, str | None]:
    """What is installed with the skill and without it, and where under HOME its plugin is."""
    if skill.is_several:
        all_of_it, others, folder = installed_files(harness, skill, siblings)
        return inputs.tree([*others, *all_of_it]), inputs.tree(others), folder
    skills = f"workspace/{harness.skills_folder}"
    own, plugin_folder = f"{skills}/{skill.name}", None
    without: Tree = {}
    in_plugin: set[str] = set()
    if plugin := skill.plugin:
        beside = [file for file in plugin.files if file.path.startswith("skills/")]
        in_plugin = {file.path.split("/")[1] for file in beside}
        if harness.takes_plugins:
            plugin_folder = f"plugins/{plugin.name}"
            without = inputs.tree(plugin.files, f"home/{plugin_folder}")
            own = f"home/{plugin_folder}/{plugin.skill_path}"
        else:
            found = inputs.tree(beside)
            without = {skills + path.removeprefix("skills"): kept for path, kept in found.items()}
    for sibling in siblings:
        if sibling.name != skill.name and sibling.folder.name not in in_plugin:
            without |= inputs.tree(sibling.files, f"{skills}/{sibling.name}")
    if skill.subject == "instructions":
        files = as_installed(skill, read_by(harness).name)
        return without | inputs.tree(files, "workspace"), without, None
    # In the control a hook finds an empty file, so it neither prints the skill nor complains, and
    # still does the rest of its work. Claude Code does not offer a plugin's empty skill.
    read = [file for file in skill.files if read_by_hooks(hooks, skill.name, file.path)]
    blanks = inputs.tree((InputFile(file.path, b"", file.executable) for file in read), own)
    return without | inputs.tree(skill.files, own), without | blanks, plugin_folder


def _is_hooked(path: str, folders: Iterable[str], hooks: str) -> bool:
    inside = (folder for folder in folders if path.startswith(folder) and path.startswith("home/"))
    return any(read_by_hooks(hooks, PurePosixPath(folder).name, path) for folder in inside)


def listed_part(page: bytes) -> bytes:
    """The frontmatter, or all of it where a harness might fall back on the body."""
    if page.startswith(b"---") and (found := FENCED.match(page.decode("latin-1"))):
        try:
            fields = parse_yaml(page[slice(*found.span(1))].decode(errors="replace"), "SKILL.md")
        except InputError:
            return page
        if isinstance(fields, dict) and fields.get("description"):
            return page[: found.end()]
    return page


class Blobs:
    """By their hashes, with secrets redacted. Files past the first few megabytes are read again
    when they are wanted, and must then be as they were."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self._room = secrets, MOST_HELD
        self._held: dict[str, bytes] = {}
        self._on_disk: dict[str, Path] = {}

    def add(self, content: bytes) -> str:
        """Content that has no secret."""
        name = hashlib.sha256(content).hexdigest()
        self._held[name] = content
        return name

    def add_file(self, source: Path | bytes) -> Entry:
        with self._open(source) as file:
            size = file.seek(0, 2)
            file.seek(0)
            if isinstance(source, bytes) or size <= self._room:
                self._room -= size
                return Entry(self.add(file.read()), size)
            name = hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()
        self._on_disk[name] = source
        return Entry(name, size)

    def __getitem__(self, name: str) -> bytes:
        if name in self._held:
            return self._held[name]
        with self._open(self._on_disk[name]) as file:
            content = file.read()
        self._require(name, hashlib.sha256(content).hexdigest())
        return content

    def save(self, store: Store) -> None:
        for content in self._held.values():
            store.put_blob(content)
        for name, path in self._on_disk.items():
            if not store.has_blob(name):
                with self._open(path) as file:
                    self._require(name, store.put_blob(file))

    @contextmanager
    def _open(self, source: Path | bytes) -> Iterator[IO[bytes]]:
        try:
            file = BytesIO(source) if isinstance(source, bytes) else source.open("rb")
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from error
        with file:
            yield (
                BytesIO(without_secrets(file.read(), self._secrets))
                if self._secrets.given
                else file
            )

    def _require(self, name: str, found: str) -> None:
        if found != name:
            path = self._on_disk[name]
            raise InputError(f"{path} changed while it was being read", "run the command again")
