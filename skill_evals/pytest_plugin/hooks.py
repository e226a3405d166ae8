"""The hooks that are registered once `--skill-evals` is given."""

from functools import cached_property
from pathlib import Path

import pytest

from skill_evals.cases.discovery import find_skills
from skill_evals.cases.model import Suite
from skill_evals.planning.suites import load_suites
from skill_evals.pytest_plugin.account import Account, failing_plainly
from skill_evals.pytest_plugin.collection import MISSING, NO_EVALS, SkillFile
from skill_evals.reports.runs import unevaluated_lines
from skill_evals.runner.outcome import Unevaluated


class Hooks:
    def __init__(self, config: pytest.Config) -> None:
        self.account = Account(config)
        self._config = config

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> SkillFile | None:
        """A skill's cases stand under its SKILL.md, or under an eval file that was named."""
        if file_path.name.lower() == "skill.md":
            suite = self._suites.get(file_path.parent.resolve())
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
                suite.skill.folder: suite
                for place in filter(find_skills, places)
                for suite in load_suites([place], self.account.project(place))
            }

    def _place_of(self, given: Path) -> Path:
        if given.is_dir() or given.suffix == ".py":
            return given
        above = (folder for folder in given.parents if (folder / "SKILL.md").is_file())
        return next(above, None) or self.account.project(given).root


def _holds(suite: Suite, source: Path) -> bool:
    return any(case.source.resolve() == source for case in suite.cases)
