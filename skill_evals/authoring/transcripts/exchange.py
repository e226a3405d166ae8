"""One prompt of a saved conversation, and what came of it."""

import posixpath
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field

_SKILL_PAGE = re.compile(r"([\w.-]+)/SKILL\.md")
_READS = re.compile(r"\b(cat|sed|head|less|bat|nl|Get-Content)\b")
_CUT_SHORT = re.compile(r"(?i)(lines|characters|chars|tokens) truncated|truncated output")


@dataclass
class Exchange:
    """`folder` is where the agent worked, if known. Paths lead from it; others are not kept."""

    prompt: str
    folder: str = ""
    answer: str = ""
    skills: set[str] = field(default_factory=set)
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    # Files that were there beforehand, with their text where the transcript holds all of it.
    inputs: dict[str, str | None] = field(default_factory=dict)

    def saw(self, path: str, text: str | None = None) -> None:
        self.skills.update(_SKILL_PAGE.findall(path))
        self._was_there(self._relative(path), text)

    def wrote(self, path: str, *, new: bool, before: str | None = None) -> None:
        name = self._relative(path)
        if not new:
            self._was_there(name, before)
        if name and name not in (*self.added, *self.changed):
            (self.added if new else self.changed).append(name)

    def ran(self, command: str, output: str | None = None) -> None:
        """A shell command that worked. Only a plain `cat FILE` shows a whole file."""
        if _READS.search(command):
            self.skills.update(_SKILL_PAGE.findall(command))
        with suppress(ValueError):
            match shlex.split(command):
                case ["cat", path] if not re.search(r"[*?$`<>|]|^-", path):
                    self.saw(path, output if output and not _CUT_SHORT.search(output) else None)

    def go_on_with(self, later: "Exchange") -> None:
        self.answer = later.answer
        for name, text in later.inputs.items():
            self._was_there(name, text)
        for name in (*later.added, *later.changed):
            self.wrote(name, new=name in later.added)

    def _was_there(self, name: str, text: str | None) -> None:
        if name and name not in (*self.added, *self.changed) and self.inputs.get(name) is None:
            self.inputs[name] = text

    def _relative(self, path: str) -> str:
        folder, path = (posixpath.normpath(one.replace("\\", "/")) for one in (self.folder, path))
        name = path.removeprefix(f"{folder}/")
        return "" if re.match(r"[/~]|\w:|\.\.?(/|$)", name) else name
