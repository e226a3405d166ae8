"""Reads a task of an agent-exam suite: evals/suites/<suite>/tasks/<task>.yaml."""

import json
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from skill_evals.cases.formats.aliases import as_list, variables
from skill_evals.cases.formats.sentences import judged
from skill_evals.cases.model import Case, Check, McpServer
from skill_evals.cases.written import EvalFile, Fixture, WrittenCase, unread_warnings
from skill_evals.documents import convert, read_yaml
from skill_evals.errors import InputError
from skill_evals.records import Record


class _Setup(Record, frozen=True):
    fixture: str | None = None
    env: dict[str, Any] = {}


class _Task(Record, frozen=True):
    kind: str = "execute"
    description: str | None = None
    prompt: str = ""
    assertions: tuple[str | dict[str, Any], ...] = ()
    skill: str = ""
    mcp_tool: Any = None
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    setup: _Setup = _Setup()
    timeout_seconds: float | None = None
    tags: tuple[str, ...] = ()
    known_issue: str | None = None
    mcp_servers: tuple[str, ...] | None = None


class _Suite(Record, frozen=True):
    evaluated_skills: tuple[str, ...] | None = None
    tags: tuple[str, ...] = ()


class _Config(Record, frozen=True):
    mcp_servers: dict[str, dict[str, Any]] = {}


def is_task(path: Path) -> bool:
    return path.match("suites/*/tasks/*.y*ml")


def is_settings(path: Path) -> bool:
    is_config = path.name == "config.yaml" and (path.parent / "suites").is_dir()
    return is_config or path.match("suites/*/suite.y*ml")


def read(path: Path, document: Any) -> EvalFile:
    task = convert(document, _Task, str(path))
    suite_folder, evals = path.parents[1], path.parents[3]
    suite = convert(_optional(suite_folder / "suite.yml"), _Suite, "suite.yml")
    if task.mcp_tool:
        return EvalFile(path, unread="agent-exam's triggers for an MCP tool")
    case = Case(
        id=path.stem,
        kind="task",
        prompt=task.prompt.strip(),
        source=path,
        env=variables(task.setup.env),
        mcp_servers=_servers(task, evals),
        timeout=task.timeout_seconds,
        tags=(*suite.tags, *task.tags),
        known_issue=task.known_issue or "",
    )
    fixture = task.setup.fixture
    fixtures = (Fixture(f"../../../fixtures/{fixture}", target="."),) if fixture else ()
    if task.kind == "trigger":
        prompts = [(p, True) for p in task.positive] + [(p, False) for p in task.negative]
        cases = [
            WrittenCase("", replace(case, prompt=prompt.strip(), should_trigger=should), fixtures)
            for prompt, should in prompts
        ]
    else:
        cases = [_execute(case, task, fixtures)]
    unread = [key for key in document if key not in (*_Task.__struct_fields__, "concurrency_group")]
    if any(isinstance(one, dict) and "providers" in one for one in task.assertions):
        unread.append("providers")
    warnings = unread_warnings(unread)
    skills = (task.skill,) if task.skill else suite.evaluated_skills or (suite_folder.name,)
    return EvalFile(path, tuple(cases), skills, warnings=warnings)


def _optional(path: Path) -> Any:
    return (read_yaml(path) if path.is_file() else None) or {}


def _servers(task: _Task, evals: Path) -> dict[str, McpServer]:
    known = convert(_optional(evals / "config.yaml"), _Config, "config.yaml").mcp_servers
    servers = {}
    for name in known if task.mcp_servers is None else task.mcp_servers:
        if name not in known:
            raise InputError(f'config.yaml has no MCP server "{name}"')
        written = {key: value for key, value in known[name].items() if key != "type"}
        servers[name] = convert(written, McpServer, f'config.yaml, MCP server "{name}"')
    return servers


def _execute(case: Case, task: _Task, fixtures: tuple[Fixture, ...]) -> WrittenCase:
    checks, errors = [], []
    for assertion in task.assertions:
        written = {assertion: None} if isinstance(assertion, str) else assertion
        kinds = [key for key in written if key not in ("known_issue", "providers")]
        try:
            if len(kinds) != 1:
                raise InputError(f"an assertion has one type, and this has {len(kinds)}")
            check = _check(kinds[0], written[kinds[0]])
            checks.append(replace(check, known_issue=str(written.get("known_issue") or "")))
        except InputError as error:
            errors.append(error)
    return WrittenCase(case.id, replace(case, checks=tuple(checks)), fixtures, errors=tuple(errors))


def _check(kind: str, config: object) -> Check:
    given = config if isinstance(config, dict) else {}

    def main(key: str) -> Any:
        value = given.get(key) if given else config
        if value is None:
            raise InputError(f'the assertion "{kind}" needs "{key}"')
        return value

    match kind:
        case "skill_invoked" | "first_skill":
            return Check("skill_used", {"skill": main("skill"), "first": kind == "first_skill"})
        case "skill_not_invoked":
            return Check("skill_not_used", {"skill": main("skill")})
        case "tool_called" | "tool_not_called":
            return Check(kind, {"name": main("name")})
        case "tool_count":
            least, most = (given.get("exactly", given.get(key)) for key in ("min", "max"))
            return tool_count({"name": main("name")}, least or 0, most)
        case "file_exists":
            return Check(kind, {"path": main("path")})
        case "file_contains" if given.get("regex"):
            return Check("file_matches", {"path": main("path"), "pattern": main("pattern")})
        case "file_contains":
            return Check(kind, {"path": main("path"), "text": main("pattern")})
        case "judge" | "judge_agent":
            return _judged(str(main("criterion")).strip(), given.get("pass_on"))
        case "mcp_tool_called" | "mcp_tool_not_called" | "first_mcp_tool":
            return _mcp(kind, str(main("tool")), given)
        case "no_permission_errors":
            return Check(kind)
    if isinstance(config, str) and " " in config.strip():
        return judged(f"{kind.replace('_', ' ')}: {config.strip()}")
    raise InputError(f'an assertion of the unknown type "{kind}" has no sentence for the judge')


def tool_count(tool: dict[str, Any], least: object, most: object) -> Check:
    bounds = {"at_least": least} if most is None else {"at_least": least, "at_most": most}
    return Check("tool_called", tool | bounds)


def _judged(criterion: str, pass_on: object) -> Check:
    answers = {str(answer).upper() for answer in as_list(pass_on)} or {"YES"}
    if answers == {"YES"}:
        return judged(criterion)
    return judged(f"The answer is {' or '.join(sorted(answers))} to this: {criterion}")


def _mcp(kind: str, tool: str, given: dict[str, Any]) -> Check:
    server = given.get("server")
    if kind != "first_mcp_tool" and not given.get("arguments"):
        return Check(kind.removeprefix("mcp_"), {"name": f"mcp__{server or '*'}__{tool}"})
    call = f'the MCP tool "{tool}"' + (f' of the server "{server}"' if server else "")
    if given.get("arguments"):
        call += f" with arguments that match {json.dumps(given['arguments'], ensure_ascii=False)}"
    if kind == "first_mcp_tool":
        return judged(f"The agent's first call of any MCP tool was of {call}")
    return judged(f"The agent {'never ' * ('_not_' in kind)}called {call}")
