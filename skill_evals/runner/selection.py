"""From the paths and flags of a command to the drafts that it asks for."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.model import Problem, Suite, Taken
from skill_evals.errors import InputError
from skill_evals.planning.outlook import Outlook
from skill_evals.planning.plan import Plan, current_sample, fresh_sample, renewal
from skill_evals.planning.suites import load_suites
from skill_evals.runner.baselines import Baselines
from skill_evals.runner.bench import Bench
from skill_evals.runner.dependencies import missing_dependencies
from skill_evals.runner.drafting import Draft, draft_plan, is_wanted
from skill_evals.runner.harness_updates import (
    Drafted,
    as_measured,
    in_step,
    version_lines,
    with_successor,
)
from skill_evals.runner.outcome import Unevaluated
from skill_evals.shipped import manual
from skill_evals.verdicts import history
from skill_evals.verdicts.evaluation import models


@dataclass
class Selection:
    drafts: list[Draft] = field(default_factory=list)
    # Each with only the problems that bear on the cases asked for.
    suites: list[Suite] = field(default_factory=list)
    # By the skill and target that each is the baseline of.
    baselines: dict[tuple[str, str], Draft] = field(default_factory=dict)
    # For each skill that has no cases, those that its baseline had.
    lost: dict[Path, tuple[str, ...]] = field(default_factory=dict)
    orphans: list[Unevaluated] = field(default_factory=list)
    # For each evaluation that is kept on another version of its harness, that for the installed.
    passed_over: dict[tuple[str, str], Drafted] = field(default_factory=dict)

    @property
    def broken(self) -> list[Suite]:
        return [suite for suite in self.suites if suite.has_error]

    @property
    def unevaluated(self) -> list[Unevaluated]:
        bare = (suite.skill for suite in self.suites if not (suite.cases or suite.has_error))
        found = (Unevaluated(skill.name, self.lost.get(skill.path, ())) for skill in bare)
        return [*found, *self.orphans]

    @property
    def version_lines(self) -> list[str]:
        return version_lines([draft.plan for draft in self.drafts], self.passed_over)

    def outlooks(self, bench: Bench) -> list[Outlook]:
        """Each evaluation's, then its baseline's where that has trials of its own."""
        found = []
        for draft in self.drafts:
            of = draft.plan.skill, draft.plan.target
            own = Drafted(draft, self.baselines.get(of)).outlooks(bench)
            found += with_successor(bench, own, self.passed_over.get(of))
        return [outlook for outlook in found if outlook.steps]


def select(
    bench: Bench,
    paths: Sequence[Path],
    globs: Sequence[str] = (),
    *,
    fresh: bool = False,
    baseline: str | None = None,
    to_run: bool = True,
    taken: Taken | None = None,
    wants_more: Callable[[Plan], bool] | None = None,
) -> Selection:
    """A skill with an error gets no draft, and does not keep the others from theirs. `wants_more`
    says whether the command will need trials beyond a plan's own."""
    targets = bench.targets
    selection = Selection()
    folders: dict[str, Path] = {}
    # One for all, so that two skills with the same task still share its control.
    sample = fresh_sample("asked for with --fresh") if fresh else None
    found = load_suites(paths, bench.project, taken)
    baselines = None if baseline is None else Baselines(bench, baseline, globs, taken)
    for suite in baselines.subjects_among(found) if baselines else found:
        wanted = {case.id for case in suite.cases if is_wanted(case.id, case.tags, globs)}
        problems = [problem for problem in suite.problems if _bears_on(problem, wanted, globs)]
        suite = replace(suite, problems=tuple(problems))
        names = targets.names if wanted and not suite.has_error else []
        try:
            if names:
                _require_own_name(suite, folders)
            drafts = [
                draft_plan(
                    bench.project, bench, targets, suite, target, globs, sample, to_run=to_run
                )
                for target in names
            ]
            drafts = [_renewing(bench, d) if fresh and d.plan.partial else d for d in drafts]
            lacking = (p for d in drafts for p in missing_dependencies(bench, suite.skill, d.plan))
            suite = replace(suite, problems=(*problems, *dict.fromkeys(lacking)))
            selection.drafts += drafts
        except InputError as error:
            suite = replace(
                suite, problems=(*problems, Problem("error", "", error.message, error.hint))
            )
        selection.suites.append(suite)
    suites = {os.path.relpath(s.skill.path, bench.project.root): s for s in selection.suites}

    def paired(draft: Draft) -> Drafted:
        suite = suites[draft.plan.path]
        return Drafted(*baselines.pair(suite, draft)) if baselines else Drafted(draft)

    def drafted_for(plan: Plan, version: str) -> Drafted:
        asked = (targets, suites[plan.path], plan.target, globs)
        return paired(draft_plan(bench.project, bench, *asked, to_run=to_run, version=version))

    def kept(installed: Drafted) -> Drafted:
        return as_measured(bench, installed, partial(drafted_for, installed.draft.plan), wants_more)

    moved = list(map(paired, selection.drafts))
    all_chosen = moved if fresh else in_step(bench, list(map(kept, moved)), moved)
    for place, (chosen, installed) in enumerate(zip(all_chosen, moved, strict=True)):
        plan, selection.drafts[place] = chosen.draft.plan, chosen.draft
        of = plan.skill, plan.target
        selection.baselines |= {of: chosen.baseline} if chosen.baseline else {}
        selection.passed_over |= {} if chosen is installed else {of: installed}
    if baselines:
        _add_losses(selection, paths, baselines)
    if not (selection.drafts or selection.broken or any(u.lost for u in selection.unevaluated)):
        ids = [case.id for suite in selection.suites for case in suite.cases]
        if ids:
            raise InputError(f"no case matches {', '.join(globs)}", f"try {', '.join(ids[:8])}")
        problems = [problem for suite in selection.suites for problem in suite.problems]
        why = "".join(f"\n  {problem.file}: {problem.message}" for problem in problems[:5])
        what = "triggers" if taken == "routing" else "eval cases"
        raise InputError(
            f"no {what} for {', '.join(suite.skill.name for suite in selection.suites)}{why}",
            f"`skill-evals init` drafts a first set; see {manual('writing-evals')}",
        )
    return selection


