"""Keeps like with like: finds the conditions of each trial, and plans for those of this machine."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from skill_evals.cases.model import Case, InputFile, Plugin, Problem, Skill, Suite
from skill_evals.cases.written import quoted
from skill_evals.documents import parse_yaml
from skill_evals.errors import InputError
from skill_evals.grading.registry import check_types
from skill_evals.planning import needs
from skill_evals.planning.conditions import MOUNTS, Draw, Draws, choose
from skill_evals.planning.inputs import Inputs
from skill_evals.planning.plan import Plan, PlannedCase, PlannedCheck, PlannedTrial
from skill_evals.records import digest
from skill_evals.runner.bench import Bench
from skill_evals.sandbox.machine import ABSENT, LOOKUP_VARIABLES
from skill_evals.sandbox.view import lies_in
from skill_evals.settings import DEFAULT_RUNS
from skill_evals.store.store import LostBlobError
from skill_evals.store.trees import get_tree
from skill_evals.traces.events import ToolCall, ToolResult
from skill_evals.traces.faults import Need
from skill_evals.traces.loads import skills_named
from skill_evals.trials.record import Stage, Trial
from skill_evals.trials.secrets import Secrets
from skill_evals.trials.tracing import Complaints, installed_skills, replay

MOST_NEEDS = 300
# In place of a fingerprint, where all that is known is that it was there.
PRESENT = "?"
# A harness gives its commands these, whether or not the machine has them.
_FROM_HARNESSES = {"rg", "fd", "apply_patch", "applypatch", "node"}
_SUPPLIES_ITS_OWN = re.compile(r"PATH|\b(install|activate|source|alias|function)\b|\(\)\s*\{")

PROBE_SECONDS = 30
OPENAI_YAML = "agents/openai.yaml"

Kind = Literal["MCP server", "program", "variable"]
_HINTS: dict[Kind, str] = {
    "MCP server": "declare it under `mcp_servers` in EVAL.yaml",
    "program": "install it, list its folder under `mounts`, or give it `stand_ins` in EVAL.yaml",
    "variable": "declare it under `env`, `secrets` or `decoys`",
}


class Conditions:
    """Of one case of a plan."""

    def __init__(self, bench: Bench, plan: Plan, case: PlannedCase) -> None:
        self._bench, self._plan, self._case = bench, plan, case
        self._stage = next(iter(case.arms.values())).spec.stage
        self.draws = Draws(bench.store, case)

    def now(self, names: Iterable[str], again: Collection[Need] = ()) -> dict[str, str]:
        """This machine's fingerprint for each name, and for the mounts."""
        bench = self._bench
        asked = {name: self._placed(Need.named(name)) for name in names if name != MOUNTS}
        found = {}
        if asked:
            sandbox = bench.sandbox(self._plan)
            found = bench.machine.fingerprints(sandbox, self._stage.env, {*asked.values()}, again)
        return {MOUNTS: self._mounts()} | {name: found[need] for name, need in asked.items()}

    def of_check(self, check: PlannedCheck, in_scripts: Iterable[Need]) -> str:
        """A hash of what a check that runs commands finds in its sandbox."""
        used = set(in_scripts)
        for name, value in check.check.params.items():
            read = needs.in_command if name in ("command", "start") else needs.in_code
            for text in _texts(value):
                used.update(read(text), self._mounted_in(text))
        if check.check.kind in ("python", "smoke_test"):
            used.add(Need("program", "python3"))
        return digest(self._plan.sandbox, self.now(map(self._portable, used)))[:16]

    def of_new(self, trial: Trial) -> dict[str, str]:
        """Of a trial that has just ended, whose complaints the sandbox can still confirm."""
        used, missed = self._needs_of(trial)
        worth_naming = {need for need in missed if need.kind != "path" or self._is_unshown(need)}
        again = missed | {need for need in used if need.kind != "path"}
        return self.now(map(self._portable, used | worth_naming), again)

    def of_stored(self, trial: Trial) -> list[dict[str, str]]:
        """Up to 0.2.0 none were recorded. Such a trial is taken to have had what is here now. The
        second part is where its output says otherwise."""
        if trial.batch:
            return [trial.conditions]
        used, missed = self._needs_of(trial)
        mounts = self._bench.sandbox(self._plan).mounts
        missed = {n for n in missed if n.kind != "path" or lies_in(Path(n.name), mounts)}
        now = self.now(map(self._portable, used | missed))
        gone = {need for need in used - missed if now[self._portable(need)] == ABSENT}
        then = dict.fromkeys(map(self._portable, missed), ABSENT)
        then |= dict.fromkeys(map(str, gone and gone & self._surely_had(trial)), PRESENT)
        return [now, {name: found for name, found in then.items() if found != now[name]}]

    def differences(self) -> list[str]:
        """How this machine differs from the one that the case's stored trials ran on."""
        draw = self.draws.current()
        steady = Draw(draw.id, {n: found for n, found in draw.seen.items() if len(found) == 1})
        return steady.differences(self.now(steady.seen))

    def missing(self, said: Iterable[Need]) -> Iterator[Need]:
        """Those of a trace's complaints that the sandbox bore out."""
        seen = self.draws.current().seen
        return (need for need in said if ABSENT in seen.get(self._portable(need), ()))

    def _needs_of(self, trial: Trial) -> tuple[set[Need], set[Need]]:
        """What it used or looked for, and what its output says was not there."""
        store, stage = self._bench.store, self._stage
        used: set[Need] = set()
        ran: set[str] = set()
        commands = list(stage.setup)
        with suppress(LostBlobError):
            tree = get_tree(store, trial.installed)
            installed = installed_skills(tree)
            files = get_tree(store, trial.before) | get_tree(store, trial.after)
            complaints = Complaints(files)
            for event in replay(store, trial, self._bench.targets.harness(self._plan.target)):
                complaints.see(event)
                if isinstance(event, ToolCall) and len(used) < MOST_NEEDS:
                    if event.command:
                        commands.append(event.command)
                        ran.update(skills_named(event, installed))
                    for text in _texts(event.arguments):
                        used.update(needs.in_code(text), self._mounted_in(text))
            for command in commands:
                used.update(needs.in_command(command), self._mounted_in(command))
            of_skills = [p for p in tree if needs.is_script(p) and any(f"/{n}/" in p for n in ran)]
            scripts = {p: self._start_of(tree[p].blob) for p in of_skills[: needs.MOST_SCRIPTS]}
            scripts |= needs.scripts_reached(
                commands,
                [path for path, entry in files.items() if entry.blob],
                lambda path: self._start_of(files[path].blob),
            )
            stand_ins = {Need("program", name) for name in stage.stand_ins}
            scripts |= {f"{n.name}.sh": stage.stand_ins[n.name].encode() for n in used & stand_ins}
            for path, content in scripts.items():
                text = content.decode(errors="replace")
                used.update(needs.in_script(path, content), self._mounted_in(text))
            return used - stand_ins, set(complaints.missing) - stand_ins
        return set(), set()

    def _surely_had(self, trial: Trial) -> set[Need]:
        """What its successful commands cannot have done without, unless it supplied its own."""
        store = self._bench.store
        commands: dict[str, str] = {}
        had: set[Need] = set()
        for event in replay(store, trial, self._bench.targets.harness(self._plan.target)):
            if isinstance(event, ToolCall) and event.command:
                commands[event.id] = event.command
            elif isinstance(event, ToolResult) and not event.failed and not event.exit_code:
                had.update(needs.in_success(commands.get(event.id, "")))
        if any(map(_SUPPLIES_ITS_OWN.search, (*self._stage.setup, *commands.values()))):
            return set()
        files = get_tree(store, trial.before) | get_tree(store, trial.after)
        paths = (*files, *get_tree(store, trial.installed), *commands.values())
        own = {name for path in paths for name in re.findall(r"(\w+)(?:/|\.py\b)", path)}
        return {need for need in had if need.name not in own | _FROM_HARNESSES}

    def _start_of(self, blob: str) -> bytes:
        with suppress(LostBlobError):
            return self._bench.store.read_blob(blob, needs.LONGEST_TEXT)
        return b""

    def _mounted_in(self, text: str) -> Iterator[Need]:
        env = {
            name: value for name, value in self._stage.env.items() if name not in LOOKUP_VARIABLES
        }
        return needs.mounted_in(text, self._bench.sandbox(self._plan).mounts, env)

    def _mounts(self) -> str:
        if self._plan.sandbox == "none":
            return ABSENT
        written = {os.path.normpath(mount) for mount in self._bench.project.settings.mounts}
        there = sorted(one for one in written if os.path.exists(self._path(one)))  # noqa: PTH110
        return digest(there)[:12] if there else ABSENT

    def _is_unshown(self, need: Need) -> bool:
        """Whether a path is on this machine, and `mounts` could show it."""
        path, ours = Path(need.name), self._bench.private(self._plan)
        is_confined = self._plan.sandbox in ("bubblewrap", "docker")
        return is_confined and os.path.exists(path) and not lies_in(path, ours)  # noqa: PTH110

    def _portable(self, need: Need) -> str:
        """A need's name on any machine, wherever the project and the home folder are."""
        for folder, alias in ((self._bench.project.root, "."), (Path.home(), "~")):
            if need.kind == "path" and lies_in(Path(need.name), [folder]):
                return str(Need("path", f"{alias}/{Path(need.name).relative_to(folder)}"))
        return str(need)

    def _placed(self, need: Need) -> Need:
        return Need("path", str(self._path(need.name))) if need.kind == "path" else need

    def _path(self, written: str) -> Path:
        return self._bench.project.root / os.path.expanduser(written)  # noqa: PTH111 - never raises


