"""Whose fault an outcome is. Only the agent's doing is scored.

Every line between the agent and what surrounds it is drawn here, and described in
docs/verdicts.md.
"""

import re
from collections.abc import Iterator
from typing import Literal

from skill_evals.records import Record
from skill_evals.traces.events import Cause

Fault = Literal["agent", "environment", "provider", "check"]
NeedKind = Literal["program", "Python module", "Node module", "path"]

LONGEST_SILENCE = 120.0
_OF_THE_PROVIDER: tuple[Cause, ...] = (
    "login",
    "usage_limit",
    "rate_limit",
    "outage",
    "bad_model",
    "stall",
)
_NAME = r"([\w+][\w.+-]*)"
_PATH = r"(?<![\w.~/-])(/[\w.@+/-]+)"
_COMPLAINTS: dict[NeedKind, tuple[str, ...]] = {
    "program": (
        rf": {_NAME}: command not found\s*$",
        rf": command not found: {_NAME}",
        rf"(?::(?: line)? \d+|sh|: exec): {_NAME}: not found\s*$",
        rf"\b(?:env|xargs|make(?:\[\d+\])?|nohup): [^\w/.]?{_NAME}\W?: No such file",
        rf"\bfailed to run command \W{_NAME}\W: No such file",
        rf"\bspawn(?:Sync)? {_NAME} ENOENT",
        rf"_execute_child\n.*\nFileNotFoundError: .* directory: '{_NAME}'",
        rf'exec: "{_NAME}": executable file not found',
    ),
    "Python module": (r"No module named '?([A-Za-z_][\w.]*)(?![\w.']*; )",),
    "Node module": (r"Cannot find (?:module|package) '((?:@[\w.-]+/)?\w[\w.-]*)",),
    "path": (
        rf"{_PATH}\W?: (?:No such file or directory|not found)",
        rf"(?:No such file or directory:|can't open file|cannot open) '?{_PATH}",
    ),
}
_WORTH_A_SEARCH = (
    "not found",
    "No such file",
    "ENOENT",
    "No module named",
    "Cannot find",
    "t open",
)
_SEARCHED = 100_000


class Need(Record, frozen=True, order=True):
    """Something that a trial or a check looked for on the machine."""

    kind: NeedKind
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @classmethod
    def named(cls, text: str) -> "Need":
        kind = next(kind for kind in _COMPLAINTS if text.startswith(f"{kind} "))
        return cls(kind, text.removeprefix(f"{kind} "))

    @property
    def remedy(self) -> str:
        return {
            "program": "install it, here or through `environment`, list its folder under `mounts`, "
            "or add it to `services`",
            "Python module": "list its package under `python` in the case's `environment`",
            "Node module": "list it under `node` in the case's `environment`",
            "path": "list it under `mounts`",
        }[self.kind]


def fault_of(cause: str) -> Fault:
    """Of a trial that ended in an error, which is never the agent's."""
    return "provider" if cause in _OF_THE_PROVIDER else "environment"


def provider_hung(silence: float, limit: float) -> bool:
    """Whether a trial's timeout is the provider's, given its longest silent request."""
    return silence >= min(LONGEST_SILENCE, limit / 2)


def timeout_is_the_checks(another_finished: bool) -> bool:
    """Whether a check that ran out of time is at fault, given how it did on the case's others."""
    return not another_finished


def missing_in(output: str) -> Iterator[Need]:
    """What a command's output says was not there. The output may be quoting, so ask the sandbox
    before believing it."""
    ends = output if len(output) <= _SEARCHED else f"{output[:5000]}\n{output[-_SEARCHED:]}"
    if any(words in ends for words in _WORTH_A_SEARCH):
        ends = "\n".join(line[-300:] for line in ends.splitlines())
        for kind, complaints in _COMPLAINTS.items():
            for complaint in complaints:
                yield from (Need(kind, name) for name in re.findall(complaint, ends, re.MULTILINE))
