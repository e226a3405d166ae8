"""A skill as parts that can be taken out: the sections of its page, and its reference files."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from markdown_it import MarkdownIt

from skill_evals.cases.frontmatter import parse_page
from skill_evals.features.review.skill_text import is_reference
from skill_evals.features.variants import PAGE, Changes, text_of
from skill_evals.records import Record
from skill_evals.shortening import tokens_in

_LEGAL = re.compile(r"(?i)(.*/)?(licen[cs]e|notice|copying|copyright)[^/]*")

# What opens a line without being its text: indentation, a quote, a bullet or a number.
_OPENING = re.compile(r"(?:[ \t]*(?:>|[-*+][ \t]|\d+[.)][ \t]))*[ \t]*")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.)(\s+)(?![a-z])(?![^\[\]]*\]\()")
_JOINED = r"(?:,?\s+(?:and|or)\s+|,\s+)"
_TEXT = ("paragraph_open", "tr_open", "definition")


class Part(Record, frozen=True):
    """A section is the text from its heading to the next one of any level. `line` is from 1."""

    kind: Literal["section", "reference", "paragraph"]
    name: str
    tokens: int
    line: int | None = None


class _Section(NamedTuple):
    """Its heading is the lines from `start` to `text`. The preamble has none, and level 7."""

    title: str
    level: int
    start: int
    text: int
    end: int


class Outline:
    """The frontmatter is no part, so no cut changes when the skill loads."""

    def __init__(self, files: Mapping[str, bytes], fixed: Collection[str] = ()) -> None:
        """The files in `fixed` are needed by something other than the agent."""
        text = text_of(files[PAGE])
        page = parse_page(text, Path(PAGE))
        self._head = text.removesuffix(page.body)
        self._lines = re.findall(r".*\n|.+", page.body)
        found: dict[str, Any] = {}
        self._sections = list(_sections(page.body, len(self._lines), found))
        self._definitions = {label: at["map"] for label, at in found.get("references", {}).items()}
        written = [one for one in self._sections if self._text(one.text, one.end).strip()]
        # With no description, harnesses list a skill by its first paragraph.
        self._removable = written[0 if page.fields.get("description") else 1 :]
        self._references = _references(files, page.body, fixed)
        self._pages = {
            path: text_of(content)
            for path, content in files.items()
            if path != PAGE and path.lower().endswith(".md")
        }
        above = self._head.count("\n")
        self.parts = (
            *(
                Part("section", s.title, self._tokens(s), above + s.start + 1)
                for s in self._removable
            ),
            *(Part("reference", path, tokens_in(len(files[path]))) for path in self._references),
        )

    def without(self, cut: Collection[int]) -> Changes:
        """`cut` has numbers in `parts`. A file goes with the sentences that point to it."""
        count = len(self._removable)
        gone = [self._references[part - count] for part in sorted(cut) if part >= count]
        body = self._body({self._removable[part] for part in cut if part < count})
        kept = [path for path in self._references if path not in gone]
        changes: dict[str, str | None] = {
            path: shorter
            for path, text in self._pages.items()
            if (shorter := _without_pointers(text, path, gone, kept)) != text
        }
        body = _without_pointers(body, PAGE, gone, kept)
        if body.endswith("\n\n") and body.strip() and self._lines[-1] != "\n":
            body = body.rstrip("\n") + "\n"
        return changes | {PAGE: self._head + body} | dict.fromkeys(gone)

    def _body(self, cut: Collection[_Section]) -> str:
        """A heading stays for as long as anything under it does."""
        kept: set[int] = set()
        for place, section in enumerate(self._sections):
            family = [section, *self._under(place)]
            with_text = [one for one in family if self._text(one.text, one.end).strip()]
            if with_text and all(one in cut for one in with_text):
                continue
            is_blank = not self._text(section.text, section.text + 1).strip()
            kept.update(
                range(section.start, section.text + is_blank if section in cut else section.end)
            )
        left = "".join(self._lines[line] for line in sorted(kept)).upper()
        for label, (start, end) in self._definitions.items():
            if f"[{label}]" in left and start not in kept:
                kept.update(range(start - (not self._text(start - 1, start).strip()), end))
        return "".join(line for number, line in enumerate(self._lines) if number in kept)

    def _under(self, place: int) -> Iterator[_Section]:
        for section in self._sections[place + 1 :]:
            if section.level <= self._sections[place].level:
                return
            yield section

    def _text(self, start: int, end: int) -> str:
        return "".join(self._lines[start:end])

    def _tokens(self, section: _Section) -> int:
        return tokens_in(len(self._text(section.start, section.end).encode(errors="replace")))


def _sections(body: str, lines: int, found: dict[str, Any]) -> Iterator[_Section]:
    tokens = MarkdownIt().disable("inline").parse(body, found)
    starts = [("(before the first heading)", 7, 0, 0)] + [
        (" ".join(tokens[place + 1].content.split()), int(token.tag[1]), token.map[0], token.map[1])
        for place, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    ends = [*(start for _, _, start, _ in starts[1:]), lines]
    for (title, level, start, text), end in zip(starts, ends, strict=True):
        yield _Section(title or "(untitled)", level, start, text, end)


def _references(files: Mapping[str, bytes], body: str, fixed: Collection[str]) -> list[str]:
    """A file that a script names is that script's data."""
    scripts = [text_of(content) for path, content in files.items() if path.startswith("scripts/")]
    return [
        path
        for path, content in files.items()
        if is_reference(path, body)
        and content.strip()
        and not (path in fixed or path.startswith("scripts/") or path.endswith(f"/{PAGE}"))
        and not _LEGAL.fullmatch(path)
        and not any(mentions(script, path) for script in scripts)
    ]


