"""An earlier set-up, planned on today's cases, checks, target and sample."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from skill_evals.cases.folders import real
from skill_evals.cases.model import Case, Skill, Suite, Taken
from skill_evals.cases.nouns import nouns
from skill_evals.cases.skills import skill_file
from skill_evals.errors import InputError, SetupError
from skill_evals.git import git_root
from skill_evals.planning.candidate import Candidates, apart, is_path
from skill_evals.planning.git_versions import Commit
from skill_evals.planning.plan import Plan, load_plan, save_plan
from skill_evals.planning.setups import Earlier, stored_setup
from skill_evals.planning.suites import siblings_of
from skill_evals.records import digest
from skill_evals.runner.bench import Bench
from skill_evals.runner.drafting import Draft, draft_plan, is_wanted
from skill_evals.runner.outcome import Unevaluated
from skill_evals.store.store import Store
from skill_evals.verdicts import history
from skill_evals.verdicts.comparison import Comparison
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import Measurement
from skill_evals.verdicts.scores import is_scored
from skill_evals.verdicts.statistics import NEGLIGIBLE

PREVIOUS = "previous"


class Passed(NamedTuple):
    """A set-up's passing results, the oldest first."""

    results: tuple[Measurement, ...] = ()
    # The score that it and the set-ups before it have lost, each too little to fail the gate.
    loss: float = 0.0


def passed_setups(results: Iterable[Evaluation]) -> list[Passed]:
    """The latest first, from one target's results in the order in which they were reached."""
    passed: dict[str, Passed] = {}
    failed: set[str] = set()
    # While a loss against a baseline is unanswered, passing alone does not replace that baseline.
    contested = False
    for result in results:
        found, comparison = result.measurement, result.comparison
        own, whole_pass = _setup_name(found), result.gate.passed and not found.partial
        against = _setup_name(comparison) if comparison else own
        if result.exit_status == 1:
            failed.add(own)
        loss = passed.get(own, Passed()).loss
        if comparison is None or against == own:
            counts = own in passed or not (comparison or contested)
        elif not result.rules.no_regression:
            counts, loss = True, 0.0
        elif against in passed:
            loss = max(0.0, passed[against].loss + _fall(comparison))
            counts = round(loss, 9) <= NEGLIGIBLE
            if result.exit_status == 1 or not (found.partial or (whole_pass and counts)):
                passed.pop(own, None)
                contested = True
        else:
            counts = own in passed or not (passed or against in failed)
        if whole_pass and counts:
            passed[own] = Passed((*passed.pop(own, Passed()).results, found), loss)
            contested = False
    return list(reversed(passed.values()))


def _setup_name(of: Measurement | Comparison) -> str:
    return of.setup or of.version


def _fall(comparison: Comparison) -> float:
    """In the tasks or in the triggers, whichever fell more."""
    falls = (
        [case.before - case.after for case in comparison.cases if case.kind == kind]
        for kind in ("task", "trigger")
    )
    return max((fmean(fall) for fall in falls if any(fall)), default=0.0)


