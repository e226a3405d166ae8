"""Every evaluation of a project: its skills on its targets, and those run from the terminal."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from skill_evals.cases.discovery import find_skills
from skill_evals.cases.model import Suite
from skill_evals.errors import InputError, UserError
from skill_evals.features.watch.flags import Flags, all_flags
from skill_evals.planning.suites import load_suites, require_sound
from skill_evals.runner.bench import Bench
from skill_evals.runner.drafting import Draft, draft_plan
from skill_evals.runner.rounds import as_asked, due_round
from skill_evals.runner.targets import Targets
from skill_evals.settings import Project, Runs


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
        for flags in all_flags(bench.store):
            self._flags[flags.skill][flags.target] = flags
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

    def draft(self, member: Member, globs: Sequence[str] = (), runs: Runs | None = None) -> Draft:
        """With `runs: auto`, of the round that is due."""
        bench, project = self._bench, member.project.overridden(runs=runs)
        targets = bench.targets if member.project is bench.project else Targets(project.settings)
        draft = draft_plan(project, bench, targets, member.suite, member.target, globs)
        if not draft.plan.cases:
            raise InputError(f"no case of {member.skill} matches {', '.join(globs)}")
        return Draft(due_round(bench, as_asked(draft.plan, project.settings)), draft.snapshot)

    def _find_suites(self) -> dict[str, list[Suite]]:
        project = self._bench.project
        found: defaultdict[str, list[Suite]] = defaultdict(list)
        for suite in load_suites([project.root], project) if find_skills(project.root) else ():
            found[suite.skill.name].append(suite)
        # A path that was typed may be outside the project, or settle which namesake is meant.
        for skill, flags in self._flags.items():
            paths = {project.root / one.path for one in flags.values()}
            if len(found.get(skill, ())) != 1 and len(paths) == 1:
                with suppress(InputError):
                    typed = [s for s in load_suites([*paths], project) if s.skill.name == skill]
                    found |= {skill: typed[:1]} if typed else {}
        return dict(found)

    def _members(self, suites: list[Suite]) -> list[Member]:
        suite = _sound(suites)
        if not suite.cases:
            return []
        typed = sorted(self._flags.get(suite.skill.name, ()))
        # With no targets configured, those that the skill was run on stand in for them.
        configured = self._bench.project.settings.targets
        watched = typed if typed and not configured else self._bench.targets.names
        targets = dict.fromkeys((*watched, *typed))
        return [self._member(suite, target, watched=target in watched) for target in targets]

    def _member(self, suite: Suite, target: str, *, watched: bool) -> Member:
        flags, project = self._flags.get(suite.skill.name, {}).get(target), self._bench.project
        return Member(suite, target, flags.applied_to(project) if flags else project, watched)


def _sound(namesakes: list[Suite]) -> Suite:
    suite, *others = namesakes
    require_sound(suite)
    if others:
        raise InputError(
            f"the skills in {suite.skill.folder} and {others[0].skill.folder} have one name",
            "rename one of them",
        )
    return suite
