"""One night of the watch, from the probes to its record."""

from collections.abc import Callable
from datetime import UTC, datetime

from msgspec.structs import replace

from skill_evals.errors import InputError, UserError
from skill_evals.features.watch.due import whats_due
from skill_evals.features.watch.fleet import Fleet
from skill_evals.features.watch.probe import Probe, probe
from skill_evals.features.watch.regrading import graded_like
from skill_evals.features.watch.regression import Finding, loss_ruled_out
from skill_evals.features.watch.review import advanced, review
from skill_evals.features.watch.standing import (
    UNCHANGED,
    Standing,
    last_whole,
    load_standing,
    save_standing,
)
from skill_evals.planning.plan import Plan, save_plan
from skill_evals.planning.samples import open_sample
from skill_evals.records import Record
from skill_evals.runner import rounds
from skill_evals.runner.outcome import Run, run_of
from skill_evals.runner.stages import Stages
from skill_evals.settings import DEFAULT_RUNS
from skill_evals.verdicts import refusals
from skill_evals.verdicts.comparison import compare_with_record
from skill_evals.verdicts.evaluation import gaps
from skill_evals.verdicts.gate import EXIT_STATUS
from skill_evals.verdicts.measurement import Measurement

# With fewer accepted repeats, no fall can be told from chance however often it is confirmed.
FEWEST_RUNS = 3
INCOMPLETE = Finding("incomplete")


class Entry(Record, frozen=True):
    """One evaluation's night. A regression stays its finding even while it is not `measured`."""

    skill: str
    target: str
    finding: Finding
    # Why trials were run.
    reason: str = ""
    note: str = ""
    measured: bool = True
    # Where no regression was found: a loss on the tasks of up to this could have been missed.
    loss_ruled_out: float | None = None


class Night(Record, frozen=True):
    at: datetime
    probes: tuple[Probe, ...]
    entries: tuple[Entry, ...]
    # By skill, why it could not be run.
    problems: dict[str, str]
    spent: Run
    webhook_error: str = ""

    @property
    def exit_status(self) -> int:
        if any(entry.finding.status == "regressed" for entry in self.entries):
            return EXIT_STATUS["failed"]
        if self.problems:
            return InputError.exit_status
        return 0 if all(entry.measured for entry in self.entries) else EXIT_STATUS["unmeasured"]


def keep_watch(stages: Stages, record: Callable[[Plan], None]) -> Night:
    """`record` is given each plan that was run, to reach and keep its verdict."""
    bench = stages.bench
    fleet = Fleet(bench)
    members = [member for member in fleet.members if member.watched]
    if not members and not fleet.problems:
        raise InputError(f"no skill with eval cases under {bench.project.root}")
    targets = dict.fromkeys(member.target for member in members)
    probes = {target: probe(stages, target) for target in targets}
    entries, problems = [], dict(fleet.problems)
    # One at a time, so that a cap leaves whole results behind and the next night carries on.
    for member in members:
        try:
            plan = fleet.draft(member).save(bench.store)
            entries.append(_visit(stages, plan, probes[member.target], len(members), record))
        except InputError as error:
            problems[member.skill] = str(error)
        except UserError as error:
            standing = load_standing(bench.store, member.skill, member.target)
            entries.append(_unmeasured(member.skill, member.target, standing, "", str(error)))
    spent = run_of(bench.tally, [])
    return Night(datetime.now(UTC), tuple(probes.values()), tuple(entries), problems, spent)


def _visit(
    stages: Stages, asked: Plan, found: Probe, fleet: int, record: Callable[[Plan], None]
) -> Entry:
    store, skill, target = stages.bench.store, asked.skill, asked.target
    last, standing = last_whole(store, skill, target), load_standing(store, skill, target)
    if standing is None and last:
        # Before anything runs: a night cut short must not take its own result for the old one.
        save_standing(store, standing := Standing(last))
    if found.error:
        return _unmeasured(skill, target, standing, "", "its probe failed")
    watched = DEFAULT_RUNS if asked.max_runs else max(asked.runs, FEWEST_RUNS)
    plan = replace(asked, runs=watched, max_runs=None)
    due = whats_due(stages.bench, plan, found.model, last, standing)
    if due.cause == "waiting":
        return Entry(skill, target, standing.finding if standing else UNCHANGED, note=due.reason)

    plan, new = _measure(stages, due.plan)
    begun = any(trial.status == "done" for case in new.cases for trial in case.trials)
    shown = replace(asked, sample=plan.sample)
    if begun and (due.cause != "nothing" or last is None or last.plan != shown.id):
        open_sample(store, skill, target, plan.sample)
        if shown.max_runs and not any(gaps(new)):
            [shown] = rounds.start(stages, [shown])
        else:
            shown = rounds.due_round(stages.bench, shown)
        save_plan(store, shown)
        record(shown)
    if missing := "; ".join(gaps(new)):
        return _unmeasured(skill, target, standing, due.reason, missing)
    if standing is None:
        save_standing(store, Standing(new))
        return Entry(skill, target, UNCHANGED, due.reason, "its first result, taken as accepted")

    if due.cause == "harness":
        standing = replace(standing, rerun_for_harness=datetime.now(UTC))
    accepted = graded_like(stages.bench, standing.accepted, plan)
    if accepted is None:
        note = "today's judge has not graded all of the accepted result"
        return _unmeasured(skill, target, standing, due.reason, note)
    standing = replace(standing, accepted=accepted)
    finding = review(stages, plan, new, standing, fleet)
    save_standing(store, advanced(standing, new, finding))
    if finding.status == "suspected":
        note = "the trials that would confirm a change are not all done"
        return Entry(skill, target, finding, due.reason, note, measured=False)
    if finding == INCOMPLETE:
        note = refusals.why_undecided(new, standing.accepted)
        return Entry(skill, target, finding, due.reason, note, measured=False)
    if finding != UNCHANGED:
        return Entry(skill, target, finding, due.reason, _newly_missing(accepted, new))
    note, loss = _too_few_repeats(standing.accepted, new), loss_ruled_out(standing.accepted, new)
    return Entry(skill, target, finding, due.reason, note, loss_ruled_out=loss)


def _measure(stages: Stages, plan: Plan) -> tuple[Plan, Measurement]:
    save_plan(stages.bench.store, plan)
    [measured] = stages.complete([plan])
    if renewed := stages.successor(plan):
        return renewed, stages.complete([renewed])[0]
    return plan, measured


def _unmeasured(
    skill: str, target: str, standing: Standing | None, reason: str, note: str
) -> Entry:
    is_open = standing is not None and standing.finding.status == "regressed"
    finding = standing.finding if standing and is_open else INCOMPLETE
    return Entry(skill, target, finding, reason, note, measured=False)


def _newly_missing(accepted: Measurement, new: Measurement) -> str:
    before, now = (
        {need for case in one.cases for trial in case.arm("with_skill") for need in trial.missing}
        for one in (accepted, new)
    )
    names = ", ".join(f"the {need}" for need in sorted(now - before))
    return names and f"the sandbox lacks {names}, which the accepted result did not miss"


def _too_few_repeats(accepted: Measurement, new: Measurement) -> str:
    if accepted.runs >= FEWEST_RUNS:
        return ""
    cases = compare_with_record(new, accepted).cases
    fallen = ", ".join(change.case for change in cases if (change.before, change.after) == (1, 0))
    return fallen and f"{fallen} fell to 0%, but the accepted result has too few repeats to be sure"
