"""Tells the skill's own text, where a call printed it, from the output of the agent's work."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from itertools import groupby, pairwise

from msgspec.structs import replace

from skill_evals.grading.base import Evidence
from skill_evals.grading.instruction_text import InstructionText
from skill_evals.patterns import lazy
from skill_evals.sandbox.box import HOME
from skill_evals.shell import SCRIPT, Step, read_command
from skill_evals.store.store import Store
from skill_evals.store.trees import get_tree
from skill_evals.traces.events import Event, ToolCall, ToolResult
from skill_evals.traces.trace import WORKSPACE, Trace
from skill_evals.trials.tracing import installed_skills

_SEARCHES = lazy(r"[ef]?grep|rg|ag")
_PRINTS = lazy(
    rf"{_SEARCHES.pattern}|cat|tac|bat|less|more|head|tail|nl|sed|awk|cut|sort|uniq|tr|tee|fold"
    r"|fmt|pr|strings|jq|yq|base64|xxd|od|rev|column|paste|diff"
)
_IDLE = lazy(r"cd|pushd|pwd|ls|tree|find|wc|stat|file|echo|printf|true|test")
_DOES_MORE = lazy(r"subprocess|system|exec|spawn|runpy|sys\.path|write|require\(\W[./]")
_PATH_IN_CODE = lazy(r"""["']([^"'\s]+)["']""")
_LOOKS_LIKE_A_FILE = lazy(r"[\w.~/*@$-]*(?:/|\.[A-Za-z*])[\w./*-]*")
# What `cat -n`, `nl`, `grep -n`, `diff` and the tools that read put before a line.
_LINE_NUMBER = lazy(r"^(?:\s*\d+[\t→:|-]|[<>] )")
_PATH_AND_NUMBER = lazy(r"([^\s:]+?\.\w+)[:-](?:\d+[:-])?")
# Where a harness merges two streams, a hit can land in the middle of an error message.
_HALF_A_COMPLAINT = lazy(r"^(?:[ef]?grep|rg): .{0,200}?(?=\S{0,200}skills/)")
# The agent is meant to copy these into its work, where they are the work.
_TEMPLATE = lazy(r"/(assets|templates?)/")
_LARGEST_READ = 1 << 20


@dataclass
class Look:
    """What one call may have printed of the installed skills."""

    # Its whole output is about them.
    only: bool = False
    # It also printed some other file.
    reads_others: bool = False
    # Files that it printed, whole or in part; and those that it may have.
    files: set[str] = field(default_factory=set)
    perhaps: set[str] = field(default_factory=set)
    # The words of its searches in those files, one of which is the pattern.
    searches: list[str] = field(default_factory=list)


class SkillText:
    """Must see every call of one trial, in order, to follow `cd` and copies."""

    def __init__(self, store: Store, trace: Trace, installed: str) -> None:
        tree = get_tree(store, installed) if installed else {}
        names = "|".join(map(re.escape, installed_skills(tree))) or "(?!)"
        self._store, self._loads = store, {load.call for load in trace.skill_loads}
        self._blobs = {
            re.sub("^home", HOME, re.sub("^workspace", WORKSPACE, path)): entry.blob
            for path, entry in tree.items()
            if re.search(rf"^home/plugins/|/(?:{names})/", path) and entry.blob
        }
        # Each path at which the agent can find a file of a skill or plugin, with that file.
        self._places = {path: path for path in self._blobs}
        self._named = re.compile(rf"(?:^|/)skills/((?:{names})(?:/.*)?)$")
        self._folder = WORKSPACE
        self._lines = cache(lambda path: list(self._read(path)))

    def see(self, call: ToolCall) -> Look:
        look = Look(only=call.kind == "skill")
        if call.kind in ("read", "search"):
            path = call.path or ""
            look.only = call.id in self._loads or bool(self._files(path, WORKSPACE, copies=False))
            look.files = self._files(path, WORKSPACE)
        elif call.command is not None and self._blobs:
            self._see_command(call, look)
        elif call.command is not None:
            look.only = call.id in self._loads
        return look

    def without(self, look: Look, output: str) -> str:
        """A call's output, less the lines that are a skill's text."""
        if look.only:
            return ""
        if self._blobs and any(sign in output for sign in ("skills/", "SKILL.md", "/plugins/")):
            output = "\n".join(line for line in output.split("\n") if not self._is_hit(line))
        if not (output and (look.files or look.perhaps)):
            return output
        lines = output.split("\n")
        pages = {path: self._lines(path) for path in look.files | look.perhaps}
        # Each line is taken out no more often than the skill has it, since a script may print it.
        left = Counter(line for page in pages.values() for line, _ in page)
        named = {line for path in look.files for line, _ in pages[path]}
        said = [(at, _bare(line, left)) for at, line in enumerate(lines) if line.strip()]
        passages = list(_passages(said, list(pages.values())))

        def is_stray_line(text: str) -> bool:
            if any(_finds(word, text) for word in look.searches):
                return True
            return text in named and not (passages or look.searches)

        taken = set()
        for at, text in (*passages, *(each for each in said if is_stray_line(each[1]))):
            if left[text] and at not in taken:
                left[text] -= 1
                taken.add(at)
        return "\n".join(
            line for at, line in enumerate(lines) if not taken or (line.strip() and at not in taken)
        )

    def _see_command(self, call: ToolCall, look: Look) -> None:
        told = call.arguments.get("workdir") or call.arguments.get("dir_path")
        folder = posixpath.join(WORKSPACE, told) if isinstance(told, str) else WORKSPACE
        # Some harnesses keep the folder from one call to the next.
        kept = folder if told else self._folder
        works = False
        for step in read_command(call.command or "").steps:
            words = [*(word for word in step.words[1:] if not word.startswith("-")), *step.inputs]
            if step.program in ("cd", "pushd"):
                folder, kept = (_absolute("".join(words[:1]), each) for each in (folder, kept))
                continue
            reads_in_code = bool(step.code) and not _DOES_MORE.search(step.code)
            if step.code and step.program not in ("bash", "sh", "zsh"):
                words = _PATH_IN_CODE.findall(step.code)
            elif step.code:
                continue  # its own steps follow
            found = {word: self._files(word, folder) for word in words}
            files = {path for each in found.values() for path in each}
            if step.program in ("cp", "mv", "ln", "rsync") and words:
                self._note_copies(words, folder)
            if _PRINTS.fullmatch(step.program) or (reads_in_code and files):
                # The agent may have added to a copy.
                is_copy = (
                    not self._files(word, folder, copies=False) for word in words if found[word]
                )
                look.reads_others |= any(is_copy)
                self._see_printing(step, found, look, kept)
                if files and _is_prose(files):
                    self._places |= {_absolute(path, folder): min(files) for path in step.outputs}
                works |= bool(step.outputs) or step.words[:2] == ("sed", "-i")
            elif not _IDLE.fullmatch(step.program) or step.outputs:
                works = True
                if step.code and re.search(r"(?i)skill|glob|walk", step.code):
                    look.perhaps |= set(filter(_is_page, self._blobs))
        self._folder = kept
        look.only = bool(look.files) and not (works or look.reads_others)
        if call.id in self._loads:
            look.perhaps |= {path for path in self._blobs if path.endswith("/SKILL.md")}

    def _see_printing(self, step: Step, found: dict[str, set[str]], look: Look, kept: str) -> None:
        words, searches = list(found), bool(_SEARCHES.fullmatch(step.program))
        # The first is a pattern or a program, and no file.
        operands = words[searches or step.program in ("sed", "awk", "jq") :]
        files = {path for word in operands for path in found[word]}
        others = [word for word in operands if not found[word]]
        perhaps = {path for word in others for path in self._files(word, kept)}
        is_open_ended = "xargs" in step.launchers or any(
            re.search(r"\$|{}", word) for word in others
        )
        if is_open_ended or (searches and any(re.fullmatch(r"-\w*h\w*", w) for w in step.words)):
            perhaps |= set(filter(_is_page, self._blobs))
        look.reads_others |= any(_LOOKS_LIKE_A_FILE.fullmatch(word) for word in others)
        look.reads_others |= is_open_ended or "." in others
        look.perhaps |= perhaps
        if not step.outputs:
            look.files |= files
        if searches and (files or perhaps):
            look.searches += words[:1]

    def _files(self, word: str, folder: str, *, copies: bool = True) -> set[str]:
        """The skills' files that a path, a glob or a folder stands for."""
        if not word or len(word) > 1000:
            return set()
        path = _absolute(word, folder)
        if named := self._named.search(path):
            inside = f"/{named[1]}"
            pattern = (f"*{inside}", f"*{inside}/*")
            return {own for own in self._blobs if any(fnmatchcase(own, one) for one in pattern)}
        parts = path.split("/")
        if path in (WORKSPACE, HOME) or len(parts) < 3:
            return set()
        places = self._places.items() if copies else ((own, own) for own in self._blobs)
        return {own for place, own in places if _reaches(parts, place.split("/"))}

    def _note_copies(self, words: list[str], folder: str) -> None:
        target = _absolute(words[-1], folder)
        for word in words[:-1]:
            name = posixpath.basename(_absolute(word, folder))
            for own in self._files(word, folder):
                _, is_folder, inside = own.partition(f"/{name}/")
                tail = f"/{inside}" if is_folder else ""
                places = (f"{target}{tail}", f"{target}/{name}{tail}")
                if _is_prose({own}):
                    self._places |= dict.fromkeys(places, own)
                    self._places[f"{target}/{posixpath.basename(own)}"] = own

    def _is_hit(self, line: str) -> bool:
        """As a search prints it: the path of a skill's file, and then a line of that file."""
        line = _HALF_A_COMPLAINT.sub("", line)
        hit = _PATH_AND_NUMBER.match(line)
        files = self._files(hit[1], WORKSPACE) if hit else set()
        text = line[hit.end() :].strip() if hit else ""
        return any(text in own for path in files for own, _ in self._lines(path))

    def _read(self, path: str) -> Iterator[tuple[str, bool]]:
        """Each line that is not blank, and whether it may be a quotation of some output."""
        is_fenced = False
        text = self._store.read_blob(self._blobs[path], _LARGEST_READ).decode(errors="replace")
        for line in filter(str.strip, text.splitlines()):
            is_fence = line.lstrip().startswith(("```", "~~~"))
            is_fenced ^= is_fence
            is_quoted = (is_fenced and not is_fence) or line.startswith(("    ", "\t"))
            yield line.strip(), is_quoted and not SCRIPT.fullmatch(path)


