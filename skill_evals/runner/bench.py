"""What one command works with: its project, store, harnesses, sandboxes, pool and caps."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from statistics import fmean
from types import TracebackType
from typing import Self

from msgspec.structs import replace

from skill_evals.errors import SetupError
from skill_evals.grading.base import Evidence, JudgedCheck, no_box
from skill_evals.grading.judge import Judge, StoredJudge, judge_identity
from skill_evals.grading.registry import build_check
from skill_evals.grading.viewing import Viewer
from skill_evals.harnesses.base import Box, Harness, Identity
from skill_evals.harnesses.registry import default_harness, open_harness, small_model, split_targets
from skill_evals.planning.forms import Forms
from skill_evals.planning.line_endings import Checkouts
from skill_evals.planning.outlook import Outlook, foresee, nothing_to_do
from skill_evals.planning.pairs import StoredPair
from skill_evals.planning.plan import Plan, PlannedCheck, PlannedTrial, load_plan
from skill_evals.planning.rates import JudgeCosts, Rates
from skill_evals.planning.stored import Completed, Stored, judge_model_name
from skill_evals.records import Arm, digest
from skill_evals.sandbox.docker import pinned
from skill_evals.sandbox.environments import Environments
from skill_evals.sandbox.machine import Machine
from skill_evals.sandbox.sandbox import Sandbox, choose_sandbox
from skill_evals.settings import DockerRules, Project, Settings
from skill_evals.store.store import LostBlobError, Store
from skill_evals.trials.pool import Pool
from skill_evals.trials.record import Stage
from skill_evals.trials.secrets import Secrets, declared_values, decoy_values, proxy_passwords
from skill_evals.trials.services.serving import ServedBox, serving
from skill_evals.trials.spending import Ledger, Spending
from skill_evals.trials.tally import Tally
from skill_evals.trials.tracing import parse_trace
from skill_evals.trials.user import Player, SimulatedUser
from skill_evals.verdicts import history


class Bench:
    """Leaving its `with` block ends every agent that is still running."""

    def __init__(self, project: Project, ledger_name: str | None = None) -> None:
        settings = project.settings
        self.project = project
        self.store = Store(project.state)
        self.targets = Targets(settings)
        self.batch = os.urandom(6).hex()
        self.machine = Machine()
        # Why a case, by its key and draw, has left its stored trials behind.
        self.redrawn: dict[tuple[str, str], str] = {}
        # The evaluations, by `judge_model_name`, whose judge has turned out to be another model.
        self.judge_moved: set[str] = set()
        # For an evaluation that is kept on another version of its harness: saves and gives its
        # plan and baseline for the installed one.
        self.successors: dict[tuple[str, str], Callable[[], tuple[Plan, Plan | None]]] = {}
        self.forms = cache(partial(Forms, self.store, checkouts=Checkouts()))
        self.judge_costs = JudgeCosts(self.store)
        self.tally = Tally()
        self.pool = Pool(settings.jobs)
        self.ledger = Ledger(self.store, settings.max_cost, settings.max_trials, ledger_name)
        self.spending = Spending(self.pool, self.ledger, self.tally, settings.retries)
        self.environments = Environments(
            project, self.store, self.machine, self.pool.box, self._in_project
        )
        self._sandboxes: dict[str, Sandbox] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        at: TracebackType | None,
    ) -> None:
        self.pool.close()
        self.judge_costs.save()
        self.store.leave()

    def stored(self, planned: PlannedTrial) -> Stored:
        harness = self.targets.harness(planned.plan.target)
        return Stored(self.store, planned, harness, self.project.settings.prices)

    def all_stored(self, plan: Plan, arm: Arm | None = None) -> Iterator[Stored]:
        return map(self.stored, plan.trials(arm))

    def completed(self, plan: Plan) -> Completed:
        harness = self.targets.harness(plan.target)
        return Completed(self.store, plan, harness, self.project.settings.prices)

    def outlook(self, plan: Plan) -> Outlook:
        if self.completed(plan).holds():
            return nothing_to_do(plan)
        return self.foresee(plan, self.all_stored(plan))

    def foresee(
        self, plan: Plan, found: Iterable[Stored], with_baseline: Sequence[StoredPair] = ()
    ) -> Outlook:
        last = history.latest(self.store, plan.skill, plan.target)
        measured = last.evaluation.measurement if last else None
        seen: defaultdict[str, list[float]] = defaultdict(list)
        for case in measured.cases if measured else ():
            seen[str(case.kind)] += [t.cost for t in case.trials if t.cost is not None]
        costs = {kind: fmean(known) for kind, known in seen.items() if known}
        self.spending.expect(self.targets.harness(plan.target), costs)
        prices = self.project.settings.prices
        rates = Rates(self.store, plan, measured, self.targets.harness, prices)
        previous = load_plan(self.store, measured.plan) if measured else None
        return foresee(plan, found, previous, rates, self.redrawn, self._answered, with_baseline)

    def _answered(self, stored: Stored) -> int:
        """Of its judged checks that have no grade, those whose question has a stored answer, as
        after an upgrade. It renders no document, and needs no login."""
        planned, plan, trial = stored.planned, stored.planned.plan, stored.trial
        checks = [check for check in stored.ungraded if check.judged]
        if not (checks and trial and plan.judge and plan.judge_identity and stored.judge_model):
            return 0
        store, installed = self.store, trial.installed
        evidence = Evidence(
            store,
            planned.skill,
            stored.trace or parse_trace(store, trial, stored.harness),
            stored.cost,
            trial.before,
            trial.after,
            no_box,
            installed=installed,
            members=tuple(plan.members),
            given_viewer=Viewer(store, renderers=plan.renderers or ()),
        )
        harness, sandbox = self.targets.harness(plan.judge), self.sandbox(plan)
        judge = StoredJudge(harness, plan.judge_identity, store, self.spending, sandbox, {})

        def is_answered(check: PlannedCheck) -> bool:
            built, prompts = build_check(check.check), planned.case.plain_prompts
            assert isinstance(built, JudgedCheck)
            blind, latest = not check.depends_on_arm, judge_model_name(plan)
            found = judge.grade(built, evidence, prompts, installed, blind=blind, latest=latest)
            return found.passed is not None or found.refused

        with suppress(LostBlobError):
            return sum(map(is_answered, checks))
        return 0

    def payers(self, outlooks: Iterable[Outlook], *, strict: bool = True) -> dict[str, str]:
        """The login that pays for each target with work to do. If `strict`, each must have one."""
        payers: dict[str, str] = {}
        for target in dict.fromkeys(target for one in outlooks for target in one.working):
            try:
                payers[target] = self.targets.harness(target).login().description
            except SetupError as error:
                if strict:
                    raise
                payers[target] = f"nobody yet: {error.message}"
        return payers

    def judge(self, target: str | None = None) -> Judge:
        """Also the way to ask a model anything else: under the caps, and once for each question."""
        target = target or str(self.targets.judge.target)
        self.targets.prepare(target)
        harness = self.targets.harness(target)
        identity = judge_identity(harness, self.targets.identity(target))
        sandbox = self._in_project(self.targets.sandbox(target))
        return Judge(
            harness, identity, self.store, self.spending, sandbox, self.project.settings.prices
        )

    def user(self, planned: PlannedTrial, secrets: Secrets) -> SimulatedUser | None:
        """For one attempt at a trial. It is given nothing that differs between the arms."""
        plan, targets = planned.plan, self.targets
        if (user := planned.spec.stage.user) is None:
            return None
        sandbox = self._in_project(targets.sandbox(user.model))
        harness, agent = targets.harness(user.model), targets.harness(plan.target)
        player = Player(harness, agent, self.pool, sandbox, self.project.settings.prices)
        skills = (plan.skill, *plan.members, *plan.siblings)
        return SimulatedUser(player, user, planned.case.plain_prompts, skills, secrets)

    def secrets(self, stage: Stage, kept: dict[str, str] | None = None) -> Secrets:
        given = decoy_values(stage.decoys) | declared_values(stage.secrets)
        return Secrets(given, proxy_passwords() | (kept or {}))

    def box(
        self, plan: Plan, stage: Stage, secrets: Secrets, *, network: bool
    ) -> AbstractContextManager[Box]:
        env = secrets.reveal_record(stage).env | secrets.given
        sandbox = self.environments.added(self.sandbox(plan), stage.environment)
        return self.pool.box(sandbox, env, network=network)

    @contextmanager
    def served_box(
        self,
        plan: Plan,
        stage: Stage,
        secrets: Secrets,
        *,
        network: bool,
        ports: dict[str, int] | None = None,
    ) -> Iterator[ServedBox]:
        """With the stage's services running. Raises ProviderError if one does not start."""
        another = partial(self.box, plan, stage, secrets, network=False)
        with (
            self.box(plan, stage, secrets, network=network) as box,
            serving(box, stage, self.store, secrets, another, ports) as served,
        ):
            yield served

    def sandbox(self, plan: Plan) -> Sandbox:
        key = digest(plan.sandbox, plan.docker, plan.private)
        if key not in self._sandboxes:
            plain = Sandbox(plan.sandbox, docker=plan.docker, in_home=self.project.mounts_in_home)
            self._sandboxes[key] = self._in_project(plain, *self.private(plan))
        return self._sandboxes[key]

    def private(self, plan: Plan) -> list[Path]:
        """The skill's source, its answer key and our state."""
        return [*self._state(), *((self.project.root / p).resolve() for p in plan.private)]

    def _state(self) -> list[Path]:
        state, store = self.project.state, self.store.root
        return [state] if store.is_relative_to(state) else [state, store]

    def _in_project(self, sandbox: Sandbox, *private: Path) -> Sandbox:
        """With the project and these paths hidden, and the project's mounts shown."""
        places = (self.project.root, *self._state(), *private)
        above = {folder for place in places for folder in place.parents}
        repositories = sorted(folder for folder in above if os.path.lexists(folder / ".git"))
        return replace(
            sandbox,
            hidden=tuple(dict.fromkeys((*places, *repositories))),
            mounts=self.project.mounts,
        )


