"""What the `skill_agent` fixture gives a test: a fair case, run as any other trial is."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import click
import pytest
from msgspec.structs import replace

from skill_evals.cases.answer_key import without_the_skill
from skill_evals.cases.environment import EnvironmentReader
from skill_evals.cases.folders import Listing, real
from skill_evals.cases.formats import eval_yaml
from skill_evals.cases.model import Case, Check, InputFile, Suite
from skill_evals.cases.service_cases import with_services
from skill_evals.cases.skills import skill_file
from skill_evals.cases.written import WrittenCase
from skill_evals.documents import suggest
from skill_evals.errors import InputError, SetupError
from skill_evals.features.snapshots import check_snapshot, drift_text, read_snapshot
from skill_evals.planning.plan import Plan, PlannedTrial
from skill_evals.planning.suites import one_suite
from skill_evals.pytest_plugin.account import Account, evaluate_one, failing_plainly
from skill_evals.records import Arm, digest
from skill_evals.runner.bench import Bench
from skill_evals.runner.drafting import Draft, draft_plan
from skill_evals.runner.runner import Runner
from skill_evals.store.store import Store
from skill_evals.store.trees import get_tree
from skill_evals.traces.events import Event, ToolCall
from skill_evals.traces.trace import Trace
from skill_evals.trials.record import Trial, give_up, is_whole, last_error
from skill_evals.trials.restoring import copy_out

StrPath = str | os.PathLike[str]
CASE_KEYS = (
    *("follow_ups", "setup", "env", "secrets", "decoys", "stand_ins", "mcp_servers"),
    *("environment", "repository", "user", "services"),
    *("invoke_skill", "network", "timeout", "max_turns"),
)
_TEST_MODULE = re.compile(r"(test_.*|.*_test|conftest)\.py")
# A task gets a control only if it has a check that the arm does not decide.
_BOTH_ARMS = (Check("no_leaks", {}),)


@dataclass(frozen=True)
class Result:
    """A finished trial. `workspace` is this test's own copy."""

    id: str
    workspace: Path
    cost: float | None
    trace: Trace = field(repr=False)
    events: tuple[Event, ...] = field(repr=False)

    @property
    def answer(self) -> str:
        return self.trace.answer

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [event for event in self.events if isinstance(event, ToolCall)]

    @property
    def commands(self) -> list[str]:
        return [call.command for call in self.tool_calls if call.command]


class SkillAgent:
    """`skill` is a folder, from pytest's root. By default it is the one that holds the test."""

    def __init__(self, account: Account, test_file: Path, folders: pytest.TempPathFactory) -> None:
        self._account, self._test_file, self._folders = account, real(test_file), folders
        self._repeats: Counter[str] = Counter()

    def run(
        self,
        prompt: str,
        *,
        skill: StrPath | None = None,
        folder: StrPath | None = None,
        files: Mapping[str, str | bytes] | None = None,
        with_skill: bool = True,
        target: str | None = None,
        **keys: Any,
    ) -> Result:
        """Run `prompt` on a copy of `folder` with `files` added. `keys` are those of a case.

        The same call again in one test is the next repeat.
        """
        __tracebackhide__ = True
        arm: Arm = "with_skill" if with_skill else "without_skill"
        place = self._skill_folder(skill)
        with failing_plainly(), self._account.bench(place, target) as bench:
            suite = _without_tests(one_suite(place, bench.project), self._test_file)
            source = None if folder is None else self._account.root / folder
            written = _written(prompt, keys, self._test_file)
            given = _files(suite, source, files or {})
            case = _prepared_case(suite, written, given, real(self._account.root))
            inputs = [(file.path, file.read()) for file in case.files]
            call = digest(suite.skill.name, bench.targets.names[0], arm, prompt, repr(keys), inputs)
            self._repeats[call] += 1
            trial, trace, cost = _one_trial(bench, suite, case, arm, self._repeats[call])
            print(f"skill-evals show {trial.id[:8]}")
            if trial.limit:
                pytest.fail(f"the agent used up its limit on {trial.limit}", pytrace=False)
            events = tuple(trace.read_events(bench.store))
            return Result(trial.id, self._workspace(bench.store, trial.after), cost, trace, events)

    def assert_improved(
        self,
        skill: StrPath | None = None,
        *,
        case: str | None = None,
        target: str | None = None,
        strictly: bool = False,
    ) -> None:
        """Run the skill's evals, and fail if anything is significantly worse than its snapshot.

        With `strictly`, something must also be significantly better. `case` is a glob.
        """
        __tracebackhide__ = True
        place = self._skill_folder(skill)
        with failing_plainly(), self._account.bench(place, target) as bench:
            found = one_suite(place, bench.project).skill
            read_snapshot(found.folder, bench.targets.names[0])  # before anything is spent
            [evaluation] = evaluate_one(bench, found, [case] if case else []).evaluations
            drift = check_snapshot(bench, evaluation)
        if not drift.gate.passed:
            raise AssertionError(click.unstyle(drift_text(drift)))
        if strictly and not drift.improved:
            shown = click.unstyle(drift_text(drift))
            raise AssertionError(f"nothing is significantly better than the snapshot\n{shown}")

    def _skill_folder(self, skill: StrPath | None) -> Path:
        if skill is not None:
            return self._account.root / skill
        return next(filter(skill_file, self._test_file.parents), self._account.root)

    def _workspace(self, store: Store, tree: str) -> Path:
        """A test is not confined, so it gets no link that the agent pointed at this machine."""
        folder, entries = real(self._folders.mktemp("workspace")), get_tree(store, tree)
        copy_out(store, tree, folder)
        for link in (folder / path for path, entry in entries.items() if entry.kind == "link"):
            if not real(link).is_relative_to(folder):
                link.unlink()
        return folder


