"""Finds and reads files in a stored workspace. Nothing here touches a path of this machine."""

import codecs
import io
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import IO

from skill_evals.grading.base import Evidence, UndecidedError, UnmetError
from skill_evals.grading.matching import normal_form
from skill_evals.grading.wording import nearest, quoted
from skill_evals.patterns import lazy
from skill_evals.shortening import brief
from skill_evals.store.trees import ROOT, Entry, Tree, left_out_folders
from skill_evals.traces.trace import WORKSPACE

# The most that a pattern or a JSON check reads into memory.
WHOLE_FILE_BYTES = 32 << 20
_MOST_LINKS = 40
# What installers, git and Python put in a workspace.
INSTALLED = lazy(r"(^|/)(node_modules|site-packages|\.?venv|\.git|__pycache__)/")
_HOLDS_NO_TEXT = lazy(
    r"(?i)(\.(png|jpe?g|gif|webp|avif|ico|woff2?|[ot]tf|pyc|class|o|so|DS_Store|coverage))$"
)


def selector(glob: str) -> Callable[[str], bool]:
    """Whether a path is `glob`, matches it, or is in a folder that does. Raises ValueError."""
    if not glob.strip() or posixpath.normpath(glob) == ".":
        raise ValueError("the path is empty")
    if glob.startswith(("/", "~/")) or ".." in glob.split("/"):
        raise ValueError(f"{quoted(glob)} must be a relative path, with no ..")
    if "\\" in glob:
        raise ValueError(f"{quoted(glob)} must have / between folders")
    return _matcher(glob)


@lru_cache(maxsize=1024)
def _matcher(glob: str) -> Callable[[str], bool]:
    plain = posixpath.normpath(glob)

    def is_plainly(path: str) -> bool:
        return path == plain or path.startswith(f"{plain}/")

    # Brackets are far more often a folder's name, as in app/[id]/page.tsx, than a glob.
    if "*" not in plain and "?" not in plain:
        return is_plainly
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(["/" + re.sub(r"[\[\\]", r"\\\g<0>", plain)]).match_file


def blob_at(tree: Tree, path: str) -> str:
    return tree[path].blob if path in tree else ""


def select(tree: Tree, glob: str) -> list[str]:
    return sorted(filter(_matcher(glob), tree))


def finished_entries(evidence: Evidence, glob: str) -> dict[str, Entry]:
    """What `glob` names in the finished workspace, following links that stay inside it."""
    tree = evidence.after
    found = {}
    for path in select(tree, follow_links(evidence, glob) or glob):
        target = follow_links(evidence, path) if tree[path].kind == "link" else path
        if target in tree:
            found[path] = tree[target]
        elif target and any(each.startswith(f"{target}/") for each in tree):
            found[path] = Entry(kind="folder")
        elif target:
            require_kept(unlisted(tree, target))
    return found


def unlisted(tree: Tree, glob: str) -> dict[str, Entry]:
    """The folders that were left out, and in which `glob` might name something."""

    def might_reach(folder: str) -> bool:
        for part, name in zip(posixpath.normpath(glob).split("/"), folder.split("/"), strict=False):
            if "**" in part:
                break
            if not fnmatchcase(name, part.replace("[", "[[]")):
                return folder == ROOT
        return True

    return {folder: tree[folder] for folder in left_out_folders(tree) if might_reach(folder)}


def finished_unlisted(evidence: Evidence, glob: str) -> dict[str, Entry]:
    return unlisted(evidence.after, follow_links(evidence, glob) or glob)


def require_kept(entries: dict[str, Entry]) -> None:
    for path, entry in entries.items():
        if entry.left_out:
            raise UndecidedError(f"it needs {path}, which was not kept: {entry.left_out}")


def finished_files(evidence: Evidence, glob: str) -> dict[str, Entry]:
    """A folder that was left out stands for its files, and like them cannot be opened."""
    entries = finished_entries(evidence, glob)
    files = {path: entry for path, entry in entries.items() if entry.kind == "file"}
    files |= finished_unlisted(evidence, glob)
    if not files:
        raise UnmetError(f"{glob} holds no file" if entries else why_missing(evidence, glob))
    return files


