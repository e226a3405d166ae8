"""The mounts, programs and modules that a case's trials were drawn with.

No key holds them, since what a trial needs is known only once it has run. Each case has draws
instead: a draw's id goes into the keys of all its arms, and its record lists what any of them
needed. Where that differs from this machine, the case moves to another draw.
"""

from collections.abc import Callable, Collection, Mapping

from skill_evals.planning.plan import PlannedCase
from skill_evals.records import Record, digest
from skill_evals.sandbox.machine import ABSENT, LOOKUP_VARIABLES
from skill_evals.store.store import Store, sharded

MOUNTS = "mounts"
# A fingerprint for `MOUNTS`, and for each `Need` by its text.
Fingerprints = Mapping[str, str]


class Draw(Record, frozen=True):
    """`seen` has more than one fingerprint for whatever changed while its trials ran."""

    id: str
    seen: dict[str, tuple[str, ...]]

    @property
    def mixed(self) -> list[str]:
        return [name for name, found in self.seen.items() if len(found) > 1]

    def differences(self, now: Fingerprints) -> list[str]:
        """In words."""
        return [
            _change(name, then, now[name])
            for name, then in self.seen.items()
            if then != (now[name],)
        ]

    def with_also(self, conditions: Fingerprints) -> "Draw":
        more = {
            name: tuple(sorted({*self.seen.get(name, ()), found}))
            for name, found in conditions.items()
        }
        return Draw(self.id, self.seen | more)


class Draws:
    """Those of one task, whichever skill or version of it they were for."""

    def __init__(self, store: Store, case: PlannedCase) -> None:
        arm = next(iter(case.arms.values()))
        lookup = [arm.spec.stage.env.get(name) for name in LOOKUP_VARIABLES]
        lookup += filter(None, [arm.spec.stage.environment])
        self._key = digest(case.plain_prompts, arm.parts["model"], arm.parts["sandbox"], lookup)
        self._store, self._id = store, case.conditions

    def all(self) -> list[Draw]:
        return self._store.get(sharded("conditions", self._key), list[Draw]) or []

    def current(self) -> Draw:
        return next((draw for draw in self.all() if draw.id == self._id), Draw(self._id, {}))

    def note(self, conditions: Fingerprints) -> None:
        if (draw := self.current()).with_also(conditions) == draw:
            return
        with self._store.lock(digest("conditions", self._key)):
            draws = {draw.id: draw for draw in self.all()}
            draws[self._id] = draws.get(self._id, Draw(self._id, {})).with_also(conditions)
            self._store.put(sharded("conditions", self._key), list(draws.values()))


def choose(draws: list[Draw], look: Callable[[Collection[str]], Fingerprints]) -> tuple[str, str]:
    """The id of the draw for this machine and, if it is a new one, why. `look` fingerprints."""
    now = look({name for draw in draws for name in draw.seen})
    if same := [draw for draw in draws if not draw.differences(now)]:
        return same[0].id, ""
    # Machines that are alike name the same new draw. Where one machine plans and another runs,
    # the draw never matches the planner, which then keeps to it.
    name = digest(now, sum(bool(draw.mixed) for draw in draws))[:12]
    return name, "" if any(draw.id == name for draw in draws) else draws[-1].differences(now)[0]


def _change(name: str, then: tuple[str, ...], now: str) -> str:
    if len(then) > 1:
        return f"the {name} changed while the trials ran"
    if name == MOUNTS or ABSENT not in (*then, now):
        return f"the {name} changed"
    return f"the {name} is there now" if now else f"the {name} is gone"
