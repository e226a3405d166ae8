"""What one trial or judge call is likely to take, in tokens and dollars."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple

from msgspec.structs import astuple

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Answer, Harness
from skill_evals.planning.plan import Plan, PlannedCase
from skill_evals.records import Arm, Record, digest
from skill_evals.settings import Price
from skill_evals.store.store import Store, sharded
from skill_evals.traces.events import Tokens
from skill_evals.trials.prices import likely_cost, with_own_prices
from skill_evals.trials.spending import ESTIMATES
from skill_evals.verdicts import history
from skill_evals.verdicts.measurement import Measurement

# Until there are figures to go by. On a mid-priced model these come to about `ESTIMATES`.
ASSUMED_TOKENS = {
    "task": Tokens(2_000, 3_000, 150_000, 15_000),
    "trigger": Tokens(800, 200, 9_000, 10_000),
    "judge": Tokens(3_800, 200),
    "user": Tokens(11_400, 600),
}
# Follows a kind of work whose tokens are assumed. Without it, the dollars are.
IN_TOKENS = " tokens"

# A trial's later questions cost less than its first, where the record is read from a cache.
Asked = Literal["first", "later", "pair"]


class Used(Record, frozen=True):
    model: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None


class Judged(Record, frozen=True):
    """The mean of one kind of question, in the last command that paid for any."""

    judge: str
    asked: Asked
    used: Used


class Rate(NamedTuple):
    tokens: int | None
    cost: float
    guessed: str = ""


class JudgeCosts:
    """Notes what a command's judges take, for later forecasts."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._noted: list[tuple[str, Judged]] = []

    def note(self, plan: Plan, asked: Asked, paid: Sequence[Answer], questions: int = 1) -> None:
        """A question may take several answers, as when the judge asks to see more."""
        if plan.judge and paid:
            used = _mean([Used(one.model, one.tokens, one.cost) for one in paid])
            used = _mean([used], times=len(paid) / min(questions, len(paid)))
            self._noted.append((plan.skill, Judged(plan.judge, asked, used)))

    def save(self) -> None:
        """With no lock, and no error: a figure that is lost only leaves a forecast rougher."""
        found: dict[str, dict[tuple[str, Asked], list[Used]]] = {}
        for skill, one in self._noted:
            found.setdefault(skill, {}).setdefault((one.judge, one.asked), []).append(one.used)
        self._noted.clear()
        with suppress(SetupError, OSError):
            for skill, new in found.items():
                old = [j for j in _judged(self._store, skill) if (j.judge, j.asked) not in new]
                means = [Judged(*key, _mean(used)) for key, used in new.items()]
                self._store.put(_judged_name(skill), [*means, *old])


class Rates:
    """For one plan. Other targets' results and the price library are read only where this
    target's `last` result does not say."""

    def __init__(
        self,
        store: Store,
        plan: Plan,
        last: Measurement | None,
        harness: Callable[[str], Harness],
        prices: Mapping[str, Price],
    ) -> None:
        self._store, self._plan, self._harness, self._prices = store, plan, harness, prices
        self._last = last

    def trial(self, case: PlannedCase, arm: Arm) -> Rate:
        target = self._plan.target
        model = next((used.model for used in self._own.values() if used.model), None)
        for names in ((f"{case.key} {arm}", case.key), (case.kind,)):
            if used := _first(self._own, names):
                return self._measured(target, case.kind, used)
            for other in self._elsewhere:
                if (used := _first(other, names)) and used.tokens:
                    return self._priced(target, case.kind, used.tokens, model)
        return self._priced(target, case.kind, None, model)

    def question(self, asked: Asked) -> Rate:
        judge = self._plan.judge
        assert judge
        nearest = sorted(
            self._judged, key=lambda j: (j.asked != asked, j.asked != "first", j.judge != judge)
        )
        if own := next((one for one in nearest if one.judge == judge), None):
            return self._measured(judge, "judge", own.used)
        return self._priced(judge, "judge", nearest[0].used.tokens if nearest else None)

    def user(self, target: str) -> Rate:
        return self._priced(target, "user", None)

    @cached_property
    def _own(self) -> dict[str, Used]:
        return _by_case(self._last) if self._last else {}

    @cached_property
    def _judged(self) -> list[Judged]:
        return _judged(self._store, self._plan.skill)

    @cached_property
    def _elsewhere(self) -> list[dict[str, Used]]:
        """The skill's latest result on each target. The same harness comes first, since its own
        instructions are much of what a model reads; then the newest."""
        store, plan = self._store, self._plan
        latest = history.latest_names(store, plan.skill)
        own = history.names(store, plan.skill, plan.target)
        found = filter(
            None, (store.get(name, history.Recorded) for name in latest if name not in own)
        )
        harness = self._harness(plan.target).name
        ranked = sorted(found, key=lambda r: (r.evaluation.target.startswith(harness), r.at))
        return [_by_case(one.evaluation.measurement) for one in reversed(ranked)]

    def _measured(self, target: str, kind: str, mean: Used) -> Rate:
        harness = self._harness(target)
        total = mean.tokens.total if mean.tokens else None
        if harness.free:
            return Rate(total, 0.0)
        cost = with_own_prices(self._prices, harness.target, mean.model, mean.tokens, mean.cost)
        return Rate(total, ESTIMATES[kind], kind) if cost is None else Rate(total, cost)

    def _priced(
        self, target: str, kind: str, tokens: Tokens | None, model: str | None = None
    ) -> Rate:
        harness, total = self._harness(target), tokens.total if tokens else None
        if harness.free:
            return Rate(total, 0.0)
        likely = tokens or ASSUMED_TOKENS[kind]
        cost = likely_cost(self._prices, harness.target, model or harness.likely_model(), likely)
        if cost is None:
            return Rate(total, ESTIMATES[kind], kind)
        return Rate(likely.total, cost, "" if tokens else kind + IN_TOKENS)


def _by_case(measurement: Measurement) -> dict[str, Used]:
    """What its trials took on average: by case and arm, by case, and by kind."""
    found: defaultdict[str, list[Used]] = defaultdict(list)
    for case in measurement.cases:
        for trial in case.trials:
            if trial.tokens or trial.cost is not None:
                used = Used(trial.model, trial.tokens, trial.cost)
                for name in (f"{case.key} {trial.arm}", case.key, case.kind):
                    found[name].append(used)
    return {name: _mean(used) for name, used in found.items()}


def _first(found: Mapping[str, Used], names: Iterable[str]) -> Used | None:
    return next((found[name] for name in names if name in found), None)


def _mean(used: Sequence[Used], times: float = 1) -> Used:
    counts = [astuple(one.tokens) for one in used if one.tokens]
    costs = [one.cost for one in used if one.cost is not None]
    parts = [round(fmean(part) * times) for part in zip(*counts, strict=True)]
    model = next((one.model for one in used if one.model), None)
    return Used(model, Tokens(*parts) if parts else None, fmean(costs) * times if costs else None)


def _judged(store: Store, skill: str) -> list[Judged]:
    return store.get(_judged_name(skill), list[Judged]) or []


def _judged_name(skill: str) -> str:
    return sharded("judge-costs", digest(skill))
