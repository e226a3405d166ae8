"""Takes out of a page the sentences that point to files which are gone."""

import posixpath
import re
from collections.abc import Sequence
from urllib.parse import quote

from markdown_it import MarkdownIt

# What opens a line without being its text: indentation, a quote, a bullet or a number.
_OPENING = re.compile(r"(?:[ \t]*(?:>|[-*+][ \t]|\d+[.)][ \t]))*[ \t]*")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.)(\s+)(?![a-z])(?![^\[\]]*\]\()")
_JOINED = r"(?:,?\s+(?:and|or)\s+|,\s+)"
_TEXT = ("paragraph_open", "tr_open", "definition")


def mentions(text: str, path: str) -> bool:
    name = posixpath.basename(path)
    return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text))


def without_pointers(text: str, page: str, gone: Sequence[str], kept: Sequence[str]) -> str:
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
