"""A plugin or folder of skills against none of it: what is installed, asked and left unscored."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from skill_evals.cases.environment import SKILLS_ARCHIVE
from skill_evals.cases.members import frontmatter_of, manifest_of, pages
from skill_evals.cases.model import Case, InputFile, Skill
from skill_evals.errors import InputError
from skill_evals.grading.arm_dependence import only_with_skill
from skill_evals.grading.base import CheckType
from skill_evals.harnesses.base import Harness
from skill_evals.patterns import lazy
from skill_evals.records import Record
from skill_evals.verdicts.gate import counted

_COMMAND = lazy(r"\s*/((?:[\w.-]+:)*)([\w.-]+)(?:\s+|$)")


def installed_files(
    harness: Harness, whole: Skill, siblings: Iterable[Skill]
) -> tuple[list[InputFile], list[InputFile], str | None]:
    """Its own files and those that both arms get, by where they go; and its plugin's folder."""
    shelf = f"workspace/{harness.skills_folder}"
    others = [file for one in siblings for file in _under(f"{shelf}/{one.name}", one.files)]
    if whole.plugin and harness.takes_plugins:
        folder = f"plugins/{whole.plugin.name}"
        return _under(f"home/{folder}", whole.files), others, folder
    # What its skills share, such as skills/_shared/, comes along.
    shared = (
        replace(file, path=file.path.removeprefix("skills/"))
        for file in (whole.plugin.files if whole.plugin else ())
        if file.path.startswith("skills/")
    )
    own = [file for one in whole.members for file in _under(f"{shelf}/{one.name}", one.files)]
    archive = _under("home", (file for file in whole.files if file.path == SKILLS_ARCHIVE))
    return [*_under(shelf, shared), *own, *archive], others, None


def _under(folder: str, files: Iterable[InputFile]) -> list[InputFile]:
    return [replace(file, path=f"{folder}/{file.path}") for file in files]


def require_something_installed(whole: Skill, harness: Harness) -> None:
    if whole.is_several and not (whole.members or harness.takes_plugins):
        raise InputError(
            f"{harness.name} takes no plugins, and this one has no skills to install there",
            "choose --target claude",
        )


def not_installed(whole: Skill, harness: Harness, cases: Iterable[Case]) -> Iterator[str]:
    """A note, where the harness takes only the skills of a plugin that has more."""
    if whole.plugin is None or harness.takes_plugins:
        return
    paths, manifest = {file.path for file in whole.plugin.files}, manifest_of(whole.plugin)
    counts = {kind: len(pages(whole, f"{kind}s")) for kind in ("command", "agent")}
    parts = [counted(count, kind) for kind, count in counts.items() if count]
    parts += ["hooks"] * ("hooks/hooks.json" in paths or "hooks" in manifest)
    parts += ["MCP servers"] * (".mcp.json" in paths or "mcpServers" in manifest)
    if parts:
        prompts = (prompt for case in cases for prompt in (case.prompt, *case.follow_ups))
        invoked = any(read_command(prompt, whole) for prompt in prompts)
        yield (
            f"{harness.name} gets only the plugin's skills; not installed: {', '.join(parts)}"
            + "; a prompt that invokes a command asks in plain words in both arms" * invoked
        )


class Command(Record, frozen=True):
    """A prompt that invokes one of a plugin's commands."""

    name: str
    # As the harness is to be sent it, and as a user without the plugin would ask.
    prompt: str
    plain: str


def read_command(prompt: str, whole: Skill) -> Command | None:
    """A name such as `gc` tells the control nothing, so it is asked for what the command's
    description promises."""
    found = _COMMAND.match(prompt)
    if not (found and whole.plugin) or found[2] in (one.name for one in whole.members):
        return None
    page = pages(whole, "commands").get(found[2])
    if page is None:
        return None
    folders = page.path.split("/")[1:-1] if page.path.startswith("commands/") else []
    if found[1] and found[1].partition(":")[0] not in (whole.plugin.name, *folders):
        return None
    name, arguments = found[2], prompt[found.end() :]
    described = frontmatter_of(page).get("description")
    asked = described.strip() if isinstance(described, str) else ""
    asked = asked or re.sub("[-_]", " ", name)
    typed = f"/{':'.join((whole.plugin.name, *folders, name))} {arguments}"
    return Command(name, typed.rstrip(), f"{asked}\n\n{arguments}".rstrip())


def decided_by_arm(check: CheckType, subject: Skill, case: Case) -> bool:
    """Whether a check asks for any part of the subject, which the control cannot have."""
    if any(only_with_skill(check, one, case) for one in (subject, *subject.members)):
        return True
    if not (subject.is_several and subject.plugin):
        return False
    if any(map(check.depends_on_arm, pages(subject, "commands"))):
        return True
    name, agents = (
        re.escape(subject.plugin.name),
        "|".join(map(re.escape, pages(subject, "agents"))),
    )
    # Its own agents and tools go by its name. An agent may be named without it.
    text = repr(check).replace("\\", "") if check.kind.startswith("tool_") else ""
    if agents and re.search(rf"(?i)'(agent|task)'.*(?<![\w-])(?:{agents})(?![\w-])", text):
        return True
    own = rf"(?<![\w-]){name}:[\w(]|plugin_{name}_|plugins/{name}(?![\w-])|CLAUDE_PLUGIN_ROOT"
    return bool(re.search(own, text + check.mentions().replace("\\", "")))
