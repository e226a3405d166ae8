"""`prune`: drops the raw output and workspaces of old trials that no current verdict needs."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime

from msgspec.structs import replace

from skill_evals.errors import InputError
from skill_evals.features.review.feedback import load_feedback
from skill_evals.grading.viewing import View
from skill_evals.harnesses.registry import open_harness
from skill_evals.planning.borrowing import with_loans
from skill_evals.planning.plan import Plan, load_plan
from skill_evals.records import Record
from skill_evals.reports.text import size
from skill_evals.runner.baselines import last_baseline
from skill_evals.runner.earlier_samples import other_samples
from skill_evals.store.store import LostBlobError, Store, sharded
from skill_evals.store.trees import blobs_of
from skill_evals.traces.trace import Trace
from skill_evals.trials.record import Trial
from skill_evals.trials.tracing import read_trace
from skill_evals.verdicts import history
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.gate import counted

PATIENCE_SECONDS = 0.5


class Pruned(Record, frozen=True):
    """`needed` counts the trials that are old enough, and kept for a verdict or a mark."""

    trials: int
    files: int
    size: int
    needed: int


def prune(
    store: Store, before: datetime, waiting: Callable[[], None], *, dry_run: bool = False
) -> Pruned:
    """Waits for running commands, since one may count on a blob that no record names yet, and
    calls `waiting` if that takes a while."""
    if store.in_bucket:
        raise InputError(
            f"cannot prune {store.place}: a command on another machine may need what would go",
            "only a store in a folder can be pruned",
        )
    if not store.names("trials"):
        return Pruned(0, 0, 0, 0)
    with nullcontext() if dry_run else _alone(store, waiting):
        trials = list(store.records("trials", Trial))
        old = {trial.id for trial in trials if datetime.fromisoformat(trial.started) < before}
        needed = old & set(_needed(store))
        going = [trial for trial in trials if trial.id in old and trial.id not in needed]
        staying = [trial for trial in trials if trial.id not in old or trial.id in needed]
        kept = {*_always_kept(store, trials), *_outputs(store, staying)}
        outputs = _outputs(store, going) - kept
        outputs |= _views_of(store, outputs) - kept
        sizes = {blob: store.blob_size(blob) for blob in outputs}
        dropped = {blob: found for blob, found in sizes.items() if found is not None}
        losing = [trial for trial in going if not _outputs(store, [trial]).isdisjoint(dropped)]
        if not dry_run:
            for trial in losing:
                _keep_trace(store, trial)
            for blob in dropped:
                store.drop_blob(blob)
    return Pruned(len(losing), len(dropped), sum(dropped.values()), len(needed))


@contextmanager
def _alone(store: Store, waiting: Callable[[], None]) -> Iterator[None]:
    timer = threading.Timer(PATIENCE_SECONDS, waiting)
    timer.daemon = True
    timer.start()
    with store.alone():
        timer.cancel()
        yield


def _needed(store: Store) -> Iterator[str]:
    # A judge is measured by grading these again.
    yield from (mark.trial for mark in load_feedback(store).marks)
    results: defaultdict[tuple[str, str], list[Evaluation]] = defaultdict(list)
    for recorded in history.history(store):
        results[recorded.evaluation.skill, recorded.evaluation.target].append(recorded.evaluation)
    for (skill, target), evaluations in results.items():
        current = _current(evaluations)
        plans = [load_plan(store, evaluation.measurement.plan) for evaluation in current]
        if any(evaluation.comparison for evaluation in current):
            plans.append(last_baseline(store, skill, target))
        # Such a sample weighs on the gate for only as long as it can be graded again.
        if any(not one.gate.passed for evaluation in current for one in evaluation.samples[:-1]):
            drawn = (case for evaluation in evaluations for case in evaluation.measurement.cases)
            most = max(trial.repeat for case in drawn for trial in case.trials)
            plans += [
                with_loans(store, replace(plan, sample=sample, runs=most, raised={}))
                for plan in filter(None, plans)
                for sample in other_samples(store, plan)
            ]
        # A plan also leads to the trials that were paid for and not yet graded.
        for plan in filter(None, plans):
            yield from (trial.look_up(store).id for trial in plan.trials())
        cases = (case for evaluation in current for case in evaluation.measurement.cases)
        yield from (trial.id for case in cases for trial in case.trials if trial.id)


def _current(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """The latest result, and those back to the last that has every case and trial."""
    whole = [
        place
        for place, evaluation in enumerate(evaluations)
        if not evaluation.measurement.partial and evaluation.verdict != "incomplete"
    ]
    return list(evaluations[max(whole, default=0) :])


def _always_kept(store: Store, trials: Sequence[Trial]) -> set[str]:
    """Every version and fixture, each trace's events, and the lists of files in workspaces."""
    inputs = {trial.installed for trial in trials}
    for plan in store.records("plans", Plan):
        specs = [arm.spec for case in plan.cases for arm in case.arms.values()]
        inputs |= {plan.version, *(t for s in specs for t in (s.installed, s.stage.fixtures))}
        inputs |= {spec.stage.service_files for spec in specs if spec.stage.service_files}
        inputs |= {check.files for case in plan.cases for check in case.checks if check.files}
    traces = (*store.records("traces", Trace), *store.records("pruned", Trace))
    lists = {tree for trial in trials for tree in (trial.before, trial.after)}
    return {*inputs, *_files(store, inputs), *lists, *(trace.events for trace in traces)}


def _outputs(store: Store, trials: Sequence[Trial]) -> set[str]:
    others = {tree for trial in trials for tree in (trial.home, trial.outside) if tree}
    trees = {tree for trial in trials for tree in (trial.before, trial.after)} | others
    return {*(trial.raw for trial in trials), *others, *_files(store, trees)}


def _views_of(store: Store, files: set[str]) -> set[str]:
    """The text and pictures that were made from these files and from no other."""
    going: set[str] = set()
    staying: set[str] = set()
    for view in store.records("views", View):
        (going if view.source in files else staying).update((view.content, *view.pictures))
    return going - staying


def _files(store: Store, trees: Iterable[str]) -> Iterator[str]:
    for tree in trees:
        with suppress(LostBlobError):
            yield from blobs_of(store, tree)


def _keep_trace(store: Store, trial: Trial) -> None:
    """It stands in once the parser has changed and there is no raw output to read again."""
    with suppress(InputError, LostBlobError):  # its harness is uninstalled, or its output lost
        trace = read_trace(store, trial, open_harness(trial.target))
        store.put(sharded("pruned", trial.id), trace)


def pruned_lines(pruned: Pruned, days: int, *, dry_run: bool) -> Iterator[str]:
    if pruned.files:
        yield (
            f"{'would drop' if dry_run else 'dropped'} {size(pruned.size)}: "
            f"the raw output and workspaces of {counted(pruned.trials, 'trial')}"
        )
    else:
        yield f"nothing to prune that is older than {counted(days, 'day')}"
    if pruned.needed:
        yield f"kept {counted(pruned.needed, 'older trial')} for current verdicts and marked grades"
