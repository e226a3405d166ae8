"""Turns the output of `codex exec --json`, with entries from its saved threads, into events."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import convert, structs

from skill_evals.harnesses.causes import (
    cause_in_words,
    cause_of_status,
    is_too_long,
    subagent_failure,
)
from skill_evals.harnesses.codex import items
from skill_evals.harnesses.codex.items import SavedThread
from skill_evals.harnesses.codex.rollout import ANSWERED_BY, COMPLAINT, ROLLOUT
from skill_evals.harnesses.program_reader import Exit, ProgramReader, tokens_from_total
from skill_evals.patterns import lazy
from skill_evals.records import Record
from skill_evals.traces.events import (
    Backgrounded,
    Cause,
    Damage,
    Event,
    Failed,
    Finished,
    Message,
    Model,
    Refused,
    Retry,
    Tokens,
    ToolCall,
    ToolResult,
    Truncated,
    Usage,
)

REFUSAL = "skill_evals.refusal"
QUESTION = "skill_evals.question"
OVERRULED = "skill_evals.overruled"
HAS_USER = "skill_evals.has_user"
ANSWERED = "The user's answers:"
# What Codex's question tools give by themselves.
UNANSWERED = ('{"answers":{}}', '{"accepted":true}')
STATUS = lazy(r"(?:unexpected status|last status:) (\d{3})")
FLAGGED = lazy(
    r'reason: content_filter|"code":\s*"(content_filter|content_policy_violation)"'
    r"|flagged (for (possible|potential)|as potentially violating)"
)
FLAGGED_CODES = ("cyber_policy", "bio_policy", "invalid_prompt", "misalignment_policy_violation")
# Codex also says this where the provider only names a model more exactly, as by its date.
REROUTED = lazy(r"model rerouted: (gpt-\S+) -> (?!\1)(\S+) \((\w+)\)")
POLICY = lazy(r"^Error.*(requirements do not allow|is not in the allowed set)")
LOST_PERMISSIONS = lazy("`(permission_profile|sandbox_mode)` is disallowed by requirements")
POLICY_IN_RESULT = lazy(
    r"rejected: policy forbids commands starting with `[^`]*`"
    r"|patch rejected: writing is blocked by read-only sandbox"
)
NO_SHELL = lazy(r"unsupported call: exec_command$|tools\.exec_command is not a function")
CANNOT_START = lazy(
    r"\A\s*thread .{0,40} panicked at linux-sandbox/src/.*\n.*"
    r"|(?:\A|^Script error:\n)failed to spawn code-mode host.*",
    re.MULTILINE,
)


class Counts(Record, frozen=True):
    """`input_tokens` includes both kinds of cached tokens."""

    input_tokens: int
    output_tokens: int
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0


class Saved(Record, frozen=True):
    subagent: str
    entry: dict[str, Any]


class CodexReader(ProgramReader):
    def __init__(self) -> None:
        self._has_tools = True
        self._has_user = False
        self._threads = {"": SavedThread(subagent=False)}
        self._tokens: dict[str, Tokens] = {}
        self._started: set[str] = set()
        self._awaited_commands: dict[str, None] = {}
        self._prompts = self._commands = self._plans = 0
        self._asked = self._model = self._complaint = self._error_code = self._answer = ""

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        for event in self._events(record):
            yield event
            if isinstance(event, ToolResult) and event.failed and self._has_tools:
                yield from self._hindrance(event)
            elif isinstance(event, ToolResult) and self._has_user and _is_unanswered(event):
                yield Failed("setup", "Codex did not run the hook by which the user answers")

    def exited(self, ending: Exit) -> Iterator[Event]:
        stated = [line for line in ending.stderr.splitlines() if POLICY.search(line)]
        yield from map(_policy, stated[:1]) if stated else super().exited(ending)

    def _events(self, record: dict[str, Any]) -> Iterator[Event]:
        if reason := refusal_in(record):
            yield Refused(reason)
            return
        match record:
            case {"type": "turn.started"}:
                self._prompts += 1
                self._answer = ""
            case {"type": "item.started" | "item.updated", "item": {"type": "todo_list"} as plan}:
                # Each of these is a call. The list is completed only when the turn ends.
                self._plans += 1
                key, steps = f"plan.{self._plans}", {"plan": plan.get("items")}
                yield ToolCall(key, "update_plan", "other", self._turn, steps)
                yield ToolResult(key, "Plan updated")
            case {"type": "item.started" | "item.completed" as stage}:
                item = convert(record.get("item"), items.Item)
                yield from self._item(item, "", done=stage == "item.completed")
            case {"type": "turn.completed"}:
                if not self._asked:
                    yield Damage("Codex saved no conversation, so its model and skills are unknown")
                if record.get("usage") is not None:
                    yield self._usage("", record["usage"])
                yield from self._answered_by(self._asked)
                yield Finished(self._answer)
            case {"type": "turn.failed"}:
                yield from self._ending(items.text_in(record.get("error")))
            case {"type": "error"} if refuses_login(record):
                yield Failed("login", f"the provider refused Codex's login: {record['message']}")
            case {"type": "error", "message": str(message)} if message.startswith("Reconnecting"):
                yield Retry(_cause(message))
            case {"type": kind, "model": str(model)} if kind == ANSWERED_BY:
                yield from self._answered_by(model)
            case {"type": kind, "text": str(text)} if kind == COMPLAINT:
                self._complaint = f"{self._complaint}\n{text}".strip()
            case {"type": kind, "text": str(text)} if kind == OVERRULED:
                yield _policy(text)
            case {"type": kind} if kind == QUESTION:
                self._has_tools = False
            case {"type": kind} if kind == HAS_USER:
                self._has_user = True
            case {"type": kind} if kind == ROLLOUT:
                saved = convert(record, Saved)
                yield from self._saved(saved.entry, saved.subagent)

    def _ending(self, message: str) -> Iterator[Event]:
        if self._error_code in FLAGGED_CODES:
            yield Refused(f"{self._error_code}: {message}")
        elif "reason: max_output_tokens" in message:
            yield Truncated()
            yield Finished(self._answer)
        elif self._error_code == "context_window_exceeded" or is_too_long(message):
            # After a reply, it is the agent that filled the context.
            yield Finished(self._answer) if self._threads[""].replies else Failed("setup", message)
        else:
            yield Failed(_cause(f"{message} {self._error_code}"), message)

    def _answered_by(self, model: str) -> Iterator[Event]:
        """The name that was asked for stands in only where the provider gave none."""
        if model and not self._model:
            self._model = model
            yield Model(model)

    def _hindrance(self, result: ToolResult) -> Iterator[Event]:
        if result.rejected and NO_SHELL.search(result.output):
            yield _policy("it has no shell tool")
        elif result.exit_code is None and (denied := POLICY_IN_RESULT.search(result.output)):
            yield _policy(denied[0])
        elif broken := CANNOT_START.search(result.output):
            yield _cannot_start(broken[0])

    def _item(self, item: items.Item, thread: str, *, done: bool) -> Iterator[Event]:
        if item.type == "agent_message" and done:
            self._answer = self._answer if thread else item.text
            yield Message("assistant", item.text, bool(thread))
        elif item.type == "error":
            if self._has_tools and LOST_PERMISSIONS.search(item.message):
                yield _policy(item.message.rpartition("Details: ")[2])
            elif "skills context budget" in item.message:
                self._complaint = f"{self._complaint}\n{item.message}".strip()
        elif item.type in items.KINDS:
            key = f"{thread or self._prompts}.{item.id}"  # each process numbers its items from 0
            # A search has no query until it is done.
            if key not in self._started and (done or item.type != "web_search"):
                self._started.add(key)
                if item.type == "command_execution" and not thread:
                    self._commands += 1
                    self._awaited_commands[key] = None
                yield items.tool_call(item, key, self._turn, bool(thread))
            if done:
                self._awaited_commands.pop(key, None)
                yield items.tool_result(item, key)

    def _saved(self, entry: dict[str, Any], thread: str) -> Iterator[Event]:
        saved = self._threads.setdefault(thread, SavedThread(subagent=True))
        yield from saved.events(entry, self._turn)
        match entry:
            case {"type": "token_count", "usage": usage}:
                yield from self._answered_by(self._asked)
                yield self._usage(thread, usage)
            case {"type": "item", "item": dict(item)} if thread:
                printed = items.as_printed(item)
                if printed["type"] in (*items.KINDS, "agent_message"):
                    yield from self._item(convert(printed, items.Item), thread, done=True)
            case {"call_id": _, "output": output}:
                if broken := CANNOT_START.search(items.text_in(output)):
                    yield _cannot_start(broken[0])
                # The model has its answer, so a command that has not ended runs on by itself.
                if not thread and self._commands > saved.commands_ended:
                    yield from map(Backgrounded, self._awaited_commands)
                    self._awaited_commands = {}
            case {"type": "turn_context", "model": str(model)} if not thread and not self._asked:
                self._asked = model
                yield structs.replace(saved.listing, complaint=self._complaint)
            case {"type": "task_complete", "error": {"codex_error_info": code}} if not thread:
                self._error_code = str(code)
            case {"type": "task_complete", "error": {"message": str(message)}} if thread:
                # A sub-agent that is refused would be in real use too.
                yield from () if FLAGGED.search(message) else subagent_failure(message)

    @property
    def _turn(self) -> int:
        return max(self._threads[""].replies, 1)

    def _usage(self, thread: str, counts: object) -> Usage:
        """Each thread's counts are totals, which take in earlier prompts but not sub-agents."""
        used = convert(counts, Counts)
        self._tokens[thread] = tokens_from_total(
            used.input_tokens,
            used.output_tokens,
            used.cached_input_tokens,
            used.cache_write_input_tokens,
        )
        tokens = sum(self._tokens.values(), Tokens(0, 0))
        return Usage(tokens if tokens.total else None)


