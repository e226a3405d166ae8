"""Serves a judge that asks for a file, or for the lines around a term, that a record left out."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from skill_evals.grading.changes import places
from skill_evals.grading.exhibit import LARGEST_TEXT, Drawn, Exhibit, Part, inert
from skill_evals.grading.viewing import has_pictures, is_document
from skill_evals.grading.workspace import follow_links
from skill_evals.harnesses.base import Image
from skill_evals.patterns import lazy
from skill_evals.records import encode
from skill_evals.shortening import brief, excerpt
from skill_evals.traces.trace import WORKSPACE

MOST_SEARCHED_FILES = 5000
MOST_SEARCHED_TEXT = 128 << 20
MOST_SEARCHED_DOCUMENTS = 20
_MOST_HITS = 100
_MOST_WORDS = 6
_FILE_NAME = lazy(r"\S*\w\.[A-Za-z]\w*")


@dataclass
class _Hits:
    passages: list[str] = field(default_factory=list)
    count: int = 0


class Look:
    """What one request finds in one record. Nothing comes from the installed skills."""

    def __init__(self, exhibit: Exhibit, file: str, term: str, first_image: int) -> None:
        self._exhibit = exhibit
        self._room = max(exhibit.size - len(str(exhibit)), exhibit.size // 4)
        self._first_image = first_image
        self._path = self._resolve(file) if file else ""
        self._is_whole = self._has_hits = False
        self._unsearched, self._looks = 0, ""
        self.images: list[Image] = []
        blocks = [self._search(brief(term, 200))] if term else []
        self._room -= sum(map(len, blocks))
        if self._path:
            blocks.append(self._file(self._path))
        elif file:
            blocks.append(f"There is no file {inert(_json(brief(file)))}.")
        self._text = "\n".join(blocks)
        unlisted = any(e.left_out and e.kind == "folder" for e in exhibit.files.values())
        # "final report.md" may be a name, but "the rest of report.md" may mean a file that is here.
        names = _FILE_NAME.findall(file)
        is_absent = names and not (self._path or unlisted or any(map(self._resolve, names)))
        self._was_not_made = is_absent and not (self._has_hits or self._unsearched)

    def __str__(self) -> str:
        return f"<record>\n{self._text}\n</record>"

    @property
    def missing(self) -> list[str]:
        """What is still unseen and could decide a check. A file that was never made is not."""
        if self._was_not_made:
            return []
        parts = sorted(self._exhibit.left_out, key=lambda part: part.name != self._path)
        seen = self._path if self._is_whole else None
        missing = [part.lacks for part in parts if not part.is_dull and part.name != seen]
        if self._path and not (seen or any(p.lacks for p in parts if p.name == self._path)):
            missing.insert(0, f"part of {self._path}")
        return list(dict.fromkeys(filter(None, (*missing, self._looks))))

    def _resolve(self, asked: str) -> str:
        """A model may give only the end of a path, or other capitals."""
        exhibit = self._exhibit
        path = posixpath.normpath(asked.strip("\"'`").removeprefix(f"{WORKSPACE}/"))
        if (target := follow_links(exhibit.evidence, path) or path) in exhibit.files:
            return target
        ending = f"/{path.lstrip('/')}".casefold()
        return next((one for one in self._paths() if f"/{one}".casefold().endswith(ending)), "")

    def _paths(self) -> Iterator[str]:
        """What was cut comes first, then the agent's other files, and dependencies last."""
        exhibit = self._exhibit
        cut = {part.name for part in exhibit.left_out}
        changed = {change.path for change in exhibit.changes}
        paths = [path for path, entry in exhibit.files.items() if entry.kind != "folder"]
        ranks = (
            (bool(place), path not in cut, path not in changed, path)
            for path, place in zip(paths, places(paths), strict=True)
        )
        return (rank[-1] for rank in sorted(ranks))

    def _file(self, path: str) -> str:
        exhibit, room = self._exhibit, max(self._room, 0)
        drawn = exhibit.drawn(path) if exhibit.most_images else Drawn([], 0)
        pages = range(exhibit.attached[path], len(drawn.images))[: exhibit.most_images]
        self.images = [drawn.images[page] for page in pages]
        if drawn.images and not drawn.is_rendered:
            part = Part(path, "" if pages else "[attached already]")
        else:
            part = exhibit.read(path, LARGEST_TEXT // 2)
        part.caption = drawn.caption(pages, self._first_image)
        if has_pictures(path) and not 0 < drawn.pages == pages.stop:
            self._looks = f"a picture of {'every page of ' * bool(drawn.images)}{path}"
        part.text, part.label = inert(part.text), f"path={_json(path)}"
        part.room = room if part.is_content else len(part.text)
        shown = next((one for one in exhibit.parts if one.name == path and one.is_content), None)
        if shown and part.is_cut:
            part.text = part.text[shown.room * 2 // 3 : len(part.text) - shown.room // 3]
            part.label += " between the ends that were shown"
        self._is_whole = not part.lacks
        return str(part)

    def _search(self, term: str) -> str:
        """Where no line has the whole term, its words are tried, the rarest first."""
        room = self._room * 2 // 3 if self._path else self._room
        words = list(dict.fromkeys(re.findall(r"\w{3,}", term)))[:_MOST_WORDS]
        hits = {needle: _Hits() for needle in (term, *words)}
        for title, text in self._sources():
            for needle in [term] if hits[term].count else hits:
                _find(needle, title, text, min(room // 8, 400), hits[needle])
        self._has_hits = bool(hits[term].count)
        lines = [f"{hits[term].count} places have {_json(term)}."]
        found = [term] if self._has_hits else sorted(words, key=lambda word: hits[word].count)
        if not self._has_hits and any(hits[word].count for word in found):
            lines.append("These have one of its words.")
        for passage in dict.fromkeys(chain.from_iterable(hits[one].passages for one in found)):
            if (room := room - len(passage)) < 0:
                lines.append("[more are left out]")
                break
            lines.append(passage)
        if self._unsearched:
            lines.append(f"[{self._unsearched} files could not be searched in full]")
        return inert("\n".join(lines))

    def _sources(self) -> Iterator[tuple[str, str]]:
        exhibit, budget, documents = self._exhibit, MOST_SEARCHED_TEXT, 0
        paths = list(dict.fromkeys(filter(None, (self._path, *self._paths()))))
        first = {self._path, *(part.name for part in exhibit.left_out)}
        said = chain(
            ((f"step {number}", text) for number, (_, text) in enumerate(exhibit.steps(), 1)),
            (("the answer", exhibit.answer), ("the task", exhibit.task)),
        )
        for number, path in enumerate(paths):
            if path not in first:
                yield from said
            if number >= MOST_SEARCHED_FILES or budget < 0:
                self._unsearched += len(paths) - number
                break
            documents += is_document(path)
            if is_document(path) and documents > MOST_SEARCHED_DOCUMENTS:
                self._unsearched += 1
                continue
            part = exhibit.read(path, LARGEST_TEXT // 2)
            budget -= len(part.text)
            is_partial = part.is_content and (part.unread or part.unseen)
            self._unsearched += bool(is_partial or exhibit.files[path].left_out)
            if part.is_content:
                yield path, part.text
        yield from said


def _find(needle: str, title: str, text: str, reach: int, hits: _Hits) -> None:
    """Adds each match with two lines on either side, as far as `reach` characters go."""
    shown_to = 0
    for match in islice(re.finditer(re.escape(needle), text, re.IGNORECASE), 10_000):
        hits.count += 1
        if len(hits.passages) < _MOST_HITS and match.start() >= shown_to:
            before = text[max(0, match.start() - reach) : match.start()].split("\n")[-3:]
            after = "\n".join(text[match.end() : match.end() + reach].split("\n")[:3])
            line = text.count("\n", 0, match.start()) + 1
            passage = "\n".join(before) + match[0] + after
            hits.passages.append(f"[{excerpt(title, 200)}, around line {line}]\n{passage}")
            shown_to = match.end() + len(after)


def _json(text: str) -> str:
    return encode(text).decode()
