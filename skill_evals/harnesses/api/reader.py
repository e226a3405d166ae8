"""Turns the loop's lines into events."""

from collections.abc import Iterator
from typing import Any

from skill_evals.harnesses.api.connection import text_of, tokens_used
from skill_evals.harnesses.base import Reader
from skill_evals.traces import events
from skill_evals.traces.events import Event, Tokens, ToolKind

KINDS: dict[str, ToolKind] = {
    "list_files": "search",
    "read_file": "read",
    "write_file": "write",
    "shell": "shell",
}


class LoopReader(Reader):
    def __init__(self) -> None:
        self._turn = 0
        self._tokens: Tokens | None = Tokens(0, 0)

    def read(self, record: dict[str, Any]) -> Iterator[Event]:
        match record.get("type"):
            case "skills":
                complaint = "; ".join(record["complaints"])
                yield events.Listing(tuple(record["names"]), complaint=complaint)
            case "invoked":
                yield events.SkillLoad(record["skill"], loaded=True, explicit=True)
            case "reply":
                yield from self._reply(record["message"])
            case "call":
                yield self._call(record)
            case "result":
                fields = ("id", "output", "failed", "denied", "exit_code")
                yield events.ToolResult(*(record[field] for field in fields))
                if record["skill"]:
                    yield events.SkillLoad(record["skill"], loaded=True, call=record["id"])
            case "retry":
                yield events.Retry(record["cause"])
            case "finished":
                yield events.Finished()
            case "failed":
                yield events.Failed(record["cause"], record["message"])
            case unknown:
                yield events.Damage(f"a line of unknown type {unknown!r}")

    def _reply(self, message: dict[str, Any]) -> Iterator[Event]:
        self._turn += 1
        if message.get("model"):
            yield events.Model(message["model"])
        before, used = self._tokens, tokens_used(message)
        self._tokens = before + used if before and used else None
        yield events.Usage(self._tokens)
        if text := text_of(message).strip():
            yield events.Message("assistant", text)

    def _call(self, record: dict[str, Any]) -> events.ToolCall:
        kind = "skill" if record["skill"] else KINDS.get(record["name"], "other")
        texts = {key: value for key, value in record["arguments"].items() if isinstance(value, str)}
        return events.ToolCall(
            record["id"],
            record["name"],
            kind,
            self._turn,
            record["arguments"],
            command=texts.get("command") if kind == "shell" else None,
            path=texts.get("path") if kind in ("search", "read", "write") else None,
        )