def _prepared_case(
    suite: Suite, written: WrittenCase, files: tuple[InputFile, ...], root: Path
) -> Case:
    assert written.case
    skill, test_file = suite.skill, written.case.source
    reader = EnvironmentReader(test_file, skill.folder, root, suite.eval_paths)
    case = replace(written.case, files=files, environment=reader.read(written.environment))
    return with_services(without_the_skill(case, skill, [test_file])[0], skill.folder, root)


def _without_tests(suite: Suite, test_file: Path) -> Suite:
    """Tests that live in the skill are its answer key."""

    def is_test(file: InputFile) -> bool:
        beside = isinstance(file.source, Path) and file.source.parent == test_file.parent
        named = _TEST_MODULE.fullmatch(PurePosixPath(file.path).name)
        return file.source == test_file or bool(beside and named)

    def kept(files: tuple[InputFile, ...]) -> tuple[InputFile, ...]:
        return tuple(file for file in files if not is_test(file))

    skill = suite.skill
    plugin = skill.plugin and replace(skill.plugin, files=kept(skill.plugin.files))
    skill = replace(skill, files=kept(skill.files), plugin=plugin)
    return replace(suite, skill=skill, eval_paths=(*suite.eval_paths, test_file))


def _written(prompt: str, keys: dict[str, Any], test_file: Path) -> WrittenCase:
    for key in keys.keys() - set(CASE_KEYS):
        raise InputError(f'skill_agent.run takes no "{key}"', suggest(key, CASE_KEYS))
    [written] = eval_yaml.read(test_file, [{"id": "test", "prompt": prompt, **keys}]).cases
    if written.case is None:
        raise written.errors[0]
    if written.fixtures or not written.case.prompt:
        raise InputError("skill_agent.run needs a prompt, and takes files as `files`")
    return written


def _files(
    suite: Suite, folder: Path | None, files: Mapping[str, str | bytes]
) -> tuple[InputFile, ...]:
    found: dict[str, InputFile] = {}
    if folder is not None:
        source = real(folder)
        if not source.is_dir():
            raise InputError(f"{source}: no such folder")
        private = {suite.skill.folder, *suite.eval_paths}
        found = {f.path: f for f in Listing(source, source, private.__contains__).files}
    for name, content in files.items():
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.name:
            raise InputError(f'the file "{name}" must have a relative path, with no ..')
        given = content.encode() if isinstance(content, str) else content
        found[str(path)] = InputFile(str(path), given)
    return tuple(found.values())


def _one_trial(
    bench: Bench, suite: Suite, case: Case, arm: Arm, repeat: int
) -> tuple[Trial, Trace, float | None]:
    """With its trace and cost. Earlier repeats are already stored. Raises SetupError."""
    suite = replace(suite, cases=(replace(case, checks=_BOTH_ARMS),))
    draft = draft_plan(bench.project, bench, bench.targets, suite, bench.targets.names[0])
    [planned] = draft.plan.cases
    only = replace(planned, arms={arm: planned.arms[arm]}, checks=())
    plan = Draft(replace(draft.plan, cases=(only,), runs=repeat), draft.inputs).save(bench.store)
    earlier = bench.stored(_last(plan)).trial
    if earlier and not is_whole(bench.store, earlier):
        give_up(bench.store, earlier, "its output was pruned or damaged, and a test needs it")
    asked = plan
    [plan] = Runner(bench).run([asked])
    for other in list(plan.trials())[:-1]:
        if bench.stored(other).trial and plan.sample == asked.sample:
            bench.tally.forget(other.key)  # an earlier call has counted it
    stored = bench.stored(_last(plan))
    if stored.trial is None or stored.trace is None:
        error = last_error(bench.store, stored.planned.key)
        why = [*bench.tally.notes] or ([error.message] if error else [])
        raise SetupError(f"could not measure: {'; '.join(why)}")
    return stored.trial, stored.trace, stored.cost


def _last(plan: Plan) -> PlannedTrial:
    return list(plan.trials())[-1]
