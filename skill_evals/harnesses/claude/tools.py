"""Claude Code's tools in the trace's terms."""

import re

from skill_evals.harnesses.claude.output import Block
from skill_evals.traces.events import ToolCall, ToolKind, ToolResult

KINDS: dict[str, ToolKind] = {
    "Bash": "shell",
    "Monitor": "shell",
    "Read": "read",
    "Write": "write",
    "Edit": "write",
    "NotebookEdit": "write",
    "Glob": "search",
    "Grep": "search",
    "Skill": "skill",
    "WebFetch": "web",
    "WebSearch": "web",
    "Agent": "agent",
    "Task": "agent",
    "AskUserQuestion": "question",
}
REJECTED = re.compile(r"<tool_use_error>(Error: No such tool available|InputValidationError)")
# Older versions tell of a denial only in these words.
DENIED = re.compile(r"haven't granted it yet|requires? approval|was blocked\. For security")
EXIT_CODE = re.compile(r"Exit code (\d{1,3})\n?")


def tool_call(block: Block, turn: int, subagent: bool) -> ToolCall:
    kind = KINDS.get(block.name, "mcp" if block.name.startswith("mcp__") else "other")
    texts = {name: value for name, value in block.input.items() if isinstance(value, str)}
    command = texts.get("command") if kind == "shell" else None
    path = texts.get("file_path") or texts.get("notebook_path") or texts.get("path")
    return ToolCall(block.id, block.name, kind, turn, block.input, command, path, subagent)


def tool_result(block: Block, call: ToolCall | None, *, denied: bool) -> ToolResult:
    text, failed = _text(block.content), bool(block.is_error)
    exit_code = None
    if call and call.name == "Bash":
        if not failed:
            exit_code = 0
        elif stated := EXIT_CODE.match(text):
            exit_code, text = int(stated[1]), text[stated.end() :]
    never_ran = failed and exit_code is None
    rejected = never_ran and bool(REJECTED.match(text))
    own_words = never_ran and not (call and call.kind in ("mcp", "agent", "skill"))
    denied = denied or (own_words and bool(DENIED.search(text)))
    return ToolResult(block.tool_use_id, text, failed, denied, exit_code, rejected)


def _text(content: object) -> str:
    match content:
        case str():
            return content
        case list():
            return "\n".join(map(_text, content))
        case {"text": str(text)}:
            return text
        case {"type": str(kind)}:
            return f"[{kind}]"
    return ""
