"""What a skill says that it needs, and the trials about to run would lack."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from skill_evals.cases.model import Case, InputFile, Plugin, Problem, Skill
from skill_evals.cases.written import quoted
from skill_evals.documents import parse_yaml
from skill_evals.errors import InputError
from skill_evals.planning.plan import Plan
from skill_evals.runner.bench import Bench
from skill_evals.trials.secrets import Secrets
from skill_evals.trials.spec import Stage

PROBE_SECONDS = 30
OPENAI_YAML = "agents/openai.yaml"

Kind = Literal["MCP server", "program", "variable"]
_HINTS: dict[Kind, str] = {
    "MCP server": "declare it under `mcp_servers` in EVAL.yaml",
    "program": "install it, list its folder under `mounts`, or give it `stand_ins` in EVAL.yaml",
    "variable": "declare it under `env`, `secrets` or `decoys`",
}


class Need(NamedTuple):
    """Any one of `names` meets it."""

    kind: Kind
    names: tuple[str, ...]
    file: str = "SKILL.md"


def declared_programs(skill: Skill) -> list[tuple[str, ...]]:
    """Any one name of each will do."""
    return list(dict.fromkeys(need.names for need in _declared(skill) if need.kind == "program"))


def left_to_machine(programs: Sequence[tuple[str, ...]], case: Case) -> list[tuple[str, ...]]:
    """Those that the case does not supply itself."""
    stage = Stage("", case.setup, stand_ins=case.stand_ins)
    return [names for names in programs if not any(_gives(stage, "program", n) for n in names)]


def missing_dependencies(bench: Bench, skill: Skill, plan: Plan) -> list[Problem]:
    """Warnings. Where nothing is declared, or no task is to run, no sandbox is opened."""
    needs = list(dict.fromkeys(_declared(skill)))
    waiting = {
        stored.planned.case.id: stored.planned.spec.stage
        for stored in (bench.all_stored(plan, "with_skill") if needs else ())
        if stored.planned.case.kind == "task" and stored.trial is None
    }
    if not waiting:
        return []
    met = _in_sandbox(bench, plan, needs)
    if skill.plugin and bench.targets.harness(plan.target).takes_plugins:
        met |= {need for need in needs if _is_served_by(skill.plugin, need)}
    problems = []
    for kind, file in dict.fromkeys((need.kind, need.file) for need in needs):
        lacking = [
            (" or ".join(need.names), case)
            for need in needs
            if (need.kind, need.file) == (kind, file) and need not in met
            for case, stage in waiting.items()
            if not any(_gives(stage, kind, name) for name in need.names)
        ]
        if lacking:
            names, cases = (list(dict.fromkeys(part)) for part in zip(*lacking, strict=True))
            what = f"{kind}{'s' * (len(names) > 1)} {quoted(names, 20)}"
            where = "every task" if len(cases) == len(waiting) else quoted(cases)
            fate = "cannot run" if kind == "program" else "would run"
            message = f"the skill declares the {what}, which {where} {fate} without"
            problems.append(Problem("warning", file, message, _HINTS[kind]))
    return problems


def _declared(skill: Skill) -> Iterator[Need]:
    tools = str(skill.frontmatter.get("allowed-tools"))
    for server in re.findall(r"\bmcp__([\w-]+?)(?=__|[^\w-]|$)", tools):
        yield Need("MCP server", (server,))
    match _document(skill.files, OPENAI_YAML):
        case {"dependencies": {"tools": list(listed)}}:
            for tool in listed:
                match tool:
                    case {"type": str(kind), "value": str(name)} if kind.lower() == "mcp":
                        yield Need("MCP server", (name,), OPENAI_YAML)
    metadata = _mapping(skill.frontmatter.get("metadata"))
    # `requires` stands directly under `metadata`, or under the name of a client.
    for section in (metadata, *map(_mapping, metadata.values())):
        requires = _mapping(section.get("requires"))
        yield from (Need("MCP server", (name,)) for name in _names(section.get("mcp-server")))
        yield from (Need("program", (name,)) for name in _names(requires.get("bins")))
        yield from (Need("variable", (name,)) for name in _names(requires.get("env")))
        if either := _names(requires.get("anyBins")):
            yield Need("program", either)


def _gives(stage: Stage, kind: Kind, name: str) -> bool:
    if kind == "MCP server":
        return name in stage.mcp_servers
    if kind == "variable":
        return name in (*stage.env, *stage.secrets, *stage.decoys)
    # A setup command that names a program is taken to install it.
    installed = re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "\n".join(stage.setup))
    return name in stage.stand_ins or installed is not None


def _is_served_by(plugin: Plugin, need: Need) -> bool:
    listed = _document(plugin.files, ".mcp.json")
    inline = _document(plugin.files, ".claude-plugin/plugin.json").get("mcpServers")
    if isinstance(inline, str):
        inline = _document(plugin.files, inline.removeprefix("./"))
    servers = [
        name for one in (listed, _mapping(inline)) for name in _mapping(one.get("mcpServers", one))
    ]
    name = need.names[0].removeprefix(f"plugin_{plugin.name}_")
    return need.kind == "MCP server" and name in servers


def _in_sandbox(bench: Bench, plan: Plan, needs: Sequence[Need]) -> set[Need]:
    """The programs and variables that every trial has, whatever its case."""
    tests: dict[Kind, Callable[[str], str]] = {
        "program": lambda name: f"command -v -- {shlex.quote(name)}",
        "variable": lambda name: f"printenv -- {shlex.quote(name)}",
    }
    probes = [
        f"{tests[need.kind](name)} >/dev/null && echo {number}"
        for number, need in enumerate(needs)
        if need.kind in tests
        for name in need.names
    ]
    if not probes or plan.sandbox == "file_tools":
        return set()
    with bench.box(plan, Stage(fixtures=""), Secrets({}), network=False) as box:
        found = box.run_command("\n".join(probes), PROBE_SECONDS).output.splitlines()
    return {need for number, need in enumerate(needs) if str(number) in found}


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
