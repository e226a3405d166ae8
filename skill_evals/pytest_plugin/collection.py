"""The hooks that `--skill-evals` registers, which make items of a skill's cases and its gate."""

from collections.abc import Iterator
from functools import cached_property
from glob import escape
from pathlib import Path
from typing import Any

import click
import pytest
from msgspec.structs import replace

from skill_evals.cases.discovery import find_skills
from skill_evals.cases.instructions import NAMES, find_instructions
from skill_evals.cases.model import Case, Suite
from skill_evals.errors import InputError, SetupError
from skill_evals.planning.suites import load_suites
from skill_evals.pytest_plugin.account import Account, evaluate_one, failing_plainly
from skill_evals.reports.notes import missing_lines
from skill_evals.reports.runs import note_lines, run_missing_lines, unevaluated_lines
from skill_evals.reports.suites import problem_lines
from skill_evals.reports.terminal import case_lines, render
from skill_evals.reports.text import printable
from skill_evals.runner.baselines import Baselines
from skill_evals.runner.bench import Targets
from skill_evals.runner.outcome import Run, Unevaluated
from skill_evals.verdicts.arms import count_outcomes
from skill_evals.verdicts.evaluation import Evaluation

NO_EVALS = "no evals for the skill "
MISSING = "skill-evals missing"


class SkillFile(pytest.File):
    def __init__(self, *, suite: Suite, account: Account, **node: Any) -> None:
        super().__init__(**node)
        self._suite, self._account = suite, account
        self._runs: dict[str, Run] = {}

    def collect(self) -> Iterator[pytest.Item]:
        suite, whole = self._suite, self.path.suffix.lower() == ".md"
        cases = [c for c in suite.cases if whole or c.source.resolve() == self.path.resolve()]
        with failing_plainly():
            if suite.has_error:
                raise InputError("\n".join(problem_lines([suite])))
            settings = self._account.project(suite.skill.path).settings
            targets = Targets(settings).names if cases else []
        if not suite.cases:
            yield NoEvals.from_parent(self, name="skill-gate", suite=suite, account=self._account)
        for target in targets:
            for case in (*cases, *([None] if len(cases) == len(suite.cases) else [])):
                name = printable(f"{case.id if case else 'skill-gate'}[{target}]")
                yield EvalItem.from_parent(self, name=name, file=self, case=case, target=target)

    def run_on(self, target: str) -> Run:
        """One run for all the items that are selected, so that their trials go side by side."""
        if target not in self._runs:
            items = [one for one in self.session.items if isinstance(one, EvalItem)]
            cases = [one.case for one in items if one.file is self and one.target == target]
            globs = [] if None in cases else [escape(case.id) for case in cases if case]
            baseline = self._account.baseline if None in cases else None  # only the gate needs it
            with self._account.bench(self._suite.skill.path, target) as bench:
                self._runs[target] = evaluate_one(bench, self._suite.skill, globs, baseline)
        return self._runs[target]


class NoEvals(pytest.Item):
    """The gate of a skill with no cases: skipped, or failed if its baseline had some."""

    def __init__(self, *, suite: Suite, account: Account, **node: Any) -> None:
        super().__init__(**node)
        self._suite, self._account = suite, account

    def runtest(self) -> None:
        skill, wanted = self._suite.skill, self._account.baseline
        if wanted is not None:
            with failing_plainly(), self._account.bench(skill.path) as bench:
                if lost := Baselines(bench, wanted).lost_cases(self._suite):
                    _fail(*unevaluated_lines([Unevaluated(skill.name, lost)]))
        pytest.skip(f"{NO_EVALS}{printable(skill.name)}")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.parent.name}: {self.name}"