class Baselines:
    """Drafts the baselines of one command. `wanted` is `previous`, a git ref or a path."""

    def __init__(
        self, bench: Bench, wanted: str, globs: Sequence[str] = (), taken: Taken | None = None
    ) -> None:
        self._bench, self._wanted, self._globs = bench, wanted, globs
        self._commits: dict[Path, Commit] = {}
        self._at_refs: dict[Path, Earlier | None] = {}
        self._candidates = Candidates(wanted, bench.project, taken) if is_path(wanted) else None

    def subjects_among(self, suites: list[Suite]) -> list[Suite]:
        return self._candidates.subjects_among(suites) if self._candidates else suites

    def pair(self, suite: Suite, draft: Draft) -> tuple[Draft, Draft | None]:
        """Today's draft as it is to be compared, and its baseline if it has one."""
        plan = draft.plan
        if self._candidates:
            if rival := self._candidates.rival_of(suite):
                return self._against(suite, draft, rival)
            return _alone(draft, f"{self._wanted} has nothing of this name")
        if self._wanted != PREVIOUS:
            if earlier := self._at_ref(suite, plan.siblings):
                return self._paired(suite, draft, earlier, self._draft(suite, plan, earlier))
            return _alone(draft, f"{self._wanted} has no readable version of {nouns(plan).the}")
        own: list[Measurement] = []
        for passed in self._passed(suite, plan.target):
            earlier = self._stored(suite, passed)
            then = self._draft(suite, plan, earlier)
            if plan.setup in (then.plan.setup, passed.results[-1].setup):
                own += passed.results
                continue
            # Under the name that it passed by, so that a pass against it leads back to that one.
            then = Draft(replace(then.plan, setup=passed.results[-1].setup), then.inputs)
            return self._paired(suite, draft, earlier, then, own)
        return _alone(draft, "no other version has passed its gate on this target")

    def lost_cases(self, suite: Suite) -> tuple[str, ...]:
        """Those that the baseline had, of a skill that now has none."""
        if self._candidates or not self._bench.project.settings.gate.no_regression:
            return ()
        if self._wanted == PREVIOUS:
            passed = (self._passed(suite, target) for target in self._bench.targets.names)
            earlier = next((self._stored(suite, found[0]) for found in passed if found), None)
        else:
            earlier = self._at_ref(suite)
        return self._asked(earlier.dropped_by(suite)) if earlier else ()

    def orphans(self, paths: Sequence[Path], suites: Sequence[Suite]) -> Iterator[Unevaluated]:
        """The baseline's skills under `paths` that have lost their SKILL.md and kept their evals.
        Nothing finds such a skill any more, an agent least of all."""
        if self._wanted == PREVIOUS or not self._bench.project.settings.gate.no_regression:
            return
        places = [real(path) for path in paths or [Path()]]
        names = {suite.skill.name for suite in suites}
        for commit in self._commits.values():
            for then in commit.without_page(places):
                if then.skill.name not in names and (lost := self._asked(then.cases)):
                    yield Unevaluated(then.skill.name, lost, has_page=False)
            for then in commit.without_evals(places):
                if then.skill.name not in names and (lost := self._asked(then.cases)):
                    yield Unevaluated(then.skill.name, lost)

    def _against(self, suite: Suite, draft: Draft, rival: Skill) -> tuple[Draft, Draft]:
        suite, other = apart(suite, siblings_of(suite, self._bench.project), rival)
        draft = self._again(suite, draft, other.siblings)
        then = self._draft(suite, draft.plan, other)
        then = Draft(replace(then.plan, candidate=self._wanted), then.inputs)
        return self._paired(suite, draft, other, then, siblings=other.siblings)

    def _again(self, suite: Suite, draft: Draft, siblings: Sequence[Skill] | None) -> Draft:
        bench, plan = self._bench, draft.plan
        again = draft_plan(
            bench.project, bench, bench.targets, suite, plan.target, self._globs, plan.sample,
            to_run=False, siblings=siblings, version=plan.harness_version,
        )  # fmt: skip
        return Draft(replace(again.plan, commit=plan.commit), again.inputs)

    def _draft(self, suite: Suite, plan: Plan, earlier: Earlier) -> Draft:
        bench = self._bench
        return draft_plan(
            bench.project, bench, bench.targets, earlier.with_cases_of(suite), plan.target,
            self._globs, plan.sample, to_run=False, siblings=earlier.siblings,
            version=plan.harness_version,
        )  # fmt: skip

    def _paired(
        self,
        suite: Suite,
        draft: Draft,
        earlier: Earlier,
        then: Draft,
        own_passes: Sequence[Measurement] = (),
        siblings: Sequence[Skill] | None = None,
    ) -> tuple[Draft, Draft]:
        # Or a change could pass by weakening the script that checks it.
        if (rebound := earlier.with_own_scripts(suite)) != suite:
            said = (*draft.plan.notes, "checks run the baseline's copy of the skill's scripts")
            draft = self._again(rebound, draft, siblings)
            draft = Draft(replace(draft.plan, notes=said), draft.inputs)
        plan = draft.plan
        gone, edited = earlier.dropped_by(suite), self._asked(earlier.edited_by(suite))
        changed = plan.setup != then.plan.setup
        dropped = tuple(self._hiding(earlier, suite, own_passes)) if changed else ()
        notes = [*plan.notes, *(_what_changed(plan, then.plan) if changed else ())]
        if names := self._asked(gone):
            notes.append(f"in the baseline's evals, and no longer counted: {', '.join(names)}")
        if edited:
            notes.append(f"edited since the baseline, so run as it is now: {', '.join(edited)}")
        plan = replace(plan, dropped=dropped, notes=tuple(notes))
        arms = {case.id: case.arms["with_skill"] for case in then.plan.cases}
        # Today's checks count as they do today, whatever files the earlier version had.
        asked = (case for case in plan.cases if case.id in arms)
        cases = tuple(replace(case, arms={"with_skill": arms[case.id]}) for case in asked)
        if plan.subject == "routing":  # a skill may have had another name
            members = {case.id: case.member for case in then.plan.cases}
            cases = tuple(replace(case, member=members[case.id]) for case in cases)
        baseline = replace(then.plan, cases=cases, commit=earlier.commit, private=plan.private)
        return Draft(plan, draft.inputs), Draft(baseline, then.inputs)

    def _hiding(
        self, earlier: Earlier, suite: Suite, own_passes: Sequence[Measurement]
    ) -> Iterator[str]:
        """The cases and checks that went, but for those that this set-up has passed with."""
        met = [case for one in own_passes for case in one.cases if not case.known_issue]
        prompts = {(case.kind, case.prompt) for case in met}
        yield from self._asked(
            [case for case in earlier.dropped_by(suite) if (case.kind, case.prompt) not in prompts]
        )
        graded = {
            (case.prompt, grade.text)
            for case in met
            for trial in case.trials
            for grade in filter(is_scored, trial.grades)
        }
        preferred = self._bench.project.settings.gate.preferred
        gone = earlier.checks_dropped_by(suite, preferred=preferred)
        graded |= {
            (case.prompt, pair.text)
            for one in own_passes
            for case in one.cases
            for pair in one.pairs
            if pair.case == case.id
        }
        lost = (c for c, text in gone if (c.prompt, text) not in graded)
        yield from (f"a check of {name}" for name in dict.fromkeys(self._asked(list(lost))))

    def _asked(self, cases: Sequence[Case]) -> tuple[str, ...]:
        return tuple(case.id for case in cases if is_wanted(case.id, case.tags, self._globs))

    def _at_ref(self, suite: Suite, siblings: Sequence[str] = ()) -> Earlier | None:
        folder = suite.skill.path
        if folder not in self._at_refs:
            try:
                root = git_root(suite.skill.folder)
            except SetupError as error:
                raise InputError(f"--baseline {self._wanted}: {folder}: {error.message}") from error
            if root not in self._commits:
                self._commits[root] = Commit(root, self._wanted, self._bench.project)
                # A draft reads its large files again when it is saved.
                weakref.finalize(self._bench, self._commits[root].close)
            self._at_refs[folder] = self._commits[root].setup(suite, siblings)
        return self._at_refs[folder]

    def _stored(self, suite: Suite, passed: Passed) -> Earlier:
        bench, last = self._bench, passed.results[-1]
        plan = load_plan(bench.store, last.plan)
        if plan is None:
            raise SetupError(
                f"--baseline previous: the store has lost the plan of {last.skill}'s last pass",
                "give a git ref as the baseline",
            )
        skills_folder = bench.targets.harness(last.target).skills_folder
        return stored_setup(bench.store, plan, suite.skill, skills_folder)

    def _passed(self, suite: Suite, target: str) -> list[Passed]:
        names = {suite.skill.name, *self._former_names(suite, target)}
        found = (one for name in names for one in history.history(self._bench.store, name, target))
        ordered = found if len(names) == 1 else sorted(found, key=lambda recorded: recorded.at)
        return passed_setups(recorded.evaluation for recorded in ordered)

    def _former_names(self, suite: Suite, target: str) -> Iterator[str]:
        """Of results from the same folder, or from one that is gone and had mostly these cases."""
        prompts = {case.prompt for case in suite.cases}
        for last in (result.measurement for result in self._latest if result.target == target):
            folder = (self._bench.project.root / last.path).resolve()
            alike = 2 * sum(case.prompt in prompts for case in last.cases) > len(last.cases)
            is_there = folder.is_dir() if suite.skill.is_several else skill_file(folder)
            is_gone, is_here = not (is_there or folder.is_file()), folder == suite.skill.path
            if last.subject == suite.skill.subject and (is_here or (alike and is_gone)):
                yield last.skill

    @cached_property
    def _latest(self) -> list[Evaluation]:
        store = self._bench.store
        last = history.latest_names(store)
        return [found.evaluation for name in last if (found := store.get(name, Recorded))]


def _what_changed(plan: Plan, baseline: Plan) -> Iterator[str]:
    """Where the result would otherwise lead the author to think it was something else."""
    ours, theirs = (
        {case.trial_key("with_skill", one.sample, 1) for case in one.cases}
        for one in (plan, baseline)
    )
    if ours == theirs:
        yield "no case reaches what has changed since the baseline, so that was not measured"
    elif plan.version == baseline.version:
        yield (
            "the skill's own files are the baseline's: what changed is its plugin, a sibling "
            "or an instruction file"
        )


def _alone(draft: Draft, why: str) -> tuple[Draft, None]:
    notes = (*draft.plan.notes, f"{why}, so {nouns(draft.plan).the} stands alone")
    return Draft(replace(draft.plan, notes=notes), draft.inputs), None


def remember_baseline(store: Store, plan: Plan, baseline: Plan) -> None:
    save_plan(store, baseline)
    store.put(_name(plan.skill, plan.target), baseline.id)


def last_baseline(store: Store, skill: str, target: str) -> Plan | None:
    plan_id = store.get(_name(skill, target), str)
    return load_plan(store, plan_id) if plan_id else None


def _name(skill: str, target: str) -> str:
    return f"baselines/{digest(skill, target)}"
