"""What the store already holds for a planned trial, and for a whole plan."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from skill_evals.code_digest import definitions_of, source_digest
from skill_evals.grading.base import (
    NEEDS_NEW_TRIAL,
    UNDECLARED_MODULES,
    CheckType,
    Finding,
    JudgedCheck,
)
from skill_evals.grading.checks.prefer import Prefer
from skill_evals.grading.registry import check_types
from skill_evals.grading.workspace import INSTALLED
from skill_evals.harnesses.base import Harness
from skill_evals.patterns import lazy
from skill_evals.planning.plan import Plan, PlannedCheck, PlannedTrial
from skill_evals.records import Record, digest
from skill_evals.settings import Price
from skill_evals.store.store import Store, sharded
from skill_evals.traces.events import ToolCall
from skill_evals.traces.faults import timeout_is_the_checks
from skill_evals.traces.trace import Trace
from skill_evals.trials.prices import with_own_prices
from skill_evals.trials.recognition import why_spoiled
from skill_evals.trials.record import Lookup, Trial, is_whole
from skill_evals.trials.tracing import parsing_code, replay, stored_trace

# Up to 0.2.0 a stored file had mode 644 or 755.
_SETS_MODES = lazy(
    r"\b(chmod\s+(?!\s|(-R\s+)?([ua]?\+x|0?755|0?644)\s)|umask\s+\d|ssh-keygen\b"
    r"|(install|mkdir)\s+(-\w+\s+)*-m\b)"
)

# Where `grading_code` starts, besides the check's own type.
_GRADING = "runner.grading._grade"
_JUDGING = ("grading.judge.Judge",)
_PAIRING = ("runner.pairs.judge_pair",)
_RUNNING = ("sandbox.sandbox", "trials.restoring", "trials.services.serving.serving")
# Where it stops: these find, keep and pay for a check's inputs, which a grade's name holds already.
_PLUMBING = (
    "grading.registry.check_types",
    "harnesses.base.Harness",
    "harnesses.registry",
    "planning",
    "runner.bench",
    "settings",
    "shipped",
    "store.store",
    "trials.record",
    "trials.spending",
    "trials.tracing.read_trace",
)


@dataclass(frozen=True)
class Stored:
    """Each part is read once, when first asked for."""

    store: Store
    planned: PlannedTrial
    harness: Harness
    prices: Mapping[str, Price]

    @cached_property
    def lookup(self) -> Lookup:
        found = self.planned.look_up(self.store)
        return Lookup(found.id) if self.planned.case.lacks else found

    @property
    def trial(self) -> Trial | None:
        return self.lookup.trial

    @cached_property
    def trace(self) -> Trace | None:
        return stored_trace(self.store, self.trial, self.harness) if self.trial else None

    @property
    def saved(self) -> float:
        """What reusing it saves: the agent's cost and the simulated user's."""
        return (self.cost or 0) + ((self.trial and self.trial.user_cost) or 0)

    @property
    def cost(self) -> float | None:
        if self.trial is None:
            return None
        tokens = self.trace.tokens if self.trace else self.trial.tokens
        target, model = self.harness.target, self.trial.model
        cost = self.trace.cost if self.trace and self.trace.cost is not None else self.trial.cost
        return with_own_prices(self.prices, target, model, tokens, cost)

    @property
    def is_cut_off(self) -> bool:
        """Nobody is paid to grade a trial that used up a limit, or that the provider refused."""
        return bool((self.trial and self.trial.limit) or (self.trace and self.trace.refusal))

    @property
    def checks(self) -> list[PlannedCheck]:
        return [] if self.is_cut_off else self.planned.checks

    @cached_property
    def judge_model(self) -> str | None:
        return judge_model(self.store, self.planned.plan)

    def stored_finding(self, check: PlannedCheck) -> Finding | None:
        return self.store.get(self.grade_name(check), Finding) if self.trace else None

    def finding(self, check: PlannedCheck) -> Finding | None:
        """The stored one as it counts today. None also where another model judged it."""
        found = self.stored_finding(check)
        if found and found.model and self.judge_model not in (None, found.model):
            return None
        if found and found.timed_out and timeout_is_the_checks(self.finisher(check) is not None):
            limit = "wait" if check.check.kind == "smoke_test" else "timeout"
            why = f"{found.evidence}, on every trial of the case; raise the check's `{limit}`"
            return Finding(None, why)
        if found and (lacked := found.details.get(UNDECLARED_MODULES)):
            written = self.store.get(self._note_name(check, "written"), list[str]) or ()
            if owed := sorted({*lacked} & {*written}):
                return Finding(False, f"there is no module {owed[0]}, which a passing trial wrote")
        return found

    def finisher(self, check: PlannedCheck) -> str | None:
        """The id of a trial of this case on which the check ended in time."""
        return self.store.get(self._note_name(check), str)

    def note_finished(self, check: PlannedCheck) -> None:
        if self.finisher(check) is None:
            self.store.put(self._note_name(check), self.lookup.id)

    def note_passed(self, check: PlannedCheck) -> None:
        """A module that one trial passed by writing was the others' to write as well."""
        changes = self.trace.files_changed if self.trace else ()
        added = (each.path for each in changes if each.change == "added")
        own = (path for path in added if path.endswith(".py") and not INSTALLED.search(path))
        if names := {name for path in own for name in path.removesuffix(".py").split("/")}:
            note = self._note_name(check, "written")
            self.store.put(note, sorted(names.union(self.store.get(note, list[str]) or ())))

    @cached_property
    def ungraded(self) -> list[PlannedCheck]:
        """Those with no grade, and those that could not be decided last time and might be now."""
        findings = ((check, self.finding(check)) for check in self.checks)
        return [
            check
            for check, finding in findings
            if finding is None or (finding.passed is None and not finding.refused)
        ]

    @property
    def finished(self) -> bool:
        return self.trace is not None and not self.trace.spoiled and not self.ungraded

    @cached_property
    def lost(self) -> str:
        """Why the stored trial must run again after all, if it must."""
        if self.trial is None or self.finished:
            return ""
        if not is_whole(self.store, self.trial):
            return "its output was pruned or damaged, and a grade needs it"
        if spoiled := self._spoiled(self.trial):
            return f"the stored trial did not measure the agent: {spoiled}"
        undecided = (self.finding(check) for check in self.ungraded if not check.judged)
        if any(finding and NEEDS_NEW_TRIAL in finding.details for finding in undecided):
            return "a check could not be decided on its damaged trace"
        return ""

    def grade_name(self, check: PlannedCheck) -> str:
        """Changing our code changes this name. It never changes the key of a judge's answer,
        unless the question changes too."""
        code = grading_code(check.check.kind)
        plan, case = self.planned.plan, self.planned.case
        judged = (plan.judge_identity, plan.renderers, case.plain_prompts) if check.judged else None
        graded_by = (code, check.key, check.environment, judged)
        # A member's own evaluation has this grade too, unless it turns on the judge or the subject.
        skill = plan.skill if check.judged or check.depends_on_arm else self.planned.skill
        return sharded("grades", digest(graded_by, skill, self._graded))

    def _note_name(self, check: PlannedCheck, *topic: str) -> str:
        """Of what the trials of a case tell one another about a check."""
        asked = (self.planned.case.plain_prompts, check.key, check.environment)
        return sharded("finishers", digest(*asked, *topic))

    def _spoiled(self, trial: Trial) -> str:
        if trial.batch:
            return ""
        events = partial(replay, self.store, trial, self.harness)
        if any(check.environment for check in self.checks):
            ran = (event.command or "" for event in events() if isinstance(event, ToolCall))
            if any(map(_SETS_MODES.search, chain(self.planned.spec.stage.setup, ran))):
                return "the modes of its files were not kept, and a check may look at them"
        return self.trace.spoiled if self.trace else why_spoiled(trial, events())

    @cached_property
    def _graded(self) -> str:
        return digest(self.lookup.id, self.trial and self.trial.after, self.trace, self.cost)


