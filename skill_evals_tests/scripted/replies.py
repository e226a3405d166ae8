"""What a script can answer, whichever harness asks."""

from dataclasses import dataclass

PROMPT_TOKENS = 1000
CACHED_TOKENS = 600
OUTPUT_TOKENS = 50


@dataclass
class Say:
    text: str


@dataclass
class Refuse:
    """The provider's stop reason for a refusal, after any `text`."""

    text: str = ""


@dataclass
class CutOff:
    """Text that stops at the most tokens a reply may have."""

    text: str


@dataclass
class Shell:
    command: str


@dataclass
class LoadSkill:
    name: str


@dataclass
class ReadFile:
    path: str


@dataclass
class WriteFile:
    path: str
    text: str


@dataclass
class CallTool:
    """A tool by the harness's own name."""

    name: str
    arguments: dict


@dataclass
class Reply:
    """A structured answer, in the way that the request asks for one."""

    value: dict


@dataclass
class Fail:
    """An HTTP error. `details` are added to the error object in its body."""

    status: int
    message: str = ""
    headers: dict | None = None
    details: dict | None = None


@dataclass
class UsageLimit:
    """The account has used up its plan or its credit, in the provider's own form."""


@dataclass
class Drop:
    """Start a reply, then close the connection."""


@dataclass
class Hang:
    """Send nothing more until the harness hangs up: from the start, or `midway` in a reply."""

    midway: bool = False


@dataclass
class Trickle:
    """Text that keeps arriving, until the harness hangs up."""


def steps(*replies):
    """A script that gives these replies in turn in each conversation, then repeats the last."""
    return lambda request: replies[min(request.step, len(replies) - 1)]
