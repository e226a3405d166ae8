"""What Claude Code did around the agent: hooks, a cut list of skills, and its policies."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from skill_evals.cases.frontmatter import parse_page
from skill_evals.harnesses.claude.login import is_on
from skill_evals.harnesses.claude.output import Hook, Init, Notice
from skill_evals.harnesses.lines import parse
from skill_evals.patterns import lazy
from skill_evals.traces.events import Failed, ToolCall

# What any other hook prints is not shown to the model.
PRINTS_TO_THE_MODEL = ("SessionStart", "UserPromptSubmit")

# The list comes with the first prompt.
SEARCHED_BYTES = 4 << 20
# Measured on this version with default settings, where the budget is 1% of the context window.
MEASURED_VERSION = "2.1.358"
BUILT_IN_CHARACTERS = 6317
LONGEST_DESCRIPTION = 1536
FOUR_CHARACTERS_A_TOKEN = lazy(r"claude-(3-|[a-z]+-4(-[0-6]\b|-\d{8}|$))")

WHERE = "remove it from .claude/settings.json in the case's files, or from the managed settings"
NEEDED_TOOLS = ("Bash", "Read", "Write", "Edit", "Skill")
UNAPPROVED = "you haven't granted it yet"
# In `acceptEdits` mode their denial is how the agent is kept to its own folders.
CONFINED_TOOLS = ("Bash", "Monitor", "Read", "Write", "Edit", "NotebookEdit", "Glob", "Grep")


def added_context(hook: Hook) -> str:
    match parse(hook.stdout):
        case {"hookSpecificOutput": {"additionalContext": str(context)}}:
            return context
        case record if not record and hook.exit_code == 0:
            return hook.stdout if hook.hook_event in PRINTS_TO_THE_MODEL else ""
    return ""


def skills_in(context: str, pages: Mapping[str, str]) -> Iterator[str]:
    """Those of which `context` holds at least half the body, by lines. A mention is no load."""
    shown = _squeezed(context)
    for name, page in pages.items():
        body = parse_page(page.replace("\r\n", "\n"), Path("SKILL.md")).body
        lines = [_squeezed(line) for line in body.splitlines()]
        if 0 < sum(map(len, lines)) <= 2 * sum(len(line) for line in lines if line in shown):
            yield name


def _squeezed(text: str) -> str:
    return re.sub(r"\s+", "", text)


def recorded_undescribed(home: Path, session: str) -> list[str] | None:
    """From Claude Code's transcript, which holds the list as it was sent. None until it does."""
    for transcript in filter(Path.is_file, home.glob(f".claude/projects/*/{session}.jsonl")):
        with suppress(OSError), transcript.open("rb") as file:
            for line in file.read(SEARCHED_BYTES).splitlines():
                match parse(line) if b'"skill_listing"' in line else None:
                    case {"attachment": {"content": str(content), "names": list(names)}}:
                        shown = set(content.splitlines())
                        return [name for name in names if f"- {name}" in shown]
    return None


def inferred_undescribed(
    names: Sequence[str], pages: Mapping[str, str], model: str, context_window: int
) -> Iterator[str]:
    """For output with no record of the list. Each description in turn is kept if it still fits."""
    budget = context_window * (4 if FOUR_CHARACTERS_A_TOKEN.search(model) else 3) // 100
    sizes = {name: _size(pages.get(name.rpartition(":")[2], "")) for name in names}
    offered = {name: size for name, size in sizes.items() if size}
    room = budget - BUILT_IN_CHARACTERS - sum(len(f"- {name}\n") for name in offered) + 1
    for name, size in offered.items():
        if size <= room:
            room -= size
        else:
            yield name


def _size(page: str) -> int:
    """What a description adds to its skill's line; 0 for a skill that the model is not offered."""
    fields = parse_page(page, Path("SKILL.md")).fields
    parts = [str(fields[key]).strip() for key in ("description", "when_to_use") if fields.get(key)]
    if not parts or is_on(fields.get("disable-model-invocation")):
        return 0
    return len(": ") + min(len(" - ".join(parts)), LONGEST_DESCRIPTION)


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


def unapproved(call: ToolCall, mode: str) -> Iterator[Failed]:
    """In a case with a user, where a denial comes with no notice."""
    if call.kind == "question":
        yield _failed("hooks are turned off, and the simulated user answers through one")
    else:
        yield from denial(Notice(tool_name=call.name, message=UNAPPROVED), mode)


def _failed(what: str) -> Failed:
    return Failed("policy", f"in Claude Code's settings, {what}; {WHERE}")
