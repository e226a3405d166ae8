"""Every result of every evaluation, in order, under results/<skill>/<target>/ in the store."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from skill_evals.patterns import lazy
from skill_evals.records import Record, digest, encode
from skill_evals.store.store import Store
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.measurement import Measurement, TrialResult

_NAME = lazy(r"results/[^/]+/(?P<target>[^/]+)/[0-9]{8}-[^/]*")


class Recorded(Record, frozen=True):
    id: str
    at: datetime
    evaluation: Evaluation


class Mark(Record, frozen=True):
    """What a result measured, which is far quicker to read than the result."""

    version: str
    sample: str
    renewed: dict[str, str] = {}
    rest: str = ""
    harness_version: str = ""


class _Marked(Record, frozen=True):
    measurement: Mark


class _MarkedResult(Record, frozen=True):
    evaluation: _Marked


def record(store: Store, evaluation: Evaluation) -> Recorded:
    """Append `evaluation`, unless it is the latest result already."""
    if same := _same_as_latest(store, evaluation):
        return same
    store.create()
    skill, target = evaluation.skill, evaluation.target
    with store.lock(digest("results", skill, target)):
        if same := _same_as_latest(store, evaluation):
            return same
        # Numbered, since a clock can be set back.
        earlier = names(store, skill, target)
        place = number(earlier[-1]) + 1 if earlier else 1
        at = datetime.now(UTC)
        recorded = Recorded(digest(skill, target, place, at)[:16], at, evaluation)
        store.put(f"results/{_folder(skill)}/{_folder(target)}/{place:08}-{recorded.id}", recorded)
        return recorded


def latest(store: Store, skill: str, target: str) -> Recorded | None:
    return next(newest_first(store, skill, target), None)


def current(results: Iterable[Recorded]) -> Recorded | None:
    """The result to show, of one skill and target's `results`, the newest first.

    That is the newest, unless it has only some cases and an earlier one with all of them still
    holds: the same set-up, sample and harness, with those cases and checks unchanged.
    """
    later: list[Recorded] = []
    for result in results:
        found = result.evaluation.measurement
        if later and stretch(result) != stretch(later[0]):
            break
        if not found.partial:
            if all(_is_part(one.evaluation.measurement, found) for one in later):
                return result
            break
        later.append(result)
    return later[0] if later else None


def stretch(recorded: Recorded) -> tuple[str, ...]:
    """The same for results that measure one set-up in one sample."""
    found = recorded.evaluation.measurement
    setup = found.setup or found.version
    return found.skill, found.target, setup, found.sample, found.harness_version


def newest_first(store: Store, skill: str, target: str) -> Iterator[Recorded]:
    """Each is read only when it is asked for."""
    found = (store.get(name, Recorded) for name in reversed(names(store, skill, target)))
    return filter(None, found)


def history(store: Store, skill: str | None = None, target: str | None = None) -> list[Recorded]:
    """Results by skill and target, and within each the oldest first."""
    found = (store.get(name, Recorded) for name in names(store, skill, target))
    return list(filter(None, found))


def marks(store: Store, skill: str, target: str) -> list[Mark]:
    """The oldest first."""
    found = (store.get(name, _MarkedResult) for name in names(store, skill, target))
    return [one.evaluation.measurement for one in found if one]


def last_marks(store: Store, skill: str, target: str, most: int) -> Iterator[Mark]:
    """The newest first. Each is read only when it is asked for."""
    found = (store.get(name, _MarkedResult) for name in names(store, skill, target)[::-1][:most])
    return (one.evaluation.measurement for one in found if one)


def names(store: Store, skill: str | None = None, target: str | None = None) -> list[str]:
    """The store's names for the results of `history`, without reading any."""
    folders = [] if skill is None else [_folder(one) for one in (skill, target) if one is not None]
    found = filter(None, map(_NAME.fullmatch, store.names("/".join(["results", *folders]))))
    return [name[0] for name in found if target is None or name["target"] == _folder(target)]


def latest_names(store: Store, skill: str | None = None) -> list[str]:
    """Of `names`, the last for each skill and target."""
    return list({name.rpartition("/")[0]: name for name in names(store, skill)}.values())


def number(name: str) -> int:
    """A result's place, from 1, among those of its skill and target."""
    return int(name.rpartition("/")[2][:8])


def _same_as_latest(store: Store, evaluation: Evaluation) -> Recorded | None:
    last = latest(store, evaluation.skill, evaluation.target)
    return last if last and encode(last.evaluation) == encode(evaluation) else None


def _is_part(part: Measurement, whole: Measurement) -> bool:
    """Whether `whole` has the cases of `part`, and each trial that both have came out alike."""
    cases = {(case.id, case.key): case for case in whole.cases}
    for case in part.cases:
        if (same := cases.get((case.id, case.key))) is None:
            return False
        if (case.should_trigger, case.known_issue) != (same.should_trigger, same.known_issue):
            return False
        before = {(trial.arm, trial.repeat): _outcome(trial) for trial in same.trials}
        done = (trial for trial in case.trials if trial.status == "done")
        if any(before.get((t.arm, t.repeat), _outcome(t)) != _outcome(t) for t in done):
            return False
    judged = {(p.case, p.repeat, p.check, p.outcome) for p in whole.pairs}
    later = (p for p in part.pairs if p.outcome != "missing" and p.repeat <= whole.runs)
    return all((p.case, p.repeat, p.check, p.outcome) in judged for p in later)


def _outcome(trial: TrialResult) -> object:
    return trial.id, trial.limit, {(g.check, g.passed, g.required) for g in trial.grades}


def _folder(name: str) -> str:
    """Readable, short, and distinct even where the file system ignores letter case."""
    return f"{re.sub(r'[^A-Za-z0-9-]', '_', name)[:60]}-{digest(name)[:8]}"
