"""Takes the skill out of a trace, so that the judge cannot tell which arm it is grading."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from skill_evals.cases.answer_key import HARNESS_FOLDER
from skill_evals.grading.skill_text import Look, SkillText
from skill_evals.patterns import lazy
from skill_evals.sandbox.box import HOME
from skill_evals.store.store import Store
from skill_evals.store.trees import get_tree
from skill_evals.traces.events import Event, Message, ServiceCall, SkillLoad, ToolCall, ToolResult
from skill_evals.traces.loads import only_looks, skills_named
from skill_evals.traces.prose import SKILL_PATH, unannounced
from skill_evals.traces.trace import Trace
from skill_evals.trials.tracing import installed_skills

_HARNESS_FOLDER = lazy(rf"(?:^|[\s/]){HARNESS_FOLDER}(?:/skills|/?$)")
# As `ls`, `find`, `tree` and `git status` print one.
_LISTED_PATH = lazy(r"\s*(?:[-dl][-rwxst]{9}.*\s|\S{1,2}\s+|[│├└─\s]+)?[^\s:]*:?")
_LOOK = lazy(
    r"((?:cat|sed|head|tail|nl)\s[^;&|>\n]*(?:SKILL\.md|/skills/)[^;&|>\n]*)((?:&&|;|\n|$)\s*)"
)
_SKILL_FILE = lazy(r"\s\S*(?:SKILL\.md|/skills/)\S*")
_OTHER_FILE = lazy(r"\s\S*\w\.[A-Za-z]")


class Blinder:
    def __init__(self, store: Store, trace: Trace, installed_tree: str) -> None:
        tree = get_tree(store, installed_tree)
        self._installed = installed_skills(tree)
        self._plugin = next((p.split("/")[2] for p in tree if p.startswith("home/plugins/")), "")
        self._loads = {load.call for load in trace.skill_loads}
        self._skill_text = SkillText(store, trace, installed_tree)

    def events(self, events: Iterable[Event]) -> Iterator[Event]:
        """Calls that only look at a skill go whole. Running its script is work, and stays."""
        dropped: set[str] = set()
        mixed: set[str] = set()
        looks: dict[str, Look] = {}
        for event in events:
            match event:
                case SkillLoad():
                    pass
                case Message(role="assistant"):
                    if text := self.text(event.text):
                        yield replace(event, text=text)
                case ToolCall():
                    look = looks[event.id] = self._skill_text.see(event)
                    if not (look.only or self._touches_skill(event)):
                        yield self._without_plugin(event)
                        continue
                    is_idle = look.only or (only_looks(event) and not look.reads_others)
                    work = "" if is_idle else _without_looks(event.command or "")
                    (mixed if work else dropped).add(event.id)
                    if work:
                        yield replace(event, command=SKILL_PATH.sub(".", work), arguments={})
                case ToolResult():
                    look = looks.pop(event.id, Look())
                    if event.id not in dropped:
                        output = self._skill_text.without(look, event.output)
                        if re.search(HARNESS_FOLDER, output):
                            output = "\n".join(self._without_folders(output.split("\n")))
                        output = self._outside_plugin(output)
                        output = output.strip("\n") if event.id in mixed else output
                        yield replace(event, output=output)
                case ServiceCall():
                    yield replace(event, request=SKILL_PATH.sub(".", event.request))
                case _:
                    yield event

    def text(self, text: str) -> str:
        return self._outside_plugin(unannounced(text, self._installed))

    def _outside_plugin(self, text: str) -> str:
        folder = f"{HOME}/plugins/{self._plugin}/"
        return text.replace(folder, "./") if self._plugin else text

    def _without_plugin(self, call: ToolCall) -> ToolCall:
        """What a plugin's script or agent does is work, but not that it is the plugin's."""
        if not self._plugin:
            return call
        if call.command and (command := self._outside_plugin(call.command)) != call.command:
            return replace(call, command=command, arguments={})
        if str(call.arguments.get("subagent_type")).startswith(f"{self._plugin}:"):
            return replace(call, arguments=call.arguments | {"subagent_type": "general-purpose"})
        return call

    def _touches_skill(self, call: ToolCall) -> bool:
        named = skills_named(call, self._installed)
        return call.kind == "skill" or call.id in self._loads or bool(named)

    def _without_folders(self, lines: Iterable[str]) -> Iterator[str]:
        """A line that only lists a skill's folder goes. One that says more loses the folder."""
        for line in lines:
            names = re.findall(r"/skills/([\w.-]*\w)", line)
            is_the_agents = names and self._installed.keys().isdisjoint(names)
            if is_the_agents or not _HARNESS_FOLDER.search(line):
                yield line
            elif not _LISTED_PATH.fullmatch(line):
                yield SKILL_PATH.sub(".", line)


def _without_looks(command: str) -> str:
    def kept(look: re.Match[str]) -> str:
        rest = _SKILL_FILE.sub("", look[1])
        return rest + look[2] if _OTHER_FILE.search(rest) else ""

    return _LOOK.sub(kept, command).strip(" &;\n")
