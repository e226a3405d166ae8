"""Reads a conversation that Claude Code saved under ~/.claude/projects/."""

import re
from collections.abc import Iterable
from typing import Any

from skill_evals.features.authoring.transcripts.exchange import CommandRun, Exchange, McpCall
from skill_evals.harnesses.claude.reader import SKILL_BODY

_COMMAND = re.compile(r"<command-name>(.+?)</command-name>(?:.*?<command-args>(.*)</)?", re.DOTALL)
_ADDED = re.compile(r"(?s)<(system-reminder|ide_\w+)>.*?</\1>")
_NOTIFICATION = "<task-notification>"
# Claude Code's own words, where a call was refused or its result was too large.
_NO_RESULT = re.compile(
    r"<(persisted-output|tool_use_error)>|The user doesn't want|Claude requested permissions"
    r"|Permission to use|Error: result \(.*\) exceeds"
)
_NOT_THE_USER = ("<local-command", "<bash-", _NOTIFICATION, "[Request interrupted")


def recognises(record: dict[str, Any]) -> bool:
    return record.get("type") in ("user", "assistant") and {"message", "uuid"} <= record.keys()


def read(records: Iterable[dict[str, Any]]) -> list[Exchange]:
    exchanges = [Exchange("")]
    queued: list[str] = []
    for record in records:
        if not recognises(record):
            exchanges[-1].interjections += _taken_from(queued, record)
            continue
        now, blocks = exchanges[-1], _blocks(record["message"])
        text = "\n".join(str(block.get("text")) for block in blocks if block.get("type") == "text")
        match record:
            case {"isSidechain": True} | {"isCompactSummary": True} | {"isApiErrorMessage": True}:
                pass
            case {"type": "assistant"}:
                now.answer = text or now.answer
                for block in blocks:
                    if block.get("type") == "tool_use":
                        now.answer = ""  # what it said before a call was no answer yet
                        _note_call(now, block)
            case {"isMeta": True}:
                if text.startswith(SKILL_BODY):
                    now.skills.add(re.split(r"[/\\]", text.partition("\n")[0])[-1].strip())
            case {"toolUseResult": result}:
                call = now.calls.get(str(blocks[0].get("tool_use_id"))) if blocks else None
                _note(now, result, call.command if isinstance(call, CommandRun) else "")
                if call:
                    _note_result(call, result, blocks[0])
            case _ if text.startswith(_NOTIFICATION):
                exchanges.append(Exchange(_NOTIFICATION, now.folder))
            case _ if prompt := _prompt(text):
                exchanges.append(Exchange(prompt, str(record.get("cwd") or "")))
    found: list[Exchange] = []
    for one in exchanges[1:]:
        has_work = one.added or one.changed
        if one.prompt != _NOTIFICATION:
            # Claude Code answers its own commands, such as /clear, without the model.
            if not one.prompt.startswith("/") or one.answer or one.skills or has_work:
                found.append(one)
        elif found:
            # A background task ended. A remark on that adds to the answer, and does not replace it.
            one.answer = one.answer if has_work else f"{found[-1].answer}\n{one.answer}".strip()
            found[-1].skills |= one.skills
            found[-1].go_on_with(one)
    return found


def _taken_from(queued: list[str], record: dict[str, Any]) -> list[str]:
    """What was typed during a turn and handed over in it, which has no row as a prompt."""
    match record:
        case {"operation": "enqueue", "content": str(text)} if not text.startswith(("<", "{", "/")):
            queued.append(text)
        case {"operation": "remove"} if queued:
            return [queued.pop(0)]
        case {"operation": "dequeue" | "popAll"}:
            queued.clear()
    return []


def _blocks(message: object) -> list[dict[str, Any]]:
    match message:
        case {"content": str(text)}:
            return [{"type": "text", "text": text}]
        case {"content": list(blocks)}:
            return [block for block in blocks if isinstance(block, dict)]
    return []


def _prompt(text: str) -> str:
    text = _ADDED.sub("", text).strip()
    if text.startswith("<command-") and (command := _COMMAND.search(text)):
        return f"{command[1]} {command[2] or ''}".strip()
    return "" if text.startswith(_NOT_THE_USER) else text


def _note_call(exchange: Exchange, block: dict[str, Any]) -> None:
    match block:
        case {"name": "Bash", "id": str(key), "input": {"command": str(command)}}:
            exchange.calls[key] = CommandRun(command)
        case {"name": str(name), "id": str(key), "input": dict(arguments)}:
            if named := re.fullmatch("mcp__(.+?)__(.+)", name):
                exchange.calls[key] = McpCall(named[1], named[2], arguments)


def _note_result(call: CommandRun | McpCall, result: object, block: dict[str, Any]) -> None:
    parts = _blocks(block)
    text = "\n".join(str(part.get("text", "")) for part in parts)
    if isinstance(call, McpCall):
        if all("text" in part for part in parts) and not _NO_RESULT.match(text):
            call.result, call.failed = _ADDED.sub("", text).strip(), bool(block.get("is_error"))
        return
    match result:
        case {"persistedOutputPath": _} | {"backgroundTaskId": _} | {"interrupted": True}:
            pass
        case {"stdout": str(output)}:
            call.ended(f"{output}\n" if output else "")
        case _ if failure := re.match(r"Exit code (\d+)\n?", text):
            call.ended(f"{text[failure.end() :]}\n", int(failure[1]))


def _note(exchange: Exchange, result: object, command: str) -> None:
    """A tool that failed has only a message for its result."""
    match result:
        case {"success": True, "commandName": str(name)}:
            exchange.skills.add(name.rpartition(":")[2])
        case {"questions": _, "answers": dict(answers)}:
            exchange.replies += [(question, str(answer)) for question, answer in answers.items()]
        case {"type": "create", "filePath": str(path), **made}:
            exchange.wrote(path, new=True, text=str(made.get("content")))
        case {"filePath": str(path), "originalFile": str() | None as before}:
            exchange.wrote(path, new=False, before=before)
        case {"file": {"filePath": str(path), "content": str(text)} as file}:
            exchange.saw(path, text if file.get("numLines") == file.get("totalLines") else None)
        case {"file": {"filePath": str(path)}}:
            exchange.saw(path)
        case {"stdout": _, "persistedOutputPath": _}:
            exchange.ran(command)
        case {"stdout": str(output)}:
            exchange.ran(command, f"{output}\n")  # Claude Code trims the last newline
