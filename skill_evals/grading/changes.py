"""What an agent changed, as a reader wants it: its own files first, and dependencies in a line."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from skill_evals.patterns import lazy
from skill_evals.store.store import Store
from skill_evals.store.trees import Tree, get_tree
from skill_evals.traces.trace import FileChange, Trace

Kind = Literal["dependencies", "cache", "build output"]

_FOLDERS: dict[Kind, str] = {
    "dependencies": r"node_modules|bower_components|site-packages|__pypackages__|\.venv|\.[tn]ox"
    r"|\.pnpm-store|\.terraform|Pods",
    "cache": r"__pycache__|\.(?:pytest|mypy|ruff)_cache|\.(?:parcel-)?cache|\.gradle|\.npm|\.git",
    "build output": r"dist|_?build|target|out|obj|_site|coverage|htmlcov|[^/]+\.egg-info"
    r"|\.(?:next|nuxt|svelte-kit|astro|docusaurus)",
}
# A folder that was too crowded to keep is listed by itself, with no slash.
_NAMED = {
    kind: re.compile(rf"(?:^|/)(?:{names})(?=/{'|$' if kind == 'dependencies' else ''})")
    for kind, names in _FOLDERS.items()
}
# Files that give away a folder of dependencies, whatever it is called.
_MARKED = lazy(
    r"(.+?)/(?:pyvenv\.cfg|conda-meta/.+|[^/]+\.dist-info/RECORD)"
    r"|((?:.*/)?vendor)/(?:autoload\.php|modules\.txt|bundle/.+|[^/]+/\.cargo-checksum\.json)"
)
# So many files of a build folder, or edited among dependencies, may be the agent's own work.
FEW = 10
# Matching lines takes quadratic time.
_MOST_MATCHED = 3000
_CONTEXT = 3


class Folder(NamedTuple):
    """Changes that a tool made, too many or too dull to list."""

    path: str
    kind: Kind
    changes: tuple[FileChange, ...]

    def __str__(self) -> str:
        counts = Counter(each.change for each in self.changes)
        said = (f"{n:,} file{'s' * (n != 1)} {change}" for change, n in sorted(counts.items()))
        first = self.changes[0]
        what = first.change if first.path == self.path else ", ".join(said)
        return f"{self.path}/ ({self.kind}): {what}"


def fold(changes: Iterable[FileChange]) -> tuple[list[FileChange], list[Folder]]:
    """The files worth listing, the agent's own before the rest, and the folders that are not."""
    own: list[FileChange] = []
    inside: defaultdict[tuple[str, Kind], list[FileChange]] = defaultdict(list)
    changes = sorted(changes, key=lambda change: change.path.count("/"))
    for change, place in zip(changes, places([each.path for each in changes]), strict=True):
        (inside[place] if place else own).append(change)
    folders = []
    for (path, kind), held in sorted(inside.items()):
        edited = [each for each in held if each.change != "added" and each.path != path]
        listed = {"build output": held, "dependencies": edited, "cache": []}[kind]
        if kind == "build output" or len(listed) <= FEW:
            own += listed[:FEW]
            held = [each for each in held if each not in listed[:FEW]]
        if held:
            folders.append(Folder(path, kind, tuple(held)))
    return own, folders


def places(paths: Sequence[str]) -> Iterator[tuple[str, Kind] | None]:
    """For each path, the outermost folder of a tool's making that it lies in."""
    marked = {found[1] or found[2] for found in map(_MARKED.fullmatch, paths) if found}
    for path in paths:
        around: list[tuple[str, Kind]] = [
            (path[: found.end()], kind)
            for kind, name in _NAMED.items()
            if (found := name.search(path))
        ]
        ends = (slash.start() for slash in re.finditer("/", path)) if marked else ()
        around += [(path[:end], "dependencies") for end in ends if path[:end] in marked]
        # Dependencies within a build folder are dependencies still.
        yield min(around, key=lambda one: (one[1] == "build output", len(one[0])), default=None)


def saved_outside(store: Store, trace: Trace) -> Tree:
    """What the agent saved under /tmp and named, by its whole path."""
    return get_tree(store, trace.outside) if trace.outside else {}


def diff(old: str, new: str) -> str:
    """Unified hunks, with no header."""
    before, after = old.splitlines(), new.splitlines()
    if before == after:
        return "[only the line endings changed]" if old != new else ""
    start = max(0, _shared(before, after) - _CONTEXT)
    end = max(0, _shared(before[start:][::-1], after[start:][::-1]) - 2 * _CONTEXT)
    before, after = before[start : len(before) - end], after[start : len(after) - end]
    return "\n".join(_hunks(before, after, start))


def _shared(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def _hunks(before: list[str], after: list[str], start: int) -> Iterator[str]:
    if max(len(before), len(after)) <= _MOST_MATCHED:
        for line in islice(difflib.unified_diff(before, after, n=_CONTEXT, lineterm=""), 2, None):
            is_header = line.startswith("@@")
            yield (
                re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + start), line)
                if is_header
                else line
            )
        return
    yield "@@ too long to line up: lines that only moved are not shown @@"
    for sign, lines, others in (("-", before, Counter(after)), ("+", after, Counter(before))):
        for number, line in enumerate(lines, start + 1):
            others[line] -= 1
            if others[line] < 0:
                yield f"{sign}{number}: {line}"
