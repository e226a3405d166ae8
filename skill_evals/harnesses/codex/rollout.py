"""Follows Codex's saved conversations and its log, for what its output leaves out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from skill_evals.harnesses.base import Box
from skill_evals.harnesses.codex.items import LISTED
from skill_evals.harnesses.lines import LONGEST_LINE, GrowingFiles, is_plain_file, own_line, parse
from skill_evals.harnesses.logins import section
from skill_evals.patterns import lazy

ROLLOUT = "skill_evals.rollout"
# Codex cuts a description here whatever its budget, and adds an ellipsis.
LONGEST_DESCRIPTION = 1021

LOG_VARIABLE = "RUST_LOG"
LOG_FILTER = "error,opentelemetry_sdk=off,opentelemetry_otlp=off,codex_api::sse::responses=trace"
ANSWERED_BY = "skill_evals.answered_by"
COMPLAINT = "skill_evals.complaint"
ERRORS_KEPT = 16 << 10
_STREAM = lazy(r"\S+ +(?:TRACE|DEBUG) codex_api::sse::responses: (SSE event: )?")
_REJECTED_SKILL = lazy(r"failed to load skill .*")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")


class Rollouts:
    def __init__(self, codex_home: Path, descriptions: Mapping[str, str]) -> None:
        """`descriptions` are those of the installed skills, by folder."""
        self.main_thread = ""
        self.prompts_ended = 0
        # The main agent's, once Codex has weighed our settings against all others.
        self.sandbox_mode = ""
        self._folder = codex_home.resolve() / "sessions"
        self._files = GrowingFiles()
        self._descriptions = descriptions
        # Each thread's calls that have no output yet, in order, with their tools' names.
        self._open_calls: dict[str, dict[str, str]] = {}

    @property
    def tool_is_running(self) -> bool:
        """Waiting for a sub-agent does not count: its provider may hang too."""
        names = (name for calls in self._open_calls.values() for name in calls.values())
        return any(name != "wait_agent" for name in names)

    def new_lines(self) -> Iterator[bytes]:
        for path in sorted(self._folder.glob("*/*/*/rollout-*.jsonl")) if self.main_thread else ():
            subagent = "" if path.stem.endswith(self.main_thread) else path.stem[-36:]
            for record in self._files.new_records(path):
                if (kept := _worth_keeping(record, bool(subagent))) is not None:
                    self._follow(kept, subagent)
                    if shortened := self._shortened(kept.get("texts", ())):
                        kept["shortened"] = shortened
                    yield own_line(ROLLOUT, subagent=subagent, entry=kept)

    def _follow(self, entry: dict[str, Any], subagent: str) -> None:
        calls = self._open_calls.setdefault(subagent, {})
        match entry:
            case {"type": "turn_context", "sandbox": str(mode)} if not subagent:
                self.sandbox_mode = mode
            case {"type": "task_complete" | "turn_aborted" as ending}:
                self.prompts_ended += not subagent and ending == "task_complete"
                calls.clear()
            case {"call_id": str(call), "name": str(name)} if "output" not in entry:
                calls[call] = name
            case {"call_id": str(call)}:
                # Outputs are saved in order, so an earlier call that is still open has failed.
                while call in calls:
                    del calls[next(iter(calls))]

    def _shortened(self, texts: Iterable[str]) -> list[str]:
        """The skills whose descriptions Codex cut short, to fit its budget for the listing."""
        listings = (text for text in texts if text.startswith("<skills_instructions>"))
        return [
            folder
            for listing in listings
            for shown, folder in LISTED.findall(listing)
            if (whole := self._descriptions.get(folder, "")[:LONGEST_DESCRIPTION].rstrip()) != shown
            and whole.startswith(shown)
        ]


def _worth_keeping(record: dict[str, Any], subagent: bool) -> dict[str, Any] | None:
    """Leaves out Codex's own instructions, the account, and what its output already has."""
    match record:
        case {"type": "turn_context", "payload": {"model": model} as context}:
            sandbox = section(context, "sandbox_policy").get("type")
            return {"type": "turn_context", "model": model, "sandbox": sandbox}
        case (
            # The first comes before a reply's tools run, so a trial that is stopped has it.
            {"type": "token_usage_record", "payload": {"thread_token_usage": usage}}
            | {"payload": {"type": "token_count", "info": {"total_token_usage": usage}}}
        ):
            return {"type": "token_count", "usage": usage}
        case {"payload": {"type": "task_complete" | "turn_aborted"} as ending}:
            return {"type": ending["type"], "error": ending.get("error")}
        case {"payload": {"type": "item_completed", "item": {"type": kind} as item}}:
            return {"type": "item", "item": item if subagent else {"type": kind}}
        case {"type": "response_item", "payload": {"type": "message", "content": list(parts)}}:
            texts = [part.get("text") for part in parts if isinstance(part, dict)]
            wanted = [t for t in texts if str(t).startswith(("<skills_instructions>", "<skill>"))]
            return {"type": "message", "role": record["payload"].get("role"), "texts": wanted}
        case {"type": "response_item", "payload": {"type": _, "call_id": _} as call}:
            fields = ("type", "call_id", "name", "input", "arguments", "output")
            return {field: call[field] for field in fields if field in call}
    return None


class Log:
    """The standard error of one Codex process. It goes to a file, so that none of it is missed."""

    def __init__(self, box: Box, name: str) -> None:
        path = box.home / ".codex" / name
        self._path, self._inside = path.resolve(), box.inside(path)
        self._offset = 0
        self._model = ""
        self.errors = ""
        self.streaming = False
        # The provider's reason, if it refused the latest request.
        self.refusal = ""

    def recording(self, argv: Sequence[str]) -> list[str]:
        return ["/bin/sh", "-c", 'exec "$@" 2>"$0"', self._inside, *argv]

    def new_lines(self) -> Iterator[bytes]:
        """Ends with an empty line, if any of a reply has arrived."""
        arrived = False
        for line in _lines_from(self._path, self._offset):
            self._offset += len(line)
            text = line.decode(errors="replace")
            if (logged := _STREAM.match(text)) is None:
                self.errors = (self.errors + text)[-ERRORS_KEPT:]
                if rejected := _REJECTED_SKILL.search(text):
                    yield own_line(COMPLAINT, text=rejected[0])
            elif logged[1]:
                arrived = True
                yield from self._event(parse(text[logged.end() :]))
        if arrived:
            yield b""

    def _event(self, event: dict[str, Any]) -> Iterator[bytes]:
        self.streaming = event.get("type") not in _ENDINGS
        match event:
            case {"type": "response.created"}:
                self.refusal = ""
            case {"type": "response.output_item.done", "item": {"content": list(parts)}}:
                # Codex drops such a message, and ends its turn as if all were well.
                for part in parts:
                    if isinstance(part, dict) and part.get("type") == "refusal":
                        self.refusal = str(part.get("refusal") or "refusal")
            case {"response": {"error": {"code": "content_filter"} as error}}:
                self.refusal = str(error.get("message") or "content_filter")
        match event:
            # The first reply is the main agent's. A later one may be a sub-agent's.
            case {"response": {"model": str(model)}} if model and not self._model:
                self._model = model
                yield own_line(ANSWERED_BY, model=model)


def _lines_from(path: Path, offset: int) -> Iterator[bytes]:
    with suppress(OSError):
        if is_plain_file(path):
            with path.open("rb") as file:
                file.seek(offset)
                while (line := file.readline(LONGEST_LINE)).endswith(b"\n") or (
                    len(line) == LONGEST_LINE
                ):
                    yield line
