"""Every evaluation of a project: its skills on its targets, and those run from the terminal."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from skill_evals.cases.discovery import find_skills
from skill_evals.cases.instructions import find_instructions
from skill_evals.cases.members import taken_as
from skill_evals.cases.model import Suite
from skill_evals.errors import InputError, UserError
from skill_evals.planning.plan import Plan
from skill_evals.planning.suites import configured_suites, load_suites, require_sound
from skill_evals.records import Record, digest
from skill_evals.runner.bench import Bench, Targets
from skill_evals.runner.drafting import Draft, draft_plan
from skill_evals.runner.harness_updates import Drafted, as_measured
from skill_evals.runner.rounds import as_asked, due_round
from skill_evals.settings import Project, Runs, Settings, open_project
from skill_evals.store.store import Store


class Flag(Record, frozen=True):
    """`given` holds for as long as the configuration still says `configured`."""

    setting: str
    given: Any
    configured: Any


class Flags(Record, frozen=True):
    skill: str
    target: str
    path: str
    flags: tuple[Flag, ...] = ()
    # The target came from the configuration, so the evaluation ends when it is removed there.
    configured: bool = False

    def applied_to(self, project: Project) -> Project:
        settings = project.settings
        held = {
            f.setting: f.given for f in self.flags if getattr(settings, f.setting) == f.configured
        }
        return project.overridden(**held) if held else project


def remember_flags(bench: Bench, plans: Iterable[Plan]) -> None:
    """A quick look with fewer repeats is not kept, and neither is running without a sandbox."""
    try:
        configured = open_project(bench.project.root).settings
    except InputError:  # it is being edited
        return
    used = bench.project.settings
    given = {
        **_repeats(used, configured),
        "timeout": used.timeout,
        "sandbox": configured.sandbox if used.sandbox == "none" else used.sandbox,
        # The default judge follows the first target.
        "judge": used.judge
        if used.targets == configured.targets
        else str(bench.targets.judge.target),
    }
    flags = tuple(
        Flag(setting, value, getattr(configured, setting))
        for setting, value in given.items()
        if value != getattr(configured, setting)
    )
    listed = _configured_targets(configured)
    for plan in plans:
        _keep(bench.store, Flags(plan.skill, plan.target, plan.path, flags, plan.target in listed))


def remember_runs(bench: Bench, plan: Plan, runs: Runs) -> None:
    """Change only the repeats. `bench` has the configuration as it is written."""
    last = bench.store.get(_name(plan.skill, plan.target), Flags)
    flags = [flag for flag in (last.flags if last else ()) if flag.setting != "runs"]
    configured = bench.project.settings
    kept = _repeats(bench.project.overridden(runs=runs).settings, configured)
    if kept.get("runs", configured.runs) != configured.runs:
        flags.append(Flag("runs", kept["runs"], configured.runs))
    listed = plan.target in _configured_targets(configured)
    _keep(bench.store, Flags(plan.skill, plan.target, plan.path, tuple(flags), listed))


def _configured_targets(configured: Settings) -> list[str]:
    with suppress(UserError):  # --target stands in for one that cannot be used
        return Targets(configured).names if configured.targets else []
    return []


def _repeats(used: Settings, configured: Settings) -> dict[str, Runs]:
    if used.runs == "auto":
        return {"runs": used.runs, "max_runs": used.max_runs}
    return {"runs": used.runs} if used.runs > configured.most_runs else {}


def _keep(store: Store, flags: Flags) -> None:
    store.put(_name(flags.skill, flags.target), flags)


def _name(skill: str, target: str) -> str:
    return f"flags/{digest(skill, target)}"


@dataclass(frozen=True)
class Member:
    """One evaluation. The sensor and the nightly watch spend only on those that are `watched`."""

    suite: Suite
    target: str
    # With the flags that it was last run with.
    project: Project
    watched: bool

    @property
    def skill(self) -> str:
        return self.suite.skill.name


class Fleet:
    """`problems` says, by skill, why it has no member. A skill with no cases has neither."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._flags: defaultdict[str, dict[str, Flags]] = defaultdict(dict)
        for flags in bench.store.records("flags", Flags):
            self._flags[flags.skill][flags.target] = flags
        self._listed = configured_suites([bench.project.root], bench.project)
        self.suites = self._find_suites()
        self.members: list[Member] = []
        self.problems: dict[str, str] = {}
        for skill, suites in self.suites.items():
            try:
                self.members += self._members(suites)
            except UserError as error:
                self.problems[skill] = str(error)

    def member(self, skill: str, target: str) -> Member:
        if skill not in self.suites:
            raise InputError(f'no skill called "{skill}" under {self._bench.project.root}')
        suite = _sound(self.suites[skill])
        if not suite.cases:
            raise InputError(f"no eval cases for {skill}")
        return self._member(suite, target, watched=False)

    def targets_of(self, skill: str) -> dict[str, bool]:
        """Each with whether it is watched."""
        run_on = sorted(self._flags.get(skill, {}).items())
        # With no targets configured, those that the skill was run on stand in for them.
        if run_on and not self._bench.project.settings.targets:
            return {target: True for target, _ in run_on}
        watched = dict.fromkeys(self._bench.targets.names, True)
        typed = (target for target, flags in run_on if not flags.configured)
        return watched | {target: False for target in typed if target not in watched}

    def draft(
        self,
        member: Member,
        globs: Sequence[str] = (),
        runs: Runs | None = None,
        *,
        moving_on: bool = False,
    ) -> Draft:
        """With `runs: auto`, of the round that is due. If it needs no new trial it stays on the
        version of the harness that it was measured on, unless it is `moving_on`."""
        bench, project = self._bench, member.project.overridden(runs=runs)
        targets = bench.targets if member.project is bench.project else Targets(project.settings)

        def drafted(version: str | None = None) -> Drafted:
            asked = (targets, member.suite, member.target, globs)
            draft = draft_plan(project, bench, *asked, version=version)
            if not draft.plan.cases:
                raise InputError(f"no case of {member.skill} matches {', '.join(globs)}")
            due = due_round(bench, as_asked(draft.plan, project.settings))
            return Drafted(Draft(due, draft.inputs))

        return (drafted() if moving_on else as_measured(bench, drafted(), drafted)).draft

    def _find_suites(self) -> dict[str, list[Suite]]:
        project = self._bench.project
        found: defaultdict[str, list[Suite]] = defaultdict(list)
        has_any = find_skills(project.root) or find_instructions(project.root)
        for suite in (*(load_suites([project.root], project) if has_any else ()), *self._listed):
            found[suite.skill.name].append(suite)
        # A path that was typed may be outside the project, or say which namesake is meant.
        for skill, flags in self._flags.items():
            paths = {project.root / one.path for one in flags.values()}
            if len(found.get(skill, ())) != 1 and len(paths) == 1:
                with suppress(InputError):
                    read = load_suites([*paths], project, taken_as(skill))
                    typed = [suite for suite in read if suite.skill.name == skill]
                    found |= {skill: typed[:1]} if typed else {}
        return dict(found)

    def _members(self, suites: list[Suite]) -> list[Member]:
        suite = _sound(suites)
        if not suite.cases:
            return []
        targets = self.targets_of(suite.skill.name)
        # One look at a folder as a whole does not commit the project to paying for it every night.
        is_kept = not suite.skill.is_several or any(suite is one for one in self._listed)
        return [self._member(suite, t, watched=on and is_kept) for t, on in targets.items()]

    def _member(self, suite: Suite, target: str, *, watched: bool) -> Member:
        flags, project = self._flags.get(suite.skill.name, {}).get(target), self._bench.project
        return Member(suite, target, flags.applied_to(project) if flags else project, watched)


def _sound(namesakes: list[Suite]) -> Suite:
    suite, *others = namesakes
    require_sound(suite)
    if others:
        raise InputError(
            f"the skills in {suite.skill.path} and {others[0].skill.path} have one name",
            "rename one of them",
        )
    return suite


def daily_caps(settings: Settings) -> tuple[float, int]:
    """Dollars and trials. A lower cap on a single command holds for the day too."""
    costs = (settings.watch.max_daily_cost, settings.max_cost)
    trials = (settings.watch.max_daily_trials, settings.max_trials)
    return min(c for c in costs if c is not None), min(t for t in trials if t is not None)


def daily_bench(project: Project, max_cost: float | None, max_trials: int | None) -> Bench:
    """Draws on the one ledger of this day in UTC. Caps that are given replace the day's."""
    cost, trials = daily_caps(project.settings)
    capped = project.overridden(max_cost=cost, max_trials=trials)
    capped = capped.overridden(max_cost=max_cost, max_trials=max_trials)
    return Bench(capped, ledger_name=f"day-{datetime.now(UTC):%Y-%m-%d}")