def mentions(text: str, path: str) -> bool:
    name = posixpath.basename(path)
    return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text))


def _without_pointers(text: str, page: str, gone: Sequence[str], kept: Sequence[str]) -> str:
    """A sentence that also points to a `kept` file loses only its pointer. Code is left alone."""
    if not any(quote(name) in text or name in text for name in map(posixpath.basename, gone)):
        return text
    tokens = MarkdownIt(options_update={"inline_definitions": True}).enable("table").parse(text)
    defined = [(one.meta["label"], one.meta["url"]) for one in tokens if one.type == "definition"]
    dead, live = (_pointer(paths, page, defined) for paths in (gone, kept))
    lines = re.findall(r".*\n|.+", text)
    spans = [(t.type, t.map[0], t.map[1]) for t in tokens if t.type in _TEXT and t.map]
    for kind, start, end in reversed(spans):
        block = "".join(lines[start:end])
        if not dead.search(block):
            continue
        opening = _OPENING.match(block)
        assert opening
        written = block[opening.end() :].rstrip("\n")
        sentences = _SENTENCE_END.split(written) if kind == "paragraph_open" else [written]
        if left := _remaining(sentences, dead, live):
            lines[start:end] = [f"{opening[0]}{left}\n"]
        else:
            around = "".join([*lines[max(start - 1, 0) : start], *lines[end : end + 1]])
            del lines[start : end + (not around.strip())]
    return "".join(lines)


def _remaining(split: Sequence[str], dead: re.Pattern[str], live: re.Pattern[str]) -> str:
    """`split` has the sentences, and between them the white space that parted them."""
    left = ""
    for sentence, gap in zip(split[::2], [*split[1::2], ""], strict=True):
        if not dead.search(sentence):
            left += sentence + gap
        elif live.search(sentence):
            one = f"(?:{dead.pattern})"
            left += re.sub(f"{_JOINED}{one}|{one}{_JOINED}?", "", sentence) + gap
    return left.rstrip()


def _pointer(
    paths: Sequence[str], page: str, defined: Sequence[tuple[str, str]]
) -> re.Pattern[str]:
    """Matches a link to any of the files, or one's path, as `page` would write it."""
    folder = posixpath.dirname(page) or "."
    written = {way for path in paths for way in (path, posixpath.relpath(path, folder))}
    names = "|".join(re.escape(name) for way in sorted(written) for name in (way, quote(way)))
    # From the page, or from a variable that stands for the skill's folder.
    start = r"(?<![\w./-])(?:\./|(?:\$?\{\w+\}|\$\w+|<[\w-]+>)/)?"
    path = rf"{start}(?:{names or '(?!)'})(?![\w/-]|\.\w)(?:#[\w-]*)?"
    labels = [re.escape(label) for label, url in defined if re.fullmatch(path, url)]
    by_label = rf"(?:\[[^\[\]]*\])?\[(?i:{'|'.join(labels) or '(?!)'})\](?:\[\]|(?!\())"
    return re.compile(rf"\[[^\[\]]*\]\(<?{path}>?(?:\s[^)]*)?\)|{by_label}|`{path}`|@?{path}")