def judge_model_name(plan: Plan) -> str:
    return sharded("judges", digest(plan.skill, plan.target, plan.judge_identity))


def judge_model(store: Store, plan: Plan) -> str | None:
    """The model that last answered as this evaluation's judge. Only its grades count."""
    return store.get(judge_model_name(plan), str) if plan.judge else None


def grading_code(kind: str) -> str:
    """A hash of the check's type, of the code that puts a trial to it, and of all that they use."""
    check = check_types()[kind]
    roots, without = [_GRADING], [*_PLUMBING]
    if issubclass(check, JudgedCheck):
        roots += _JUDGING + (_PAIRING if issubclass(check, Prefer) else ())
    else:
        without += _JUDGING
    if check.runs_commands:
        roots += _RUNNING
    else:
        without += _RUNNING
    return source_digest(*definitions_of(check, CheckType), *_ours(roots), without=_ours(without))


def _ours(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"skill_evals.{name}" for name in names)


class _Note(Record, frozen=True):
    trials: tuple[str, ...]
    # Of their records together, which shows one that has gone or was cut short.
    size: int


class Completed:
    def __init__(
        self, store: Store, plan: Plan, harness: Harness, prices: Mapping[str, Price]
    ) -> None:
        checks = (check for case in plan.cases for check in (*case.checks, *case.preferences))
        kinds = sorted({check.check.kind for check in checks})
        code = [parsing_code(harness), *map(grading_code, kinds), judge_model(store, plan)]
        # What counts as finished is decided here, and a release may change that too.
        code.append(hashlib.sha256(Path(__file__).read_bytes()).hexdigest())
        self._store = store
        self._name = sharded("settled", digest(replace(plan, commit=None), code, prices))

    def note(self, trials: Sequence[str]) -> None:
        note = _Note(tuple(trials), self._size(trials))
        if self._store.get(self._name, _Note) != note:
            self._store.put(self._name, note)

    def holds(self) -> bool:
        note = self._store.get(self._name, _Note)
        if note is None or note.size != self._size(note.trials):
            return False
        given_up = {name.removeprefix("lost/") for name in self._store.names("lost")}
        return given_up.isdisjoint(note.trials)

    def _size(self, trials: Sequence[str]) -> int:
        return sum(self._store.size(sharded("trials", trial)) for trial in trials)
