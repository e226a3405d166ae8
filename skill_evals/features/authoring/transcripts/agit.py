"""Reads the output of `agit steps --json --include-step-objects`."""

from collections.abc import Iterable
from typing import Any

from skill_evals.documents import convert
from skill_evals.errors import InputError
from skill_evals.features.authoring.transcripts.exchange import Exchange
from skill_evals.harnesses.lines import parse
from skill_evals.records import Record


class Message(Record, frozen=True):
    role: str
    content: str | None = None


class Call(Record, frozen=True):
    tool_name: str = ""
    args: str | None = None


class Work(Record, frozen=True):
    messages: list[Message] | None = None
    tool_calls: list[Call] | None = None


class Change(Record, frozen=True):
    kind: str
    path: str


class Diff(Record, frozen=True):
    changes: list[Change] | None = None


class Step(Record, frozen=True):
    step: Work | None = None
    diff: Diff | None = None


def recognises(record: dict[str, Any]) -> bool:
    return isinstance(data := record.get("data"), dict) and "steps" in data


def read(records: Iterable[dict[str, Any]]) -> list[Exchange]:
    listed = (record["data"]["steps"] or [] for record in filter(recognises, records))
    steps = [step for some in listed for step in convert(some, list[Step], "steps")]
    if steps and not any(step.step for step in steps):
        hint = "save the output of `agit steps --json --include-step-objects`"
        raise InputError("its steps hold no messages", hint)
    return [_exchange(step.step, step.diff or Diff()) for step in steps if step.step]


def _exchange(work: Work, diff: Diff) -> Exchange:
    def said(role: str) -> list[str]:
        own = (one for one in work.messages or () if one.role.strip().lower() == role)
        return [one.content.strip() for one in own if one.content] or [""]

    exchange = Exchange(said("user")[0], answer=said("assistant")[-1])
    for call in work.tool_calls or ():
        match call.tool_name.lower(), parse((call.args or "").encode()):
            case "skill", {"skill": str(name)}:
                exchange.skills.add(name.rpartition(":")[2])
            case "read", {"file_path": str(path)}:
                exchange.saw(path)
            case _, {"command": str(command)} | {"cmd": str(command)}:
                exchange.ran(command)
    for change in diff.changes or ():
        if change.kind in ("added", "modified", "deleted"):
            exchange.wrote(change.path, new=change.kind == "added")
    return exchange
