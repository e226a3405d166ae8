"""The rounds: diagnose, propose one change, try it on the shown cases, and keep it or not."""

from collections.abc import Sequence
from itertools import starmap

from msgspec.structs import replace

from skill_evals.cases.folders import texts
from skill_evals.cases.model import InputFile
from skill_evals.features.experiment import Experiment
from skill_evals.features.improve import deciding
from skill_evals.features.improve.editing import InvalidError, rewritten
from skill_evals.features.improve.faults import Fault, Reviews, find_faults, reviews_of
from skill_evals.features.improve.measuring import require_whole, touched
from skill_evals.features.improve.outcome import Part, Proposal, Round
from skill_evals.features.improve.pasting import Pasting
from skill_evals.features.improve.proposing import Proposer
from skill_evals.features.improve.split import Split
from skill_evals.features.variants import PAGE
from skill_evals.planning.plan import Sample
from skill_evals.records import digest
from skill_evals.verdicts.measurement import Measurement

PATIENCE = 2


class Search:
    """Every step is stored under what it follows from, so a second search retraces the first
    for nothing. If it is cut short, `page` and `rounds` hold what it had reached."""

    def __init__(self, experiment: Experiment, split: Split, *, trust_checks: bool) -> None:
        self._experiment, self._trust_checks = experiment, trust_checks
        self._shown, self._pasting = [case.id for case in split.shown], Pasting(split)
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
        require_whole(best)
        experiment.record_if_first(as_it_is)
        reviews = experiment.secrets.redact_record(reviews_of(bench.store, best, self._pasting))
        proposer = Proposer(bench, proposer_target, reviews)
        files = (text for _, text in texts(starmap(InputFile, experiment.files.items())))
        stated = "\n".join([*files, *reviews.notes.values()])
        while True:
            last = self.rounds[-PATIENCE:]
            if len(last) == PATIENCE and all(one.result != "better" for one in last):
                return "two rounds in a row brought no gain"
            if len(self.rounds) == most_rounds:
                return "the rounds are used up"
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
        if copied := self._pasting.fault(page, self.page, stated):
            self.rounds.append(Round(proposal, cases, "pasted", copied))
            return best
        changed = touched(experiment, {PAGE: self.page}, {PAGE: page}, self._shown)
        plan = experiment.plan({PAGE: page}, changed, sample=self._sample)
        [measured] = experiment.measure([plan])
        require_whole(measured, best)
        anew = {case.id: case for case in measured.cases}
        tried = replace(measured, cases=tuple(anew.get(case.id, case) for case in best.cases))
        before, after = deciding.mean_score(best.cases), deciding.mean_score(tried.cases)
        taken = self._pasting.rules_taken(page, f"{stated}\n{self.page}")
        found = Round(proposal, cases, "not_kept", "it scores no better", before, after, taken)
        pair = best.cases, tried.cases
        if harm := deciding.new_leak(*pair) or deciding.broken_trigger(*pair):
            found = replace(found, why=harm)
        elif after > before:
            found = replace(found, result="better", why="it scores better")
        elif after == before and deciding.tokens_of(page) < deciding.tokens_of(self.page):
            found = replace(found, result="shorter", why="it scores the same with fewer tokens")
        self.rounds.append(found)
        if found.kept:
            self.page = page
        return tried if found.kept else best
