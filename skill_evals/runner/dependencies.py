"""What a skill or a case declares that it needs, and which of that its trials would lack."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from skill_evals.cases.model import Case, InputFile, Plugin, Problem, Skill
from skill_evals.cases.services import named, variable_stem
from skill_evals.cases.written import quoted
from skill_evals.documents import parse_yaml
from skill_evals.errors import InputError
from skill_evals.planning.plan import Plan, PlannedTrial
from skill_evals.runner.bench import Bench
from skill_evals.sandbox import images
from skill_evals.sandbox.view import base_environment
from skill_evals.traces.faults import Need
from skill_evals.trials.record import Stage

OPENAI_YAML = "agents/openai.yaml"

Kind = Literal["MCP server", "program", "variable"]
_HINTS: dict[Kind, str] = {
    "MCP server": "stand in for it under `services`, or declare it under `mcp_servers`",
    "program": Need("program", "").remedy,
    "variable": "declare it under `env`, `secrets` or `decoys`",
}


class Dependency(NamedTuple):
    """Any one of `names` meets it."""

    kind: Kind
    names: tuple[str, ...]
    file: str = "SKILL.md"


def programs_needed(skill: Skill, case: Case, stage: Stage) -> list[tuple[str, ...]]:
    """Those that the case does not supply itself. Any one name of each will do."""
    of_skill = [
        need.names
        for need in (_declared(skill) if case.kind == "task" else ())
        if need.kind == "program" and not any(_gives(stage, "program", n) for n in need.names)
    ]
    without_setup = replace(stage, setup=())  # which may well use them
    of_case = [(n,) for n in case.environment.programs if not _gives(without_setup, "program", n)]
    return list(dict.fromkeys((*of_skill, *of_case)))


def missing_dependencies(bench: Bench, skill: Skill, plan: Plan) -> list[Problem]:
    """Warnings, for the cases that are to run. What a member declares, its own cases need."""
    found = []
    members = {one.name: one for one in skill.members}
    for name in dict.fromkeys(case.member for case in plan.cases):
        owner = members.get(name, skill)
        its = replace(plan, cases=tuple(case for case in plan.cases if case.member == name))
        for one in _missing(bench, replace(owner, plugin=skill.plugin), its):
            file = one.file and os.path.relpath(owner.folder / one.file, skill.folder)
            found.append(replace(one, file=file))
    return found


def _missing(bench: Bench, skill: Skill, plan: Plan) -> list[Problem]:
    needs = list(dict.fromkeys(_declared(skill)))
    has_any = needs or any(case.lacks for case in plan.cases)
    stored = bench.all_stored(plan, "with_skill") if has_any else ()
    waiting = {one.planned.case.id: one.planned for one in stored if one.trial is None}
    tasks = {name: planned for name, planned in waiting.items() if planned.case.kind == "task"}
    plugin = skill.plugin if bench.targets.harness(plan.target).takes_plugins else None
    variables = _variables(plan) if tasks and any(n.kind == "variable" for n in needs) else set()

    def lacks(planned: PlannedTrial, need: Dependency) -> bool:
        name = need.names[0]
        if need.kind == "program":
            return Need("program", name) in planned.case.lacks
        is_met = name in variables if need.kind == "variable" else plugin and _serves(plugin, name)
        return not (is_met or _gives(planned.spec.stage, need.kind, name))

    problems: list[Problem] = []
    for kind, file in dict.fromkeys((need.kind, need.file) for need in needs):
        lacking = [
            (" or ".join(need.names), case)
            for need in needs
            if (need.kind, need.file) == (kind, file)
            for case, planned in tasks.items()
            if lacks(planned, need)
        ]
        problems += _warning("the skill", kind, file, lacking, tasks)
    of_skill = {need.names[0] for need in needs if need.kind == "program"}
    lacking = [
        (need.name, case)
        for case, planned in waiting.items()
        for need in planned.case.lacks
        if not (need.name in of_skill and case in tasks)
    ]
    return [*problems, *_warning("`environment`", "program", "", lacking, tasks)]


def _warning(
    who: str, kind: Kind, file: str, lacking: Sequence[tuple[str, str]], tasks: Collection[str]
) -> Iterator[Problem]:
    """`lacking` pairs a name with a case that is without it."""
    if lacking:
        names, cases = (list(dict.fromkeys(part)) for part in zip(*lacking, strict=True))
        what = f"{kind}{'s' * (len(names) > 1)} {quoted(names, 20)}"
        where = "every task" if {*cases} == {*tasks} else quoted(cases)
        fate = "cannot run" if kind == "program" else "would run"
        message = f"{who} declares the {what}, which {where} {fate} without"
        yield Problem("warning", file, message, _HINTS[kind])


def _declared(skill: Skill) -> Iterator[Dependency]:
    tools = str(skill.frontmatter.get("allowed-tools"))
    for server in re.findall(r"\bmcp__([\w-]+?)(?=__|[^\w-]|$)", tools):
        yield Dependency("MCP server", (server,))
    match _document(skill.files, OPENAI_YAML):
        case {"dependencies": {"tools": list(listed)}}:
            for tool in listed:
                match tool:
                    case {"type": str(kind), "value": str(name)} if kind.lower() == "mcp":
                        yield Dependency("MCP server", (name,), OPENAI_YAML)
    metadata = _mapping(skill.frontmatter.get("metadata"))
    # `requires` stands directly under `metadata`, or under the name of a client.
    for section in (metadata, *map(_mapping, metadata.values())):
        requires = _mapping(section.get("requires"))
        yield from (Dependency("MCP server", (name,)) for name in _names(section.get("mcp-server")))
        yield from (Dependency("program", (name,)) for name in _names(requires.get("bins")))
        yield from (Dependency("variable", (name,)) for name in _names(requires.get("env")))
        if either := _names(requires.get("anyBins")):
            yield Dependency("program", either)


def _gives(stage: Stage, kind: Kind, name: str) -> bool:
    if kind == "MCP server":
        return name in (*stage.mcp_servers, *named(stage.services, "tool"))
    if kind == "variable":
        addresses = (f"{variable_stem(one)}_URL" for one in named(stage.services, "http"))
        return name in (*stage.env, *stage.secrets, *stage.decoys, *addresses)
    # A setup command that names a program is taken to install it.
    installed = re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "\n".join(stage.setup))
    return Need("program", name) in stood_in_for(stage) or installed is not None


def stood_in_for(stage: Stage) -> set[Need]:
    """The programs whose place the case takes, so that the machine's own do not matter."""
    return {Need("program", name) for name in (*stage.stand_ins, *named(stage.services, "command"))}


