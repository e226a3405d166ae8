"""Turns Claude Code's stream-json output into events."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec import convert

from skill_evals.harnesses.causes import cause_of, cause_of_status, is_too_long, subagent_failure
from skill_evals.harnesses.claude import context as policy
from skill_evals.harnesses.claude import output
from skill_evals.harnesses.claude.context import (
    MEASURED_VERSION,
    added_context,
    inferred_undescribed,
    skills_in,
)
from skill_evals.harnesses.claude.output import Tally, tool_call, tool_result
from skill_evals.harnesses.program_reader import Exit, ProgramReader
from skill_evals.patterns import lazy
from skill_evals.traces.events import (
    Cause,
    Event,
    Failed,
    Finished,
    Listing,
    Message,
    Model,
    Refused,
    Retry,
    SkillLoad,
    ToolCall,
    Truncated,
)

BUILT_INS = "skill_evals.built_ins"
UNDESCRIBED = "skill_evals.undescribed"
NO_SANDBOX = lazy(r"(?i)(Error: )?sandbox (is )?required but (failed to init|unavailable).*")
SKILL_DENIED = "Skill execution blocked by permission rules"
INVOKED = lazy(r"<command-message>.*\n<command-name>/(.+)</command-name>")
SKILL_BODY = "Base directory for this skill"
FORK_RESULT = "\nResult:\n"
CAUSES: dict[str | None, Cause] = {
    "authentication_failed": "login",
    "billing_error": "usage_limit",
    "model_not_found": "bad_model",
    "invalid_request": "crash",
}
REFUSAL = lazy(r"API Error: .*anthropic\.com/legal/aup")
# A key's spending limit. Claude Code speaks of "your usage limit" in passing rate limits too.
KEY_IS_SPENT = lazy(r"reached your specified .{0,20}usage limits")
CUT_OFF = lazy(r"API Error: .*(exceeded the \d+ output token maximum|context window limit)")
# The model was asked and never gave what was wanted, which is its own doing.
GAVE_UP = ("error_max_turns", "error_max_structured_output_retries")


def was_refused(result: dict[str, Any]) -> bool:
    return result.get("stop_reason") == "refusal" or bool(REFUSAL.match(str(result.get("result"))))


def gave_up(result: dict[str, Any]) -> bool:
    """Whether an error is only the end of the room for the model's reply or conversation."""
    said = str(result.get("result"))
    return bool(CUT_OFF.match(said)) or is_too_long(said)


