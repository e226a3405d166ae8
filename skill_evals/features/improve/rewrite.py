"""Runs `improve`: its forecast, a search on the shown cases, and a test on the held-out ones."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import starmap

from msgspec.structs import replace

from skill_evals.cases.folders import texts
from skill_evals.cases.model import InputFile
from skill_evals.errors import InputError, SetupError
from skill_evals.features.experiment import Experiment, Forecast, save_outcome
from skill_evals.features.improve import acceptance
from skill_evals.features.improve.leakage import LeakageGuard
from skill_evals.features.improve.outcome import (
    CaseScores,
    Confirmation,
    Improvement,
    Part,
    Proposal,
    Round,
)
from skill_evals.features.improve.proposal import (
    MOST_FAULTS,
    Fault,
    InvalidError,
    Proposer,
    Reviews,
    find_faults,
    parsed,
    reviews_of,
    rewritten,
)
from skill_evals.features.improve.split import (
    Split,
    alike_groups,
    remember_split,
    role,
    split_cases,
)
from skill_evals.features.review.opinions import judge_for
from skill_evals.features.variants import PAGE, Changes
from skill_evals.planning.plan import PlannedCase, Sample
from skill_evals.records import Record, digest
from skill_evals.trials.spending import ESTIMATES
from skill_evals.verdicts import refusals, scores
from skill_evals.verdicts.evaluation import models
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.measurement import Measurement
from skill_evals.verdicts.scores import is_refused

# Different prompts. A gain on one says little of the next.
FEWEST_HELD_OUT = 2
# Rounds in a row without a gain, after which the search stops.
PATIENCE = 2


class Options(Record, frozen=True):
    rounds: int = 5
    confirm_runs: int = 5
    # The target itself, unless another is named.
    proposer: str | None = None
    trust_checks: bool = False


class Rewrite:
    def __init__(self, experiment: Experiment, options: Options) -> None:
        self._experiment, self._options = experiment, options
        bench, plan = experiment.bench, experiment.original
        self._proposer = str(bench.targets.harness(options.proposer or plan.target).target)
        self._page = experiment.text(PAGE)
        # The description has no say in a trigger that names the skill.
        cases = [
            case
            for case in plan.cases
            if not case.known_issue
            and not (case.kind == "trigger" and case.explicit)
            and (case.checks or not case.preferences)
        ]
        self._split = split_cases(bench.store, plan.skill, self._page, cases)
        if not self._split.shown:
            raise InputError(
                f"{plan.skill} has no case that a proposer could be shown",
                "add a task or a trigger; those held out before, with a known issue or with "
                "only `prefer` checks are not",
            )

    def forecast(self) -> Forecast:
        experiment, options, bench = self._experiment, self._options, self._experiment.bench
        plan, shown, held = experiment.original, self._split.shown, self._split.held_out
        searched, confirmed = plan.runs * (1 + options.rounds), 2 * options.confirm_runs
        tasks = sum(case.kind == "task" for case in shown)
        reviewed = min(tasks, MOST_FAULTS) + (0 if options.trust_checks else tasks)
        steps = [
            f"search: {counted(len(shown), 'shown case')} x {counted(plan.runs, 'repeat')}, "
            f"as the skill is and in up to {counted(options.rounds, 'round')}",
            f"ask: in each round, {self._proposer} for one change"
            + (f", after up to {counted(reviewed, 'question')} on what failed" if tasks else ""),
        ]
        work = [(shown, searched)]
        if why := _too_few(held, "prompt"):
            steps.append(f"confirm: nothing, so no gain can be claimed; {why}")
        else:
            work.append((held, confirmed))
            steps.append(
                f"confirm: {counted(len(held), 'held-out case')} x "
                f"{counted(options.confirm_runs, 'fresh repeat')} of both versions"
            )
            if tasks and (why := _too_few([c for c in held if c.kind == "task"], "task")):
                steps.append(f"no gain can be claimed for a change to the body; {why}")
        outlooks = [
            (bench.outlook(experiment.plan({}, _ids(cases), 1, Sample("forecast"))), times)
            for cases, times in work
        ]
        asked = [(self._proposer, 1), (judge_for(bench, plan.target, plan.judge), reviewed)]
        harnesses = [(bench.targets.harness(target), count) for target, count in asked if count]
        paid = options.rounds * sum(count for harness, count in harnesses if not harness.free)
        guessed = {kind for outlook, _ in outlooks for kind in outlook.guessed}
        return Forecast(
            plan.skill,
            plan.target,
            tuple(steps),
            trials=sum(len(cases) * times for cases, times in work),
            cost=sum(one.cost * times for one, times in outlooks) + paid * ESTIMATES["judge"],
            guessed=tuple(sorted(guessed | {"judge"} if paid else guessed)),
            payers=bench.payers(outlook for outlook, _ in outlooks)
            | {str(harness.target): harness.login().description for harness, _ in harnesses},
        )

    def run(self) -> Improvement:
        """Stores its outcome for the report, and changes none of the user's files."""
        experiment, options, split = self._experiment, self._options, self._split
        store, plan = experiment.bench.store, experiment.original
        store.create()
        remember_split(store, plan.skill, split)
        search, stopped = _Search(experiment, split, trust_checks=options.trust_checks), ""
        try:
            stopped = search.run(self._proposer, options.rounds)
            confirmation = self._confirm(search.page)
        except SetupError as error:
            confirmation = Confirmation("incomplete", error.message)
        improvement = Improvement(
            skill=plan.skill,
            target=plan.target,
            version=plan.version,
            proposer=self._proposer,
            shown=_ids(split.shown),
            held_out=_ids(split.held_out),
            rounds=tuple(search.rounds),
            stopped=stopped or "it was cut short",
            set_aside=search.set_aside,
            edits=experiment.edits({PAGE: search.page}),
            tokens_before=acceptance.tokens_of(self._page),
            tokens_after=acceptance.tokens_of(search.page),
            confirmation=confirmation,
        )
        save_outcome(store, plan.skill, plan.target, improvement)
        return improvement

    def _confirm(self, page: str) -> Confirmation:
        """The one look at the held-out cases, taken when nothing is left to choose."""
        experiment, changes = self._experiment, {PAGE: page}
        if page == self._page:
            return Confirmation("unchanged", "no change was kept")
        ids = _touched(experiment, {}, changes, _ids(self._split.held_out))
        held = [case for case in self._split.held_out if case.id in ids]
        if parsed(page).body == parsed(self._page).body:
            why = _too_few(held, "prompt")
        else:
            why = _too_few([case for case in held if case.kind == "task"], "task")
        if why:
            return Confirmation("too_few", why)
        sample, runs = experiment.fresh_sample(changes), self._options.confirm_runs
        old, new = experiment.measure(
            [experiment.plan(c, ids, runs, sample) for c in ({}, changes)]
        )
        _require_whole(old, new)
        shorter = acceptance.tokens_of(page) < acceptance.tokens_of(self._page)
        leak = acceptance.new_leak(old.cases, new.cases)
        found = []
        for favoured in (True, False):  # refusals count for the change, and then against it
            after = refusals.counted(new, for_skill=favoured)
            before = refusals.counted(old, for_skill=not favoured)
            scores = [
                CaseScores(case.id, role(case), *map(acceptance.case_scores, pair))
                for case, *pair in zip(held, before.cases, after.cases, strict=True)
            ]
            found.append(acceptance.conclude(scores, shorter=shorter, leak=leak))
        if found[0].finding != found[-1].finding:
            refused = (c.id for c in (*old.cases, *new.cases) if any(map(is_refused, c.trials)))
            why = f"the finding depends on refused trials of {', '.join(dict.fromkeys(refused))}"
            return Confirmation("incomplete", f"{why}: reword them, or give them a `known_issue`")
        return found[-1]


