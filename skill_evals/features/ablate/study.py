"""The stages of an ablation (lift, search, confirmation), as a pure function of `measure`."""

import math
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import Literal

from skill_evals.features.ablate.search import (
    WHOLE,
    Ask,
    Cut,
    Evidence,
    Falls,
    Measure,
    OverBudgetError,
    Search,
    Task,
    UnmeasuredError,
    Variant,
    falls,
    leaks,
    repeats,
)
from skill_evals.records import Record
from skill_evals.verdicts.statistics import (
    Interval,
    chance_of_overall_fall,
    difference,
    variance,
    verdict_of,
)

# The family-wise error rate of calling a part needed or harmful.
FALSE_CLAIMS = 0.05
# Trials of each variant at each look at a claim. It is dropped at a p-value above HOPELESS.
LOOKS, HOPELESS = (6, 12, 24), 0.3
# Stricter than in the search, since a false alarm here wastes a whole confirmation.
CLEAR = 0.001
# Twice (1.96 + 0.84) squared, for 80% power. Scores that never vary still need this many margins.
_FOR_NOISE, _FOR_PADDING = 15.7, 3.2

Label = Literal["needed", "harmful", "safe_to_cut", "not_known"]
Hunch = Literal["needed", "harmful", "idle", "untried"]
Ending = Literal[
    "finished", "unconfirmed", "over_budget", "stopped", "never_loads", "scores_zero", "no_lift"
]

# The share of the budget that may have been used by the end of each stage.
LIFT_SHARE, THINNING_SHARE, SEARCH_SHARE = 0.3, 0.55, 0.65
# Of each arm, in the first look at the lift and in the last.
LIFT_TRIALS, MOST_LIFT_TRIALS = 6, 60
# The sizes that a confirmation may have, in the one that it wants. Less would be wasted.
SCALES = (1.0, 0.85, 0.7, 0.55, 0.4)


class Finding(Record, frozen=True):
    """`hunch` is what the search made of a part, and `where` the checks that it went by. `earns`
    is in the suite's score: from fresh trials if it is needed or harmful, and otherwise rough."""

    label: Label
    hunch: Hunch
    earns: float | None = None
    where: Falls = {}


class Findings(Record, frozen=True):
    """`cut` is empty unless it was confirmed. `change` is the shorter skill's score less the
    whole's, for the last cut that was tested."""

    ending: Ending
    parts: tuple[Finding, ...]
    cut: tuple[int, ...]
    trials: int
    margin: float
    lift: Interval | None = None
    change: Interval | None = None
    # A budget that would probably settle what this one left open.
    budget_wanted: int | None = None


def study(
    tokens: Sequence[int], tasks: Sequence[Task], measure: Measure, budget: int, margin: float
) -> Findings:
    """`tokens` has the size of each part. `margin` is the loss of score that is to be ruled out."""
    return _Study(Evidence(tasks, measure, budget), tokens, margin).findings()