class ClaudeReader(ProgramReader):
    def __init__(self) -> None:
        self._tally = Tally()
        self._built_ins: set[str] = set()
        self._calls: dict[str, ToolCall] = {}
        self._denied: set[str | None] = set()
        self._forked: set[str | None] = set()
        self._broken_forks: set[str | None] = set()
        self._turn = 0
        self._reply = self._model = ""
        self._cause: Cause | None = None
        self._started: output.Init | None = None
        self._listing_known = self._refused = False
        self._pages: Callable[[], Mapping[str, str]] = dict
        self._injected: dict[str, bool] = {}

    def take_pages(self, pages: Callable[[], Mapping[str, str]]) -> None:
        self._pages = pages

    def exited(self, ending: Exit) -> Iterator[Event]:
        if broken := NO_SANDBOX.search(ending.stderr):
            yield _no_sandbox(broken[0])
        else:
            yield from super().exited(ending)

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        match record:
            case {"type": "assistant"}:
                yield from self._assistant(convert(record, output.Said))
            case {"type": "user"}:
                yield from self._user(convert(record, output.Said))
            case {"type": "stream_event"}:
                streamed = convert(record, output.Streamed)
                if counts := streamed.event.usage:
                    yield self._tally.count(streamed.api_message_id or self._reply, counts)
                stop = streamed.event.delta
                if stop and stop.stop_reason == "refusal" and not streamed.parent_tool_use_id:
                    yield from self._refusal(stop.stop_details)
            case {"type": "system", "subtype": "model_refusal_fallback"}:
                yield Failed("setup", "Claude Code went on with another model after a refusal")
            case {"type": "system", "subtype": "init"}:
                yield from self._init(convert(record, output.Init))
            case {"type": "system", "subtype": "api_retry"}:
                status = convert(record, output.Notice).error_status
                refused = Failed("login", "the provider refused Claude Code's login (HTTP 401)")
                yield refused if status == 401 else Retry(cause_of_status(status))
            case {"type": "system", "subtype": "permission_denied"}:
                notice = convert(record, output.Notice)
                self._denied.add(notice.tool_use_id)
                if self._started:
                    yield from policy.denial(notice, self._started.permission_mode)
            case {"type": "system", "subtype": "hook_response"}:
                if context := added_context(convert(record, output.Hook)):
                    for name in skills_in(context, self._pages()):
                        self._injected.setdefault(name, False)
                    yield from self._hook_loads()
            case {"type": "system", "subtype": "task_started"}:
                yield from self._task(convert(record, output.Notice))
            case {"type": "system", "subtype": "task_notification", "status": "failed"}:
                task = convert(record, output.Notice)
                if task.failure:
                    yield from self._subagent_failure(task.failure.message)
                elif REFUSAL.search(task.summary):
                    yield from self._refusal()
                elif task.tool_use_id in self._forked:
                    self._broken_forks.add(task.tool_use_id)  # its result will say why
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"} as info}:
                self._cause = None if info.get("isUsingOverage") else "usage_limit"
            case {"type": "result"}:
                yield from self._result(convert(record, output.Result), record)
            case {"type": kind} if kind == BUILT_INS:
                self._built_ins = convert(record, output.Names).names
            case {"type": kind} if kind == UNDESCRIBED:
                yield from self._undescribed(convert(record, output.Names).names)

    def _init(self, init: output.Init) -> Iterator[Event]:
        first, self._started = self._started is None, init
        if first:
            yield Listing(tuple(map(self._skill_name, self._registered)))
        yield from policy.withheld_tools(init)
        yield from self._hook_loads()
        for server in init.mcp_servers:
            if server.status == "failed" and not server.name.startswith("plugin:"):
                yield Failed("setup", f'the MCP server "{server.name}" did not start')

    @property
    def _registered(self) -> list[str]:
        skills = self._started.skills if self._started else []
        return [name for name in skills if name not in self._built_ins]

    def _undescribed(self, names: set[str]) -> Iterator[Listing]:
        self._listing_known = True
        if self._started and (ours := sorted(map(self._skill_name, names - self._built_ins))):
            yield Listing(tuple(map(self._skill_name, self._registered)), undescribed=tuple(ours))

    def _infer_undescribed(self, result: output.Result) -> Iterator[Listing]:
        init = self._started
        if self._listing_known or not init or init.claude_code_version != MEASURED_VERSION:
            return
        if self._registered and (used := result.model_usage.get(init.model)):
            pages, window = self._pages(), used.context_window
            names = inferred_undescribed(self._registered, pages, init.model, window)
            yield from self._undescribed(set(names))

    def _hook_loads(self) -> Iterator[SkillLoad]:
        """A load ends a trigger, so it waits until the listing has been checked."""
        for name, told in self._injected.items():
            if self._started and not told:
                self._injected[name] = True
                yield SkillLoad(name, loaded=True, reason="a hook gave the model its text")

    def _refusal(self, details: output.StopDetails | None = None) -> Iterator[Refused]:
        if not self._refused:
            self._refused = True
            said = filter(None, (details.category, details.explanation) if details else ())
            yield Refused(": ".join(said) or "refusal")

    def _subagent_failure(self, why: str) -> Iterator[Event]:
        if REFUSAL.search(why):  # Claude Code tells the main agent not to do that work either
            yield from self._refusal()
        elif not CUT_OFF.search(why):
            yield from subagent_failure(why)

    def _assistant(self, said: output.Said) -> Iterator[Event]:
        body, subagent = said.message, said.parent_tool_use_id is not None
        if body.model == "<synthetic>":
            self._cause = self._cause or CAUSES.get(said.error)
            return
        if not subagent:
            self._turn += body.id != self._reply
            self._reply, self._cause = body.id, None
            if body.model and body.model != self._model:
                self._model = body.model
                yield Model(body.model)
        if body.usage:
            yield self._tally.count(body.id, body.usage)
        for block in body.blocks:
            if block.type == "text" and block.text:
                yield Message("assistant", block.text, subagent)
            elif block.type == "tool_use":
                self._calls[block.id] = tool_call(block, max(self._turn, 1), subagent)
                yield self._calls[block.id]

    def _user(self, said: output.Said) -> Iterator[Event]:
        for block in said.message.blocks:
            if said.is_replay and (invoked := INVOKED.match(block.text)):
                yield SkillLoad(self._skill_name(invoked[1]), loaded=True, explicit=True)
            elif block.type == "tool_result":
                call = self._calls.pop(block.tool_use_id, None)
                result = tool_result(block, call, denied=block.tool_use_id in self._denied)
                yield result
                if result.failed and result.exit_code is None and NO_SANDBOX.match(result.output):
                    yield _no_sandbox(result.output)
                is_unapproved = result.denied and result.output.startswith(output.NOBODY_APPROVES)
                if call and self._started and is_unapproved:
                    yield from policy.unapproved(call, self._started.permission_mode)
                if result.id in self._broken_forks:
                    yield from self._subagent_failure(result.output.rpartition(FORK_RESULT)[2])
                if call and call.kind == "skill" and call.id not in self._forked:
                    name = self._skill_name(str(call.arguments.get("skill", "")))
                    reason = result.output if result.failed else ""
                    yield SkillLoad(name, not result.failed, reason=reason, call=call.id)
                    if reason == SKILL_DENIED and name in self._pages():
                        yield policy.denied_skill(name)

    def _task(self, task: output.Notice) -> Iterator[Event]:
        """A skill with `context: fork` is loaded by a sub-agent, long before its call returns."""
        if task.description.startswith("/") and task.prompt.startswith(SKILL_BODY):
            self._forked.add(call := task.tool_use_id)
            yield SkillLoad(self._skill_name(task.description), True, call is None, call=call)

    def _result(self, result: output.Result, record: dict[str, Any]) -> Iterator[Event]:
        yield (usage := self._tally.settle(result))
        yield from self._infer_undescribed(result)
        text = result.result or "; ".join(result.errors or [result.subtype])
        for denial in result.permission_denials:
            if self._started and denial.tool_use_id not in self._denied:
                yield from policy.denial(denial, self._started.permission_mode)
        broken = result.is_error or None in self._broken_forks
        if record.get("stop_reason") == "refusal" or (broken and was_refused(record)):
            yield from self._refusal()
        elif result.subtype in GAVE_UP:
            yield Finished()
        elif broken and CUT_OFF.match(text):
            yield from (Truncated(), Finished())
        elif broken and is_too_long(text):
            yield Finished() if self._turn else Failed("setup", text)
        elif result.is_error and KEY_IS_SPENT.search(text):
            yield Failed("usage_limit", text)
        elif result.is_error:
            cause = cause_of_status(result.api_error_status)
            yield Failed(self._cause or (cause if result.subtype == "success" else "crash"), text)
        elif None in self._broken_forks:  # the prompt invoked it, so it stood for the main agent
            yield Failed(self._cause or cause_of(text), text)
        elif not self._turn and not result.model_usage and not usage.tokens:
            yield Failed("setup", f"Claude Code answered without asking a model: {text}")
        else:
            if not self._model and self._started:
                yield Model(self._started.model)
            yield Finished(result.result or "")

    def _skill_name(self, called: str) -> str:
        """Claude Code has skills of its own, such as code-review, which a baseline may load."""
        name = called.strip().removeprefix("/")
        return f"built-in:{name}" if name in self._built_ins else name.rpartition(":")[2]


def _no_sandbox(said: str) -> Failed:
    why = said.partition(" Restart to retry")[0].strip()
    return Failed("setup", f"Claude Code's own sandbox does not start: {why}")