def with_outputs_of_work(evidence: Evidence) -> Iterator[tuple[Event, bool]]:
    """Each event with no skill's text in a tool's output, and whether it only concerns a skill."""
    text, looks = SkillText(evidence.store, evidence.trace, evidence.installed), {}
    for event in InstructionText(evidence).without_text(evidence.events()):
        if isinstance(event, ToolCall):
            looks[event.id] = text.see(event)
            yield event, looks[event.id].only
        elif isinstance(event, ToolResult):
            look = looks.pop(event.id, Look())
            yield replace(event, output=text.without(look, event.output)), look.only
        else:
            yield event, False


def _passages(
    said: list[tuple[int, str]], pages: list[list[tuple[str, bool]]]
) -> Iterator[tuple[int, str]]:
    """The lines that follow one another as in a skill, and not only within a quotation."""
    pairs = {
        (first[0], second[0]): first[1] and second[1]
        for page in pages
        for first, second in pairwise(page)
    }
    for follows, group in groupby(pairwise(said), lambda two: (two[0][1], two[1][1]) in pairs):
        run = list(group)
        if follows and not all(pairs[first[1], second[1]] for first, second in run):
            yield from (run[0][0], *(second for _, second in run))


def _bare(line: str, known: Counter[str]) -> str:
    hit = _PATH_AND_NUMBER.match(line)
    forms = (line, _LINE_NUMBER.sub("", line), line[hit.end() :] if hit else line)
    return next((form.strip() for form in forms if form.strip() in known), line.strip())


def _finds(pattern: str, line: str) -> bool:
    """Roughly as grep would: by the plain words of any alternative."""
    choices = (re.findall(r"\w+", re.sub(r"\\\w|\[.*?\]", " ", one)) for one in pattern.split("|"))
    return any(all(word.lower() in line.lower() for word in words) for words in choices)


def _reaches(parts: list[str], place: list[str]) -> bool:
    return len(parts) <= len(place) and all(
        fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))
        for part, name in zip(parts, place, strict=False)
    )


def _absolute(word: str, folder: str) -> str:
    return posixpath.normpath(posixpath.join(folder, re.sub(r"^(~|\$\{?HOME\}?)", HOME, word)))


def _is_page(path: str) -> bool:
    return path.lower().endswith((".md", ".txt")) and not _TEMPLATE.search(path)


def _is_prose(paths: set[str]) -> bool:
    return not any(
        _TEMPLATE.search(path) or "template" in posixpath.basename(path) for path in paths
    )
