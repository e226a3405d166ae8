"""Gives each case's `repository` an id for the trial's key, and stores it once."""

import hashlib
import os
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from skill_evals.cases.discovery import EVAL_FOLDER, find_skills
from skill_evals.cases.folders import exists, is_file, real
from skill_evals.cases.instructions import NAMES
from skill_evals.cases.model import Case, Suite
from skill_evals.cases.repository import GitRepository
from skill_evals.cases.skills import skill_file
from skill_evals.cases.whole import is_plugin, parts_of
from skill_evals.cases.written import quoted
from skill_evals.errors import InputError, SetupError
from skill_evals.git import git, git_root
from skill_evals.planning.git_history import SUBMODULE, FilteredHistory, Source, Subject, loose
from skill_evals.records import Record, digest, encode
from skill_evals.settings import Project
from skill_evals.store.store import Store, sharded
from skill_evals.trials import checkout, workspace
from skill_evals.trials.secrets import Secrets

MOST_COMMITS = 200_000
# Raise it when FilteredHistory would give another result.
_RULES = 2
_SMALLER = "make a smaller one with `git clone --depth N`, and give it as `path`"
# The index is made once for all checkouts, so it can know files only by size and time.
_CONFIG = "[core]\n\ttrustctime = false\n\tcheckStat = minimal\n[gc]\n\tauto = 0\n"


class Summary(Record, frozen=True):
    """Stored, so that a history is filtered once for each state of its source."""

    id: str
    notes: tuple[str, ...] = ()


class Repositories:
    """Those of one plan. `others` are the sources outside the project, which no agent may see."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._found: dict[tuple[Path, GitRepository], tuple[_Repository, Summary]] = {}
        self.others: list[Path] = []

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(n for _, summary in self._found.values() for n in summary.notes))

    def name(self, case: Case, suite: Suite, project: Project) -> str:
        """Empty for a case without a repository."""
        if case.repository is None:
            return ""
        key = case.source.parent, case.repository
        if key not in self._found:
            with _faults_of(f"{os.path.relpath(case.source)}, case {case.id}"):
                place = _place(case.repository.path, case.source.parent, suite, project)
                found = _Repository(place, case.repository.ref, suite, self._secrets)
                known = Store(project.state).get(found.record, Summary)
                self._found[key] = found, known or found.summary
            if not (place.is_relative_to(project.root) or project.root.is_relative_to(place)):
                self.others.append(place)
        return self._found[key][1].id

    def save(self, store: Store) -> None:
        for found, summary in self._found.values():
            with store.lock(summary.id), _faults_of(str(found.place)):
                store.put_blob(b"")  # from here on, `prune` waits for us
                if not checkout.is_stored(store, summary.id):
                    if found.summary.id != summary.id:
                        store.put(found.record, found.summary)
                        raise InputError("it changed while it was read", "run the command again")
                    checkout.note_stored(store, summary.id, found.build(store))
            if store.get(found.record, Summary) != summary:
                store.put(found.record, summary)


@contextmanager
def _faults_of(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: repository: {error.message}", error.hint) from error
    except SetupError as error:
        if not error.message.startswith("git "):
            raise
        hint = "it must have all its objects: clone it without --filter, or see `git fsck`"
        raise InputError(f"{where}: repository: {error.message[:300]}", hint) from error


def _place(written: str, here: Path, suite: Suite, project: Project) -> Path:
    """The repository's top folder, or a bundle."""
    if not written:
        try:
            return git_root(here)
        except SetupError as error:
            hint = "commit the project, or give another repository as `path`"
            raise InputError(error.message.removeprefix("git rev-parse: "), hint) from error
    if "://" in written or written.startswith("git@"):
        raise InputError(f'"{written}" is not a path', "clone it, and give the clone's folder")
    path = os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111 - Path's can raise
    places = (real(base / path) for base in (here, suite.skill.folder, project.root))
    place = next(filter(exists, places), None)
    if place is None:
        hint = "looked from the eval file, the skill's folder and the project's root"
        raise InputError(f'no folder or bundle "{written}"', hint)
    if not (is_file(place) or exists(place / ".git") or is_file(place / "HEAD")):
        hint = "give a repository's top folder or a git bundle; a plain folder is a `fixture`"
        raise InputError(f'"{written}" is not a git repository', hint)
    return place