def _serves(plugin: Plugin, server: str) -> bool:
    listed = _document(plugin.files, ".mcp.json")
    inline = _document(plugin.files, ".claude-plugin/plugin.json").get("mcpServers")
    if isinstance(inline, str):
        inline = _document(plugin.files, inline.removeprefix("./"))
    servers = [
        name for one in (listed, _mapping(inline)) for name in _mapping(one.get("mcpServers", one))
    ]
    return server.removeprefix(f"plugin_{plugin.name}_") in servers


def _variables(plan: Plan) -> set[str]:
    """Those that every trial has, whatever its case."""
    of_image = images.variables(plan.docker.image) if plan.docker else ()
    return {"HOME", "PATH", "TMPDIR", *base_environment(), *(v.partition("=")[0] for v in of_image)}


def _document(files: Sequence[InputFile], path: str) -> dict[str, Any]:
    texts = (file.read().decode("utf-8-sig", "replace") for file in files if file.path == path)
    return _mapping(next(texts, None))


def _mapping(value: object) -> dict[str, Any]:
    """The specification wants metadata to be text, so a mapping may be written as JSON."""
    if isinstance(value, str):
        with suppress(InputError):
            value = parse_yaml(value, "")
    return value if isinstance(value, dict) else {}


def _names(value: object) -> tuple[str, ...]:
    written = value if isinstance(value, list) else [value]
    return tuple(re.findall(r"[\w.+@/-]+", " ".join(w for w in written if isinstance(w, str))))
