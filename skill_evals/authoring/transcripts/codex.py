"""Reads a conversation that Codex saved under ~/.codex/sessions/."""

import re
from collections.abc import Iterable
from typing import Any

from skill_evals.authoring.transcripts.exchange import Exchange
from skill_evals.harnesses.codex.items import text_in
from skill_evals.harnesses.codex.saved import INJECTED

_PATCHED = re.compile(r"(?m)^\*\*\* (Add|Update|Delete) File: (.+)$")
# The editor extension puts the open files above the prompt.
_OWN_WORDS = "## My request for Codex:"


def recognises(record: dict[str, Any]) -> bool:
    return record.get("type") in ("session_meta", "event_msg") and "payload" in record


def read(records: Iterable[dict[str, Any]]) -> list[Exchange]:
    exchanges, folder = [Exchange("")], ""
    for record in records:
        now = exchanges[-1]
        match record.get("payload"):
            case {"source": {"subagent": _}}:
                return []
            case {"cwd": str(cwd)} if record.get("type") in ("session_meta", "turn_context"):
                folder = cwd
            case {"type": "user_message", "message": said} | {
                "type": "item_completed",
                "item": {"type": "UserMessage", "content": said},
            }:
                exchanges.append(Exchange(text_in(said).split(_OWN_WORDS)[-1].strip(), folder))
            case {"type": "message", "role": "assistant", "content": said}:
                now.answer = text_in(said) or now.answer
            case {"type": "message", "role": "user", "content": said}:
                now.skills.update(INJECTED.findall(text_in(said)))
            case {"type": "item_completed", "item": {"status": "completed"} as item}:
                _note(now, item)
            # Some releases save the model's calls, and no item for what they did.
            case {"type": "function_call", "arguments": str(arguments)}:
                now.ran(arguments)
            case {"type": "custom_tool_call", "name": "apply_patch", "input": str(patch)}:
                for change, path in _PATCHED.findall(patch):
                    now.wrote(path, new=change == "Add")
    return exchanges[1:]


def _note(exchange: Exchange, item: dict[str, Any]) -> None:
    match item:
        case {"type": "CommandExecution", "command": [*_, str(command)]}:
            exchange.ran(command, text_in(item.get("aggregated_output")))
            for part in parts if isinstance(parts := item.get("parsed_cmd"), list) else ():
                match part:
                    case {"type": "read", "path": str(path)}:
                        exchange.saw(path)
        case {"type": "FileChange", "changes": dict(changes)}:
            for path, change in changes.items():
                exchange.wrote(path, new=isinstance(change, dict) and change.get("type") == "add")
