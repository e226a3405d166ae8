"""A trial as a model is shown it: the task, the steps, the files and the answer, as data.

Answers are stored by question, so a record that changes by one character is paid for again.
"""

import codecs
import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from skill_evals.grading.base import Evidence
from skill_evals.grading.blinding import Blinder
from skill_evals.grading.changes import diff, fold, places, saved_outside
from skill_evals.grading.instruction_text import InstructionText
from skill_evals.grading.viewing import has_pictures, is_document
from skill_evals.harnesses.base import Image
from skill_evals.patterns import lazy
from skill_evals.records import encode
from skill_evals.shortening import excerpt
from skill_evals.store.trees import Entry, Tree, get_tree
from skill_evals.traces.events import (
    Event,
    Message,
    ServiceCall,
    SkillLoad,
    ToolCall,
    ToolResult,
    UserReply,
)
from skill_evals.traces.trace import FileChange
from skill_evals.trials.outside import files_named
from skill_evals.trials.services.serving import without_ports

IMAGE_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")
MOST_IMAGES = 8
LARGEST_IMAGE = 30_000_000
MOST_FILES = 60
# The most of one file that is compared or searched.
LARGEST_TEXT = 32 << 20
_DULL = ("dependencies", "cache")
_OUR_TAGS = lazy(r"(?i)<(?=\s*/?\s*(?:record|task|steps|step|file|answer)\b)")


class Drawn(NamedTuple):
    """A file's first pictures, and how many it has in all."""

    images: list[Image]
    pages: int
    note: str = ""
    is_rendered: bool = False
    # Why a web page has no picture, though there is a browser. Its source would not tell.
    failure: str = ""

    def caption(self, pages: range, first_image: int) -> str:
        if not pages:
            return self.failure and f"[{self.failure}]"
        where = f"attached as {_span('image', first_image, len(pages))}"
        if not self.is_rendered:
            return f"[{where}]"
        note = f"; {self.note}" if self.note else ""
        return f"[{_span('page', pages[0] + 1, len(pages))} of {self.pages}, {where}{note}]"


