"""Takes the skill out of a trace, so that the judge cannot tell which arm it is grading."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from msgspec.structs import replace

from skill_evals.store.store import Store
from skill_evals.store.trees import get_tree
from skill_evals.traces.events import Event, Message, SkillLoad, ToolCall, ToolResult
from skill_evals.traces.loads import only_looks, skills_named
from skill_evals.traces.trace import Trace
from skill_evals.trials.tracing import installed_skills

_SKILL_PATH = re.compile(r"""[^\s"'`=]*(?:\.\w+|plugins/[\w.-]+)/skills/[\w.-]+""")
_HARNESS_FOLDER = re.compile(
    r"(?:^|[\s/])\.(?:claude|agents|codex|gemini|opencode|pi)(?:/skills|/?$)"
)
_LINE_NUMBER = re.compile(r"^\s*\d+[\t→:]")


class Blinder:
    def __init__(self, store: Store, trace: Trace, installed_tree: str) -> None:
        self._store = store
        self._tree = get_tree(store, installed_tree)
        self._installed = installed_skills(self._tree)
        self._loads = {load.call for load in trace.skill_loads}

    def events(self, events: Iterable[Event]) -> Iterator[Event]:
        """Calls that only look at a skill go whole. Running its script is work, and stays."""
        dropped: set[str] = set()
        mixed: set[str] = set()
        for event in events:
            match event:
                case SkillLoad():
                    pass
                case Message(role="assistant"):
                    if text := self.text(event.text):
                        yield replace(event, text=text)
                case ToolCall() if self._touches_skill(event):
                    work = "" if only_looks(event) else _without_looks(event.command or "")
                    (mixed if work else dropped).add(event.id)
                    if work:
                        yield replace(event, command=_SKILL_PATH.sub(".", work), arguments={})
                case ToolResult():
                    if event.id not in dropped:
                        yield replace(event, output=self._output(event.output, event.id in mixed))
                case _:
                    yield event

    def text(self, text: str) -> str:
        """Without the sentences in which the agent says that it uses a skill."""
        if not self._installed or "skill" not in text.lower():
            return text
        names = "|".join(map(re.escape, self._installed))
        verb = r"\b(?:us(?:e|ed|ing)|load(?:ed|ing)?|read(?:ing)?|invok\w+|follow\w*|check\w*)"
        said = rf"\b(?:I|I'm|I’m|I'll|I’ll|I will|I am|Let me)\b[^.\n]{{0,20}}{verb}|^Using"
        announcement = rf"(?im)(?:{said}) (?:the )?\W?(?:{names})\W? skill\b[^.:\n]{{0,80}}[.:]\s*"
        return re.sub(announcement, "", text).strip()

    def _touches_skill(self, call: ToolCall) -> bool:
        named = skills_named(call, self._installed)
        return call.kind == "skill" or call.id in self._loads or bool(named)

    def _output(self, output: str, may_quote_skill: bool) -> str:
        return "\n".join(
            line
            for line in output.split("\n")
            if not _HARNESS_FOLDER.search(line)
            and not (may_quote_skill and _LINE_NUMBER.sub("", line).strip() in self._skill_lines)
        )

    @cached_property
    def _skill_lines(self) -> set[str]:
        pages = (entry.blob for path, entry in self._tree.items() if path.lower().endswith(".md"))
        texts = (self._store.read_blob(blob).decode(errors="replace") for blob in pages)
        return {line.strip() for text in texts for line in text.splitlines()}


def _without_looks(command: str) -> str:
    look = r"(?:cat|sed|head|tail|nl)\s[^;&|>\n]*(?:SKILL\.md|/skills/)[^;&|>\n]*(?:&&|;|\n|$)\s*"
    return re.sub(look, "", command).strip(" &;\n")
