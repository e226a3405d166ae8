"""Codex's tools and saved entries in the trace's terms."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import convert

from skill_evals.harnesses.lines import parse
from skill_evals.patterns import lazy
from skill_evals.records import Record
from skill_evals.traces.events import Event, Listing, SkillLoad, ToolCall, ToolKind, ToolResult

KINDS: dict[str, ToolKind] = {
    "command_execution": "shell",
    "file_change": "write",
    "mcp_tool_call": "mcp",
    "collab_tool_call": "agent",
    "web_search": "web",
}
# Calls that are in the saved conversation alone.
UNSHOWN: dict[str, ToolKind] = {
    "request_user_input": "question",
    "request_user_input_async": "question",
    "view_image": "read",
    "spawn_agent": "agent",
}
SANDBOX_SAID_NO = lazy("Read-only file system|Operation not permitted")
REFUSED = lazy(f"{SANDBOX_SAID_NO.pattern}|[Rr]ejected|reject command|Permission denied|bwrap: ")
# Codex also takes a quick failure for a denial where its output has one of these words.
TAKEN_FOR_REFUSED = lazy("sandbox|seccomp|landlock|failed to write file", re.IGNORECASE)
# A script's errors come after a heading.
NOT_UNDERSTOOD = lazy(
    r"(?:\A|^Script error:\n)(?P<error>unsupported (?:custom tool )?call: .*"
    r"|failed to parse function arguments.*|apply_patch verification failed.*|SyntaxError: .*"
    r"|TypeError: tools\.(?P<tool>\w+) is not a function)",
    re.MULTILINE,
)
COMMAND_IN_CALL = lazy(r"""\bcmd["']?\s*:\s*("(?:[^"\\]|\\.)*")""")
EXIT_CODE = lazy(r'(?:exited with code |"exit_code":)(\d{1,3})')

# Codex names a skill by its frontmatter, and we by its folder.
LISTED = lazy(r"^- .+?: (.*?) ?\(file: .*?([^/\n]+)/SKILL\.md\)$", re.MULTILINE)
INJECTED = lazy(r"<skill>\s*<name>.*</name>\s*<path>.*?([^/\n]+)/SKILL\.md</path>")
SHOWN_ITEMS = ("CommandExecution", "FileChange", "McpToolCall", "CollabAgentToolCall")


class Change(Record, frozen=True):
    path: str


class Item(Record, frozen=True):
    id: str
    type: str
    text: str = ""
    message: str = ""
    status: str = ""
    command: str = ""
    aggregated_output: str | None = None
    exit_code: int | None = None
    changes: list[Change] = []
    server: str = ""
    tool: str = ""
    arguments: Any = None
    query: str = ""
    prompt: str | None = None
    result: Any = None
    error: Any = None


class SavedCall(Record, frozen=True):
    """A call, or its output, as the model saw it."""

    call_id: str
    name: str = ""
    input: str = ""
    arguments: Any = None
    output: Any = None


def tool_call(item: Item, key: str, turn: int, subagent: bool) -> ToolCall:
    kind = KINDS[item.type]
    name, command, path = item.tool or item.type, None, None
    arguments = item.arguments if isinstance(item.arguments, dict) else {}
    if kind == "shell":
        command = _unwrapped(item.command)
        arguments = {"command": command}
    elif kind == "write":
        name, arguments = "apply_patch", {"paths": [change.path for change in item.changes]}
        path = item.changes[0].path if item.changes else None
    elif kind == "mcp":
        name = f"mcp__{item.server}__{item.tool}"
    elif item.query or item.prompt:
        arguments = {"query": item.query} if item.query else {"prompt": item.prompt}
    return ToolCall(key, name, kind, turn, arguments, command, path, subagent)


def tool_result(item: Item, key: str) -> ToolResult:
    output = item.aggregated_output or text_in(item.result) or text_in(item.error)
    failed = item.status in ("failed", "declined")
    denied = item.status == "declined" or (failed and bool(SANDBOX_SAID_NO.search(output)))
    return ToolResult(key, output, failed, denied, item.exit_code)


def unshown_call(
    call: SavedCall, output: str, turn: int, subagent: bool
) -> tuple[ToolCall, ToolResult] | None:
    """A call that left no item: it was refused, malformed, or of a kind that is never printed."""
    given = call.input or str(call.arguments or "")
    arguments, key = {"input": given}, call.call_id
    if wrong := NOT_UNDERSTOOD.search(output):
        name = wrong["tool"] or ("apply_patch" if "apply_patch" in wrong["error"] else call.name)
        return (
            ToolCall(key, name, "other", turn, arguments, subagent=subagent),
            ToolResult(key, wrong["error"], failed=True, rejected=True),
        )
    if kind := UNSHOWN.get(call.name):
        return ToolCall(key, call.name, kind, turn, arguments, subagent=subagent), ToolResult(
            key, output
        )
    stated = EXIT_CODE.search(output)
    exit_code = int(stated[1]) if stated else None
    still_running = "session_id" in output or "Process running" in output
    refused = REFUSED.search(output) or (exit_code and TAKEN_FOR_REFUSED.search(output))
    if exit_code == 0 or still_running or not refused:
        return None
    printed = parse(output.rpartition("\n")[2]).get("output") or output.split("Output:\n", 1)[-1]
    result = ToolResult(key, str(printed).strip(), failed=True, denied=True, exit_code=exit_code)
    if "*** Begin Patch" in given:
        return ToolCall(key, "apply_patch", "write", turn, arguments, subagent=subagent), result
    if written := COMMAND_IN_CALL.search(given):
        with suppress(ValueError):
            command = json.loads(written[1])
            name, arguments = "command_execution", {"command": command}
            return ToolCall(key, name, "shell", turn, arguments, command, None, subagent), result
    return None


def as_printed(saved: dict[str, Any]) -> dict[str, Any]:
    """A sub-agent's saved item, in the form that Codex prints the main agent's."""
    item = saved | {"type": re.sub(r"\B(?=[A-Z])", "_", str(saved.get("type"))).lower()}
    if isinstance(words := item.get("command"), list):
        item["command"] = shlex.join(map(str, words))
    if isinstance(changes := item.get("changes"), dict):
        item["changes"] = [{"path": path} for path in changes]
    return item | {"text": text_in(item.get("content"))}


def text_in(value: object) -> str:
    match value:
        case str(text) | {"text": str(text)} | {"message": str(text)}:
            return text
        case list(parts) | {"content": list(parts)}:
            return "\n".join(map(text_in, parts))
    return ""


def _unwrapped(command: str) -> str:
    with suppress(ValueError):
        match shlex.split(command):
            case [_, "-c" | "-lc", script]:
                return script
    return command


class SavedMessage(Record, frozen=True):
    role: str
    texts: list[str]
    shortened: list[str] = []


class SavedThread:
    def __init__(self, *, subagent: bool) -> None:
        self.listing = Listing(())
        self.replies = 0
        self.commands_ended = 0
        self._subagent = subagent
        self._replying = False
        self._unshown: dict[str, SavedCall] = {}

    def events(self, entry: dict[str, Any], turn: int) -> Iterator[Event]:
        match entry:
            case {"type": "message"}:
                yield from self._message(convert(entry, SavedMessage))
            case {"type": "item", "item": {"type": kind}} if kind in SHOWN_ITEMS:
                self.commands_ended += kind == "CommandExecution"
                self._unshown.clear()
            case {"call_id": _, "output": _}:
                self._replying = False
                ended = convert(entry, SavedCall)
                if call := self._unshown.pop(ended.call_id, None):
                    yield from unshown_call(call, text_in(ended.output), turn, self._subagent) or ()
            case {"call_id": _, "name": _}:
                self._reply()
                call = convert(entry, SavedCall)
                self._unshown[call.call_id] = call

    def _message(self, message: SavedMessage) -> Iterator[Event]:
        if message.role == "assistant":
            self._reply()
            return
        self._replying = False
        for text in message.texts:
            if injected := INJECTED.match(text):
                if not self._subagent:
                    yield SkillLoad(injected[1], loaded=True, explicit=True)
            elif entries := LISTED.findall(text):
                hidden = not any(description for description, _ in entries)
                cut = (name for shown, name in entries if not shown or name in message.shortened)
                names = tuple(folder for _, folder in entries)
                self.listing = Listing(names, hidden, undescribed=() if hidden else tuple(cut))

    def _reply(self) -> None:
        self.replies += not self._replying
        self._replying = True
