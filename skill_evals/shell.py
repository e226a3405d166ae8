"""Reads a shell command without running it: what it starts, and what it only mentions."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from posixpath import basename
from typing import TYPE_CHECKING, NamedTuple

from skill_evals.patterns import lazy

if TYPE_CHECKING:
    from tree_sitter import Node

SHELL = lazy(r"(ba|z|da|k)?sh")
PYTHON = lazy(r"python[\d.]*|pypy3?")
SCRIPT = lazy(r"\S+\.(py|sh|bash|[cm]?[jt]s|rb|pl|php|R|lua|bats)")
_INTERPRETER = lazy(
    rf"{SHELL.pattern}|{PYTHON.pattern}|node|tsx|ts-node|bun|deno|ruby|perl|php|Rscript|lua"
    r"|source|\."
)
# Programs that start the command after them, with their options that take a value.
_LAUNCHERS = {
    "sudo": "-u -g -h -C -D",
    "doas": "-u",
    "env": "-u -C",
    "timeout": "-s -k --signal --kill-after",
    "xargs": "-I -n -P -L -d -s -a -E",
    "nice": "-n",
    "stdbuf": "-i -o -e",
    "watch": "-n",
    "xvfb-run": "-s -n",
    **dict.fromkeys(("nohup", "time", "exec", "command", "builtin", "setsid"), ""),
}
# These also find or fetch the command, so it need not be on PATH.
_RUNNERS = {
    **dict.fromkeys(("npx", "bunx", "npm exec", "pnpm exec", "pnpm dlx"), "-p --package"),
    **dict.fromkeys(("uv run", "uvx"), "--with --from --python -p --project --extra --group"),
    **dict.fromkeys(("poetry run", "pipenv run", "pipx run", "pdm run", "bundle exec"), ""),
}
_BUILT_IN = lazy(
    r"[.:\[{}]|alias|bg|break|builtin|cd|command|continue|declare|disown|echo|eval|exec|exit"
    r"|export|false|fg|getopts|hash|jobs|kill|let|local|mapfile|popd|printf|pushd|pwd|read"
    r"|readarray|return|set|shift|shopt|source|test|time|trap|true|type|ulimit|umask|unset|wait"
)
_LOOK_UP = ("which", "type", "hash", "whereis", "command")
_PRINT = ("echo", "printf", ":", "true", "man", "help", *_LOOK_UP)
_SEARCH = ("grep", "egrep", "fgrep", "rg", "ag", "sed", "awk")
_READ = ("cat", "head", "tail", "less", "nl", "wc", "ls", "stat", "file", "chmod", *_SEARCH)
# What these are fed stays text.
_TAKE_TEXT = (*_READ, *_PRINT, "tee", "sort", "tr", "git", "gh", "patch", "apply_patch", "pbcopy")
_MESSAGE_OPTION = lazy(r"-[a-z]*m|-[btSG]|--(message|body|title|notes|grep|description)")
_STARTS_A_PROCESS = lazy(r"(?i)subprocess|system|exec|spawn|popen|\bsh\b")
_SENTENCE_IN_CODE = lazy(
    r"(?s)'''.*?'''|\"\"\".*?\"\"\"|'(?:\\.|[^'\\\n])*'|\"(?:\\.|[^\"\\\n])*\""
)
_NO_ALTERNATIVE = lazy(rb"[({ ]*(true|false|:|exit|echo|return)(?![\w-])")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_DEEPEST = 8
_LONGEST = 200_000
_LONGEST_REMEMBERED = 200
# The time that placing a step takes grows with their number.
_MOST_PLACED = 200
_MOST_NODES = 20_000


class Step(NamedTuple):
    """One simple command, without its quotes and without launchers such as `sudo` and `uv run`."""

    words: tuple[str, ...]
    launchers: tuple[str, ...] = ()
    # If the whole command succeeds, so did this; and if the whole fails, this did not succeed.
    shares_success: bool = False
    shares_failure: bool = False
    # It is one of several alternatives, or in a branch that may not be taken.
    optional: bool = False
    # The files of its `<` and of its `>`.
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    # Its words without those that hold a note, and the notes.
    text: str = ""
    notes: tuple[str, ...] = ()

    @property
    def program(self) -> str:
        return basename(self.words[0])

    @property
    def module(self) -> str:
        """The module of `python -m`."""
        return self._after("-m") if PYTHON.fullmatch(self.program) else ""

    @property
    def code(self) -> str:
        """The source that an interpreter is given as an argument."""
        if not _INTERPRETER.fullmatch(self.program):
            return ""
        return self._after("-[a-z]*c" if SHELL.fullmatch(self.program) else "-[cep]|--eval")

    @property
    def script(self) -> str:
        """The file that it runs, as written."""
        if not _INTERPRETER.fullmatch(self.program):
            return self.words[0] if "/" in self.words[0] or SCRIPT.fullmatch(self.program) else ""
        if self.module or self.code:
            return ""
        given = [word for word in self.words[1:] if not word.startswith("-")]
        return next((word for word in given if SCRIPT.fullmatch(word) or "/" in word), "")

    @property
    def started(self) -> set[str]:
        """All that must be found for it to run: its launchers, program, module and script."""
        return {*self.launchers, self.words[0], self.module, self.script} - {""}

    @property
    def on_path(self) -> list[str]:
        """The programs that it needs on PATH."""
        names = []
        for launcher in self.launchers:
            names.append(launcher.split()[0])
            if launcher in _RUNNERS:
                break
        else:
            names.append(self.words[0])
        return list(filter(_is_program, names))

    @property
    def looks_up(self) -> list[str]:
        """The programs that it asks the shell about."""
        return list(filter(_is_program, self.words[1:])) if self.program in _LOOK_UP else []

    def _after(self, option: str) -> str:
        for word, following in zip(self.words[1:], self.words[2:], strict=False):
            if re.fullmatch(option, word):
                return following
            if SCRIPT.fullmatch(word):
                break
        return ""


@dataclass
class Reading:
    # The command with each note taken out.
    text: str = ""
    # Text that is written, printed or searched for, and not run.
    notes: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    # What it writes into files, by their paths.
    written: dict[str, str] = field(default_factory=dict)


def read_command(command: str, absent: Collection[str] = ()) -> Reading:
    """A step that starts one of the `absent` names is a note. A command that cannot be parsed
    has no notes, so that nothing which ran is overlooked. Callers share the reading, and must
    not change it."""
    read = _remembered if len(command) <= _LONGEST_REMEMBERED else _read
    return read(command, frozenset(absent))


def _read(command: str, absent: frozenset[str]) -> Reading:
    reading = Reading()
    try:
        reading.text = _Reader(command, reading, absent, Step((), (), True, True), 0).text()
    except RecursionError:
        return Reading(command)
    return reading


# Every check of a trace reads each of its commands.
_remembered = lru_cache(maxsize=30_000)(_read)


def programs_sought(command: str) -> set[str]:
    """The names that a command would start from PATH, or look up with `which` and its like."""
    steps = read_command(command).steps
    own = re.findall(r"([\w-]+)\s*\(\)\s*\{", command[:_LONGEST])
    return {name for step in steps for name in (*step.on_path, *step.looks_up)} - set(own)


def _is_program(word: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.+-]*", word)) and not _BUILT_IN.fullmatch(word)


class _Reader:
    """Reads one piece of shell source. `outer` is the step that was given it to run."""

    def __init__(
        self, source: str, reading: Reading, absent: Collection[str], outer: Step, depth: int
    ) -> None:
        self._source, self._bytes = source, source.encode(errors="replace")
        self._reading, self._absent, self._outer, self._depth = reading, absent, outer, depth
        # The text to put in place of a node, by its span.
        self._replaced: dict[tuple[int, int], str] = {}
        self._stops_on_error = bool(re.search(r"\bset -[a-z]*e", source))
        self._runs_variables = bool(re.search(r"""\beval\b|(?:^|[;&|\n]|-c)\s*"?\$\{?\w""", source))

    def text(self) -> str:
        import tree_sitter_bash
        from tree_sitter import Language, Parser

        if self._depth > _DEEPEST or len(self._bytes) > _LONGEST:
            return self._source
        root = Parser(Language(tree_sitter_bash.language())).parse(self._bytes).root_node
        if root.descendant_count > _MOST_NODES:
            return self._source
        noted = len(self._reading.notes)
        text = self._render(root)
        if root.has_error:
            del self._reading.notes[noted:]
            return self._source
        return text

    def _raw(self, node: "Node") -> str:
        return self._bytes[node.start_byte : node.end_byte].decode(errors="replace")

    def _render(self, node: "Node") -> str:
        if node.type == "command":
            self._command(node)
        if node.byte_range in self._replaced:
            return self._replaced[node.byte_range]
        if node.type == "comment":
            self._reading.notes.append(self._raw(node))
            return ""
        value = node.child_by_field_name("value") if node.type == "variable_assignment" else None
        if value and " " in self._raw(value) and not self._runs_variables:
            self._note(value)
        parts, at = [], node.start_byte
        for child in node.children:
            parts += [
                self._bytes[at : child.start_byte].decode(errors="replace"),
                self._render(child),
            ]
            at = child.end_byte
        return "".join(parts) + self._bytes[at : node.end_byte].decode(errors="replace")

    def _note(self, node: "Node") -> None:
        """All of it is text, but for the commands that are substituted into it."""
        raw = self._raw(node)
        ran = [self._render(each) for each in _substitutions(node)]
        if node.type == "heredoc_body" and not re.search("['\"\\\\]", self._delimiter(node)):
            ran += [self._nested(each, Step(())) for each in re.findall(r"(?<!\\)`([^`]+)`", raw)]
        # With its neighbours, for a pattern that begins or ends on a space.
        around = self._bytes[max(node.start_byte - 1, 0) : node.end_byte + 1]
        self._reading.notes += [around.decode(errors="replace"), self._word(node)]
        self._replaced[node.byte_range] = " ".join(["…", *ran])

    def _delimiter(self, body: "Node") -> str:
        siblings = body.parent.children if body.parent else []
        return "".join(self._raw(each) for each in siblings if each.type == "heredoc_start")

    def _nested(self, source: str, outer: Step) -> str:
        return _Reader(source, self._reading, self._absent, outer, self._depth + 1).text()

    def _word(self, node: "Node") -> str:
        """Without its quotes. Expansions stay as they are written."""
        raw = self._raw(node)
        match node.type:
            case "raw_string":
                return raw[1:-1]
            case "ansi_c_string":
                return raw[2:-1].replace("\\n", "\n")
            case "string":
                return re.sub(r'\\([$`"\\])', r"\1", raw[1:-1])
            case "concatenation" | "command_name":
                return "".join(map(self._word, node.children))
            case "word":
                return re.sub(r"\\(.)", r"\1", raw)
        return raw

    def _unwrapped(self, command: "Node") -> tuple[list["Node"], Step]:
        nodes = command.children_by_field_name("name") + command.children_by_field_name("argument")
        words = [self._word(node) for node in nodes]
        start, launchers = _past_launchers(words)
        return nodes[start:], Step(tuple(words[start:]), launchers)

    def _command(self, command: "Node") -> None:
        nodes, step = self._unwrapped(command)
        if not nodes:
            return
        inputs, outputs = self._redirected(command, "<"), self._redirected(command, "1?>>?|&>>?")
        step = step._replace(inputs=inputs, outputs=outputs)
        if len(self._reading.steps) < _MOST_PLACED:
            step = self._placed(step, command)
        fed = list(_fed(command))
        if any(name in self._absent for name in step.started):
            for node in (*fed, command):
                self._note(node)
            return
        steps, noted = self._reading.steps, len(self._reading.notes)
        steps.append(step)
        place = len(steps) - 1
        arguments = list(zip(nodes[1:], step.words[1:], strict=True))
        if SHELL.fullmatch(step.program) or step.program in ("eval", "ssh"):
            given = [
                node
                for node, word in arguments
                if (word == step.code if SHELL.fullmatch(step.program) else " " in word)
            ]
            self._as_commands(given if step.script else given or fed, step)
        elif _INTERPRETER.fullmatch(step.program):
            self._as_code([node for node, word in arguments if word == step.code] + fed)
        elif step.program in _TAKE_TEXT:
            self._as_text(command, step, arguments, fed)
        elif step.program == "find":
            for found in re.finditer(r"-exec(?:dir)? (.+?)(?: ';'| \+|$)", shlex.join(step.words)):
                self._nested(found[1], Step(()))
        # A substituted command is a step of its own.
        is_own = (n.byte_range not in self._replaced and not any(_substitutions(n)) for n in nodes)
        text = " ".join(word if own else "…" for word, own in zip(step.words, is_own, strict=True))
        steps[place] = step._replace(text=text, notes=tuple(self._reading.notes[noted:]))

    def _redirected(self, command: "Node", operator: str) -> tuple[str, ...]:
        paths = (
            self._word(each.children_by_field_name("destination")[0])
            for each in _redirects(command)
            if each.children_by_field_name("destination")
            and re.match(rf"(?:{operator})(?![&<>])", self._raw(each))
        )
        return tuple(path for path in paths if not path.startswith("/dev/"))

    def _as_commands(self, nodes: Sequence["Node"], step: Step) -> None:
        for node in nodes:
            inner = self._nested(self._word(node), step)
            quote = self._raw(node)[:1] if node.type.endswith("string") else ""
            self._replaced[node.byte_range] = f"{quote}{inner}{quote}"

    def _as_code(self, nodes: Sequence["Node"]) -> None:
        """In a program that writes and starts no process, a string with a space in it is text."""

        def noted(found: re.Match[str]) -> str:
            if " " not in found[0]:
                return found[0]
            self._reading.notes.append(found[0])
            return "…"

        for node in nodes:
            code = self._word(node)
            is_plain = not (_STARTS_A_PROCESS.search(code) or any(_substitutions(node)))
            if is_plain and re.search(r"write|print|console\.log", code):
                self._replaced[node.byte_range] = _SENTENCE_IN_CODE.sub(noted, code)

    def _as_text(
        self, command: "Node", step: Step, arguments: list[tuple["Node", str]], fed: list["Node"]
    ) -> None:
        prints = step.program in ("echo", "printf")
        printed = [word for _, word in arguments if prints and not re.fullmatch("-[ne]+", word)]
        output = " ".join([*printed, *map(self._word, fed)]).replace("\\n", "\n")
        takers = [self._unwrapped(each)[1] for each in _downstream(command)]
        takers = [taker for taker in takers if taker.words]
        is_run = _is_substituted_as_code(command, self._raw) or any(
            SHELL.fullmatch(taker.program) and not (taker.script or taker.code) for taker in takers
        )
        if output and is_run:
            self._nested(output, Step(()))
            return
        if output and any(taker.program not in _TAKE_TEXT for taker in takers):
            return
        for node in (*fed, *_mentions(step, arguments)):
            self._note(node)
        if step.program in _PRINT:
            self._reading.notes.append(f" {' '.join(step.words[1:])} ")
        tees = (each for each in (step, *takers) if each.program == "tee")
        paths = [*step.outputs, *(word for tee in tees for word in tee.words[1:])]
        for path in paths if output else ():
            self._reading.written[path] = f"{self._reading.written.get(path, '')}{output}\n"

    def _placed(self, step: Step, node: "Node") -> Step:
        """With what its place among the other steps says of its exit status."""
        success, failure = self._outer.shares_success, self._outer.shares_failure
        optional = self._outer.optional
        while parent := node.parent:
            parts = [each for each in parent.named_children if each.type != "comment"]
            is_last, joints = node == parts[-1], {each.type for each in parent.children}
            if node.next_sibling and node.next_sibling.type == "&":
                success = failure = False
            elif "||" in joints:
                success = False
                optional |= is_last or not _NO_ALTERNATIVE.match(self._bytes, parts[-1].start_byte)
            elif parent.type in ("list", "heredoc_redirect"):
                failure &= is_last or parent.type != "list"
            elif parent.type == "pipeline":
                success &= is_last or "pipefail" in self._source
                failure &= is_last
            elif parent.type in ("program", "subshell", "compound_statement"):
                success &= is_last or self._stops_on_error
                failure &= is_last
            elif parent.type == "redirected_statement":
                after = {each.type for redirect in parts[1:] for each in redirect.children}
                if node == parts[0]:
                    success &= after.isdisjoint(("pipeline", "||"))
                    failure &= after.isdisjoint(("pipeline", "&&"))
            else:
                success = failure = False
                is_branch = parent.type in ("if_statement", "case_item", "function_definition")
                optional |= is_branch and node != parts[0]
            node = parent
        return step._replace(shares_success=success, shares_failure=failure, optional=optional)


