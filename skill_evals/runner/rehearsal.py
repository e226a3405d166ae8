"""A trial with no agent: a solution, or nothing, is played in its place and graded as it would be.
Neither the trial nor its grades are kept."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from skill_evals.cases.model import InputFile, Solution
from skill_evals.errors import InputError, SetupError
from skill_evals.grading.base import Evidence, no_box
from skill_evals.grading.registry import build_check, check_types
from skill_evals.harnesses.base import Box, Harness, Job, ProviderError, Reader, Target
from skill_evals.planning.outlook import Outlook
from skill_evals.planning.plan import Plan, PlannedCase, PlannedCheck, PlannedTrial
from skill_evals.planning.stored import Stored, grading_code
from skill_evals.records import digest, encode
from skill_evals.runner.bench import Bench
from skill_evals.runner.drafting import Draft
from skill_evals.runner.grading import finding_of
from skill_evals.runner.selection import Selection
from skill_evals.shortening import brief, ending
from skill_evals.store.store import sharded
from skill_evals.store.trees import Entry
from skill_evals.traces.events import Event, Finished, ToolCall, ToolResult
from skill_evals.traces.trace import Trace
from skill_evals.trials import workspace
from skill_evals.trials.driver import run_trial
from skill_evals.trials.record import Lookup, Trial
from skill_evals.trials.tracing import parse_trace

NOTHING = Solution()
# An agent that does nothing still says something, and a check on a blank answer always fails.
NO_ANSWER = "…"
# `run` waits this long to learn what doing nothing scores. Slower tasks go on beside the trials.
PATIENCE_SECONDS = 1.0
IDLE_HINT = "add a check that needs the work, or `solution: nothing` if that is its point"
# The time that a borrowed file is given, by which a write to it shows.
_UNTOUCHED = 1_000_000_000

ON_THE_ANSWER = ("answer_contains", "answer_matches")
ON_FILES = (
    *("file_exists", "file_absent", "file_unchanged", "file_contains", "file_matches"),
    *("clean_tree", "json_value", "json_schema", "fields"),
)


class _Echo(Reader):
    def read(self, record: dict[str, Any]) -> Iterable[Event]:
        return [msgspec.convert(record, Event)]


class _Understudy(Harness):
    """Its output is events as they are. It stops at the first command that fails."""

    name = "solution"
    free = True
    solution: Solution
    lay_out: Callable[[Box, Iterable[InputFile]], None]
    seconds: float

    def run(self, job: Job, box: Box) -> Iterator[bytes]:
        self.lay_out(box, self.solution.files)
        lent = [f for f in self.solution.borrowed if not os.path.lexists(box.workspace / f.path)]
        self.lay_out(box, lent)
        for file in lent:
            os.utime(box.workspace / file.path, (_UNTOUCHED, _UNTOUCHED))
        for number, command in enumerate(self.solution.commands):
            yield encode(ToolCall(str(number), "shell", "shell", 1, command=command))
            ended = box.run_command(command, self.seconds)
            failed = ended.exit_code != 0
            yield encode(ToolResult(str(number), ended.output, failed, exit_code=ended.exit_code))
            if failed:
                break
        self._take_back(box, [file.path for file in lent])
        yield encode(Finished(self.solution.answer or NO_ANSWER))

    def _take_back(self, box: Box, lent: Sequence[str]) -> None:
        """Those that no command wrote to. From inside, since a command may have left links."""
        untouched = []
        for path in lent:
            with suppress(OSError):
                untouched += [path] * ((box.workspace / path).lstat().st_mtime == _UNTOUCHED)
        if untouched:
            folders = sorted({str(up) for path in untouched for up in Path(path).parents[:-1]})
            command = f"rm -f -- {shlex.join(untouched)}; rmdir -- {shlex.join(folders[::-1])}"
            box.run_command(command, self.seconds)

    def reader(self) -> Reader:
        return _Echo()

    def _has_no_model(self, *_: Any, **__: Any) -> NoReturn:
        raise AssertionError("a solution has no model")

    identity = login = invoke = ask = _has_no_model


@dataclass(frozen=True)
class Rehearsal(Stored):
    played: Trial

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup("", self.played)

    @cached_property
    def trace(self) -> Trace:
        return parse_trace(self.store, self.played, self.harness)

    @property
    def failed_command(self) -> str:
        """With how it ended. Empty where none failed."""
        command = ""
        for event in self.trace.read_events(self.store):
            if isinstance(event, ToolCall):
                command = brief(event.command or "", 80)
            elif isinstance(event, ToolResult) and event.failed:
                return f"`{command}` exited {event.exit_code}: {ending(event.output)}"
        return ""


def rehearse(bench: Bench, plan: Plan, case: PlannedCase, solution: Solution) -> Rehearsal:
    """With the subject installed, whose scripts a solution may use. The plan's inputs must be
    saved. Raises SetupError where the machine keeps it from being played to its end."""
    if case.lacks:
        raise SetupError(f"the {case.lacks[0]} is declared, and the sandbox lacks it")
    store, given = bench.store, case.arms["with_skill"].spec
    services = {name: one for name, one in given.stage.services.items() if not one.tools}
    stage = replace(given.stage, user=None, services=services)
    spec = replace(given, stage=stage, prompts=given.prompts[:1], invoked=False)
    secrets = bench.secrets(stage)

    def lay_out(box: Box, files: Iterable[InputFile]) -> None:
        tree = {f.path: Entry(store.put_blob(f.read()), 0, executable=f.executable) for f in files}
        workspace.unpack(store, tree, box.workspace, secrets)

    shelf = {"skills_folder": bench.targets.harness(plan.target).skills_folder}
    player: _Understudy = type("Understudy", (_Understudy,), shelf)(Target(_Understudy.name))
    player.solution, player.seconds = solution, spec.limits.seconds
    player.lay_out = lay_out
    sandbox = bench.environments.added(bench.sandbox(plan), stage.environment)
    try:
        with bench.served_box(plan, stage, secrets, network=stage.network) as box:
            trial, _ = run_trial(
                spec,
                player,
                box,
                store,
                bench.spending.reserve,
                secrets,
                (),
                lambda: None,
                lambda _: None,
                in_docker=sandbox.kind == "docker",
            )
    except (ProviderError, OSError) as error:
        raise SetupError(f"setup failed: {secrets.redact_record(str(error))}") from error
    bench.pool.check()
    if trial.error or trial.limit:
        raise SetupError(trial.error.message if trial.error else f"it ran out of {trial.limit}")
    planned = PlannedTrial(plan, case, "with_skill", 1, "")
    return Rehearsal(store, planned, player, {}, trial)


def scored_checks(case: PlannedCase) -> list[PlannedCheck]:
    """Those that need no sandbox come first."""
    scored = (c for c in case.checks if not (c.depends_on_arm or c.check.known_issue))
    return sorted(scored, key=lambda one: check_types()[one.check.kind].runs_commands)


def passes_idle(bench: Bench, plan: Plan, case: PlannedCase) -> bool | None:
    """Whether doing nothing passes every scored check, none of which is judged. None where a check
    has no result, and none fails. Raises SetupError."""
    idle, found = rehearse(bench, plan, case, NOTHING), True
    for check in scored_checks(case):
        passed = finding_of(bench, idle, check).passed
        bench.pool.check()  # a command that we cut short has not failed
        if passed is False:
            return False
        found &= bool(passed)
    return found or None


def warn_of_idle_passes(
    bench: Bench,
    selection: Selection,
    outlooks: Sequence[Outlook],
    warn: Callable[[str, str], None],
) -> None:
    """Gives `warn` the subject and id of each task that has work ahead, and that doing nothing
    passes. Most are settled with no box; what the others come to is stored."""
    due = {(o.skill, step.case) for o in outlooks for step in o.steps if step.action != "reuse"}
    for suite in selection.suites if due else ():
        due -= {(suite.skill.name, case.id) for case in suite.cases if case.solution == NOTHING}

    def find_out(plan: Plan, case: PlannedCase) -> None:
        with suppress(SetupError, InputError, CancelledError):  # its trials will say what is wrong
            if (passes := passes_idle(bench, plan, case)) is not None:
                bench.store.put(_idle_name(case), passes)
            if passes:
                warn(plan.skill, case.id)

    started = []
    for draft in selection.drafts:
        plan = draft.plan
        cases = [case for case in plan.cases if (plan.skill, case.id) in due]
        due -= {(plan.skill, case.id) for case in cases}
        for case in _suspects(bench, draft, cases):
            passes = bench.store.get(_idle_name(case), bool)
            if passes is None:
                started.append(bench.pool.submit(partial(find_out, plan, case)))
            elif passes:
                warn(plan.skill, case.id)
    wait(started, PATIENCE_SECONDS)


def _suspects(bench: Bench, draft: Draft, cases: Iterable[PlannedCase]) -> Iterator[PlannedCase]:
    """Without those that doing nothing plainly fails, and those that are not ours to try: a judge
    costs money, a Harbor verifier takes minutes, and real secrets reach real systems."""
    store, no_events = bench.store, ""
    for case in cases:
        checks, stage = scored_checks(case), case.arms["with_skill"].spec.stage
        is_dear = any(one.judged or one.check.kind == "reward" for one in checks)
        if not case.is_scored or case.preferences or is_dear or stage.secrets:
            continue
        fails = partial(_fails_untouched, bench, draft.plan, stage.fixtures)
        if any(fails("", one) for one in checks if one.check.kind in ON_THE_ANSWER):
            continue
        if not no_events:
            store.create()
            draft.inputs.save(store)
            no_events = store.put_blob(b"")
        is_as_given = not (stage.setup or stage.repository or stage.environment)
        plain = (c for c in checks if not check_types()[c.check.kind].runs_commands)
        if not any(
            fails(no_events, c) for c in plain if is_as_given or c.check.kind not in ON_FILES
        ):
            yield case


def _fails_untouched(
    bench: Bench, plan: Plan, fixtures: str, events: str, check: PlannedCheck
) -> bool:
    trace = Trace(events, NO_ANSWER)
    evidence = Evidence(bench.store, plan.skill, trace, 0.0, fixtures, fixtures, no_box)
    with suppress(Exception):  # a check that needs more than this is left to the rehearsal
        return build_check(check.check).grade(evidence).passed is False
    return False


def _idle_name(case: PlannedCase) -> str:
    checks = [(c.key, c.environment, grading_code(c.check.kind)) for c in scored_checks(case)]
    return sharded("idle", digest(case.arms["with_skill"].spec.stage, case.prompt, checks))
