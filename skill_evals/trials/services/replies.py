"""Chooses the written reply for each call, and keeps the record of what was asked."""

import json
import re
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from skill_evals import shortening
from skill_evals.cases.services import (
    Arguments,
    Output,
    Response,
    Route,
    Service,
    ToolReply,
    as_text,
    command_pattern,
    has_values,
)
from skill_evals.records import encode
from skill_evals.traces.events import ServiceCall

LONGEST_BODY = 256 << 10
LONGEST_REPLY = 4000
LONGEST_WORD = 60
# The agent is not told that it is being tested, nor what else it might have asked.
NO_ROUTE = Response(404, {"message": "Not Found"})
NO_TOOL_REPLY = ToolReply(error="No result for these arguments.")

T = TypeVar("T")


class Replies:
    """Of all one trial's services. The most exact key answers, wherever it stands in the file."""

    def __init__(
        self, services: Mapping[str, Service], leaks_in: Callable[[ServiceCall], tuple[str, ...]]
    ) -> None:
        self._services, self._leaks_in = services, leaks_in
        self._lock = threading.Lock()
        self._given: Counter[tuple[str, str]] = Counter()
        self._calls: deque[ServiceCall] = deque()
        # The services whose tools a harness has asked for.
        self.listed: set[str] = set()

    def start_over(self) -> None:
        with self._lock:
            self._given.clear()
            self._calls.clear()

    def new_calls(self) -> Iterator[ServiceCall]:
        while self._calls:
            yield self._calls.popleft()

    def note(self, call: ServiceCall) -> None:
        body = shortening.head(call.body, LONGEST_BODY)
        reply = shortening.head(call.reply, LONGEST_REPLY)
        self._calls.append(replace(call, body=body, reply=reply, leaked=self._leaks_in(call)))

    def to_request(self, name: str, request: str, body: str) -> Response:
        written = self._services[name].routes
        routes = {key: Route.read(key) for key in written}
        fitting = [(one.exactness, key) for key, one in routes.items() if one.fits(request, body)]
        if fitting:
            key = max(fitting)[1]
            given = written[key]
            reply, gap = self._next(name, key, given if isinstance(given, tuple) else [given]), ""
        else:
            reply, gap = NO_ROUTE, f"{_quoted(request)}: {{json: ...}}"
        reply = Response(text=reply) if isinstance(reply, str) else reply
        said = f"{reply.status} {reply.text if reply.json is None else as_text(reply.json)}"
        self.note(ServiceCall(name, "http", request, body, said, reply.status >= 400, gap))
        return reply

    def to_command(self, name: str, words: Sequence[str], body: str) -> Output:
        written = self._services[name].command
        patterns = {key: Arguments.read(key, name) for key in written}
        fitting = [(one.exactness, key) for key, one in patterns.items() if one.fits(words)]
        if fitting:
            key = max(fitting)[1]
            given = written[key]
            reply, gap = self._next(name, key, given if isinstance(given, tuple) else [given]), ""
        else:
            reply = Output(stderr=f"{name}: this command is not available here", exit_code=1)
            # Free text, such as a title, is different in every trial.
            general = ("*" if _is_prose(word) else command_pattern([word]) for word in words)
            gap = f'{_quoted(" ".join(general))}: "..."'
        reply = Output(reply) if isinstance(reply, str) else reply
        reply = replace(reply, stdout=_ended(reply.stdout), stderr=_ended(reply.stderr))
        said, request = reply.stdout + reply.stderr, command_pattern(words)
        self.note(ServiceCall(name, "command", request, body, said, reply.exit_code != 0, gap))
        return reply

    def to_tool(self, name: str, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The text, and whether it is an error."""
        served, gap = self._services[name].tools.get(tool), ""
        turns: dict[str, list[ToolReply]] = {}
        for reply in served.replies if served else ():
            if has_values(reply.when, arguments):
                turns.setdefault(encode(reply.when).decode(), []).append(reply)
        if served is None:  # it was not offered, so this is no gap
            reply = ToolReply(error=f"Unknown tool: {tool}")
        elif turns:
            when = max(turns, key=lambda key: (len(key.replace("*", "")), key))
            reply = self._next(name, f"{tool} {when}", turns[when])
        elif served.error or served.returns is not None:
            reply = ToolReply(returns=served.returns, error=served.error)
        else:
            plain = {key: one for key, one in arguments.items() if not _is_prose(as_text(one))}
            reply = NO_TOOL_REPLY
            gap = f"{tool}: {{replies: [{{when: {as_text(plain)}, returns: ...}}]}}"
        text = reply.error or as_text(
            _filled("" if reply.returns is None else reply.returns, arguments)
        )
        body = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
        self.note(ServiceCall(name, "tool", tool, body, text, bool(reply.error), gap))
        return text, bool(reply.error)

    def _next(self, name: str, key: str, replies: Sequence[T]) -> T:
        """The last of a sequence repeats."""
        with self._lock:
            self._given[name, key] += 1
            return replies[min(self._given[name, key], len(replies)) - 1]


def _filled(value: Any, arguments: dict[str, Any]) -> Any:
    """With the call's own argument for each `{{input.name}}`."""

    def argument(found: re.Match[str]) -> str:
        inner: Any = arguments
        for key in found[1].split("."):
            inner = inner.get(key, "") if isinstance(inner, dict) else ""
        return as_text(inner)

    if isinstance(value, dict):
        return {key: _filled(each, arguments) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_filled(each, arguments) for each in value]
    if isinstance(value, str):
        return re.sub(r"\{\{\s*input\.([\w.-]+)\s*\}\}", argument, value)
    return value


def _is_prose(word: str) -> bool:
    return len(word) > LONGEST_WORD or "\n" in word or word.count(" ") > 1


def _quoted(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)


def _ended(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"
