"""Chooses the form in which each file is installed, so that a harmless change is no change.

Git's CRLF is undone, a file that is no program loses its executable bit, and a manifest keeps the
version number that it was first measured with. Keys are made from the outcome, so what is installed
is still what is keyed. A form that trials were paid for stays, as do all those up to 0.4.0.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from skill_evals.cases.folders import is_file, real
from skill_evals.cases.frontmatter import FENCED
from skill_evals.cases.model import Case, Check, CheckFile, InputFile, Skill, Suite
from skill_evals.cases.skills import skill_file
from skill_evals.documents import MAX_BYTES
from skill_evals.patterns import lazy
from skill_evals.planning.line_endings import Checkouts, head_of
from skill_evals.planning.plan import Plan, load_plan
from skill_evals.records import Record, digest
from skill_evals.store.store import LostBlobError, Store
from skill_evals.store.trees import Entry, get_tree
from skill_evals.trials.archives import without_secrets
from skill_evals.trials.opening import is_prose
from skill_evals.trials.secrets import Secrets
from skill_evals.verdicts import history

# Scripts, ELF, Windows and Mach-O.
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
# A shell runs these, and a file with no suffix, even where they do not start with #!.
_SHELL_SCRIPTS = (".sh", ".bash", ".zsh", ".ksh", ".cmd", ".command")
_DOCUMENT = lazy(r"(?i)licen[cs]e|notice|readme|copying|authors|(make|docker)file")
_MANIFEST_NAMES = (
    "plugin.json",
    "marketplace.json",
    "gemini-extension.json",
    "manifest.json",
    "package.json",
    "package-lock.json",
    "pyproject.toml",
)
# Deeper down, such a file is a template or an example.
_MANIFEST_FOLDER = lazy(r"(skills/[^/]+/)?(\.[^/]+/(plugins?/)?)?")
_TOML_VERSION = lazy(
    r"""(?ms)^(\[(?:project|tool\.poetry)\](?:(?!^\[).)*?^version *= *)["']([^"'\n]+)["']"""
)
# Anything else may be a format's number, or a slip for which a harness turns the manifest down.
_RELEASE = lazy(r"v?\d+(\.\d+)+[\w.+-]*")


class Measured(Record, frozen=True):
    # Files that are installed as they are, by `_mark`.
    files: frozenset[str] = frozenset()
    # Each manifest's text, by the hash of all of it but its version.
    manifests: dict[str, str] = {}


class Forms:
    """Of one skill, for one command. Nothing is written until `save`."""

    def __init__(self, store: Store, skill: str, checkouts: Checkouts | None = None) -> None:
        self._store, self._subject, self._checkouts = store, skill, checkouts or Checkouts()
        self._name = f"forms/{digest(skill)}"
        self._files: set[str] = set()
        self._manifests: dict[str, str] = {}
        self._is_unsaved = False

    def of(
        self, suite: Suite, siblings: Sequence[Skill], secrets: Secrets
    ) -> tuple[Suite, Sequence[Skill]]:
        own, *others = (self._skill(one, suite, secrets) for one in (suite.skill, *siblings))
        cases = tuple(self._case(case, suite, secrets) for case in suite.cases)
        return replace(suite, skill=own, cases=cases), others

    def save(self) -> None:
        if self._is_unsaved:
            with self._store.lock(digest(self._name)):
                known = self._store.get(self._name, Measured) or self._measured
                both = Measured(known.files | self._files, self._manifests | known.manifests)
                self._store.put(self._name, both)
            self._is_unsaved = False

    def _skill(self, skill: Skill, suite: Suite, secrets: Secrets) -> Skill:
        def chosen(files: tuple[InputFile, ...], folder: Path | None) -> tuple[InputFile, ...]:
            plain = ((self._file(file, folder, secrets), file.executable) for file in files)
            return tuple(self._manifest(*file, skill, suite, secrets) for file in plain)

        plugin = skill.plugin
        if plugin:
            above = [skill.folder, *skill.folder.parents]
            home = above[min(len(PurePosixPath(plugin.skill_path).parts), len(above) - 1)]
            plugin = replace(plugin, files=chosen(plugin.files, home))
        members = tuple(self._skill(member, suite, secrets) for member in skill.members)
        files = chosen(skill.files, skill.folder)
        return replace(skill, files=files, plugin=plugin, members=members)

    def _case(self, case: Case, suite: Suite, secrets: Secrets) -> Case:
        # A fixture's modes may be what the task is about, unless even the eval file is executable.
        keep_mode = not (is_file(case.source) and case.source.stat().st_mode & 0o100)

        def chosen(files: tuple[InputFile, ...]) -> tuple[InputFile, ...]:
            return tuple(self._file(file, None, secrets, keep_mode=keep_mode) for file in files)

        def with_files(check: Check) -> Check:
            files = []
            for own in check.files:
                above = (suite.skill.folder, *suite.skill.folder.parents)
                folder = next((one for one in above if is_file(one / own.path)), None)
                given = InputFile(own.path, own.content, own.executable)
                file = self._file(given, folder, secrets, keep_mode=keep_mode)
                files.append(CheckFile(file.path, file.read(), file.executable))
            return replace(check, files=tuple(files))

        return replace(
            case,
            files=chosen(case.files),
            service_files=chosen(case.service_files),
            checks=tuple(with_files(check) if check.files else check for check in case.checks),
        )

    def _file(
        self, file: InputFile, folder: Path | None, secrets: Secrets, *, keep_mode: bool = False
    ) -> InputFile:
        """`folder` is where it was read from, if it has been read already."""
        is_stray = file.executable and not (keep_mode or _is_program(file))
        is_untracked = False
        place = _place(file, folder) if file.executable and not is_stray else None
        if place and self._checkouts.hides_modes(place):
            bit = self._checkouts.committed_bit(place)
            is_stray, is_untracked = bit is False, bit is None
        has_crlf = self._checkouts.may_have_crlf(file.source)
        if not (is_stray or is_untracked or has_crlf):
            return file
        content = _content(file.source)
        if content is None:
            return self._large(file, is_stray=is_stray)
        contents = [content]
        if has_crlf and b"\r\n" in content and (place := _place(file, folder)):
            if not self._checkouts.converted(place):  # once it is committed, it may be
                self._note(_mark(_hash(content, secrets), file.executable and not is_stray))
            elif not self._knows(_frontmatter_mark(file.path, content)):
                contents.append(content.replace(b"\r\n", b"\n"))
        modes = [file.executable, False] if is_stray else [file.executable]
        forms = list(product(contents, modes))
        known = (one for one in forms[:-1] if self._knows(_mark(_hash(one[0], secrets), one[1])))
        chosen, executable = next(known, forms[-1])
        if is_untracked:  # git will commit it without its bit
            self._note(_mark(_hash(chosen, secrets), executable))
        return InputFile(file.path, file.source if chosen is content else chosen, executable)

    def _large(self, file: InputFile, *, is_stray: bool) -> InputFile:
        """It is not held in memory, so it keeps its line endings."""
        if is_stray and isinstance(file.source, Path):
            with suppress(OSError), file.source.open("rb") as content:
                blob = hashlib.file_digest(content, "sha256").hexdigest()
                return replace(file, executable=self._knows(_mark(blob, executable=True)))
        return file

    def _manifest(
        self, file: InputFile, had_bit: bool, skill: Skill, suite: Suite, secrets: Secrets
    ) -> InputFile:
        if not file.path.endswith(_MANIFEST_NAMES):
            return file
        folder, name = file.path[: file.path.rfind("/") + 1], file.path.rpartition("/")[2]
        content = _content(file.source) if _MANIFEST_FOLDER.fullmatch(folder) else None
        stored = _as_stored(content or b"", secrets)
        rest, versions = _without_version(name, stored)
        if not versions or self._knows(_mark(hashlib.sha256(stored).hexdigest(), file.executable)):
            return file
        first = self._measured.manifests.get(rest) or self._manifests.get(rest)
        if first is None:
            self._manifests[rest], self._is_unsaved = stored.decode(), True
        if first is None or first.encode() == stored or _is_repeated_in(skill, versions):
            return file
        if _asks_about(suite, versions + _without_version(name, first.encode())[1]):
            return file
        with_bit = _mark(hashlib.sha256(first.encode()).hexdigest(), executable=True)
        return InputFile(file.path, first.encode(), had_bit and self._knows(with_bit))

    def _knows(self, mark: str) -> bool:
        return mark in self._measured.files

    def _note(self, mark: str) -> None:
        if not self._knows(mark):
            self._files.add(mark)
            self._is_unsaved = True

    @cached_property
    def _measured(self) -> Measured:
        if found := self._store.get(self._name, Measured):
            return found
        self._is_unsaved = True
        files: set[str] = set()
        manifests: dict[str, str] = {}
        for path, entry in _entries(self._store, self._subject):
            files.add(_mark(entry.blob, entry.executable))
            if path.endswith((*_MANIFEST_NAMES, "SKILL.md")) and entry.size <= MAX_BYTES:
                with suppress(LostBlobError):
                    content = self._store.read_blob(entry.blob)
                    files.update(filter(None, [_frontmatter_mark(path, content)]))
                    rest, versions = _without_version(path.rpartition("/")[2], content)
                    manifests |= {rest: content.decode()} if versions else {}
        return Measured(frozenset(files), manifests)


def _entries(store: Store, skill: str) -> Iterator[tuple[str, Entry]]:
    """All that the skill's results were made from, the latest result's last."""
    results = sorted(history.history(store, skill), key=lambda result: result.at)
    plans = (load_plan(store, result.evaluation.measurement.plan) for result in results)
    newest_first = [tree for plan in filter(None, plans) for tree in _trees(plan)][::-1]
    found: dict[tuple[str, Entry], None] = {}
    for tree in dict.fromkeys(filter(None, newest_first)):
        with suppress(LostBlobError):
            found |= dict.fromkeys(get_tree(store, tree).items())
    return reversed(found)


def _trees(plan: Plan) -> Iterator[str]:
    yield plan.version
    for case in plan.cases:
        yield from (check.files for check in case.checks)
        for spec in (arm.spec for arm in case.arms.values()):
            yield from (spec.installed, spec.stage.fixtures, spec.stage.service_files)


def _mark(blob: str, executable: bool) -> str:
    return blob[:20] + "x" * executable


def _frontmatter_mark(path: str, content: bytes) -> str:
    """A trigger's key holds this much of a page, so an edit to the body must leave its form."""
    found = FENCED.match(content.decode("latin-1")) if path.endswith("SKILL.md") else None
    return f"head {digest(found[0])[:20]}" if found else ""


def _as_stored(content: bytes, secrets: Secrets) -> bytes:
    return without_secrets(content, secrets) if secrets.given else content


def _hash(content: bytes, secrets: Secrets) -> str:
    return hashlib.sha256(_as_stored(content, secrets)).hexdigest()


def _content(source: Path | bytes) -> bytes | None:
    if isinstance(source, bytes):
        return source
    with suppress(OSError):
        return source.read_bytes() if source.stat().st_size <= MAX_BYTES else None
    return None


def _place(file: InputFile, folder: Path | None) -> Path | None:
    """None for a fixture that is written out in the eval file."""
    if isinstance(file.source, Path):
        return file.source
    if folder is None:
        return None
    return real((file.path == "SKILL.md" and skill_file(folder)) or folder / file.path)


def _is_program(file: InputFile) -> bool:
    name = file.path.rpartition("/")[2]
    is_bare = "." not in name and not _DOCUMENT.fullmatch(name)
    return (
        is_bare or name.endswith(_SHELL_SCRIPTS) or head_of(file.source).startswith(_PROGRAM_STARTS)
    )


def _without_version(name: str, content: bytes) -> tuple[str, list[str]]:
    """A hash of the rest of a manifest, and its own version numbers. Those of what it depends on
    are part of the rest."""
    if name not in _MANIFEST_NAMES:
        return "", []
    try:
        text = content.decode().removeprefix("\ufeff").replace("\r\n", "\n")
        if name.endswith(".toml"):
            versions = [one for _, one in _TOML_VERSION.findall(text) if _is_release(one)]
            return digest(name, _TOML_VERSION.sub(r"\1", text)), versions
        whole = json.loads(text)
        own = [whole, whole.get("metadata"), whole.get("packages", {}).get("")]
        own += whole.get("plugins", ()) if name == "marketplace.json" else ()
        having = [
            part for part in own if isinstance(part, dict) and _is_release(part.get("version"))
        ]
        versions = [part.pop("version") for part in having]
        return digest(name, json.dumps(whole)), versions
    except (ValueError, AttributeError, TypeError, RecursionError):
        return "", []


def _is_release(version: object) -> bool:
    return isinstance(version, str) and bool(_RELEASE.fullmatch(version))


def _is_repeated_in(skill: Skill, versions: list[str]) -> bool:
    """A script or lock file that has today's version may hold the manifest to it."""
    files = (*skill.files, *(skill.plugin.files if skill.plugin else ()))
    others = (
        one for one in files if not (is_prose(one.path) or one.path.endswith(_MANIFEST_NAMES))
    )
    texts = (_content(file.source) or b"" for file in others)
    return any(version.encode() in text for text in texts for version in versions)


def _asks_about(suite: Suite, versions: list[str]) -> bool:
    """A case that names either version needs today's manifest."""
    asked = (
        repr((case.prompt, case.follow_ups, [(one.params, one.files) for one in case.checks]))
        for case in suite.cases
    )
    return any(version in text.replace("\\", "") for text in asked for version in versions)
