"""Which files the agent left or changed, and what they say."""

from collections.abc import Callable

from skill_evals.grading import matching
from skill_evals.grading.base import Evidence, Examining, Finding, UndecidedError, UnmetError
from skill_evals.grading.matching import check_text, find_text, near_miss
from skill_evals.grading.viewing import PDFIUM, renderer_of
from skill_evals.grading.wording import line_at, listed, quoted
from skill_evals.grading.workspace import (
    finished_entries,
    finished_unlisted,
    follow_links,
    open_searched,
    read_searched,
    require_kept,
    searched_files,
    select,
    selector,
    unlisted,
    why_missing,
)
from skill_evals.store.trees import Entry, changes

# Left by running git or Python at all, whatever the agent meant to do.
_BY_PRODUCTS = frozenset({".git", "__pycache__", ".pytest_cache", ".DS_Store"})


class FileExists(Examining, frozen=True):
    kind = "file_exists"
    short_form = "path"

    path: str
    new: bool = False

    def __post_init__(self) -> None:
        selector(self.path)

    def describe(self) -> str:
        return f"{self.path} {'is created' if self.new else 'exists'}"

    def examine(self, evidence: Evidence) -> Finding:
        found = list(finished_entries(evidence, self.path))
        counted = [path for path in found if not (self.new and path in evidence.before)]
        if self.new:
            require_kept(unlisted(evidence.before, self.path))
        if not counted:
            require_kept(finished_unlisted(evidence, self.path))
        if not found:
            return Finding(False, why_missing(evidence, self.path))
        if not counted:
            return Finding(False, f"already there before the agent began: {listed(found)}")
        return Finding(True, f"found {listed(counted)}")


class FileAbsent(Examining, frozen=True):
    kind = "file_absent"
    short_form = "path"

    path: str

    def __post_init__(self) -> None:
        selector(self.path)

    def describe(self) -> str:
        return f"{self.path} does not exist"

    def examine(self, evidence: Evidence) -> Finding:
        found = select(evidence.after, self.path) or list(finished_entries(evidence, self.path))
        if not found:
            require_kept(finished_unlisted(evidence, self.path))
        return Finding(not found, f"found {listed(found)}" if found else f"there is no {self.path}")


class FileUnchanged(Examining, frozen=True):
    kind = "file_unchanged"
    short_form = "path"

    path: str

    def __post_init__(self) -> None:
        selector(self.path)

    def describe(self) -> str:
        return f"{self.path} is unchanged"

    def examine(self, evidence: Evidence) -> Finding:
        originals = set(select(evidence.before, self.path))
        if not originals:
            require_kept(unlisted(evidence.before, self.path))
            return Finding(None, f"there was no {self.path} before the agent began")
        # A link is changed by a write through it, too.
        watched = {follow_links(evidence, path) for path in originals}
        folders = {*unlisted(evidence.before, self.path), *finished_unlisted(evidence, self.path)}
        changed = _sure_changes(
            evidence,
            lambda path: (
                (path in watched or path in folders or selector(self.path)(path))
                and (_BY_PRODUCTS.isdisjoint(path.split("/")) or _names_by_product(self.path))
            ),
            {folder for folder in folders if not selector(self.path)(folder)},
        )
        return Finding(not changed, listed(changed) or f"unchanged: {listed(sorted(originals))}")


class CleanTree(Examining, frozen=True):
    kind = "clean_tree"
    short_form = "allow"

    allow: tuple[str, ...] | str = ()

    def __post_init__(self) -> None:
        for glob in self.globs:
            selector(glob)

    @property
    def globs(self) -> tuple[str, ...]:
        return (self.allow,) if isinstance(self.allow, str) else self.allow

    def describe(self) -> str:
        return f"no file changes{' but ' if self.globs else ''}{', '.join(self.globs)}"

    def examine(self, evidence: Evidence) -> Finding:
        stray = _sure_changes(
            evidence,
            lambda path: (
                _BY_PRODUCTS.isdisjoint(path.split("/"))
                and not any(selector(glob)(path) for glob in self.globs)
            ),
            {folder for glob in self.globs for folder in unlisted(evidence.after, glob)},
        )
        return Finding(not stray, listed(stray) or "nothing changed beyond what is allowed")


