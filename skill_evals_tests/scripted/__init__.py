"""A model that follows a script, served on loopback, so that tests can run real harnesses."""

from skill_evals_tests.scripted.replies import (
    CallTool,
    CutOff,
    Drop,
    Fail,
    Hang,
    LoadSkill,
    ReadFile,
    Refuse,
    Reply,
    Say,
    Shell,
    Trickle,
    UsageLimit,
    WriteFile,
    steps,
)
from skill_evals_tests.scripted.request import Request
from skill_evals_tests.scripted.server import ScriptedModel

__all__ = [
    "CallTool",
    "CutOff",
    "Drop",
    "Fail",
    "Hang",
    "LoadSkill",
    "ReadFile",
    "Refuse",
    "Reply",
    "Request",
    "Say",
    "ScriptedModel",
    "Shell",
    "Trickle",
    "UsageLimit",
    "WriteFile",
    "steps",
]
