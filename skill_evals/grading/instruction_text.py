"""Takes an instruction file out of a trace: the agent's looks at it, its text and its name.

The control gets the same treatment, since a look that finds nothing tells the arm as well.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from msgspec.structs import replace

from skill_evals.cases.instructions import NAMES, is_name_of_instructions, is_own
from skill_evals.grading.base import Evidence
from skill_evals.patterns import lazy
from skill_evals.store.trees import get_tree
from skill_evals.traces.events import Event, Message, ToolCall, ToolResult

_LOOKS = r"cat|sed -n|head|tail|nl|less|bat|ls|wc|stat|find|test|\[|[ef]?grep|rg"
_STEP = lazy(r"((?:'[^']*'|\"[^\"]*\"|[^;&|\n]|(?<!\|)\|(?!\|)|(?<=>)&)+)(&&|\|\||;|\n|$)")
_OTHER_FILE = lazy(r"\s['\"]?[\w./*-]*[\w*]\.[A-Za-z]")
# It may print a file that it does not name.
_SWEEPS = r"\*|\bxargs\b|-exec\b|\brg\b|grep\b.* -\w*[rR]"
_LINE_NUMBER = lazy(r"^\s*\d+[\t→:|-]")
_LISTED_FOLDER = lazy(r"^(?:d[-rwxst]{9}.*\s|[│├└─\s]*)(?:\./|/workspace/)?(\S+?)[/:]?$")
_SENTENCE = lazy(r"(?:[^.!?\n]|[.!?](?=\S))+[.!?]*[ \t]*")
_ABOUT_LOOKING = lazy(
    r"(?i)^\W*(?:first,? )?(?:I(?:['’]ll| will|['’]m| am)?|let me) (?:first |also )?"
    r"(?:read|check|look|open|follow|us|consult)\w* (?:at |for )?\0"
    r"(?: (?:first|now|to|for|before)\b\D*)?\W*$"
    r"|^\W*(?:there(?: is|['’]s| was)|I (?:found|see)) no \0[\w ]{0,25}\W*$"
    r"|^\W*(?:no \0 (?:\w+ )?(?:found|exists|present)|\0 (?:does not|doesn['’]t) exist)\W*$"
)
_CREDIT = (
    r"(?:as (?:\w+ ){0,2}(?:by|in|per)|per|following|according to|in line with|based on) \0"
    r"|as \0 (?:says|asks|requires|specifies|instructs)"
)
# A shorter line may be the same as one of the file's by chance.
SHORTEST_LINE = 12


class InstructionText:
    """Changes nothing where the subject is of another kind."""

    def __init__(self, evidence: Evidence) -> None:
        self._applies = is_name_of_instructions(evidence.skill)
        has_any = self._applies and evidence.installed
        tree = get_tree(evidence.store, evidence.installed) if has_any else {}
        own = {p: e for p, e in tree.items() if is_own(p) and "/skills/" not in p}
        texts = (evidence.store.read_blob(e.blob).decode(errors="replace") for e in own.values())
        self._lines = {line.strip() for text in texts for line in text.splitlines()}
        paths = {*NAMES, *(path.removeprefix("workspace/") for path in own)}
        # The folders that are there only because an import was installed in them.
        folders = {str(above) for path in paths for above in PurePosixPath(path).parents[:-1]}
        self._folders = {
            f for f in folders if not any(p.startswith(f"{f}/") for p in evidence.after)
        }
        # A bare name is an import's only where the workspace has no other file of that name.
        taken = set(map(posixpath.basename, evidence.after)) if own else set()
        paths |= set(map(posixpath.basename, paths)) - taken
        names = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
        self._path = rf"(?<![\w./-])(?:/workspace/|\.\.?/)?(?:{names})(?![\w/-]|\.\w)"

    def events(self, events: Iterable[Event]) -> Iterator[Event]:
        return self._blinded(events) if self._applies else iter(events)

    def without_text(self, events: Iterable[Event]) -> Iterator[Event]:
        """For checks: every call stays, and what it printed of the file is not its output."""
        may_print: set[str] = set()
        for event in events:
            if self._lines and isinstance(event, ToolCall) and self._may_print(event):
                may_print.add(event.id)
            if isinstance(event, ToolResult) and event.id in may_print:
                yield replace(event, output="".join(self._others(event.output)))
            else:
                yield event

    def text(self, text: str) -> str:
        """What the agent says that it did stays, without what made it do so."""
        if not (self._applies and re.search(self._path, text)):
            return text
        named = (
            rf"(?i:(?:the |an? |your |this )?(?:(?:repo|repository|project)(?:['’]s)? )?"
            rf"(?:(?:instructions|rules|guidelines|conventions) in )?)[`*]*{self._path}[`*]*"
            r"(?: (?:file|instructions|rules|guidelines|conventions))?"
        )

        def sentence(found: re.Match[str]) -> str:
            said = found[0]
            if "\0" not in said:
                return said
            if _ABOUT_LOOKING.search(said):
                return ""
            said = re.sub(rf"(?i)^(\W*)(?:{_CREDIT}),\s*(.)", lambda m: m[1] + m[2].upper(), said)
            said = re.sub(rf"(?i),? \(?(?:{_CREDIT})\)?", "", said)
            return said.replace("\0", "the usual practice")

        return _SENTENCE.sub(sentence, re.sub(named, "\0", text)).strip()

    def _blinded(self, events: Iterable[Event]) -> Iterator[Event]:
        dropped: set[str] = set()
        for event in self.without_text(events):
            match event:
                case Message(role="assistant"):
                    if text := self.text(event.text):
                        yield replace(event, text=text)
                case ToolCall():
                    is_named = re.search(self._path, _said(event))
                    if not is_named or event.kind not in ("shell", "read", "search"):
                        yield event
                    elif work := _STEP.sub(self._step, event.command or "").strip(" &|;\n"):
                        yield replace(event, command=work, arguments={})
                    else:
                        dropped.add(event.id)
                case ToolResult():
                    if event.id not in dropped:
                        yield replace(event, output="\n".join(self._unnamed(event.output)))
                case _:
                    yield event

    def _step(self, found: re.Match[str]) -> str:
        """One command of a line. A look loses the file, and goes if it has no other."""
        step, end = found.groups()
        writes = ">" in re.sub(r"2>\S+", "", step)
        if writes or not (re.match(rf"\s*(?:{_LOOKS})\s", step) and re.search(self._path, step)):
            return found[0]
        rest = re.sub(rf"(?:\s(?:-g|--glob|-i?name))?\s['\"]?{self._path}['\"]?", "", step)
        return rest + end if _OTHER_FILE.search(rest) else ""

    def _may_print(self, call: ToolCall) -> bool:
        return call.kind == "search" or bool(re.search(f"{self._path}|{_SWEEPS}", _said(call)))

    def _others(self, output: str) -> Iterator[str]:
        """Its lines that are not the file's. A short one is that only after a telling one."""
        is_its = False
        for line in output.splitlines(keepends=True):
            bare = _LINE_NUMBER.sub("", re.sub(rf"^{self._path}[:-]", "", line)).strip()
            is_telling = len(bare) >= SHORTEST_LINE or bool(re.match(r"#+ \S|@\S", bare))
            is_its = (is_its or is_telling) and bare in self._lines
            if not is_its:
                yield line

    def _unnamed(self, output: str) -> Iterator[str]:
        listed = rf"(?:[-l][-rwxst]{{9}}.*\s|[│├└─\s]*|!! |\s*\d+ |==> ){self._path}(?: <==)?\s*"
        # A search's hit, or a complaint that it is not there.
        about = rf"(?:\w+: (?:can(?:no|')t \w+ )?'?)?{self._path}'?(?::|-\d+-).*"
        for line in output.split("\n"):
            if self._folders and _LISTED_FOLDER.sub(r"\1", line) in self._folders:
                continue
            if not re.search(self._path, line):
                yield line
            elif not re.fullmatch(f"{listed}|{about}", line):
                yield re.sub(rf"{self._path}(?:\s\s+|\t)|(?:\s\s+|\t){self._path}$", "", line)


def _said(call: ToolCall) -> str:
    return call.command or call.path or str(call.arguments.get("pattern", ""))
