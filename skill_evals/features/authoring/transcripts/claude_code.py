"""Reads a conversation that Claude Code saved under ~/.claude/projects/."""

import re
from collections.abc import Iterable
from typing import Any

from skill_evals.features.authoring.transcripts.exchange import Exchange
from skill_evals.harnesses.claude.reader import SKILL_BODY

_COMMAND = re.compile(r"<command-name>(.+?)</command-name>(?:.*?<command-args>(.*)</)?", re.DOTALL)
_ADDED = re.compile(r"(?s)<(system-reminder|ide_\w+)>.*?</\1>")
_NOTIFICATION = "<task-notification>"
_NOT_THE_USER = ("<local-command", "<bash-", _NOTIFICATION, "[Request interrupted")


def recognises(record: dict[str, Any]) -> bool:
    return record.get("type") in ("user", "assistant") and {"message", "uuid"} <= record.keys()


def read(records: Iterable[dict[str, Any]]) -> list[Exchange]:
    exchanges = [Exchange("")]
    commands: dict[str, str] = {}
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
                    match block:
                        case {"name": "Bash", "id": str(call), "input": {"command": str(command)}}:
                            commands[call] = command
            case {"isMeta": True}:
                if text.startswith(SKILL_BODY):
                    now.skills.add(re.split(r"[/\\]", text.partition("\n")[0])[-1].strip())
            case {"toolUseResult": result}:
                call = str(blocks[0].get("tool_use_id")) if blocks else ""
                _note(now, result, commands.pop(call, ""))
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


def _note(exchange: Exchange, result: object, command: str) -> None:
    """A tool that failed has only a message for its result."""
    match result:
        case {"success": True, "commandName": str(name)}:
            exchange.skills.add(name.rpartition(":")[2])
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
