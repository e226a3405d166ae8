"""From the paths and flags of a command to the drafts that it asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.model import Problem, Suite
from skill_evals.errors import InputError
from skill_evals.pipeline.bench import Bench
from skill_evals.pipeline.drafting import Draft, draft_plan, is_wanted
from skill_evals.pipeline.suites import load_suites
from skill_evals.planning.samples import fresh_sample


@dataclass
class Selection:
    drafts: list[Draft] = field(default_factory=list)
    # Each with only the problems that bear on the cases asked for.
    suites: list[Suite] = field(default_factory=list)

    @property
    def broken(self) -> list[Suite]:
        return [suite for suite in self.suites if _has_error(suite)]


def select(
    bench: Bench, paths: Sequence[Path], globs: Sequence[str] = (), *, fresh: bool = False
) -> Selection:
    """A skill with an error gets no draft, and does not keep the others from theirs."""
    targets = bench.targets
    selection = Selection()
    folders: dict[str, Path] = {}
    for suite in load_suites(paths, bench.project):
        problems = [p for p in suite.problems if p.case is None or is_wanted(p.case, (), globs)]
        suite = replace(suite, problems=tuple(problems))
        wanted = any(is_wanted(case.id, case.tags, globs) for case in suite.cases)
        names = targets.names if wanted and not _has_error(suite) else []
        sample = fresh_sample("asked for with --fresh") if fresh else None
        try:
            if names:
                _require_own_name(suite, folders)
            selection.drafts += [
                draft_plan(bench.project, bench.store, targets, suite, target, globs, sample)
                for target in names
            ]
        except InputError as error:
            suite = replace(
                suite, problems=(*problems, Problem("error", "", error.message, error.hint))
            )
        selection.suites.append(suite)
    if not selection.drafts and not selection.broken:
        ids = [case.id for suite in selection.suites for case in suite.cases]
        if ids:
            raise InputError(f"no case matches {', '.join(globs)}", f"try {', '.join(ids[:8])}")
        problems = [problem for suite in selection.suites for problem in suite.problems]
        why = "".join(f"\n  {problem.file}: {problem.message}" for problem in problems[:5])
        raise InputError(
            f"no eval cases for {', '.join(suite.skill.name for suite in selection.suites)}{why}",
            "add an EVAL.yaml beside the SKILL.md; see docs/writing-evals.md",
        )
    return selection


def _has_error(suite: Suite) -> bool:
    return any(problem.severity == "error" for problem in suite.problems)


def _require_own_name(suite: Suite, folders: dict[str, Path]) -> None:
    """Results are kept by name, so two skills with one name would share a history."""
    first = folders.setdefault(suite.skill.name, suite.skill.folder)
    if first != suite.skill.folder:
        raise InputError(
            f'the skill in {first} is also called "{suite.skill.name}"',
            "rename one of them, or give only one as the path",
        )