def refusal_in(record: dict[str, Any]) -> str:
    """The provider's reason, where this line tells of a refusal. Codex would ask again, or go on
    with another model."""
    match record:
        case {"type": kind, "reason": str(reason)} if kind == REFUSAL:
            return reason
        case {"type": "error", "message": str(message)} if FLAGGED.search(message):
            return "content_filter" if "reason: content_filter" in message else message
        case {"item": {"type": "error", "message": str(text)}} if moved := REROUTED.match(text):
            return f"the provider flagged the request ({moved[3]}) and passed it to {moved[2]}"
    return ""


def _is_unanswered(result: ToolResult) -> bool:
    # The id of a printed item has a dot, and that of a call to a question tool has none.
    return result.output in UNANSWERED and "." not in result.id


def _policy(reason: str) -> Failed:
    return Failed(
        "policy",
        f"Codex's requirements.toml or managed configuration holds the agent back: {reason}",
    )


def _cannot_start(reason: str) -> Failed:
    return Failed("setup", f"Codex cannot start its sandbox or its tools: {reason.strip()}")


def refuses_login(record: dict[str, Any]) -> bool:
    stated = STATUS.search(str(record.get("message"))) if record.get("type") == "error" else None
    return stated is not None and stated[1] == "401"


def _cause(message: str) -> Cause:
    if stated := STATUS.search(message):
        return cause_of_status(int(stated[1]))
    return cause_in_words(message)
