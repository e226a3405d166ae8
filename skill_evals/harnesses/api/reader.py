"""Turns the loop's lines into events."""

import re
from collections.abc import Iterator
from typing import Any

from skill_evals.harnesses.api.connection import CUT_SHORT, text_of, tokens_used
from skill_evals.harnesses.base import Reader
from skill_evals.traces import events
from skill_evals.traces.events import Event, Tokens, ToolKind

KINDS: dict[str, ToolKind] = {
    "list_files": "search",
    "read_file": "read",
    "write_file": "write",
    "shell": "shell",
}
REJECTION = re.compile(r'There is no tool called |"\w+" must be given, with type ')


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
                yield _result(record)
                if record["skill"]:
                    yield events.SkillLoad(record["skill"], loaded=True, call=record["id"])
            case "retry":
                yield events.Retry(record["cause"])
            case "finished" if record["reason"] == "refusal":
                pass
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
        if message.get("stop_reason") == "refusal":
            details = message.get("stop_details") or {}
            yield events.Refused(details.get("explanation") or details.get("category") or "refusal")
        elif message.get("stop_reason") in CUT_SHORT:
            yield events.Truncated()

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


def _result(record: dict[str, Any]) -> events.ToolResult:
    key, output, failed, code = (record[name] for name in ("id", "output", "failed", "exit_code"))
    rejected = failed and code is None and bool(REJECTION.match(output))
    return events.ToolResult(key, output, failed, record["denied"], code, rejected)