def _renewing(bench: Bench, draft: Draft) -> Draft:
    """The cases that it leaves out keep their trials."""
    plan = draft.plan
    current = current_sample(bench.store, plan.skill, plan.target)
    results = history.newest_first(bench.store, plan.skill, plan.target)
    measured = (result.evaluation.measurement for result in results)
    answered = map(models, takewhile(lambda one: one.sample == current.id, measured))
    model = next((names[0] for names in answered if len(names) == 1), current.model)
    return Draft(replace(plan, sample=renewal(current, plan, model)), draft.inputs)


def _add_losses(selection: Selection, paths: Sequence[Path], baselines: Baselines) -> None:
    for suite in selection.suites:
        if not (suite.cases or suite.has_error) and not _still_has_evals(suite, selection):
            selection.lost[suite.skill.path] = baselines.lost_cases(suite)
    selection.orphans += baselines.orphans(paths, selection.suites)


def _still_has_evals(suite: Suite, selection: Selection) -> bool:
    """In another folder of the same name, which is the one that is compared."""
    return any(one.cases and one.skill.name == suite.skill.name for one in selection.suites)


def _bears_on(problem: Problem, wanted: set[str], globs: Sequence[str]) -> bool:
    """A case with a fault may be missing from its suite, or be a task and a trigger there."""
    case = problem.case
    return case is None or bool(wanted & {case, f"{case}-trigger"}) or is_wanted(case, (), globs)


def _require_own_name(suite: Suite, folders: dict[str, Path]) -> None:
    """Results are kept by name, so two skills with one name would share a history."""
    first = folders.setdefault(suite.skill.name, suite.skill.path)
    if first != suite.skill.path:
        raise InputError(
            f'the skill in {first} is also called "{suite.skill.name}"',
            "rename one of them, or give only one as the path",
        )
