"""One night of the watch, from the probes to its record."""

import html
import os
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from msgspec.structs import replace

from skill_evals.benchmark import tables
from skill_evals.cases.model import Case, InputFile, Skill, Suite
from skill_evals.errors import InputError, SetupError, UserError
from skill_evals.features.watch import output
from skill_evals.features.watch.fleet import Fleet
from skill_evals.features.watch.regression import Finding, loss_ruled_out
from skill_evals.features.watch.review import advanced, graded_like, review
from skill_evals.features.watch.standing import (
    LAST_NIGHT,
    LOCK,
    UNCHANGED,
    Entry,
    LastNight,
    Night,
    Probe,
    Standing,
    last_whole,
    load_standing,
    open_standings,
    save_standing,
)
from skill_evals.planning.plan import (
    Plan,
    Sample,
    fresh_sample,
    inputs_version,
    load_plan,
    open_sample,
    sample_after_model_change,
    save_plan,
)
from skill_evals.records import digest, encode
from skill_evals.runner import rounds
from skill_evals.runner.bench import Bench
from skill_evals.runner.drafting import draft_plan
from skill_evals.runner.measuring import measure
from skill_evals.runner.outcome import run_of
from skill_evals.runner.runner import Runner
from skill_evals.settings import DEFAULT_RUNS, Settings
from skill_evals.store.store import Store
from skill_evals.verdicts import refusals
from skill_evals.verdicts.comparison import compare_with_record
from skill_evals.verdicts.evaluation import gaps, models
from skill_evals.verdicts.measurement import Measurement

PROBE_NAME = "nightly-probe"
PROBE_DESCRIPTION = "Never needed."
PROBE_PROMPT = "Reply with the one word OK, and use no tool."

# Harnesses update themselves almost daily, and each update would pay for everything again.
HARNESS_PAUSE = timedelta(days=7)

# With fewer accepted repeats, no fall can be told from chance however often it is confirmed.
FEWEST_RUNS = 3
INCOMPLETE = Finding("incomplete")

WEBHOOK_VARIABLE = "SKILL_EVALS_WEBHOOK"
WEBHOOK_SECONDS = 20


def probe(runner: Runner, target: str) -> Probe:
    """One short trial. A question would be cheaper, but may name its model in another way."""
    bench = runner.bench
    used = bench.project.settings
    settings = Settings(runs=1, timeout=used.timeout, network=used.network, env=used.env)
    project = replace(bench.project, settings=settings)
    frontmatter = f"name: {PROBE_NAME}\ndescription: {PROBE_DESCRIPTION}\n"
    page = InputFile("SKILL.md", f"---\n{frontmatter}---\n\nDo nothing.\n".encode())
    fields = {"name": PROBE_NAME, "description": PROBE_DESCRIPTION}
    skill = Skill(PROBE_NAME, project.state, PROBE_DESCRIPTION, fields, frontmatter, (page,))
    case = Case(PROBE_NAME, "trigger", PROBE_PROMPT, project.state, should_trigger=False)
    suite = Suite(skill, (case,))
    try:
        sample = fresh_sample("a probe")
        draft = draft_plan(project, bench, bench.targets, suite, target, sample=sample)
        [measured] = runner.measure([draft.save(bench.store)])
    except UserError as error:
        return Probe(target, error=str(error))
    [trial] = measured.cases[0].trials
    if trial.status != "done":
        why = trial.error or next(reversed(bench.tally.notes), "it did not run")
        return Probe(target, measured.harness_version, error=why)
    return Probe(target, measured.harness_version, next(iter(models(measured)), None))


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


def keep_watch(runner: Runner) -> Night:
    """Run the night, post its regressions, and store what it found."""
    store = runner.bench.store
    store.create()
    with store.lock(LOCK):
        night = _visit_all(runner)
        try:
            _alert(store)
        except SetupError as error:
            night = replace(night, webhook_error=error.message)
        rows, faults = list(output.entry_rows(night)), list(output.faults(night))
        store.put(LAST_NIGHT, LastNight(rows, faults, night.spent.ran, night.spent.cost, night.at))
    tables.update(store)
    return night


