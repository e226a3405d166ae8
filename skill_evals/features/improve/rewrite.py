"""A whole rewrite: its plan, the search on the shown cases, and the test on the held-out ones."""

from collections.abc import Sequence

from skill_evals.errors import InputError, SetupError
from skill_evals.features.experiment import Experiment, Forecast
from skill_evals.features.improve import deciding
from skill_evals.features.improve.editing import parsed
from skill_evals.features.improve.measuring import require_whole, touched
from skill_evals.features.improve.outcome import CaseScores, Confirmation, Improvement
from skill_evals.features.improve.proposing import MOST_FAULTS
from skill_evals.features.improve.searching import Search
from skill_evals.features.improve.split import alike_groups, remember_split, role, split_cases
from skill_evals.features.outcomes import save_outcome
from skill_evals.features.review.asking import judge_for
from skill_evals.features.variants import PAGE
from skill_evals.planning.plan import PlannedCase, Sample
from skill_evals.records import Record
from skill_evals.trials.ledger import ESTIMATES
from skill_evals.verdicts import refusals
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.scores import is_refused

# Different prompts. A gain on one says little of the next.
FEWEST_HELD_OUT = 2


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
            if not case.known_issue and not (case.kind == "trigger" and case.explicit)
        ]
        self._split = split_cases(bench.store, plan.skill, self._page, cases)
        if not self._split.shown:
            raise InputError(
                f"{plan.skill} has no case that a proposer could be shown",
                "add a task or a trigger; those held out before or with a known issue are not",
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
        search, stopped = Search(experiment, split, trust_checks=options.trust_checks), ""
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
            tokens_before=deciding.tokens_of(self._page),
            tokens_after=deciding.tokens_of(search.page),
            confirmation=confirmation,
        )
        save_outcome(store, plan.skill, plan.target, improvement)
        return improvement

    def _confirm(self, page: str) -> Confirmation:
        """The one look at the held-out cases, taken when nothing is left to choose."""
        experiment, changes = self._experiment, {PAGE: page}
        if page == self._page:
            return Confirmation("unchanged", "no change was kept")
        ids = touched(experiment, {}, changes, _ids(self._split.held_out))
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
        require_whole(old, new)
        shorter = deciding.tokens_of(page) < deciding.tokens_of(self._page)
        leak = deciding.new_leak(old.cases, new.cases)
        found = []
        for favoured in (True, False):  # refusals count for the change, and then against it
            after = refusals.counted(new, for_skill=favoured)
            before = refusals.counted(old, for_skill=not favoured)
            scores = [
                CaseScores(case.id, role(case), *map(deciding.case_scores, pair))
                for case, *pair in zip(held, before.cases, after.cases, strict=True)
            ]
            found.append(deciding.conclude(scores, shorter=shorter, leak=leak))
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