def _too_few(held: Sequence[PlannedCase], what: str) -> str:
    count = len(alike_groups(held))
    if count >= FEWEST_HELD_OUT:
        return ""
    return (
        f"that takes {FEWEST_HELD_OUT} different held-out {what}s, and the suite gives {count}: "
        f"add {what}s, of which half are held out"
    )


def _ids(cases: Sequence[PlannedCase]) -> tuple[str, ...]:
    return tuple(case.id for case in cases)


class _Search:
    """Every step is stored under what it follows from, so a second search retraces the first
    for nothing. If it is cut short, `page` and `rounds` hold what it had reached."""

    def __init__(self, experiment: Experiment, split: Split, *, trust_checks: bool) -> None:
        self._experiment, self._trust_checks = experiment, trust_checks
        self._shown, self._guard = [case.id for case in split.shown], LeakageGuard(split)
        # Not the sample of `run`, which would then judge the winner by the trials that chose it.
        self._sample = Sample(digest("improve", experiment.original.sample.id)[:12], "a rewrite")
        self.page = experiment.text(PAGE)
        self.rounds: list[Round] = []
        self.set_aside: dict[str, str] = {}

    def run(self, proposer_target: str, most_rounds: int) -> str:
        """Returns why it stopped. Raises SetupError at a cap, or where a model does not answer."""
        experiment, bench = self._experiment, self._experiment.bench
        as_it_is = experiment.plan({}, self._shown)
        [best] = experiment.measure([as_it_is])
        _require_whole(best)
        experiment.record_if_first(as_it_is)
        reviews = experiment.secrets.redact_record(reviews_of(bench.store, best, self._guard))
        proposer = Proposer(bench, proposer_target, reviews)
        files = (text for _, text in texts(starmap(InputFile, experiment.files.items())))
        stated = "\n".join([*files, *reviews.notes.values()])
        while True:
            last = self.rounds[-PATIENCE:]
            if len(last) == PATIENCE and all(one.result != "better" for one in last):
                return "two rounds in a row brought no gain"
            if len(self.rounds) == most_rounds:
                return "the round limit was reached"
            part, faults = self._direction(best, reviews)
            if not faults:
                return "no shown case fails" + (" through the skill" if self.set_aside else "")
            faults = proposer.fitting(faults)
            proposal = proposer.propose(part, self.page, faults, best, self.rounds)
            best = self._try(proposal, tuple(f.case.id for f in faults), best, stated)

    def _direction(self, best: Measurement, reviews: Reviews) -> tuple[Part, Sequence[Fault]]:
        """The description first, since a body that is not loaded cannot be judged. After a
        round with no gain, the other part gets its turn."""
        bench, last = self._experiment.bench, self.rounds[-1] if self.rounds else None
        stuck = last is not None and last.proposal.part == "description" and last.result != "better"
        faults = find_faults(bench, best, reviews, ask=False)
        if faults.body and (stuck or not faults.description) and not self._trust_checks:
            faults = find_faults(bench, best, reviews, ask=True)
        self.set_aside = faults.set_aside
        part: Part = "body" if faults.body and (stuck or not faults.description) else "description"
        return part, faults.of(part)

    def _try(
        self, proposal: Proposal, cases: tuple[str, ...], best: Measurement, stated: str
    ) -> Measurement:
        """Adds a round, and returns the measurement of whichever version is now the best."""
        experiment = self._experiment
        try:
            page = rewritten(self.page, proposal)
        except InvalidError as error:
            self.rounds.append(Round(proposal, cases, "invalid", str(error)))
            return best
        if copied := self._guard.fault(page, self.page, stated):
            self.rounds.append(Round(proposal, cases, "pasted", copied))
            return best
        changed = _touched(experiment, {PAGE: self.page}, {PAGE: page}, self._shown)
        plan = experiment.plan({PAGE: page}, changed, sample=self._sample)
        [measured] = experiment.measure([plan])
        _require_whole(measured, best)
        by_id = {case.id: case for case in measured.cases}
        tried = replace(measured, cases=tuple(by_id.get(case.id, case) for case in best.cases))
        before, after = acceptance.mean_score(best.cases), acceptance.mean_score(tried.cases)
        taken = self._guard.rules_taken(page, f"{stated}\n{self.page}")
        found = Round(proposal, cases, "not_kept", "it scores no better", before, after, taken)
        pair = best.cases, tried.cases
        if harm := acceptance.new_leak(*pair) or acceptance.broken_trigger(*pair):
            found = replace(found, why=harm)
        elif after > before:
            found = replace(found, result="better", why="it scores better")
        elif after == before and acceptance.tokens_of(page) < acceptance.tokens_of(self.page):
            found = replace(found, result="shorter", why="it scores the same with fewer tokens")
        self.rounds.append(found)
        if found.kept:
            self.page = page
        return tried if found.kept else best


def _touched(
    experiment: Experiment, before: Changes, after: Changes, cases: Collection[str]
) -> list[str]:
    """The cases in which the agent can tell the versions apart. A trigger never sees the body."""
    old, new = (experiment.plan(changes, cases).cases for changes in (before, after))
    return [
        one.id
        for one, other in zip(old, new, strict=True)
        if one.arms["with_skill"].spec.identity != other.arms["with_skill"].spec.identity
    ]


def _require_whole(*measurements: Measurement) -> None:
    """The trials that survive a cap or an outage are not a fair sample."""
    cases = [case for measurement in measurements for case in measurement.cases]
    found = Counter(scores.outcome(case, trial) for case in cases for trial in case.trials)
    if found["error"]:
        errors = (trial.error for case in cases for trial in case.trials if trial.error)
        cause = next(errors, "a check could not be graded")
        raise SetupError(f"{counted(found['error'], 'trial')} gave no result ({cause})")
    if found["missing"]:
        raise SetupError(f"{counted(found['missing'], 'trial')} did not run")
    if len(answering := sorted({model for one in measurements for model in models(one)})) > 1:
        raise SetupError(
            f"more than one model answered ({', '.join(answering)}); "
            "start a new sample with `skill-evals run --fresh`"
        )