class Targets:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        if settings.judge:
            open_harness(settings.judge)  # a misspelt judge is reported whether or not it is needed
        self._prepared: set[str] = set()
        self._preparing = threading.Lock()
        self.harness = cache(open_harness)
        self.identity = cache(self._identity)

    @cached_property
    def names(self) -> list[str]:
        """The targets asked for, spelled in full; else the first harness that is logged in."""
        asked = split_targets(self._settings.targets)
        harnesses = [self.harness(name) for name in asked] or [default_harness()]
        return list(dict.fromkeys(str(harness.target) for harness in harnesses))

    @cached_property
    def judge(self) -> Harness:
        """By default on the first target's login, so that no transcript goes anywhere else."""
        if self._settings.judge:
            return self.harness(str(self.harness(self._settings.judge).target))
        return self.harness(self.own_judge(self.names[0]))

    def own_judge(self, target: str) -> str:
        return str(small_model(self.harness(target)))

    def sandbox(self, target: str) -> Sandbox:
        kind = choose_sandbox(self._settings.sandbox, self.harness(target))
        return Sandbox(kind, docker=self.docker)

    @cached_property
    def docker(self) -> DockerRules | None:
        return pinned(self._settings.docker) if self._settings.sandbox == "docker" else None

    def prepare(self, target: str) -> None:
        with self._preparing:
            if target not in self._prepared:
                self.harness(target).login()
                self.harness(target).prepare()
                self._prepared.add(target)

    def _identity(self, target: str) -> Identity:
        return self.harness(target).identity()
