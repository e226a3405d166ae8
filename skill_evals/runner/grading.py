"""Reads a stored trial's trace, and gives it the grades that it lacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial

from skill_evals.errors import SetupError
from skill_evals.grading.base import CheckType, Evidence, Finding, JudgedCheck
from skill_evals.grading.judge import Judge
from skill_evals.grading.registry import build_check
from skill_evals.grading.viewing import ViewingError
from skill_evals.harnesses.base import Box, ProviderError
from skill_evals.planning.plan import PlannedCheck, PlannedTrial
from skill_evals.planning.stored import Stored, judge_model_name
from skill_evals.runner.bench import Bench
from skill_evals.runner.conditions import note_conditions
from skill_evals.runner.viewers import grading_viewer
from skill_evals.traces.trace import Trace
from skill_evals.trials import watch, workspace
from skill_evals.trials.record import Trial, is_whole, load_trial
from skill_evals.trials.restoring import LeftOutError, RestoredBox, copy_out, why_failure_is_unsure
from skill_evals.trials.spending import HaltedError
from skill_evals.trials.tracing import read_trace


def trace_trial(bench: Bench, planned: PlannedTrial) -> None:
    stored = bench.stored(planned)
    if stored.trial and not stored.finished and not stored.lost:
        if stored.trace is None:
            note_conditions(bench, planned, stored.trial)
        read_trace(bench.store, stored.trial, stored.harness)


def grade_trial(bench: Bench, planned: PlannedTrial, *, judged: bool) -> None:
    stored = bench.stored(planned)
    # One judge takes the questions in turn, so that each finds the record in the provider's cache.
    judge = cache(partial(bench.judge, planned.plan.judge))
    for check in stored.ungraded if stored.trace else ():
        if check.judged == judged:
            with suppress(HaltedError):
                try:
                    finding = _grade(bench, stored, check, judge)
                except ViewingError as error:
                    bench.pool.check()
                    finding = Finding(None, error.message, fault="environment")
                if not judged:
                    bench.pool.check()  # a command that we cut short has not failed
                if check.environment and finding.passed is not None and not finding.timed_out:
                    stored.note_finished(check)
                if check.environment and finding.passed:
                    stored.note_passed(check)
                bench.store.put(stored.grade_name(check), finding)


def evidence_of(bench: Bench, stored: Stored) -> Evidence:
    """Of a traced trial, for a judge."""
    assert stored.trial and stored.trace
    return _evidence(bench, stored, stored.trial, stored.trace, "", network=False)


def finding_of(bench: Bench, stored: Stored, check: PlannedCheck) -> Finding:
    """Of a check that needs no judge. It is not stored."""
    try:
        return _grade(bench, stored, check, bench.judge)
    except ViewingError as error:
        return Finding(None, error.message, fault="environment")


def _evidence(
    bench: Bench, stored: Stored, trial: Trial, trace: Trace, files: str, *, network: bool
) -> Evidence:
    planned = stored.planned
    stage = planned.spec.stage

    @contextmanager
    def restore() -> Iterator[Box]:
        secrets = bench.secrets(stage)
        with bench.served_box(
            planned.plan, stage, secrets, network=network, ports=trial.ports
        ) as box:
            restored = RestoredBox(box, bench.store, trial.after, secrets)
            if trial.home:
                copy_out(bench.store, trial.home, box.home)
            workspace.add_stand_ins(box, secrets.reveal_record(stage))
            yield restored
            box.require_alive()
            if watch.lacks_room(box.workspace):  # a command that could not write has not failed
                raise SetupError(watch.NO_ROOM)
            restored.release()

    return Evidence(
        bench.store,
        planned.skill,
        trace,
        stored.cost,
        trial.before,
        trial.after,
        restore,
        files,
        trial.installed,
        given_viewer=grading_viewer(bench, stored),
        members=tuple(planned.plan.members),
    )


def _grade(
    bench: Bench, stored: Stored, check: PlannedCheck, open_judge: Callable[[], Judge]
) -> Finding:
    planned, built = stored.planned, build_check(check.check)
    network = planned.spec.stage.network and not built.private_network
    assert stored.trial and stored.trace
    evidence = _evidence(bench, stored, stored.trial, stored.trace, check.files, network=network)
    if isinstance(built, JudgedCheck):
        expected = stored.judge_model  # before an answer can change it
        judge = open_judge()
        earlier = len(judge.paid)
        finding = judge.grade(
            built,
            evidence,
            planned.case.plain_prompts,
            stored.trial.installed,
            blind=not check.depends_on_arm,
            latest=judge_model_name(planned.plan),
            following=_following(stored, check),
        )
        bench.judge_costs.note(planned.plan, "later" if earlier else "first", judge.paid[earlier:])
        if finding.model and finding.model != expected:
            bench.judge_moved.add(judge_model_name(planned.plan))
        return finding
    finding = _examine(bench, built, evidence)
    if finding.timed_out and _is_slow_everywhere(bench, stored, check, built, network=network):
        why = f"{finding.evidence}, and now not on a trial where it did before: the machine is slow"
        finding = Finding(None, why, fault="environment")
    return bench.secrets(planned.spec.stage).redact_record(finding)


def _following(stored: Stored, check: PlannedCheck) -> list[JudgedCheck]:
    """The judged checks after this one that are shown the same record."""
    later = stored.ungraded[stored.ungraded.index(check) + 1 :]
    alike = (one for one in later if one.judged and one.depends_on_arm == check.depends_on_arm)
    return [built for one in alike if isinstance(built := build_check(one.check), JudgedCheck)]


def _is_slow_everywhere(
    bench: Bench, stored: Stored, check: PlannedCheck, built: CheckType, *, network: bool
) -> bool:
    """Whether the check now runs out of time even on a trial where it did not before."""
    other = load_trial(bench.store, stored.finisher(check) or "")
    if other is None or not is_whole(bench.store, other):
        return False
    trace = read_trace(bench.store, other, bench.targets.harness(other.target))
    evidence = _evidence(bench, stored, other, trace, check.files, network=network)
    return _examine(bench, built, evidence).timed_out


def _examine(bench: Bench, check: CheckType, evidence: Evidence) -> Finding:
    try:
        finding = check.grade(evidence)
        failed = check.runs_commands and finding.passed is False
        if failed and (why := why_failure_is_unsure(evidence.after)):
            return Finding(None, f"{why}; {finding.evidence}", fault="environment")
        return finding
    except LeftOutError as error:
        return Finding(None, str(error), fault="environment")
    except (SetupError, ProviderError, OSError) as error:
        bench.pool.check()
        return Finding(None, f"the check could not run: {error}", fault="environment")
    except Exception as error:  # one broken plug-in check must not lose the other grades
        bench.pool.check()
        return Finding(None, f"the check itself failed: {type(error).__name__}: {error}")
