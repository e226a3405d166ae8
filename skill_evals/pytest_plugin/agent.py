"""What the `skill_agent` fixture gives a test."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import pytest

from skill_evals.cases.folders import real
from skill_evals.cases.service_cases import with_services
from skill_evals.cases.skills import skill_file
from skill_evals.features.snapshots import check_snapshot, drift_text, read_snapshot
from skill_evals.planning.suites import one_suite
from skill_evals.pytest_plugin.account import Account, failing_plainly
from skill_evals.pytest_plugin.one_skill import evaluate_one
from skill_evals.pytest_plugin.one_trial import one_trial
from skill_evals.pytest_plugin.preparing import prepared_case, without_tests
from skill_evals.records import Arm, digest
from skill_evals.store.store import Store
from skill_evals.store.trees import get_tree
from skill_evals.traces.events import Event, ToolCall
from skill_evals.traces.trace import Trace
from skill_evals.trials.restoring import copy_out

StrPath = str | os.PathLike[str]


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
            suite = without_tests(one_suite(place, bench.project), self._test_file)
            source = None if folder is None else self._account.root / folder
            case = prepared_case(suite, self._test_file, prompt, source, files or {}, keys)
            case = with_services(case, suite.skill.folder, real(self._account.root))
            inputs = [(file.path, file.read()) for file in case.files]
            call = digest(suite.skill.name, bench.targets.names[0], arm, prompt, repr(keys), inputs)
            self._repeats[call] += 1
            trial, trace, cost = one_trial(bench, suite, case, arm, self._repeats[call])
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
        """Run the skill's evals, and fail if anything is worse than its snapshot beyond chance.

        With `strictly`, something must also be better beyond chance. `case` is a glob.
        """
        __tracebackhide__ = True
        place = self._skill_folder(skill)
        with failing_plainly(), self._account.bench(place, target) as bench:
            found = one_suite(place, bench.project).skill
            read_snapshot(found.folder, bench.targets.names[0])  # before anything is spent
            [evaluation] = evaluate_one(bench, found, [case] if case else []).evaluations
            drift = check_snapshot(bench.project, evaluation)
        if not drift.gate.passed:
            raise AssertionError(click.unstyle(drift_text(drift)))
        if strictly and not drift.improved:
            shown = click.unstyle(drift_text(drift))
            raise AssertionError(f"nothing is better than the snapshot beyond chance\n{shown}")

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