class _Repository:
    def __init__(self, place: Path, ref: str, suite: Suite, secrets: Secrets) -> None:
        self.place, self._ref, self._secrets = place, ref.strip(), secrets
        self._source = Source(self._unbundled() if is_file(place) else place)
        self._is_shallow = self._source.git("rev-parse", "--is-shallow-repository") == "true\n"
        commit = self._source.commit(self._ref) or self._source.commit(f"origin/{self._ref}")
        if commit is None:
            hint = "it is a shallow clone: run `git fetch --unshallow --tags`" * self._is_shallow
            raise InputError(
                f'{place} has no commit "{ref}"', hint or "give a branch, a tag or a commit"
            )
        if place == suite.skill.path and (skill_file(place) or not suite.skill.is_several):
            hint = "give another repository as `path`"
            raise InputError("the skill is the whole repository, so nothing would be left", hint)
        self._commit = commit
        is_home = suite.skill.folder.is_relative_to(place)
        self._head = self._source.commit("HEAD") if is_home else None
        self._subject = self._subject_of(suite)
        roots = self._source.git("rev-list", "--max-parents=0", commit) if self._is_shallow else ""
        given = {name: value for name, value in secrets.given.items() if value}
        salted = given and hashlib.pbkdf2_hmac("sha256", encode(given), commit.encode(), 200_000)
        state = (commit, self._head, self._source.tags(commit), roots, self._ref)
        self.record = sharded("histories", digest(_RULES, state, self._subject, salted))

    def _unbundled(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="skill-evals-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        try:
            git(folder, "clone", "--quiet", "--mirror", "--template=", "--", str(self.place), ".")
        except SetupError as error:
            hint = "make one with `git bundle create FILE --all`"
            raise InputError(f"{self.place} is not a whole git bundle", hint) from error
        return folder

    def _subject_of(self, suite: Suite) -> Subject:
        """From the files on disk, so that a baseline or a variant gets the same repository."""
        folder = suite.skill.folder
        page = skill_file(folder) or folder / "SKILL.md"
        if suite.skill.subject == "instructions":
            folder = page = suite.skill.path
        folders = parts_of(folder, self.place) if suite.skill.is_several else [folder]

        def inside(*paths: Path) -> tuple[str, ...]:
            own = (path for path in paths if self.place in path.parents)
            return tuple(sorted({path.relative_to(self.place).as_posix() for path in own}))

        evals = inside(*suite.eval_paths, *(real(case.source) for case in suite.cases))
        # Beside an eval file are its fixtures, graders and expected outputs.
        holders = (up for path in evals for up in Path(path).parents)
        places = {
            *inside(*folders),
            *evals,
            *(str(u) for u in holders if EVAL_FOLDER.fullmatch(u.name)),
        }
        listed = ("ls-tree", "-r", "-z", "--name-only", self._head or self._commit, "--")
        committed = (
            self._source.git(*listed, *inside(*folders)).split("\0")[:-1]
            if self._head and inside(*folders)
            else []
        )
        within = tuple(f"{path}/" for path in evals)
        files = {
            *evals,
            *inside(page),
            *(path for path in committed if not path.startswith(within)),
        }
        is_committed = set(inside(page)) & set(committed)
        text = b"" if is_committed or not is_file(page) else page.read_bytes()
        is_file_subject = suite.skill.subject == "instructions"
        names = NAMES if is_file_subject else tuple(sorted({suite.skill.name, folder.name}))
        if suite.skill.is_several:
            names = tuple(sorted({suite.skill.name, *(one.name for one in find_skills(folder))}))
            places |= set(inside(*self._forks(names))) if is_plugin(folder) else set()
        return Subject(names, tuple(sorted(places)), tuple(sorted(files)), text, is_file_subject)

    def _forks(self, skills: Collection[str]) -> Iterator[Path]:
        """A plugin that has one of these skills has versions of the commands and hooks too."""
        listed = self._source.git("ls-tree", "-r", "-z", "--name-only", self._commit).split("\0")
        for page in (self.place / path for path in listed if path.endswith("/SKILL.md")):
            shelf = page.parent.parent
            if page.parent.name in skills and shelf.name == "skills" and is_plugin(shelf.parent):
                yield from parts_of(shelf.parent, self.place)

    @cached_property
    def _history(self) -> FilteredHistory:
        if int(self._source.git("rev-list", "--count", self._commit)) > MOST_COMMITS:
            raise InputError(f"it has more than the limit of {MOST_COMMITS:,} commits", _SMALLER)
        history = FilteredHistory(
            self._source, self._commit, self._head, self._subject, self._secrets
        )
        if history.tip is None:
            raise InputError(
                f'"{self._ref}" holds nothing but skills and evals',
                "commit the files to work on, or give another repository as `path`",
            )
        return history

    @cached_property
    def summary(self) -> Summary:
        # Each is "MODE KIND ID SIZE<tab>PATH".
        rows = self._source.git("ls-tree", "-r", "-l", "-z", self._commit).split("\0")[:-1]
        size = sum(int(row.split(maxsplit=4)[3].strip("-") or 0) for row in rows)
        if len(rows) > workspace.MOST_FILES or size > workspace.MOST_BYTES:
            limit = f"{workspace.MOST_FILES:,} files or {workspace.MOST_BYTES >> 30} GiB"
            raise InputError(f'"{self._ref}" holds more than the limit of {limit}')
        notes = (f"the repository at {self._ref} {note}" for note in self._notes(rows))
        return Summary(digest(self._history.tip, self._history.tags), tuple(map(_printable, notes)))

    def _notes(self, rows: list[str]) -> Iterator[str]:
        history = self._history
        also, subject = ("instruction files, ", "them") if self._subject.instructions else ("", "")
        if paths := sorted(history.left_out):
            yield f"is without {also}skills, evals and copies of them: {quoted(paths)}"
        if count := history.withheld_messages:
            messages = f"{count} message{'s' * (count > 1)}"
            yield f"has {messages} replaced for speaking of {subject or 'the skill'}"
        if history.redacted:
            yield f"has secrets redacted in {quoted(sorted(history.redacted))}"
        if self._is_shallow:
            yield "is from a shallow clone, so its history is cut short and moves with each fetch"
        if modules := [row.partition("\t")[2] for row in rows if row.startswith(SUBMODULE)]:
            yield f"has empty folders for its submodules: {quoted(modules)}"
        rules = {row.split()[2] for row in rows if row.endswith(".gitattributes")}
        if any(b"filter=lfs" in text for _, text in self._source.read(rules)):
            yield "has pointers in place of the files that Git LFS holds"

    def build(self, store: Store) -> str:
        """Stores a checkout whose one pack holds only what the new refs reach. Gives its tree."""
        history = self._history
        assert history.tip
        with tempfile.TemporaryDirectory(prefix="skill-evals-") as scratch:
            folder, new = real(Path(scratch, "checkout")), Path(scratch, "objects")
            folder.mkdir()
            kind = "sha1" if len(history.tip) == 40 else "sha256"
            checkout.own_git(folder, "init", "--quiet", "--template=", f"--object-format={kind}")
            state = folder / ".git"
            for name, made in history.objects.items():
                (new / name[:2]).mkdir(parents=True, exist_ok=True)
                (new / name[:2] / name[2:]).write_bytes(zlib.compress(loose(*made), 1))
            (new / "info").mkdir()
            objects = self._source.git("rev-parse", "--git-path", "objects").rstrip("\n")
            (new / "info" / "alternates").write_bytes(bytes(self._source.folder / objects) + b"\n")
            tips = "".join(f"{name}\n" for name in (history.tip, *history.tags.values()))
            pack = ("pack-objects", "-q", "--revs", "--delta-base-offset", ".git/objects/pack/pack")
            checkout.own_git(folder, *pack, text=tips, GIT_OBJECT_DIRECTORY=str(new))

            refs = {"heads/main": history.tip} | {f"tags/{n}": t for n, t in history.tags.items()}
            lines = (f"{name} refs/{ref}\n" for ref, name in refs.items())
            (state / "packed-refs").write_bytes(os.fsencode("".join(lines)))
            (state / "HEAD").write_text("ref: refs/heads/main\n")
            with (state / "config").open("a") as config:
                config.write(_CONFIG)
            checkout.own_git(folder, "read-tree", "--reset", "-u", "HEAD")
            # Git reads a file again unless it is older than the index.
            seconds = int(checkout.own_git(folder, "log", "-1", "--format=%ct"))
            _set_times(folder, max(seconds - 60, 1), skip=state)
            _refresh(folder)
            _set_times(state, max(seconds, 61))
            captured = workspace.capture(store, folder, Secrets({}))
        if captured.left_out:
            raise InputError(captured.left_out[0].replace("was not kept", "is too large"), _SMALLER)
        return captured.tree


def _refresh(folder: Path) -> None:
    """A file that was committed against its attributes, say with CRLF, would show as modified."""
    checkout.own_git(folder, "update-index", "-q", "--refresh")
    if modified := checkout.own_git(folder, "diff-files", "--name-only", "-z").split("\0")[:-1]:
        patterns = (re.sub(r'[\s"*?[\\]', "?", path, flags=re.ASCII) for path in modified)
        rules = "".join(f"/{one} -text -ident -working-tree-encoding\n" for one in patterns)
        (folder / ".git/info").mkdir(exist_ok=True)
        (folder / ".git/info/attributes").write_bytes(os.fsencode(rules))
        checkout.own_git(folder, "update-index", "-q", "--refresh")


def _set_times(folder: Path, seconds: int, skip: Path | None = None) -> None:
    """And the same modes under any umask."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                os.utime(entry, (seconds, seconds), follow_symlinks=False)
                if not entry.is_symlink():
                    Path(entry).chmod(0o755 if entry.stat().st_mode & 0o100 else 0o644)
            elif Path(entry) != skip:
                _set_times(Path(entry), seconds)
    folder.chmod(0o755)
    os.utime(folder, (seconds, seconds))


def _printable(note: str) -> str:
    return os.fsencode(note).decode(errors="replace")