def why_missing(evidence: Evidence, glob: str) -> str:
    tree = evidence.after
    for path in select(tree, glob):
        target = brief(_link_target(evidence, tree[path]))
        return f"{path} is a link to {target}, which is not in the workspace"
    if select(evidence.before, glob):
        return f"{glob} was deleted"
    if elsewhere := select(tree, f"**/{posixpath.basename(posixpath.normpath(glob))}"):
        return f"there is no {glob}; the nearest is {quoted(elsewhere[0])}"
    return f"there is no {glob}{nearest(glob, tree)}"


@contextmanager
def open_text(evidence: Evidence, path: str, entry: Entry) -> Iterator[IO[str]]:
    require_kept({path: entry})
    with evidence.store.open_blob(entry.blob) as content:
        if content.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise UndecidedError(f"{path} is UTF-16, and checks read UTF-8")
        content.seek(0)
        yield io.TextIOWrapper(content, encoding="utf-8-sig", errors="replace")


def read_text(evidence: Evidence, path: str, entry: Entry) -> str:
    require_kept({path: entry})
    if entry.size > WHOLE_FILE_BYTES:
        raise UndecidedError(
            f"{path} is larger than the {WHOLE_FILE_BYTES >> 20} MB that this check reads; "
            "use file_contains or verify"
        )
    with open_text(evidence, path, entry) as stream:
        return normal_form(stream.read())


def searched_files(evidence: Evidence, glob: str) -> dict[str, Entry]:
    """Those in which a text is looked for. Beside text files, a folder or a pattern does not
    stand for images, fonts and what programs leave, nor for binary files that were given."""
    files = finished_files(evidence, glob)

    def is_meant(path: str, entry: Entry) -> bool:
        is_given = blob_at(evidence.before, path) == entry.blob
        if not entry.blob or not (
            is_given or _HOLDS_NO_TEXT.search(path) or INSTALLED.search(path)
        ):
            return True
        if is_given and (document := evidence.viewer.text(path, entry)):
            return not document.broken
        return not _is_binary(evidence, entry)

    return {path: entry for path, entry in files.items() if is_meant(path, entry)} or files


@contextmanager
def open_searched(evidence: Evidence, path: str, entry: Entry) -> Iterator[IO[str]]:
    """A text file, or the text of a document."""
    if (text := _document_text(evidence, path, entry)) is not None:
        yield io.StringIO(text)
    else:
        with open_text(evidence, path, entry) as stream:
            yield stream


def read_searched(evidence: Evidence, path: str, entry: Entry) -> str:
    text = _document_text(evidence, path, entry)
    return read_text(evidence, path, entry) if text is None else text


def _document_text(evidence: Evidence, path: str, entry: Entry) -> str | None:
    """None for a text file."""
    require_kept({path: entry})
    if document := evidence.viewer.text(path, entry):
        if document.broken:
            raise UnmetError(f"{path} {document.broken}")
        return normal_form(document.plain)
    if _is_binary(evidence, entry):
        kinds = "text, .docx, .xlsx, .pptx or .pdf"
        raise UndecidedError(f"{path} is not {kinds}; use verify or python")
    return None


def _is_binary(evidence: Evidence, entry: Entry) -> bool:
    """A log with a stray NUL is still text. UTF-16 has a message of its own."""
    start = evidence.store.read_blob(entry.blob, 8192)
    if start.startswith(b"%PDF-"):  # under another name; it may well be all ASCII
        return True
    if b"\0" not in start or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    return len(re.findall("[\0-\x08\ufffd]", start.decode(errors="replace"))) > len(start) / 10


def follow_links(evidence: Evidence, path: str) -> str | None:
    """`path` with no link left in it, or None where one leads outside or in a circle."""
    for _ in range(_MOST_LINKS):
        parts = posixpath.normpath(path).split("/")
        for depth in range(1, len(parts) + 1):
            entry = evidence.after.get("/".join(parts[:depth]))
            if entry and entry.kind == "link":
                target = _link_target(evidence, entry)
                path = posixpath.join(WORKSPACE, *parts[: depth - 1], target, *parts[depth:])
                break
        else:
            return "/".join(parts)
        path = posixpath.normpath(path)
        if not path.startswith(f"{WORKSPACE}/"):
            return None
        path = path.removeprefix(f"{WORKSPACE}/")
    return None


def _link_target(evidence: Evidence, link: Entry) -> str:
    return evidence.store.read_blob(link.blob).decode(errors="replace")
