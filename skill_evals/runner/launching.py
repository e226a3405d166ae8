"""Gets a planned trial: from the store if it is there, else by running it, once."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import ProviderError
from skill_evals.planning.plan import (
    Plan,
    PlannedTrial,
    Sample,
    open_sample,
    sample_after_model_change,
)
from skill_evals.records import digest
from skill_evals.runner.bench import Bench
from skill_evals.runner.conditions import Conditions
from skill_evals.trials.driver import run_trial
from skill_evals.trials.prices import with_own_prices
from skill_evals.trials.record import LastError, Trial, give_up, note_error, note_leaks, save_trial
from skill_evals.trials.spending import HaltedError, Pay
from skill_evals.trials.tally import Outcome
from skill_evals.trials.tracing import read_trace


class Launcher:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self._models: dict[str, str] = {}
        # The sample that each plan, by `scope`, has had to make way for.
        self.replaced: dict[str, Sample] = {}
        # By skill and target, the keys that were asked for on a version that is not installed.
        self.outdated: dict[tuple[str, str], list[str]] = {}

    def expect_model(self, plan: Plan) -> None:
        """New trials must come from the models that answered in the stored ones."""
        for stored in self.bench.all_stored(plan):
            if stored.planned.spec.stage.user or _sample_of(plan) not in self._models:
                for role, model in _models_in(stored.planned, stored.trial).items():
                    self._models.setdefault(role, model)
        if plan.sample.model:
            self._models.setdefault(_sample_of(plan), plan.sample.model)

    def hold_to(self, plan: Plan, model: str) -> None:
        """For a plan whose trials will be compared with that model's."""
        self._models[_sample_of(plan)] = model

    def obtain(self, planned: PlannedTrial) -> None:
        bench, key = self.bench, planned.key
        with bench.store.lock(key, bench.pool.stopped):
            stored = bench.stored(planned)
            while stored.trial and (reason := stored.lost):
                give_up(bench.store, stored.trial, reason)
                note_leaks(bench.store, key, stored.trace.leaks if stored.trace else ())
                stored = bench.stored(planned)  # another may be stored behind it
            if stored.trial:
                bench.tally.finish(key, "reused", stored.saved)
            else:
                bench.tally.finish(key, self._run(planned))

    def _run(self, planned: PlannedTrial) -> Outcome:
        bench, plan = self.bench, planned.plan
        setup_scope = digest(scope(plan), planned.spec.stage)
        if why := other_version(plan, bench.targets.identity(plan.target).version):
            self.outdated.setdefault((plan.skill, plan.target), []).append(planned.key)
            if (plan.skill, plan.target) not in bench.successors:
                bench.tally.note(f"{plan.skill} on {plan.target}: {why}")
            return "skipped"
        if obstacle := self._obstacle(planned):
            note_error(bench.store, planned.key, LastError(f"missing: {obstacle}"))
            return "error"
        user = planned.spec.stage.user
        try:
            for target in (plan.target, *([user.model] if user else ())):
                bench.targets.prepare(target)
            bench.spending.attempt(
                bench.targets.harness(plan.target),
                planned.case.kind,
                partial(self._attempt, planned),
                (scope(plan), setup_scope),
                bench.targets.harness(user.model) if user else None,
            )
        except HaltedError:
            return "skipped"
        except ProviderError as error:
            if error.cause == "not_registered":
                bench.spending.halt(scope(plan), f"{plan.skill} on {plan.target}: {error}")
            elif error.cause == "setup":
                where = f"{plan.skill}, case {planned.case.id}"
                bench.spending.halt(setup_scope, f"{where}: setup failed: {error}")
            return "error"
        return "ran"

    def _obstacle(self, planned: PlannedTrial) -> str:
        """Why this machine must not run a task, if it must not."""
        case = planned.case
        if case.lacks:
            return f"the {case.lacks[0]} is declared, and the sandbox lacks it"
        if case.kind == "task" and (
            found := Conditions(self.bench, planned.plan, case).differences()
        ):
            return f"this machine is unlike the one that ran the case's other trials: {found[0]}"
        return ""

    def _attempt(self, planned: PlannedTrial, pay: Pay) -> None:
        bench, plan, spec = self.bench, planned.plan, planned.spec
        harness = bench.targets.harness(plan.target)
        if why := other_version(plan, harness.identity().version):  # it has just updated itself
            pay(0.0)
            raise SetupError(why)
        secrets = bench.secrets(spec.stage, harness.login().secrets)
        user = bench.user(planned, secrets)
        try:
            with bench.served_box(plan, spec.stage, secrets, network=spec.stage.network) as box:
                sandbox = bench.environments.added(bench.sandbox(plan), spec.stage.environment)
                trial, replied = run_trial(
                    spec,
                    harness,
                    box,
                    bench.store,
                    bench.spending.reserve,
                    secrets,
                    self._reachable(plan),
                    lambda: bench.pool.back_off(harness, "rate_limit"),
                    lambda names: note_leaks(bench.store, planned.key, names),
                    user,
                    in_docker=sandbox.kind == "docker",
                )
        except ProviderError as error:
            bench.pool.check()
            pay(0.0)
            message = secrets.redact_record(str(error))
            note_error(bench.store, planned.key, LastError(f"{error.cause}: {message}"))
            raise ProviderError(error.cause, message) from error
        except OSError as error:
            raise SetupError(f"cannot run a trial: {error}", "see `skill-evals doctor`") from error
        if trial.error:
            note_leaks(bench.store, planned.key, read_trace(bench.store, trial, harness).leaks)
            bench.pool.check()  # being interrupted is not an error of the trial's
        prices = bench.project.settings.prices
        cost = with_own_prices(prices, harness.target, trial.model, trial.tokens, trial.cost)
        pay(cost if cost is not None or replied else 0.0, user.player.costs if user else ())
        saved = bench.spending.reserve.keep(lambda: self._save(planned, trial))
        if error_seen := saved.error:
            last = LastError(f"{error_seen.cause}: {error_seen.message}", saved.id)
            note_error(bench.store, planned.key, last)
            raise ProviderError(error_seen.cause, error_seen.message)

    def _save(self, planned: PlannedTrial, trial: Trial) -> Trial:
        bench = self.bench
        trial = replace(trial, batch=bench.batch)
        if planned.case.kind == "task" and not trial.error:
            conditions = Conditions(bench, planned.plan, planned.case)
            with suppress(SetupError, OSError):  # a trial that was paid for is kept all the same
                trial = replace(trial, conditions=conditions.of_new(trial))
                conditions.draws.note(trial.conditions)
        return save_trial(bench.store, self._key_for(planned, trial), planned.spec, trial)

    def _key_for(self, planned: PlannedTrial, trial: Trial) -> str:
        """A trial from another model opens a new sample, and is its first."""
        plan = planned.plan
        for role, model in _models_in(planned, trial).items():
            if (expected := self._models.setdefault(role, model)) != model:
                break
        else:
            return planned.own_key
        sample = sample_after_model_change(plan, expected, model)
        self.replaced[scope(plan)] = sample
        open_sample(self.bench.store, plan.skill, plan.target, sample)
        message = f"{plan.skill} on {plan.target}: {sample.reason}, so both arms start a new sample"
        self.bench.spending.halt(scope(plan), message)
        key = planned.case.trial_key(planned.arm, sample, planned.repeat)
        self.bench.tally.refile(planned.key, key)
        return key

    def _reachable(self, plan: Plan) -> list[str]:
        """Paths whose appearance in a trace spoils it. Under bubblewrap they do not exist."""
        if plan.sandbox not in ("native", "none"):
            return []
        programs = [Path(folder) for folder in os.get_exec_path()]
        return [
            # A skill at a repository's root may hold a virtual environment that is on PATH.
            str(path / "SKILL.md" if any(p.is_relative_to(path) for p in programs) else path)
            for path in self.bench.private(plan)
        ]


def other_version(plan: Plan, installed: str) -> str:
    """Why this machine's harness must not run the plan's trials, if it must not."""
    if installed == plan.harness_version:
        return ""
    return (
        f"trials are planned for version {plan.harness_version} of the harness, and {installed} "
        "is installed here; run again to measure on that, or pin a version in the target"
    )


def _models_in(planned: PlannedTrial, trial: Trial | None) -> dict[str, str]:
    """The agent's and the user's, each under the name of what it must stay the same for."""
    if trial is None or trial.error:
        return {}
    sample, user = _sample_of(planned.plan), planned.spec.stage.user
    models = {sample: None if planned.spec.sets_model else trial.model}
    models |= {digest(sample, user.model): trial.user_model} if user else {}
    return {role: model for role, model in models.items() if model}


def _sample_of(plan: Plan) -> str:
    return digest(plan.skill, plan.target, plan.sample.id)


def scope(plan: Plan) -> str:
    return digest(plan.skill, plan.version, plan.target, plan.sample.id)