def for_this_machine(bench: Bench, plan: Plan, suite: Suite, inputs: Inputs) -> Plan:
    """With each task in the draw that this machine matches, and each command's environment."""
    written = {case.id: case for case in suite.cases}
    declared = declared_programs(suite.skill)
    in_scripts = cache(partial(_in_scripts, inputs))
    cases = []
    for case in plan.cases:
        if case.kind == "task":
            conditions = Conditions(bench, plan, case)
            draws = conditions.draws.all() or _unrecorded(bench, plan, case, conditions)
            draw, why = choose(draws, conditions.now) if draws else ("", "")
            bench.redrawn |= {(case.key, draw): why} if why else {}
            fixtures = case.arms["with_skill"].spec.stage.fixtures
            checks = tuple(
                replace(
                    check,
                    environment=conditions.of_check(
                        check, in_scripts(check.files) | in_scripts(fixtures)
                    ),
                )
                if check_types()[check.check.kind].runs_commands
                else check
                for check in case.checks
            )
            lacks = _lacking(left_to_machine(declared, written[case.id]), conditions)
            case = replace(case, conditions=draw, checks=checks, lacks=lacks)
        cases.append(case)
    return replace(plan, cases=tuple(cases))


def _unrecorded(bench: Bench, plan: Plan, case: PlannedCase, conditions: Conditions) -> list[Draw]:
    """The draw of trials that have no record under conditions/, if there are any."""
    seen: dict[str, str] = {}
    for planned in replace(plan, cases=(case,), runs=max(plan.runs, DEFAULT_RUNS)).trials():
        if trial := bench.stored(planned).trial:
            found = conditions.of_stored(trial)
            seen = found[0] | seen | found[-1]
    return [Draw("", {}).with_also(seen)] if seen else []