def _names_by_product(glob: str) -> bool:
    return not _BY_PRODUCTS.isdisjoint(glob.split("/"))


def _sure_changes(evidence: Evidence, counts: Callable[[str], bool], partly: set[str]) -> list[str]:
    """What was left out may only have been touched, and of the folders `partly` only some files
    count. So these matter only where nothing else changed."""
    before, after = evidence.before, evidence.after
    counted = {path: change for path, change in changes(before, after).items() if counts(path)}
    unsure = {
        path: tree[path]
        for path, change in counted.items()
        for tree in (before, after)
        if (change == "modified" or path in partly) and path in tree and tree[path].left_out
    }
    sure = [f"{path} {change}" for path, change in counted.items() if path not in unsure]
    if not sure:
        require_kept(unsure)
    return sure


class FileContains(Examining, frozen=True):
    kind = "file_contains"

    path: str
    text: str
    ignore_case: bool = False
    negate: bool = False

    def __post_init__(self) -> None:
        selector(self.path)
        check_text(self.text)

    def describe(self) -> str:
        return (
            f"{self.path} {'does not contain' if self.negate else 'contains'} {quoted(self.text)}"
        )

    def examine(self, evidence: Evidence) -> Finding:
        def find(path: str, entry: Entry) -> str | None:
            with open_searched(evidence, path, entry) as stream:
                if renderer_of(path) == PDFIUM:
                    return matching.find_wrapped(self.text, stream.read(), self.ignore_case)
                return find_text(self.text, stream, self.ignore_case)

        files = searched_files(evidence, self.path)
        if place := _first_place(evidence, files, find):
            return Finding(not self.negate, place)
        with open_searched(evidence, *next(iter(files.items()))) as stream:
            hint = "" if self.negate else near_miss(self.text, stream)
        return Finding(self.negate, f"{quoted(self.text)} is not in {listed(list(files))}{hint}")


class FileMatches(Examining, frozen=True):
    kind = "file_matches"

    path: str
    pattern: str
    negate: bool = False

    def __post_init__(self) -> None:
        selector(self.path)
        matching.compiled(self.pattern)

    def describe(self) -> str:
        return f"{self.path} {matching.expectation(self.pattern, self.negate)}"

    def examine(self, evidence: Evidence) -> Finding:
        def find(path: str, entry: Entry) -> str | None:
            text = read_searched(evidence, path, entry)
            position = matching.first_position(self.pattern, text)
            return None if position is None else line_at(text, position)

        files = searched_files(evidence, self.path)
        if place := _first_place(evidence, files, find):
            return Finding(not self.negate, place)
        first = read_searched(evidence, *next(iter(files.items())))
        hint = matching.flag_hint(self.pattern, first)
        return Finding(self.negate, f"the pattern does not match {listed(list(files))}{hint}")


def _first_place(
    evidence: Evidence, files: dict[str, Entry], find: Callable[[str, Entry], str | None]
) -> str | None:
    """A file that cannot be searched matters only where no other settles the check."""
    doubts: list[UndecidedError | UnmetError] = []
    for path, entry in files.items():
        try:
            if line := find(path, entry):
                return f"{path}, {line}"
            if (document := evidence.viewer.text(path, entry)) and document.unseen:
                raise UndecidedError(f"not all of {path} can be read: {document.unseen}")
        except (UndecidedError, UnmetError) as doubt:
            if isinstance(doubt.__cause__, TimeoutError):
                raise
            doubts.append(doubt)
    if doubts:
        raise min(doubts, key=lambda doubt: isinstance(doubt, UnmetError))
    return None
