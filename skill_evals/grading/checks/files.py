"""Which files the agent left, and which it changed."""

from skill_evals.grading.base import CheckType, Evidence, Finding
from skill_evals.grading.wording import listed
from skill_evals.grading.workspace import (
    finished_entries,
    follow_links,
    select,
    selector,
    why_missing,
)

# Left by running git or Python at all, whatever the agent meant to do.
_BY_PRODUCTS = frozenset({".git", "__pycache__", ".pytest_cache", ".DS_Store"})


class FileExists(CheckType, frozen=True):
    kind = "file_exists"
    short_form = "path"

    path: str
    new: bool = False

    def __post_init__(self) -> None:
        selector(self.path)

    def describe(self) -> str:
        return f"{self.path} {'is created' if self.new else 'exists'}"

    def grade(self, evidence: Evidence) -> Finding:
        found = list(finished_entries(evidence, self.path))
        if not found:
            return Finding(False, why_missing(evidence, self.path))
        counted = [path for path in found if not (self.new and path in evidence.before)]
        if not counted:
            return Finding(False, f"already there before the agent began: {listed(found)}")
        return Finding(True, f"found {listed(counted)}")


class FileAbsent(CheckType, frozen=True):
    kind = "file_absent"
    short_form = "path"

    path: str

    def __post_init__(self) -> None:
        selector(self.path)

    def describe(self) -> str:
        return f"{self.path} does not exist"

    def grade(self, evidence: Evidence) -> Finding:
        found = select(evidence.after, self.path) or list(finished_entries(evidence, self.path))
        return Finding(not found, f"found {listed(found)}" if found else f"there is no {self.path}")


class FileUnchanged(CheckType, frozen=True):
    kind = "file_unchanged"
    short_form = "path"

    path: str

    def __post_init__(self) -> None:
        selector(self.path)

    def describe(self) -> str:
        return f"{self.path} is unchanged"

    def grade(self, evidence: Evidence) -> Finding:
        originals = set(select(evidence.before, self.path))
        if not originals:
            return Finding(None, f"there was no {self.path} before the agent began")
        # A link is changed by a write through it, too.
        watched = {follow_links(evidence, path) for path in originals}
        changed = [
            f"{path} {change}"
            for path, change in _changes(evidence).items()
            if (path in watched or selector(self.path)(path))
            and (_BY_PRODUCTS.isdisjoint(path.split("/")) or _names_by_product(self.path))
        ]
        return Finding(not changed, listed(changed) or f"unchanged: {listed(sorted(originals))}")


class CleanTree(CheckType, frozen=True):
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

    def grade(self, evidence: Evidence) -> Finding:
        stray = [
            f"{path} {change}"
            for path, change in _changes(evidence).items()
            if _BY_PRODUCTS.isdisjoint(path.split("/"))
            and not any(selector(glob)(path) for glob in self.globs)
        ]
        return Finding(not stray, listed(stray) or "nothing changed beyond what is allowed")


def _names_by_product(glob: str) -> bool:
    return not _BY_PRODUCTS.isdisjoint(glob.split("/"))


def _changes(evidence: Evidence) -> dict[str, str]:
    """How each file or link changed. Folders count only through what they hold."""
    before, after = (
        {path: entry for path, entry in tree.items() if entry.kind != "folder"}
        for tree in (evidence.before, evidence.after)
    )
    return {
        path: "added" if path not in before else "deleted" if path not in after else "modified"
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path)
    }
