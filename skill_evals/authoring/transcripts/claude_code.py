"""Reads a conversation that Claude Code saved under ~/.claude/projects/."""

import re
from collections.abc import Iterable
from typing import Any

from skill_evals.authoring.transcripts.exchange import Exchange
from skill_evals.harnesses.claude.reader import SKILL_BODY

_COMMAND = re.compile(r"<command-name>(.+?)</command-name>(?:.*?<command-args>(.*)</)?", re.DOTALL)
_ADDED = re.compile(r"(?s)<(system-reminder|ide_\w+)>.*?</\1>")
_NOT_THE_USER = ("<local-command", "<bash-", "<task-notification>", "[Request interrupted")


def recognises(record: dict[str, Any]) -> bool:
    return record.get("type") in ("user", "assistant") and {"message", "uuid"} <= record.keys()


def read(records: Iterable[dict[str, Any]]) -> list[Exchange]:
    exchanges = [Exchange("")]
    commands: dict[str, str] = {}
    for record in filter(recognises, records):
        now, blocks = exchanges[-1], _blocks(record["message"])
        text = "\n".join(str(block.get("text")) for block in blocks if block.get("type") == "text")
        match record:
            case {"isSidechain": True} | {"isCompactSummary": True} | {"isApiErrorMessage": True}:
                pass
            case {"type": "assistant"}:
                now.answer = text or now.answer
                for block in blocks:
                    match block:
                        case {"name": "Bash", "id": str(call), "input": {"command": str(command)}}:
                            commands[call] = command
            case {"isMeta": True}:
                if text.startswith(SKILL_BODY):
                    now.skills.add(re.split(r"[/\\]", text.partition("\n")[0])[-1].strip())
            case {"toolUseResult": result}:
                call = str(blocks[0].get("tool_use_id")) if blocks else ""
                _note(now, result, commands.pop(call, ""))
            case _ if prompt := _prompt(text):
                exchanges.append(Exchange(prompt, str(record.get("cwd") or "")))
    # Claude Code answers its own commands, such as /clear, without the model.
    return [
        one for one in exchanges[1:] if not one.prompt.startswith("/") or one.answer or one.skills
    ]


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
        case {"type": "create", "filePath": str(path)}:
            exchange.wrote(path, new=True)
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