def _in_scripts(inputs: Inputs, tree: str) -> frozenset[Need]:
    scripts = [(path, content) for path, content in inputs.contents(tree) if needs.is_script(path)]
    return frozenset(
        need for script in scripts[: needs.MOST_SCRIPTS] for need in needs.in_script(*script)
    )


def _lacking(programs: Iterable[tuple[str, ...]], conditions: Conditions) -> tuple[Need, ...]:
    wanted = [[Need("program", name) for name in names] for names in programs]
    found = conditions.now(str(need) for either in wanted for need in either)
    return tuple(either[0] for either in wanted if not any(found[str(need)] for need in either))


def note_conditions(bench: Bench, planned: PlannedTrial, trial: Trial) -> None:
    if planned.case.kind == "task":
        conditions = Conditions(bench, planned.plan, planned.case)
        for found in conditions.of_stored(trial):
            conditions.draws.note(found)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)


class Dependency(NamedTuple):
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
        return name in stage.mcp_servers
    if kind == "variable":
        return name in (*stage.env, *stage.secrets, *stage.decoys)
    # A setup command that names a program is taken to install it.
    installed = re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "\n".join(stage.setup))
    return name in stage.stand_ins or installed is not None


def _is_served_by(plugin: Plugin, need: Dependency) -> bool:
    listed = _document(plugin.files, ".mcp.json")
    inline = _document(plugin.files, ".claude-plugin/plugin.json").get("mcpServers")
    if isinstance(inline, str):
        inline = _document(plugin.files, inline.removeprefix("./"))
    servers = [
        name for one in (listed, _mapping(inline)) for name in _mapping(one.get("mcpServers", one))
    ]
    name = need.names[0].removeprefix(f"plugin_{plugin.name}_")
    return need.kind == "MCP server" and name in servers


def _in_sandbox(bench: Bench, plan: Plan, needs: Sequence[Dependency]) -> set[Dependency]:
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