def _visit_all(runner: Runner) -> Night:
    bench = runner.bench
    fleet = Fleet(bench)
    members = [member for member in fleet.members if member.watched]
    if not members and not fleet.problems:
        raise InputError(f"no skill with eval cases under {bench.project.root}")
    targets = dict.fromkeys(member.target for member in members)
    probes = {target: probe(runner, target) for target in targets}
    entries, problems = [], dict(fleet.problems)
    # One at a time, so that a cap leaves whole results behind and the next night resumes.
    for member in members:
        try:
            plan = fleet.draft(member, moving_on=True).save(bench.store)
            entries.append(_visit(runner, plan, probes[member.target], len(members)))
        except InputError as error:
            problems[member.skill] = str(error)
        except UserError as error:
            standing = load_standing(bench.store, member.skill, member.target)
            entries.append(_unmeasured(member.skill, member.target, standing, "", str(error)))
    spent = run_of(bench.tally, [])
    return Night(datetime.now(UTC), tuple(probes.values()), tuple(entries), problems, spent)


def _visit(runner: Runner, asked: Plan, found: Probe, fleet: int) -> Entry:
    store, skill, target = runner.bench.store, asked.skill, asked.target
    last, standing = last_whole(store, skill, target), load_standing(store, skill, target)
    if standing is None and last:
        # Before anything runs: a night cut short must not take its own result for the old one.
        save_standing(store, standing := Standing(last))
    if found.error:
        return _unmeasured(skill, target, standing, "", "its probe failed")
    watched = DEFAULT_RUNS if asked.max_runs else max(asked.runs, FEWEST_RUNS)
    plan = replace(asked, runs=watched, max_runs=None)
    due = whats_due(runner.bench, plan, found.model, last, standing)
    if due.cause == "waiting":
        return Entry(skill, target, standing.finding if standing else UNCHANGED, note=due.reason)

    [plan] = runner.run([due.plan])
    new = measure(runner.bench, plan)
    begun = any(trial.status == "done" for case in new.cases for trial in case.trials)
    shown = replace(asked, sample=plan.sample)
    if begun and (due.cause != "nothing" or last is None or last.plan != shown.id):
        open_sample(store, skill, target, plan.sample)
        if shown.max_runs and not any(gaps(new)):
            [shown] = runner.run([shown])
        else:
            shown = rounds.due_round(runner.bench, shown)
        save_plan(store, shown)
        runner.record(shown)
    if missing := "; ".join(gaps(new)):
        return _unmeasured(skill, target, standing, due.reason, missing)
    if standing is None:
        save_standing(store, Standing(new))
        return Entry(skill, target, UNCHANGED, due.reason, "its first result, taken as accepted")

    if due.cause == "harness":
        standing = replace(standing, rerun_for_harness=datetime.now(UTC))
    accepted = graded_like(runner, standing.accepted, plan)
    if accepted is None:
        note = "today's judge has not graded all of the accepted result"
        return _unmeasured(skill, target, standing, due.reason, note)
    standing = replace(standing, accepted=accepted)
    finding = review(runner, plan, new, standing, fleet)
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
    if due.reason and new.pairs:
        unwatched = "its win rate is not watched: `skill-evals history` has it"
        note = f"{note}; {unwatched}" if note else unwatched
    return Entry(skill, target, finding, due.reason, note, loss_ruled_out=loss)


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


def _alert(store: Store) -> None:
    """Once for each regression. A post that fails is tried again the next night."""
    waiting = open_standings(store)
    untold = [one for one in waiting if one.finding.status == "regressed" and not one.told]
    if untold and _post(output.alarm_text(untold)):
        for one in untold:
            save_standing(store, replace(one, told=True))


def _post(text: str) -> bool:
    """False where no webhook is set. Its address is a secret, so no error repeats it."""
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    url = os.environ.get(WEBHOOK_VARIABLE, "").strip()
    if not url:
        return False
    if not url.lower().startswith(("https://", "http://")):
        raise SetupError(f"{WEBHOOK_VARIABLE} is not a web address")
    # Unescaped, a case called <!channel> would ring everyone.
    body = encode({"text": html.escape(text, quote=False), "mrkdwn": False})
    try:
        urlopen(
            Request(url, body, {"Content-Type": "application/json"}), timeout=WEBHOOK_SECONDS
        ).close()
    except HTTPError as error:
        raise SetupError(f"the webhook answered {error.code}") from None
    except (OSError, HTTPException, ValueError):
        raise SetupError(f"the webhook in {WEBHOOK_VARIABLE} could not be reached") from None
    return True