def _past_launchers(words: Sequence[str]) -> tuple[int, tuple[str, ...]]:
    """Where the command proper begins, and the launchers before it."""
    start, launchers = 0, []
    while start < len(words):
        names = (" ".join(words[start : start + 2]), basename(words[start]))
        name = next((name for name in names if name in _LAUNCHERS or name in _RUNNERS), "")
        if not name or names[0] in ("command -v", "command -V"):
            break
        valued, at = (_LAUNCHERS | _RUNNERS)[name].split(), start + len(name.split())
        while at < len(words) and re.match(r"-|\w+=|[\d.]+[smhd]?$", words[at]):
            at += 2 if words[at] in valued else 1
        if at >= len(words):
            break
        start = at
        launchers.append(name)
    return start, tuple(launchers)


def _mentions(step: Step, arguments: Sequence[tuple["Node", str]]) -> Iterator["Node"]:
    """The arguments that are text to print, send or search for, or a script that is only read."""
    searches = step.program in _SEARCH or step.words[:2] == ("git", "grep")
    sends = step.program in ("git", "gh")
    before, pattern_due = "", searches
    for node, word in arguments[step.program == "git" and searches :]:
        is_pattern = searches and not re.fullmatch(r"-.*|\d+", word)
        is_pattern &= pattern_due or before in ("-e", "--regexp")
        pattern_due &= not is_pattern
        option = word.partition("=")[0] if word.startswith("--") else word[:2]
        is_message = _MESSAGE_OPTION.fullmatch(before) or (
            word != option and _MESSAGE_OPTION.fullmatch(option)
        )
        is_branch = step.program == "git" and before in ("-b", "-t")
        if (
            step.program in _PRINT
            or (is_pattern and "system(" not in word)
            or (sends and is_message and not is_branch)
            or (step.program in _READ and SCRIPT.fullmatch(word))
        ):
            yield node
        before = word


