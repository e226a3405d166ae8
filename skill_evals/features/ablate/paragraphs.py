"""An instruction file as parts that can be taken out: its paragraphs, and those of its imports."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from markdown_it import MarkdownIt

from skill_evals.cases.frontmatter import FENCED
from skill_evals.cases.instructions import imports, is_own
from skill_evals.features.ablate.parts import Part
from skill_evals.features.variants import Changes, text_of
from skill_evals.shortening import tokens_in

# A list's items are parts of their own, unless that makes more than a search can afford.
MOST_PARTS = 40


class _Block(NamedTuple):
    """Lines from `start` to `end`, with the blank ones that follow. `level` is a heading's."""

    path: str
    start: int
    end: int
    level: int = 0


class Paragraphs:
    """As `Outline`. A heading is no part, and goes with the last paragraph under it."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        """The instruction file comes first."""
        page = next(iter(files))
        self._lines = {
            path: re.findall(r".*\n|.+", text_of(content))
            for path, content in files.items()
            if path == page or is_own(path)
        }
        for by_item in (True, False):
            self._blocks = [b for path in self._lines for b in self._split(path, by_item=by_item)]
            # What imports a file with parts of its own stays, or those would go with it.
            self._removable = [
                block
                for block in self._blocks
                if not block.level and self._lines.keys().isdisjoint(self._imports(block))
            ]
            if len(self._removable) <= MOST_PARTS:
                break

        def part(block: _Block) -> Part:
            text = self._text(block)
            size = len(text.encode(errors="replace"))
            size += sum(len(files.get(path, b"")) for path in self._imports(block))
            words = " ".join(text.lstrip("-*+ ").split())[:80]
            name = words if block.path == page else f"{block.path}: {words}"
            return Part("paragraph", name, tokens_in(size), block.start + 1)

        self.parts = tuple(map(part, self._removable))

    def without(self, cut: Collection[int]) -> Changes:
        gone = {self._removable[part] for part in cut}
        gone |= {b for at, b in enumerate(self._blocks) if b.level and self._is_emptied(at, gone)}
        changes = {}
        for path in {block.path for block in gone}:
            blocks = [block for block in self._blocks if block.path == path]
            text = "".join(self._lines[path][: blocks[0].start])
            for block in blocks:
                if block not in gone:
                    text += self._text(block)
                elif text and self._text(block).endswith("\n\n") and not text.endswith("\n\n"):
                    text += "\n"  # the last item of a list leaves the blank line that ends it
            changes[path] = re.sub(r"\n+\Z", "\n", text)
        return changes

    def _is_emptied(self, at: int, gone: Collection[_Block]) -> bool:
        heading, under = self._blocks[at], []
        for block in self._blocks[at + 1 :]:
            if block.path != heading.path or 0 < block.level <= heading.level:
                break
            under += [] if block.level else [block]
        return bool(under) and all(block in gone for block in under)

    def _split(self, path: str, *, by_item: bool) -> Iterator[_Block]:
        """Code belongs to the text before it, and so does whatever follows a colon."""
        lines, text = self._lines[path], "".join(self._lines[path])
        head = FENCED.match(text)
        first = text.count("\n", 0, head.end()) if head else 0
        starts: dict[int, int] = {}
        joined = follows_heading = False
        for token in MarkdownIt().disable("inline").parse("".join(lines[first:])):
            is_item = token.type == "list_item_open" and token.level == 1
            if not token.map or not (token.level == 0 or is_item):
                continue
            line = first + token.map[0]
            if is_item:
                starts |= {line: 0} if by_item and not joined else {}
                continue
            level = int(token.tag[1]) if token.type == "heading_open" else 0
            leads_in = "".join(lines[max(line - 3, 0) : line]).rstrip("*_ \n").endswith(":")
            belongs = leads_in or token.type in ("fence", "code_block", "hr")
            joined = bool(starts) and belongs and not (level or follows_heading)
            starts |= {} if joined else {line: level}
            follows_heading = bool(level)
        for start, end in zip(starts, [*list(starts)[1:], len(lines)], strict=False):
            yield _Block(path, start, end, starts[start])

    def _text(self, block: _Block) -> str:
        return "".join(self._lines[block.path][block.start : block.end])

    def _imports(self, block: _Block) -> set[str]:
        return set(imports(self._text(block), block.path))