class EvalItem(pytest.Item):
    """A case, which passes if most of its with-skill repeats do; or, with no case, the gate."""

    def __init__(self, *, file: SkillFile, case: Case | None, target: str, **node: Any) -> None:
        super().__init__(**node)
        self.file, self.case, self.target = file, case, target
        self.extra_keyword_matches.update(case.tags if case else ())

    def runtest(self) -> None:
        with failing_plainly():
            run = self.file.run_on(self.target)
            [evaluation] = run.evaluations
            self.user_properties += [(MISSING, line) for line in run_missing_lines([evaluation])]
            if self.case:
                _require_case(self.case, evaluation, run)
            elif not evaluation.gate.passed:
                _fail(render([evaluation], Path.cwd()), *note_lines(run))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.parent.name}: {self.name}"


class Hooks:
    def __init__(self, config: pytest.Config) -> None:
        self.account = Account(config)
        self._config = config

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> SkillFile | None:
        """A skill's cases stand under its SKILL.md, or under an eval file that was named."""
        if file_path.name.lower() == "skill.md":
            suite = self._suites.get(file_path.parent.resolve())
        elif file_path.name in NAMES:
            suite = self._suites.get(file_path.parent.resolve() / file_path.name)
        elif file_path.suffix != ".py" and parent.session.isinitpath(file_path):
            source = file_path.resolve()
            owners = (
                s for s in self._suites.values() if source in s.eval_paths or _holds(s, source)
            )
            suite = next(owners, None)
        else:
            return None
        if suite is None:
            return None
        return SkillFile.from_parent(parent, path=file_path, suite=suite, account=self.account)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        """From the reports, since under pytest-xdist this process has run nothing."""
        stats = terminalreporter.stats
        reports = (*stats.get("passed", ()), *stats.get("failed", ()))
        properties = (one for report in reports for one in getattr(report, "user_properties", ()))
        missing = dict.fromkeys(line for name, line in properties if name == MISSING)
        reasons = (report.longrepr[2] for report in stats.get("skipped", ()))
        names = sorted(filter(None, (reason.partition(NO_EVALS)[2] for reason in reasons)))
        bare = unevaluated_lines([Unevaluated(name) for name in names])
        for line in filter(None, (*missing, self.account.summary(), *bare)):
            terminalreporter.write_line(f"skill-evals: {line}")

    @cached_property
    def _suites(self) -> dict[Path, Suite]:
        """The skills that `run` would find, so not those in fixtures, and each copy once."""
        start = self._config.invocation_params.dir
        given = [start / argument.partition("::")[0] for argument in self._config.args]
        places = dict.fromkeys(map(self._place_of, given))
        with failing_plainly():
            return {
                suite.skill.path: suite
                for place in places
                if find_skills(place) or find_instructions(place)
                for suite in load_suites([place], self.account.project(place))
            }

    def _place_of(self, given: Path) -> Path:
        if given.is_dir() or given.suffix == ".py":
            return given
        above = (folder for folder in given.parents if (folder / "SKILL.md").is_file())
        return next(above, None) or self.account.project(given).root


def _holds(suite: Suite, source: Path) -> bool:
    return any(case.source.resolve() == source for case in suite.cases)


def _require_case(case: Case, evaluation: Evaluation, run: Run) -> None:
    [result] = [one for one in evaluation.measurement.cases if one.id == case.id]
    outcomes, repeats = count_outcomes([result], "with_skill"), len(result.arm("with_skill"))
    alone = replace(evaluation.measurement, cases=(result,))
    remarks = [*missing_lines(alone), *case_lines(alone)]
    refusals_decide = 2 * outcomes.passed <= repeats < 2 * (outcomes.passed + outcomes.refused)
    if outcomes.passed + outcomes.failed + outcomes.refused < repeats or refusals_decide:
        why = f": {outcomes.refused} of {repeats} repeats were refused" if refusals_decide else ""
        lines = [f"could not measure{why}", *remarks, *note_lines(run)]
        raise SetupError(click.unstyle("\n".join(lines)))
    if 2 * outcomes.passed <= repeats:
        if case.known_issue:
            pytest.xfail(printable(case.known_issue))
        _fail(f"{outcomes.passed} of {repeats} repeats passed with the skill", *remarks)


def _fail(*lines: str) -> None:
    pytest.fail(click.unstyle("\n".join(lines)), pytrace=False)
