"""Which calls the case's services received."""

import shlex
from typing import Any

from skill_evals.cases.services import Arguments, Route, has_values, json_in
from skill_evals.grading import matching
from skill_evals.grading.base import Evidence, Examining, Finding
from skill_evals.grading.tool_names import NEVER, Bounds, bounds
from skill_evals.grading.wording import listed, quoted, times
from skill_evals.traces.events import ServiceCall

# In a finding's details: it would have failed whatever the unanswered calls had been told.
DESPITE_GAPS = "despite_gaps"


class ServiceCalled(Examining, frozen=True):
    """`matches` is written as a key of that service, and a call may have more than it names."""

    kind = "service_called"
    short_form = "name"

    name: str = ""
    matches: str = ""
    # Text and a regular expression to find in a call, with its body or input.
    contains: str = ""
    pattern: str = ""
    # JSON Schemas by `service.tool`. Only the calls whose arguments break theirs count.
    breaks: dict[str, dict[str, Any]] = {}
    at_least: int | None = None
    at_most: int | None = None
    succeeded: bool = False

    def __post_init__(self) -> None:
        if self.matches and not self.name:
            raise ValueError("with matches, give the service's name")
        if self.pattern:
            matching.compiled(self.pattern)
        for schema in self.breaks.values():
            _validator(schema)
        self.allowed()

    def allowed(self) -> Bounds:
        return bounds(self.at_least, self.at_most)

    def describe(self) -> str:
        parts = [
            f"{self.name or 'a service'} {'is not' if self.allowed() == NEVER else 'is'} called",
            self.matches and f"as {quoted(self.matches)}",
            self.contains and f"with {quoted(self.contains)}",
            self.pattern and f"matching /{self.pattern}/",
            "with unexpected arguments" if self.breaks else "",
            "successfully" if self.succeeded else "",
        ]
        return " ".join(filter(None, parts)) + (
            "" if self.allowed() == NEVER else f"{self.allowed()}"
        )

    def examine(self, evidence: Evidence) -> Finding:
        received = (event for event in evidence.events() if isinstance(event, ServiceCall))
        calls = [call for call in received if self.name in ("", call.service)]
        meant = [call for call in calls if self._is_meant(call)]
        allowed = self.allowed()
        if meant:
            found = f"called {times(len(meant))}: {_listed(meant)}"
        else:
            found = f"called only as {_listed(calls)}" if calls else "never called"
        # To ask again after getting no answer is not the same as to ask twice.
        is_over = allowed.high is not None and len(meant) > allowed.high
        is_sure = is_over and not any(call.gap for call in meant[: allowed.high])
        return Finding(allowed.admit(len(meant)), found, {DESPITE_GAPS: True} if is_sure else {})

    def _is_meant(self, call: ServiceCall) -> bool:
        words = shlex.split(call.request) if call.kind == "command" else [call.request]
        whole = " ".join((*words, call.body))
        return (
            not (self.succeeded and call.failed)
            and self._matches(call, words)
            and has_values(f"*{self.contains}*", f"{whole} {_texts(json_in(call.body))}")
            and (not self.pattern or matching.first_position(self.pattern, whole) is not None)
            and (not self.breaks or self._breaks(call))
        )

    def _breaks(self, call: ServiceCall) -> bool:
        schema = self.breaks.get(f"{call.service}.{call.request}", {})
        return not _validator(schema).is_valid(json_in(call.body))

    def _matches(self, call: ServiceCall, words: list[str]) -> bool:
        if call.kind == "command":
            return Arguments.read(self.matches, call.service)._replace(is_open=True).fits(words)
        if call.kind == "http":
            return Route.read(self.matches).fits(call.request, call.body)
        tool, _, arguments = self.matches.strip().partition(" ")
        has_arguments = has_values(json_in(arguments) or {}, json_in(call.body) or {})
        return has_values(tool or "*", call.request) and has_arguments


def _texts(value: Any) -> str:
    """Those in JSON, without its escapes."""
    if isinstance(value, dict | list):
        return " ".join(map(_texts, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def _listed(calls: list[ServiceCall]) -> str:
    return listed(list(dict.fromkeys(f"{call.request} {call.body}".strip() for call in calls)), 3)


def _validator(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, SchemaError
    from referencing import Registry

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"breaks is no JSON Schema: {error.message}") from None
    return Draft202012Validator(schema, registry=Registry())