def _substitutions(node: "Node") -> Iterator["Node"]:
    if node.type in _SUBSTITUTIONS:
        yield node
    else:
        for child in node.children:
            yield from _substitutions(child)


def _redirects(node: "Node") -> Iterator["Node"]:
    """The grammar hangs those of the last command of a list or pipeline on the whole of it."""
    found = [child for child in node.children if child.type.endswith("_redirect")]
    while (parent := node.parent) and parent.type in ("list", "pipeline"):
        if node != parent.children[-1]:
            break
        node = parent
    if parent and parent.type == "redirected_statement":
        found += parent.children[1:]
    for redirect in found:
        yield redirect
        yield from redirect.children_by_field_name("redirect")


def _fed(command: "Node") -> Iterator["Node"]:
    """Its here-documents and here-strings."""
    for redirect in _redirects(command):
        if redirect.type == "herestring_redirect":
            yield from redirect.named_children[-1:]
        yield from (child for child in redirect.children if child.type == "heredoc_body")


def _downstream(command: "Node") -> Iterator["Node"]:
    """The commands that its output is piped through."""
    later = [c for each in _redirects(command) for c in each.children if c.type == "pipeline"]
    node = command
    while (parent := node.parent) and parent.type in ("pipeline", "redirected_statement"):
        if parent.type == "pipeline":
            later += [each for each in parent.named_children if each.start_byte > node.start_byte]
        node = parent
    while later:
        if (node := later.pop()).type == "command":
            yield node
        elif node.type != "heredoc_redirect":
            later += node.named_children


def _is_substituted_as_code(command: "Node", raw: Callable[["Node"], str]) -> bool:
    """As in `$(echo make)`, `eval $(echo make)` and `bash <(echo make)`."""
    node = command.parent
    while node and node.type not in ("command", "variable_assignment", "command_name"):
        node = node.parent
    if node is None or node.type != "command":
        return node is not None and node.type == "command_name"
    name = node.child_by_field_name("name")
    return bool(name and re.fullmatch(rf"eval|source|\.|{SHELL.pattern}", raw(name)))