@dataclass(eq=False)
class Part:
    """A piece of the record. `name` is a file's path, or "task", "steps" or "answer"."""

    name: str
    text: str
    label: str = ""
    # What of it cannot be shown, however much room there is.
    unseen: str = ""
    # Bytes between the two halves of `text` that were never read.
    unread: int = 0
    # Dependencies and caches: no grade can hang on what is left out of them.
    is_dull: bool = False
    # It gets only the room that the agent's own files leave.
    is_built: bool = False
    # A long file whose diff follows: it is shown whole or not at all.
    is_spare: bool = False
    # Which images show it, and whether it is a document with pages that none shows.
    caption: str = ""
    hides_looks: bool = False
    # Whether `text` is the file's content.
    is_content: bool = False
    room: int = 0

    @property
    def is_cut(self) -> bool:
        return bool(self.unread) or len(self.text) > self.room

    @property
    def lacks(self) -> str:
        return self.unseen or (f"the middle of {self.title}" if self.is_cut else "")

    @property
    def title(self) -> str:
        return self.name if self.label else f"the {self.name}"

    def __str__(self) -> str:
        text = excerpt(self.text, self.room)
        if self.unread:
            start, end = (
                self.text[: self.room * 2 // 3],
                self.text[len(self.text) - self.room // 3 :],
            )
            rest = len(self.text) - len(start) - len(end) + self.unread
            text = f"{start}\n[about {rest} characters left out]\n{end}"
        if self.caption:
            text = f"{inert(self.caption)}\n{text}"
        if self.label:
            return f"<file {inert(self.label)}>\n{text}\n</file>"
        return f"<{self.name}>\n{text}\n</{self.name}>"


class Exhibit:
    """About `size` characters at most. Whatever is left out is said to be."""

    def __init__(
        self,
        evidence: Evidence,
        prompts: Sequence[str],
        size: int,
        *,
        blind: bool,
        most_images: int,
        first_image: int = 1,
    ) -> None:
        self.evidence, self.size, self.most_images = evidence, size, most_images
        self.task, self.answer = "\n\n".join(prompts), evidence.trace.answer
        self._blind, self._first_image = blind, first_image
        if blind:
            self.answer = self._blinder().text(InstructionText(evidence).text(self.answer))
        self._has_services = any(isinstance(event, ServiceCall) for event in evidence.events())
        self.images: list[Image] = []
        steps = self._shown_steps()
        # Nothing is rearranged in a record that has room for all.
        is_few = len(self.changes) <= self._most_files
        self.parts = self._fitted(steps, self._plain_files()) if is_few else []
        if not is_few or (self.left_out and any(self._places.values())):
            self.parts = self._fitted(steps, self._folded_files())

    def __str__(self) -> str:
        task, steps, *files, answer = map(str, self.parts)
        files = files or ["(no file was changed)"]
        return "\n".join(["<record>", task, steps, *files, answer, "</record>"])

    @property
    def left_out(self) -> list[Part]:
        return [part for part in self.parts if part.lacks or part.hides_looks]

    @cached_property
    def files(self) -> Tree:
        """All that may be shown: the finished workspace, and what was saved outside it."""
        given = self._installed
        own = {
            path: entry
            for path, entry in self.evidence.after.items()
            if path in self._changed
            or not (path.startswith(".git/") or f"workspace/{path}" in given)
        }
        return own | self._outside

    @cached_property
    def changes(self) -> list[FileChange]:
        outside = (FileChange(path, "added") for path in self._outside)
        return [*self.evidence.trace.files_changed, *outside]

    def steps(self) -> Iterator[tuple[Event, str]]:
        events = self.evidence.events()
        if self._blind:
            events = self._blinder().events(InstructionText(self.evidence).events(events))
        return _steps(events, self.answer)

    def read(self, path: str, most: int, tree: Tree | None = None) -> Part:
        """A file's text, or a note in its place. Of a long one, `most` bytes at each end."""
        entry = (self.files if tree is None else tree).get(path)
        if entry and entry.left_out:
            note = f"[it is there, and cannot be shown: {entry.left_out}]"
            return Part(path, note, unseen=f"{path} ({entry.left_out})")
        if entry is None or entry.kind == "folder":
            return Part(path, "")
        if document := self.evidence.viewer.text(path, entry):
            unseen = document.unseen and f"part of {path} ({document.unseen})"
            return Part(path, self._portless(document.labelled), unseen=unseen, is_content=True)
        with self.evidence.store.open_blob(entry.blob) as content:
            start = content.read(most)
            unread = max(0, content.seek(0, os.SEEK_END) - len(start) - most)
            content.seek(len(start) + unread)
            raw = start + content.read()
        is_wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if (b"\0" in start and not is_wide) or start.startswith(b"%PDF-"):
            note = f"[binary, {entry.size} bytes, not shown]"
            return Part(path, note, unseen=f"the content of {path}, which is not text")
        text = raw.decode("utf-16" if is_wide else "utf-8", errors="replace")
        link = "[a link to] " if entry.kind == "link" else ""
        return Part(path, link + self._portless(text), unread=unread, is_content=True)

    def drawn(self, path: str) -> Drawn:
        """An image as it is, or the pages of a document or a web page."""
        store, entry = self.evidence.store, self.files.get(path)
        if pictures := self.evidence.viewer.pictures(self.files, path):
            pages = [Image("image/png", store.read_blob(blob)) for blob in pictures.blobs]
            has_failed = not (pages or pictures.lacks_renderer or is_document(path))
            failure = pictures.note if has_failed else ""
            return Drawn(pages, pictures.pages, pictures.note, is_rendered=True, failure=failure)
        media_type = IMAGE_TYPES.get(PurePosixPath(path).suffix.lower())
        if media_type and entry and entry.blob and entry.size <= LARGEST_IMAGE:
            content = store.read_blob(entry.blob)
            if content.startswith(_SIGNATURES):
                return Drawn([Image(media_type, content)], 1)
        return Drawn([], 0)

    @cached_property
    def _installed(self) -> Tree:
        name = self.evidence.installed
        return get_tree(self.evidence.store, name) if name and self._blind else {}

    @cached_property
    def _changed(self) -> set[str]:
        return {change.path for change in self.evidence.trace.files_changed}

    @cached_property
    def _outside(self) -> Tree:
        trace = self.evidence.trace
        if not trace.outside:
            # Up to 0.3.0 it was never kept. A path that no tool used is only talk.
            named = files_named(self.answer)[:10]
            steps = self.steps() if named else ()
            used = (text for event, text in steps if isinstance(event, ToolCall | ToolResult))
            made = {path for text in used for path in named if path.removeprefix("/tmp/") in text}
            return dict.fromkeys(sorted(made), Entry(left_out="/tmp was not kept in this trial"))
        pages = {entry.blob for path, entry in self._installed.items() if path.endswith(".md")}
        saved = saved_outside(self.evidence.store, trace)
        return {path: entry for path, entry in saved.items() if entry.blob not in pages}

    @cached_property
    def _places(self) -> dict[str, str]:
        """The kind of folder that each changed file is in, if not one of the agent's own."""
        paths = [change.path for change in self.changes]
        return {p: place[1] if place else "" for p, place in zip(paths, places(paths), strict=True)}

    @property
    def _most_files(self) -> int:
        return min(MOST_FILES, self.size // 400)

    def _portless(self, text: str) -> str:
        return without_ports(text) if self._has_services else text

    def _blinder(self) -> Blinder:
        return Blinder(self.evidence.store, self.evidence.trace, self.evidence.installed)

    def _shown_steps(self) -> Part:
        longest, is_cut = max(300, self.size // 20), False

        def shortened() -> Iterator[str]:
            nonlocal is_cut
            for event, text in self.steps():
                # What a tool was told to write is in the file itself.
                is_in_a_file = isinstance(event, ToolCall) and event.kind == "write"
                is_cut |= len(text) > longest and not is_in_a_file
                yield f"<step>{inert(excerpt(text, longest))}</step>"

        text, left_out = _ends(shortened(), self.size // 2)
        return Part("steps", text, unseen="part of the steps" if is_cut or left_out else "")

    def _plain_files(self) -> list[Part]:
        self._attach([change.path for change in self.changes])
        changes = sorted(self.changes, key=lambda change: change.path.count("/"))
        parts = [part for change in changes for part in self._file(change)]
        for part in parts:
            if self._places[part.name] in _DULL:
                part.unseen = ""
        return parts

    def _folded_files(self) -> list[Part]:
        files, folders = fold(self.changes)
        shown, rest = files[: self._most_files], files[self._most_files :]
        self._attach([change.path for change in shown])
        parts = [part for change in shown for part in self._file(change)]
        for part in parts:
            part.is_built = bool(self._places[part.name])
        if rest:
            names = excerpt("\n".join(change.path for change in rest), 2000)
            label, unseen = f"and {len(rest)} more, by name only", f"{len(rest)} more files"
            parts.append(Part("the list of files", names, label, unseen))
        for is_dull in (False, True):
            if some := [one for one in folders if (one.kind != "build output") == is_dull]:
                lines = excerpt("\n".join(map(str, some)), 2000)
                unseen = f"the files in {', '.join(f'{one.path}/' for one in some[:5])}"
                label = "folders, by name only"
                parts.append(Part("the list of folders", lines, label, unseen, is_dull=is_dull))
        return parts

    def _attach(self, paths: list[str]) -> None:
        """Every file's first picture comes before any file's second."""
        drawn: dict[str, Drawn] = {}
        for path in paths:
            is_wanted = not (has_pictures(path) and self._places[path] in _DULL)
            if is_wanted and sum(bool(one.images) for one in drawn.values()) < self.most_images:
                drawn[path] = self.drawn(path)
        turns = sorted(
            (page, order, path)
            for order, (path, one) in enumerate(drawn.items())
            for page in range(len(one.images))
        )
        self.attached = Counter(path for *_, path in turns[: self.most_images])
        self.images, self._captions = [], {}
        for path, one in drawn.items():
            pages = range(self.attached[path])
            self._captions[path] = one.caption(pages, self._first_image + len(self.images))
            self.images += one.images[: len(pages)]
        self._seen = {path for path, one in drawn.items() if 0 < one.pages == self.attached[path]}

    def _file(self, change: FileChange) -> Iterator[Part]:
        path, caption = change.path, self._captions.get(change.path, "")
        named = f"path={encode(path).decode()}"
        if caption and not has_pictures(path):
            yield Part(path, caption, f"{named} {change.change}")
            return
        part = self.read(path, self.size * 4)
        part.label, part.caption = f"{named} {change.change}", caption
        if part.is_content and is_document(path) and path not in self._seen:
            part.caption, part.hides_looks = caption or "[its text, not how it looks]", True
        yield part
        if change.change == "modified" and part.is_content and (edits := self._edits(path)):
            part.is_spare = len(part.text) > self.size // 8
            label = f"{named} diff: the agent removed the - lines and added the + lines"
            yield Part(path, edits, label)

    def _edits(self, path: str) -> str:
        """Empty where the two versions cannot be compared."""
        old, new = (
            self.read(path, LARGEST_TEXT // 2, t) for t in (self.evidence.before, self.files)
        )
        is_whole = old.is_content and not (old.unread or new.unread or old.unseen or new.unseen)
        return diff(old.text, new.text) if is_whole else ""

    def _fitted(self, steps: Part, files: list[Part]) -> list[Part]:
        task, answer = Part("task", self.task), Part("answer", self.answer)
        for part in (task, answer, *files):
            part.text = inert(part.text)
        steps = Part("steps", steps.text, unseen=steps.unseen)
        spare = [part for part in files if part.is_spare]
        built = [part for part in files if part.is_built and not part.is_spare]
        own = [part for part in files if not (part.is_built or part.is_spare)]
        left = _share(spare, _share([task, steps, answer, *own], self.size))
        for whole, edits in pairwise(list(files)):
            if whole.is_spare and whole.is_cut:
                files.remove(whole)
                left += whole.room
                edits.caption, edits.hides_looks = whole.caption, whole.hides_looks
                edits.unseen = f"the unchanged lines of {whole.name}"
        _share(built, max(left, 200 * len(built)))
        if not steps.text:
            steps.text = "(no tool was used)"
            steps.room = len(steps.text)
        return [task, steps, *files, answer]


def _share(parts: Sequence[Part], size: int) -> int:
    """Short parts stay whole, and the long ones share what is left equally. Returns the rest."""
    for rank, part in enumerate(sorted(parts, key=lambda part: len(part.text))):
        part.room = max(size, 0) // (len(parts) - rank)
        size -= len(excerpt(part.text, part.room))
    return size


def _span(noun: str, first: int, count: int) -> str:
    return f"{noun} {first}" if count == 1 else f"{noun}s {first} to {first + count - 1}"


def inert(text: str) -> str:
    """The agent cannot close our tags, or open one of its own."""
    return _OUR_TAGS.sub("&lt;", text)


def _steps(events: Iterable[Event], answer: str) -> Iterator[tuple[Event, str]]:
    asked = replied = False
    for event in events:
        match event:
            case UserReply(through_tool=False):
                text, replied = "", True
            case Message(role="user") if replied:
                text, replied = f"the user replied: {event.text}", False
            case Message(role="user", subagent=False):
                text, asked = "the user's next message (in the task)" if asked else "", True
            case Message(role="assistant") if event.text.strip() != answer.strip():
                text = f"said: {event.text}"
            case ToolCall(command=str(command)):
                text = f"ran: {command}"
            case ToolCall():
                text = f"called {event.name}: {encode(event.arguments).decode()}"
            case ToolResult():
                status = "" if event.exit_code is None else f" (exit {event.exit_code})"
                outcome = "denied" if event.denied else "failed" if event.failed else "result"
                text = f"{outcome}{status}: {event.output}"
            case ServiceCall() if event.kind != "tool":  # a tool's is a ToolCall already
                asked_for = f"{event.request} {event.body}".strip()
                text = f"{event.service} received: {asked_for}\nand replied: {event.reply}"
            case SkillLoad():
                text = f"{'loaded' if event.loaded else 'could not load'} the skill {event.name}"
            case _:
                text = ""
        if text:
            yield event, text


def _ends(steps: Iterable[str], size: int) -> tuple[str, int]:
    """The first and the last steps, without holding those between, and how many those are."""
    first: list[str] = []
    last: deque[str] = deque()
    used = [0, 0]
    left_out = 0
    for step in steps:
        if used[0] < size:
            first.append(step)
            used[0] += len(step)
            continue
        last.append(step)
        used[1] += len(step)
        while used[1] > size and len(last) > 1:
            used[1] -= len(last.popleft())
            left_out += 1
    between = [f"[{left_out} steps left out]"] if left_out else []
    return "\n".join([*first, *between, *last]), left_out
