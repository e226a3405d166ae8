"""Keeps like with like: finds the conditions of each trial, and plans for those of this machine."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from skill_evals.cases.environment import DOCKERFILE
from skill_evals.cases.members import owner_of
from skill_evals.cases.model import Case, Environment, Suite
from skill_evals.cases.services import named
from skill_evals.errors import InputError, SetupError
from skill_evals.grading.registry import check_types
from skill_evals.patterns import lazy
from skill_evals.planning import needs
from skill_evals.planning.conditions import MOUNTS, Draw, Draws, choose
from skill_evals.planning.inputs import Inputs
from skill_evals.planning.plan import Plan, PlannedCase, PlannedCheck, PlannedTrial
from skill_evals.records import digest
from skill_evals.runner.bench import Bench
from skill_evals.runner.dependencies import programs_needed, stood_in_for
from skill_evals.sandbox.installing import IndexDownError
from skill_evals.sandbox.machine import ABSENT, LOOKUP_VARIABLES
from skill_evals.sandbox.sandbox import choose_sandbox, required_sandbox
from skill_evals.sandbox.view import lies_in
from skill_evals.settings import DEFAULT_RUNS
from skill_evals.store.store import LostBlobError
from skill_evals.store.trees import get_tree
from skill_evals.traces.events import ToolCall, ToolResult
from skill_evals.traces.faults import Need
from skill_evals.traces.loads import skills_named
from skill_evals.trials.record import Trial
from skill_evals.trials.tracing import Complaints, installed_skills, replay

MOST_NEEDS = 300
# In place of a fingerprint, where all that is known is that it was there.
PRESENT = "?"
# A harness gives its commands these, whether or not the machine has them.
_FROM_HARNESSES = {"rg", "fd", "apply_patch", "applypatch", "node"}
_SUPPLIES_ITS_OWN = lazy(r"PATH|\b(install|activate|source|alias|function)\b|\(\)\s*\{")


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
            found = bench.environments.fingerprints(
                self._stage.environment, sandbox, self._stage.env, {*asked.values()}, again
            )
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
        used -= {Need("program", name) for name in named(self._stage.services, "command")}
        found = self.now(map(self._portable, used))
        return digest(self._plan.sandbox, found, *filter(None, [self._stage.environment]))[:16]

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
            for name, script in stage.stand_ins.items():
                if Need("program", name) in used:
                    scripts[f"{name}.sh"] = script.encode()
            for path, content in scripts.items():
                text = content.decode(errors="replace")
                used.update(needs.in_script(path, content), self._mounted_in(text))
            return used - stood_in_for(stage), set(complaints.missing) - stood_in_for(stage)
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
        """A tool reads those in its home folder unasked, so their content always counts."""
        project, shows_all = self._bench.project, self._plan.sandbox == "none"
        written = {os.path.normpath(one) for one in project.settings.mounts if isinstance(one, str)}
        there = sorted(n for n in written if not shows_all and os.path.exists(self._path(n)))  # noqa: PTH110
        in_home = sorted(project.mounts_in_home.items())
        there += [f"~/{name} {self._bench.machine.content(source)}" for name, source in in_home]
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


def in_environments(
    bench: Bench, cases: Sequence[Case], target: str, planned: Callable[[], Plan], *, to_run: bool
) -> Plan:
    """The plan. If it is `to_run`, its environments are resolved, and built where it has work."""
    environments, sandbox = bench.environments, bench.targets.sandbox(target)
    having = {case.id: case for case in cases if case.environment != Environment()}
    for case in having.values():
        with _blamed_on(case):
            _require_support(bench, case, target)
            if to_run:
                environments.resolve(case.environment, sandbox)
    plan = planned()
    ready, renamed = set(), False
    for one in (one for one in plan.cases if to_run and one.id in having):
        environment = having[one.id].environment
        if environment.files and environment not in ready and _needs_a_box(bench, plan, one):
            with _blamed_on(having[one.id]):
                renamed |= environments.build(environment, sandbox)
            ready.add(environment)
    return planned() if renamed else plan


def _require_support(bench: Bench, case: Case, target: str) -> None:
    harness = bench.targets.harness(target)
    if any(file.path == DOCKERFILE for file in case.environment.files):
        choose_sandbox("docker", harness)
        if shutil.which("docker") is None:
            raise SetupError("a dockerfile needs Docker", "install it, or list packages instead")
        network = bench.project.settings.network if case.network is None else case.network
        if harness.needs_sandbox and not network:
            raise SetupError(
                f"in Docker, {harness.name} cannot reach its model with the network off",
                "list packages in place of the Dockerfile, or leave the case out with --case",
            )
    elif bench.targets.sandbox(target).kind == "file_tools":
        required_sandbox(None)  # raises, and says what to install


@contextmanager
def _blamed_on(case: Case) -> Iterator[None]:
    """One skill's environment must not keep the other skills from running. An outage stops the
    command before anything is spent, as one of a provider does."""
    try:
        yield
    except IndexDownError as error:
        raise SetupError(f"case {case.id}: environment: {error.message}", error.hint) from error
    except SetupError as error:
        raise InputError(f"case {case.id}: environment: {error.message}", error.hint) from error


def _needs_a_box(bench: Bench, plan: Plan, case: PlannedCase) -> bool:
    return not case.lacks and any(
        stored.trial is None or any(check.environment for check in stored.ungraded)
        for stored in bench.all_stored(replace(plan, cases=(case,)))
    )


def for_this_machine(bench: Bench, plan: Plan, suite: Suite, inputs: Inputs) -> Plan:
    """With each task in the draw that this machine matches, and each command's environment."""
    written = {case.id: case for case in suite.cases}
    in_scripts = cache(partial(_in_scripts, inputs))
    cases = []
    for case in plan.cases:
        stage = case.arms["with_skill"].spec.stage
        if needed := programs_needed(
            owner_of(written[case.id], suite.skill), written[case.id], stage
        ):
            case = replace(case, lacks=_lacking(needed, Conditions(bench, plan, case)))
        if case.kind == "task":
            conditions = Conditions(bench, plan, case)
            draws = conditions.draws.all() or _unrecorded(bench, plan, case, conditions)
            draw, why = choose(draws, conditions.now) if draws else ("", "")
            bench.redrawn |= {(case.key, draw): why} if why else {}
            checks = tuple(
                replace(
                    check,
                    environment=conditions.of_check(
                        check, in_scripts(check.files) | in_scripts(stage.fixtures)
                    ),
                )
                if check_types()[check.check.kind].runs_commands
                else check
                for check in case.checks
            )
            case = replace(case, conditions=draw, checks=checks)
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
