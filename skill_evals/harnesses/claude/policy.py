"""Recognises settings that keep the agent from its work, which is then not the agent's failure.

A rule that denies some commands or paths is part of the task, and so is Claude Code's own guard
against a dangerous command. Those trials are scored.
"""

from collections.abc import Iterator

from skill_evals.harnesses.claude.output import Init, Notice
from skill_evals.traces.events import Failed

WHERE = "remove it from .claude/settings.json in the case's files, or from the managed settings"
NEEDED_TOOLS = ("Bash", "Read", "Write", "Edit", "Skill")
UNAPPROVED = "you haven't granted it yet"
# In `acceptEdits` mode their denial is how the agent is kept to its own folders.
CONFINED_TOOLS = ("Bash", "Monitor", "Read", "Write", "Edit", "NotebookEdit", "Glob", "Grep")


def withheld_tools(init: Init) -> Iterator[Failed]:
    # A judge is started with no tool but the one that it answers with.
    if set(init.tools) - {"StructuredOutput"} and (
        missing := [tool for tool in NEEDED_TOOLS if tool not in init.tools]
    ):
        yield _failed(f"a rule under `permissions.deny` takes away {', '.join(missing)}")


def denial(notice: Notice, mode: str) -> Iterator[Failed]:
    """`mode` is the permission mode in force. We ask for `bypassPermissions` or `acceptEdits`."""
    tool, unapproved = notice.tool_name, UNAPPROVED in notice.message
    if notice.decision_reason_type in ("safetyCheck", "hook"):
        return
    if mode == "default":
        yield _failed(f"`disableBypassPermissionsMode` is set, so {tool} was denied")
    elif unapproved and (mode == "bypassPermissions" or notice.decision_reason_type == "rule"):
        yield _failed(f"a rule under `permissions.ask` wants an approval for {tool}")
    elif unapproved and tool not in CONFINED_TOOLS:
        yield _failed(f"`allowManagedPermissionRulesOnly` or `permissions.ask` holds back {tool}")


def denied_skill(name: str) -> Failed:
    return _failed(f'a rule under `permissions.deny` forbids the skill "{name}"')


def _failed(what: str) -> Failed:
    return Failed("policy", f"in Claude Code's settings, {what}; {WHERE}")