class _Study:
    def __init__(self, evidence: Evidence, tokens: Sequence[int], margin: float) -> None:
        self._evidence, self._tokens, self._margin = evidence, tokens, margin
        self._search = Search(evidence, tokens, margin)
        self._lift: Interval | None = None
        self._change: Interval | None = None
        self._cut: Cut = WHOLE
        self._shown: dict[int, Finding] = {}
        self._short_of_trials = False
        self._budget_wanted = 0

    def findings(self) -> Findings:
        try:
            ending = self._obstacle() or self._investigate()
        except UnmeasuredError:
            ending = "stopped"
        except OverBudgetError:
            ending = "over_budget"
        wanted = max(self._budget_wanted, 2 * self._evidence.budget * (ending == "over_budget"))
        return Findings(
            ending=ending,
            parts=tuple(map(self._finding, range(len(self._tokens)))),
            cut=tuple(sorted(self._cut)),
            trials=self._evidence.used,
            margin=self._margin,
            lift=self._lift,
            change=self._change,
            budget_wanted=wanted if ending in ("over_budget", "unconfirmed") and wanted else None,
        )

    def _obstacle(self) -> Ending | None:
        """Of a skill that does nothing, every part would look idle."""
        evidence, tasks = self._evidence, self._evidence.scored
        arms, runs = (Variant(WHOLE), Variant(None)), repeats(LIFT_TRIALS, tasks, 2)
        most = min(2 * MOST_LIFT_TRIALS, LIFT_SHARE * evidence.budget)
        while True:
            evidence.gather(*(Ask(arm, tasks, runs) for arm in arms))
            ours, theirs = ([evidence.scores(arm, task) for task in tasks] for arm in arms)
            self._lift = difference(ours, theirs)
            if not any(trial.loaded for task in tasks for trial in evidence.seen(arms[0], task)):
                return "never_loads"
            if not any(map(any, ours)):
                return "scores_zero"
            if verdict_of(self._lift) == "helps":
                # A margin as large as the lift would let all of it go.
                self._margin = min(self._margin, self._lift.estimate / 2)
                return None
            if verdict_of(self._lift) != "inconclusive" or 2 * evidence.used > most:
                return "no_lift"
            runs *= 2

    def _investigate(self) -> Ending:
        evidence = self._evidence
        search = self._search = Search(evidence, self._tokens, self._margin)
        for stage, share in ((search.thin, THINNING_SHARE), (search.review, SEARCH_SHARE)):
            evidence.limit = round(share * evidence.budget)
            try:
                stage()
            except OverBudgetError:
                self._short_of_trials = True
        evidence.limit = evidence.budget
        self._confirm()
        self._test_claims()
        if search.cut != self._cut:
            return "unconfirmed"
        return "over_budget" if self._short_of_trials else "finished"

    def _confirm(self) -> None:
        """A second try has more repeats or fewer cuts. Failing that, only harmful parts go."""
        search = self._search
        with suppress(OverBudgetError):
            first = self._try(search.cut, SCALES)
            if first.lost:
                search.repair(first.lost)
                if search.cut != first.cut:
                    self._try(search.cut, SCALES)
            elif first.change and not first.holds:
                self._try(search.cut, (2.5, 2.0, 1.5))
        harmful = frozenset(search.harmful)
        if not self._cut and harmful != search.cut:
            with suppress(OverBudgetError):
                self._try(harmful, SCALES)

    def _try(self, cut: Cut, scales: Sequence[float]) -> "_Confirmation":
        evidence = self._evidence
        test = _Confirmation(evidence, cut, cut.intersection(self._search.harmful), self._margin)
        if not cut:
            return test
        left = evidence.budget - evidence.used
        for_claims = sum(map(_cost_of_claim, self._claims().values()))
        room = left - min(2 * for_claims, left // 3)
        if scale := next((s for s in scales if evidence.cost(*test.asks(s)) <= room), None):
            test.run(scale)
            self._change, self._cut = test.change, cut if test.holds else WHOLE
        if scale != scales[0] and not test.holds and not test.lost:
            wanted = evidence.used + evidence.cost(*test.asks(scales[0])) + for_claims
            self._budget_wanted = max(self._budget_wanted, wanted, evidence.budget * 3 // 2)
        return test

    def _claims(self) -> dict[int, Falls]:
        suspects = self._search.needed | self._search.harmful
        return {part: suspects[part] for part in self._search.largest_first if part in suspects}

    def _test_claims(self) -> None:
        """In the skill as it is proposed, where a part's stand-in may be gone."""
        evidence, cut, claims = self._evidence, self._cut, self._claims()
        for part, where in claims.items():
            kept, removed = Variant(cut - {part}, cut), Variant(cut | {part}, cut)
            label: Literal["needed", "harmful"] = (
                "harmful" if part in self._search.harmful else "needed"
            )
            better, worse = (kept, removed) if label == "needed" else (removed, kept)
            try:
                if _shows_fall(evidence, better, worse, where, len(claims)):
                    earns = evidence.lead(kept, removed, where)
                    self._shown[part] = Finding(label, label, earns, where)
            except OverBudgetError:
                self._short_of_trials = True

    def _finding(self, part: int) -> Finding:
        search = self._search
        if part in self._shown:
            return self._shown[part]
        label: Label = "safe_to_cut" if part in self._cut else "not_known"
        if part in search.harmful:
            return Finding(label, "harmful", search.earns[part], search.harmful[part])
        if part in search.needed:
            return Finding(label, "needed", search.earns[part], search.needed[part])
        if part in search.cut:
            return Finding(label, "idle", search.earns[part])
        return Finding(label, "untried")


class _Confirmation:
    """Of a cut as a whole. It must hold up against the whole skill, and also against the skill
    less its `harmful` parts, or the gain from those could pay for a loss from the others."""

    def __init__(self, evidence: Evidence, cut: Cut, harmful: Cut, margin: float) -> None:
        self._evidence, self._margin, self.cut = evidence, margin, cut
        self._shorter = Variant(cut, cut)
        tried = [t for t in evidence.scored if evidence.seen(Variant(cut), t)]
        gain = max(0.0, evidence.lead(Variant(cut), Variant(WHOLE), tried)) if harmful else 0.0
        self._wanted = {WHOLE: self._trials_for(margin + gain / 2)}
        if WHOLE < harmful < cut:
            self._wanted[harmful] = self._trials_for(margin)
        self.change: Interval | None = None
        self.lost: Falls = {}
        self.holds = False

    def asks(self, scale: float) -> list[Ask]:
        """At a `scale` of 1, enough to confirm a cut that loses nothing four times in five."""
        evidence = self._evidence
        runs = {cut: repeats(n * scale, evidence.scored, 2) for cut, n in self._wanted.items()}
        runs[self.cut] = max(runs.values())
        return [Ask(Variant(cut, self.cut), evidence.tasks, n) for cut, n in runs.items()]

    def run(self, scale: float) -> None:
        evidence = self._evidence
        *others, shorter = asks = self.asks(scale)
        evidence.gather(*asks)
        changes = [difference(self._scores(shorter), self._scores(other)) for other in others]
        self.change = changes[0]
        self.lost = leaks(evidence, Variant(WHOLE), Variant(self.cut), evidence.tasks)
        for other in others:
            self.lost = self.lost or falls(
                evidence, other.variant, self._shorter, evidence.tasks, other.runs, clear=CLEAR
            )
        if not self.lost and any(
            change.high < 0 and change.estimate < -self._margin / 2 for change in changes
        ):
            self.lost = {task: evidence.checks[task][:-1] for task in evidence.scored}
        self.holds = not self.lost and all(change.low >= -self._margin for change in changes)

    def _scores(self, ask: Ask) -> list[list[float]]:
        """Without the repeats that were added because of what the first ones showed."""
        return [self._evidence.scores(ask.variant, t)[: ask.runs] for t in self._evidence.scored]

    def _trials_for(self, room: float) -> float:
        evidence = self._evidence
        tried = (evidence.scores(Variant(c), t) for c in (WHOLE, self.cut) for t in evidence.scored)
        noise = fmean([variance(scores) for scores in tried if len(scores) > 1])
        return _FOR_NOISE * noise / room**2 + _FOR_PADDING / room


def _shows_fall(
    evidence: Evidence, before: Variant, after: Variant, where: Falls, claims: int
) -> bool:
    """Whether these checks fall significantly, Bonferroni-corrected for `claims` and looks."""
    tasks = tuple(where)
    for trials in LOOKS:
        runs = repeats(trials, tasks)
        evidence.gather(Ask(before, tasks, runs), Ask(after, tasks, runs))
        pairs = [
            (evidence.passes(before, t, checks)[:runs], evidence.passes(after, t, checks)[:runs])
            for t, checks in where.items()
        ]
        chance = chance_of_overall_fall(pairs)
        if chance <= FALSE_CLAIMS / claims / len(LOOKS):
            return True
        if chance > HOPELESS:
            break
    return False


def _cost_of_claim(where: Falls) -> int:
    """At its first look, with the other variant's trials already there."""
    return len(where) * math.ceil(LOOKS[0] / len(where))
