"""Decides whether an evaluation is run tonight, and in which sample."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from msgspec.structs import replace

from skill_evals.features.watch.standing import Standing
from skill_evals.planning.fingerprints import inputs_version
from skill_evals.planning.plan import Plan, Sample, load_plan
from skill_evals.planning.samples import sample_after_model_change
from skill_evals.records import digest
from skill_evals.runner.bench import Bench
from skill_evals.verdicts.evaluation import models
from skill_evals.verdicts.measurement import Measurement

# Harnesses update themselves almost daily, and each update would pay for everything again.
HARNESS_PAUSE = timedelta(days=7)


class Due(NamedTuple):
    cause: Literal["model", "age", "harness", "missing", "waiting", "nothing"]
    plan: Plan
    reason: str = ""


def whats_due(
    bench: Bench, plan: Plan, model: str | None, last: Measurement | None, standing: Standing | None
) -> Due:
    """`model` is the one that answered the probe, and `last` the latest whole result."""
    trials = [(s.trial, s.planned.spec) for s in bench.all_stored(plan) if s.trial]
    answered = {trial.model for trial, spec in trials if trial.model and not spec.sets_model}
    if model and (others := (answered or set(models(last) if last else ())) - {model}):
        sample = sample_after_model_change(plan, min(others), model)
        # Where no trial is stored, as under a new harness, there is nothing to keep apart.
        return Due("model", replace(plan, sample=sample) if answered else plan, sample.reason)

    now, days = datetime.now(UTC), bench.project.settings.watch.max_age_days
    if any(now - datetime.fromisoformat(t.started) > timedelta(days) for t, _ in trials):
        reason = f"its trials were over {days:g} days old"
        sample = Sample(digest(plan.sample.id, "age")[:12], reason)
        return Due("age", replace(plan, sample=sample), reason)

    reasons = [step.reason for step in bench.outlook(plan).steps if step.action != "reuse"]
    if not reasons:
        return Due("nothing", plan)
    if last is None or not _only_harness_moved(bench, plan, last):
        return Due("missing", plan, reasons[0])
    reason = f"the harness went from {last.harness_version} to {plan.harness_version}"
    rerun = standing.rerun_for_harness if standing else None
    if rerun and now < rerun + HARNESS_PAUSE:
        return Due("waiting", plan, f"{reason}; due on {rerun + HARNESS_PAUSE:%Y-%m-%d}")
    return Due("harness", plan, reason)


def _only_harness_moved(bench: Bench, plan: Plan, last: Measurement) -> bool:
    before = load_plan(bench.store, last.plan)
    return (
        before is not None
        and before.harness_version != plan.harness_version
        and inputs_version(replace(before, runs=plan.runs)) == inputs_version(plan)
    )
