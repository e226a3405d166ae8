"""The agent loop, which asks the model and runs the tools that it calls, and its reader."""

from collections.abc import Generator, Iterator
from typing import Any

import msgspec

from skill_evals.harnesses.api import wording
from skill_evals.harnesses.api.connection import (
    CUT_SHORT,
    Connection,
    RequestError,
    StoppedError,
    TooLongError,
    text_of,
    tokens_used,
)
from skill_evals.harnesses.api.tools import KILLED, Tools, find_skills, invoked_skill, was_killed
from skill_evals.harnesses.base import Box, Job, Reader
from skill_evals.patterns import lazy
from skill_evals.records import Record
from skill_evals.traces import events
from skill_evals.traces.events import Event, Tokens, ToolKind

Line = dict[str, Any]

# Asking again here is cheaper than starting the whole trial again.
RETRY_SECONDS = (0.5, 2.0, 8.0)
LONGEST_WAIT = 60.0
# In HOME: the system prompt, where it has an instruction file.
SENT = ".sent.jsonl"

KINDS: dict[str, ToolKind] = {
    "list_files": "search",
    "read_file": "read",
    "write_file": "write",
    "shell": "shell",
    "ask_user": "question",
}
REJECTION = lazy(r'There is no tool called |"\w+" must be given, with type ')


class Tuning(Record, frozen=True):
    """`output_size` is how much of a file or a command's output the model gets at once."""

    max_tokens: int
    output_size: int
    temperature: float | None = None
    marks_cache: bool = False


class Conversation:
    def __init__(
        self, connection: Connection, tuning: Tuning, job: Job, box: Box, effort: str | None
    ) -> None:
        self._connection, self._tuning, self._job, self._box = connection, tuning, job, box
        self._skills, self._complaints = find_skills(box)
        self._tools = Tools(box, self._skills, tuning.output_size, job.user)
        self._extra: dict[str, Any] = {"output_config": {"effort": effort}} if effort else {}
        if tuning.temperature is not None:
            self._extra["temperature"] = tuning.temperature
        self._messages: list[dict[str, Any]] = []
        self._system = wording.SYSTEM
        if job.instructions and (page := box.workspace / wording.INSTRUCTION_FILE).is_file():
            text = page.read_text("utf-8", "replace")
            self._system = wording.INSTRUCTED.format(system=self._system, instructions=text)
            (box.home / SENT).write_bytes(msgspec.json.encode({"system": self._system}))

    def hold(self) -> Iterator[Line | None]:
        """None says that more of a reply has come."""
        names = [skill.name for skill in self._skills]
        yield {"type": "skills", "names": names, "complaints": self._complaints}
        try:
            for prompt in self._job.turns():
                if (yield from self._answer(prompt)) == "refusal":
                    return
        except StoppedError:
            return
        except RequestError as error:
            yield {"type": "failed", "cause": error.cause, "message": str(error)}

    def _answer(self, prompt: str) -> Generator[Line | None, None, str]:
        """Returns why it ended."""
        if invocation := invoked_skill(prompt, self._skills):
            skill, prompt = invocation
            yield {"type": "invoked", "skill": skill.name}
        self._messages.append({"role": "user", "content": [{"type": "text", "text": prompt}]})
        while True:
            try:
                reply = yield from self._request()
            except TooLongError as error:
                if len(self._messages) == 1:  # the agent has not had its turn
                    raise
                yield {"type": "finished", "reason": str(error)}
                return str(error)
            yield {"type": "reply", "message": reply}
            calls = self._remember(reply)
            if not calls:
                yield {"type": "finished", "reason": reply["stop_reason"]}
                return str(reply["stop_reason"])
            results = []
            for call in calls:
                results.append((yield from self._use(call)))
            self._messages.append({"role": "user", "content": results})

    def _remember(self, reply: dict[str, Any]) -> list[dict[str, Any]]:
        """Adds the reply to the conversation, and returns the calls to run."""
        blocks = [block for block in reply["content"] if block.get("text", "-").strip()]
        calls = [block for block in blocks if block["type"] == "tool_use"]
        if calls and reply["stop_reason"] in ("tool_use", "end_turn"):
            self._messages.append({"role": "assistant", "content": blocks})
            return calls
        # A call in a reply that was cut off may lack the end of its arguments.
        self._messages.append({"role": "assistant", "content": text_of(reply).strip() or "…"})
        return []

    def _use(self, call: dict[str, Any]) -> Generator[Line, None, dict[str, Any]]:
        name = call["name"]
        arguments = call["input"] if isinstance(call.get("input"), dict) else {}
        skill = self._tools.skills.get(name)
        about = {"id": call["id"], "skill": skill.name if skill else None}
        self._check_running()
        yield {"type": "call", "name": name, "arguments": arguments, **about}
        self._check_running()
        outcome = self._tools.call(name, arguments)
        if was_killed(arguments.get("command"), outcome.exit_code):
            raise RequestError("crash", KILLED)
        yield {"type": "result", **about, **msgspec.structs.asdict(outcome)}
        return {
            "type": "tool_result",
            "tool_use_id": call["id"],
            "content": outcome.output or "[empty]",
            "is_error": outcome.failed,
        }

    def _request(self) -> Generator[Line | None, None, dict[str, Any]]:
        waits = iter(RETRY_SECONDS)
        while True:
            self._check_running()
            try:
                reply = self._connection.stream(
                    system=self._system,
                    tools=self._tools.definitions,
                    messages=self._with_cache_mark(),
                    max_tokens=self._tuning.max_tokens,
                    extra_body=self._extra,
                )
                return (yield from reply)
            except RequestError as error:
                wait = next(waits, None)
                if wait is None or error.cause not in ("rate_limit", "outage"):
                    raise
                wait = wait if error.retry_after is None else error.retry_after
                if wait > LONGEST_WAIT:
                    raise
                yield {"type": "retry", "cause": error.cause, "message": str(error)}
                self._box.stopped.wait(wait)

    def _with_cache_mark(self) -> list[dict[str, Any]]:
        """Writing the cache costs extra, so a conversation of one request does without."""
        *earlier, last = self._messages
        if not (earlier and self._tuning.marks_cache):
            return self._messages
        *blocks, final = last["content"]
        marked = final | {"cache_control": {"type": "ephemeral"}}
        return [*earlier, last | {"content": [*blocks, marked]}]

    def _check_running(self) -> None:
        if self._box.stopped.is_set():
            raise StoppedError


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
