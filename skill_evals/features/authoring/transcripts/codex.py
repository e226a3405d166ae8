"""Reads a conversation that Codex saved under ~/.codex/sessions/."""

import re
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from skill_evals.features.authoring.transcripts.exchange import CommandRun, Exchange, McpCall
from skill_evals.harnesses.codex.items import INJECTED, text_in
from skill_evals.harnesses.lines import parse

_PATCHED = re.compile(r"(?m)^\*\*\* (Add|Update|Delete) File: (.+)$")
_ENDED = re.compile(r"(?m)^(?:Process exited with code|Exit code:) (\d+)$")
# The editor extension puts the open files above the prompt.
_OWN_WORDS = "## My request for Codex:"


def recognises(record: dict[str, Any]) -> bool:
    return record.get("type") in ("session_meta", "event_msg") and "payload" in record


def read(records: Iterable[dict[str, Any]]) -> list[Exchange]:
    exchanges, folder = [Exchange("")], ""
    calls: dict[str, dict[str, Any]] = {}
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
            case {"type": "item_completed", "item": {"status": "completed" | "failed"} as item}:
                _note_outcome(now, item)
                if item["status"] == "completed":
                    _note(now, item)
            case {"type": "mcp_tool_call_end", "invocation": dict(call), "result": dict(end)}:
                outcome = {"result": end.get("Ok"), "error": end.get("Err")}
                key = record["payload"].get("call_id")
                _note_outcome(now, {"type": "McpToolCall", "id": key} | call | outcome)
            # Some releases save the model's calls, and no item for what they did.
            case {"type": "function_call" | "custom_tool_call", "call_id": str(key)}:
                calls[key] = record["payload"]
                now.answer = ""  # what it said before a call was no answer yet
            case {"call_id": str(key), "output": output} if key in calls:
                _note_call(now, calls.pop(key), text_in(output))
    return exchanges[1:]


def _note_call(exchange: Exchange, call: dict[str, Any], output: str) -> None:
    match call, parse(str(call.get("arguments"))):
        case {"name": "apply_patch", "input": str(patch)}, _ if "Success. Updated" in output:
            for change, path in _PATCHED.findall(patch):
                exchange.wrote(path, new=change == "Add", text=patch)
        case _, {"cmd": str(command)} | {"command": str(command) | [*_, str(command)]} as given:
            if given.get("workdir") not in (None, "", exchange.folder):
                command = f"cd {shlex.quote(str(given['workdir']))} && {command}"
            run = CommandRun(command)
            if ending := _ending(output):
                run.ended(*ending)
            if ending and not run.exit_code:
                exchange.ran(command, ending[0])
            exchange.calls.setdefault(call["call_id"], run)
        case {"name": "request_user_input"}, {"questions": list(questions)}:
            exchange.replies += _replies(questions, parse(output))


def _ending(output: str) -> tuple[str, int] | None:
    """A command's own output and exit code, or None if it is not known to have ended."""
    match parse(output):
        case {"output": str(text), "metadata": {"exit_code": int(code)}}:
            return text, code
    heading, _, text = output.partition("\nOutput:\n")
    ended = _ENDED.search(heading)
    # A terminal ends every line with a carriage return.
    return (text.replace("\r\n", "\n"), int(ended[1])) if ended else None


def _replies(questions: list[object], output: object) -> Iterator[tuple[str, str]]:
    for question in questions:
        match question, output:
            case {"id": str(key), "question": str(asked)}, {"answers": dict(answers)}:
                match answers.get(key):
                    case {"answers": [_, *_] as chosen}:
                        yield asked, ", ".join(map(str, chosen))


def _note_outcome(exchange: Exchange, item: dict[str, Any]) -> None:
    key = str(item.get("id"))
    match item:
        case {"type": "CommandExecution", "command": [*_, str(command)], "exit_code": int(code)}:
            exchange.calls[key] = run = CommandRun(command)
            run.ended(text_in(item.get("aggregated_output")).replace("\r\n", "\n"), code)
        case {"type": "McpToolCall", "server": str(server), "tool": str(tool)}:
            given = item.get("arguments")
            call = McpCall(server, tool, given if isinstance(given, dict) else {})
            # Without a result it was refused, or never reached the server.
            if isinstance(result := item.get("result"), dict):
                call.result = text_in(result.get("content")) or None
                call.failed = bool(result.get("isError")) or item.get("status") == "failed"
            exchange.calls[key] = call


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
                given = change if isinstance(change, dict) else {}
                text = text_in(given.get("content") or given.get("unified_diff"))
                exchange.wrote(path, new=given.get("type") == "add", text=text)
