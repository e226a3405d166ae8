"""One prompt of a saved conversation, and what came of it."""

import posixpath
import re
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from skill_evals.shell import read_command

SMALL_TALK = re.compile(r"(?i)(ok(ay)?|yes|no|hi|hello|thanks|thank you|continue|go on)\W*")
_SKILL_PAGE = re.compile(r"([\w.-]+)/SKILL\.md")
_READS = re.compile(r"\b(cat|sed|head|less|bat|nl|Get-Content)\b")
_CUT_SHORT = re.compile(r"(?i)(lines|characters|chars|tokens) truncated|truncated output")
_SHOW_FILES = ("cat", "sed", "head", "tail", "nl")
_ONLY_LOOK = (*_SHOW_FILES, "cd", "ls", "find", "grep", "rg", "wc", "pwd", "echo", "git")
_PLAIN_FILE = re.compile(r"[^-*?$`<>|][^*?$`<>|]*")
# Each finds a file's name, without its folder.
_FILE = r"(?:[\w./-]{0,200}/)?([\w.-]{1,200}\.\w+)"
_QUOTED_FILE = re.compile(rf"[\"']{_FILE}[\"']")
_REDIRECTED = re.compile(rf"(?:>| -o | --output[ =]| tee ) ?{_FILE}")
_MADE = re.compile(rf"(?i)\b(?:creat|generat|writ|wrot|sav)[a-z]{{0,5}}:? (?:to |file )?{_FILE}")


@dataclass
class CommandRun:
    """`output` is None where the transcript does not hold all of it."""

    command: str
    output: str | None = None
    exit_code: int = 0

    def ended(self, output: str, exit_code: int = 0) -> None:
        self.output, self.exit_code = None if _CUT_SHORT.search(output) else output, exit_code


@dataclass
class McpCall:
    server: str
    tool: str
    arguments: dict[str, Any]
    result: str | None = None
    failed: bool = False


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
    # Files that were first read after something that may have made them. As inputs, they could
    # give the answer away.
    doubtful: list[str] = field(default_factory=list)
    # What the user added while the agent was at work.
    interjections: list[str] = field(default_factory=list)
    # The agent's questions, each with the user's answer.
    replies: list[tuple[str, str]] = field(default_factory=list)
    # By their ids.
    calls: dict[str, CommandRun | McpCall] = field(default_factory=dict)
    _named_in_code: set[str] = field(default_factory=set)
    _perhaps_made: set[str] = field(default_factory=set)

    def saw(self, path: str, text: str | None = None) -> None:
        self.skills.update(_SKILL_PAGE.findall(path))
        self._was_there(self._relative(path), text)

    def wrote(self, path: str, *, new: bool, before: str | None = None, text: str = "") -> None:
        name = self._relative(path)
        if not new:
            self._was_there(name, before)
        if name and name not in (*self.added, *self.changed):
            (self.added if new else self.changed).append(name)
        self._named_in_code.update(_QUOTED_FILE.findall(text))

    def ran(self, command: str, output: str | None = None) -> None:
        """A shell command that worked. Only a plain `cat FILE` shows a whole file."""
        if _READS.search(command):
            self.skills.update(_SKILL_PAGE.findall(command))
        steps = [step for step in read_command(command).steps if step.words != ("cd", self.folder)]
        if any(step.program not in _ONLY_LOOK for step in steps):
            self._perhaps_made |= self._named_in_code
            self._perhaps_made.update(_QUOTED_FILE.findall(command), _MADE.findall(output or ""))
        self._perhaps_made.update(_REDIRECTED.findall(command))
        for step in takewhile(lambda step: step.program != "cd", steps):
            if step.program in _SHOW_FILES and _PLAIN_FILE.fullmatch(path := step.words[-1]):
                is_plain = len(steps) == 1 and step.words == ("cat", path) and ">" not in command
                whole = is_plain and output and not _CUT_SHORT.search(output)
                if whole or (len(step.words) > 1 and re.search(r"\.[A-Za-z]\w*$", path)):
                    self.saw(path, output if whole else None)

    def go_on_with(self, later: "Exchange") -> None:
        self.answer = later.answer
        self.interjections += later.interjections
        self.replies += later.replies
        self.calls |= later.calls
        for name, text in later.inputs.items():
            self._was_there(name, text)
        for name in (*later.added, *later.changed):
            self.wrote(name, new=name in later.added)
        self.doubtful += [name for name in later.doubtful if not self._knows(name)]
        self._perhaps_made |= later._perhaps_made

    def _knows(self, name: str) -> bool:
        return name in (*self.added, *self.inputs, *self.doubtful)

    def _was_there(self, name: str, text: str | None) -> None:
        if not name or name in (*self.added, *self.changed, *self.doubtful):
            return
        if posixpath.basename(name) not in self._perhaps_made:
            if self.inputs.get(name) is None:
                self.inputs[name] = text
        elif name not in self.inputs:
            self.doubtful.append(name)

    def _relative(self, path: str) -> str:
        folder, path = (posixpath.normpath(one.replace("\\", "/")) for one in (self.folder, path))
        name = path.removeprefix(f"{folder}/")
        return "" if re.match(r"[/~]|\w:|\.\.?(/|$)", name) else name
