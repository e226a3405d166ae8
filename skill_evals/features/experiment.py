"""Measures variants of one skill on one target, and records no result."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from difflib import diff_bytes, unified_diff
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from msgspec.structs import replace

from skill_evals.cases.folders import real
from skill_evals.cases.model import Suite
from skill_evals.cases.skills import skill_file
from skill_evals.errors import InputError
from skill_evals.features.variants import PAGE, Changes, Edit, edited, edits_of, text_of
from skill_evals.planning.borrowing import with_loans
from skill_evals.planning.plan import Plan, Sample
from skill_evals.planning.planner import Planner
from skill_evals.planning.suites import one_suite, require_sound, siblings_of
from skill_evals.records import Record, digest
from skill_evals.reports.plans import cost_notes
from skill_evals.reports.runs import run_json
from skill_evals.reports.text import dollars, one_line, printable
from skill_evals.runner.bench import Bench, Targets
from skill_evals.runner.drafting import draft_plan
from skill_evals.runner.outcome import Run
from skill_evals.runner.runner import Runner
from skill_evals.runner.selection import select
from skill_evals.settings import Project
from skill_evals.shipped import manual
from skill_evals.store.store import Store
from skill_evals.traces.trace import SECRET_MARK
from skill_evals.verdicts import history
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.measurement import Measurement

T = TypeVar("T", bound=Record)


class Forecast(Record, frozen=True):
    """The most that an experiment can spend if nothing is stored, and its steps in words."""

    skill: str
    target: str
    steps: tuple[str, ...]
    trials: int
    cost: float
    # The kinds of work in `cost` that have no earlier figures to go by.
    guessed: tuple[str, ...]
    payers: dict[str, str]


class Experiment:
    """The files are read once, so an edit made meanwhile is in no variant. `original` is the
    skill's own plan, with both arms and in the current sample."""

    def __init__(
        self,
        bench: Bench,
        suite: Suite,
        target: str,
        globs: Sequence[str] = (),
        project: Project | None = None,
    ) -> None:
        """`project` stands in for the bench's, where the evaluation has flags of its own."""
        self.bench, self._runner = bench, Runner(bench)
        self.project = project or bench.project
        self._targets = (
            bench.targets if self.project is bench.project else Targets(self.project.settings)
        )
        files = tuple(replace(file, source=file.read()) for file in suite.skill.files)
        self.suite = replace(suite, skill=replace(suite.skill, files=files))
        draft = draft_plan(self.project, bench, self._targets, self.suite, target, globs)
        self.original, self._inputs = draft.plan, draft.inputs
        self.secrets = draft.inputs.secrets
        self.files = {file.path: self.secrets.conceal(file.read()) for file in files}
        self._siblings = siblings_of(suite, self.project)
        self._measured: list[Measurement] = []

    @property
    def scored_tasks(self) -> list[str]:
        """The ids of the cases that count in a score."""
        return [case.id for case in self.original.cases if case.is_scored]

    def text(self, path: str) -> str:
        """A file of the skill as `Changes` wants it, with secrets as marks."""
        return text_of(self.files[path])

    def edits(self, changes: Changes) -> tuple[Edit, ...]:
        return edits_of(self.files, changes)

    def plan(
        self,
        changes: Changes,
        cases: Collection[str] | None = None,
        runs: int | None = None,
        sample: Sample | None = None,
    ) -> Plan:
        """The with-skill arm of a variant. With no changes, its trials are those of `run`."""
        original, targets, target = self.original, self._targets, self.original.target
        wanted = [case for case in original.cases if cases is None or case.id in cases]
        suite = replace(self.suite, skill=edited(self.suite.skill, self.edits(changes)))
        planner = Planner(
            self.project,
            *self._inputs.as_installed(suite, self._siblings),
            targets.harness(target),
            targets.identity(target),
            targets.sandbox(target),
            self._inputs,
            self.bench.environments,
        )
        variant = planner.plan(original.sample, [case.id for case in wanted])
        # The checks stay the original's: which of them count depends on the skill's files.
        planned = tuple(
            replace(case, arms={"with_skill": other.arms["with_skill"]})
            for case, other in zip(wanted, variant.cases, strict=True)
        )
        return replace(
            original,
            version=variant.version,
            skill_bytes=variant.skill_bytes,
            commit=None,
            cases=planned,
            partial=variant.partial,
            runs=runs or original.runs,
            sample=sample or original.sample,
        )

    def fresh_sample(self, changes: Changes) -> Sample:
        """For confirming this variant: measure it and the original there. No search draws from
        it, and it is the same every time, so running again neither pays nor draws a new sample."""
        named = digest("confirmation", self.original.sample.id, self.plan(changes, ()).version)
        return Sample(named[:12], "a confirmation")

    def measure(self, plans: Sequence[Plan]) -> list[Measurement]:
        """Side by side and under the caps. Trials that a cap kept back are `missing`.
        Raises ModelChangedError if another model or judge answers than did before."""
        store = self.bench.store
        store.create()
        self._inputs.save(store)
        # All before any runs, so variants that are confirmed side by side share no trial.
        plans = [with_loans(store, plan) for plan in plans]
        measurements = self._runner.measure(plans, like=self._measured)
        self._measured += measurements
        return measurements

    def record_if_first(self, plan: Plan) -> None:
        """The report shows an experiment under a result, so a skill that was never run gets one.
        `plan` is `original` or some of its cases, and has been measured."""
        if not history.names(self.bench.store, plan.skill, plan.target):
            self._runner.record(plan)

    def forecast(self, steps: Sequence[str], trials: int) -> Forecast:
        """For `trials` of this skill's tasks, or of its triggers where it has none."""
        unrun = self.plan({}, self.scored_tasks or None, 1, Sample("forecast"))
        outlook = self.bench.outlook(unrun)
        cost = outlook.cost / len(outlook.steps) * trials
        payers = self.bench.payers([outlook])
        return Forecast(
            unrun.skill, unrun.target, tuple(steps), trials, cost, outlook.guessed, payers
        )


def open_experiment(bench: Bench, path: Path, globs: Sequence[str] = ()) -> Experiment:
    """On the one skill at `path`, and the one target."""
    folder = one_suite(path, bench.project).skill.path
    target, *others = bench.targets.names
    if others:
        raise InputError(
            f"an experiment runs on one target, and there are {len(others) + 1}",
            f"name one, as in --target {target}",
        )
    [suite] = [one for one in select(bench, [path], globs).suites if one.skill.path == folder]
    require_sound(suite)
    experiment = Experiment(bench, suite, target, globs)
    if not experiment.original.cases:
        raise InputError(f"no eval cases for {suite.skill.name}", f"see {manual('writing-evals')}")
    return experiment


def save_outcome(store: Store, skill: str, target: str, outcome: Record) -> None:
    store.put(_name(skill, target, type(outcome)), outcome)


def load_outcome(store: Store, skill: str, target: str, shape: type[T]) -> T | None:
    """It may be of another version of the skill than the latest result is."""
    return store.get(_name(skill, target, shape), shape)


def _name(skill: str, target: str, shape: type[Record]) -> str:
    return f"experiments/{shape.__name__.lower()}/{digest(skill, target)}"


def diff(edits: Sequence[Edit], under: str = "") -> bytes:
    """For `git apply` or `patch -p1`, in the folder from which `under` leads to the skill."""
    return b"".join(line for edit in edits for line in _diff_lines(edit, under))


def write_patch(experiment: Experiment, edits: Sequence[Edit], kind: str) -> Path:
    """In the state folder. Its paths lead from the project's root, if the skill is under that."""
    plan, folder = experiment.original, experiment.suite.skill.folder
    as_named = [
        Edit(_place(folder, edit.path).relative_to(folder).as_posix(), edit.before, edit.after)
        for edit in edits
    ]
    path = experiment.project.state / "patches" / f"{plan.skill}.{kind}.patch"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        under = os.path.relpath(folder, experiment.project.root)
        path.write_bytes(diff(as_named, "" if under.startswith("..") else under))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    return path


def apply(experiment: Experiment, edits: Sequence[Edit]) -> None:
    """Nothing is written unless every file is still as it was measured."""
    skill = experiment.suite.skill
    measured = {file.path: file.read() for file in skill.files}
    try:
        for path in dict.fromkeys([*measured, *(edit.path for edit in edits)]):
            place = _place(skill.folder, path)
            if (place.read_bytes() if place.exists() else None) != measured.get(path):
                raise InputError(
                    f"{os.path.relpath(place)} has changed since it was measured",
                    "nothing was applied; run the command again",
                )
        contents = {
            _own_place(skill.folder, edit): _revealed(experiment, edit, measured.get(edit.path))
            for edit in edits
        }
        # Removals go last, so that an interruption leaves no link to a missing file.
        for place, content in sorted(contents.items(), key=lambda item: item[1] is None):
            _write(place, content)
    except OSError as error:
        raise InputError(f"cannot change {error.filename}: {error.strerror}") from error


def _diff_lines(edit: Edit, under: str) -> Iterator[bytes]:
    sides = {"a": edit.before, "b": edit.after}
    path = PurePosixPath(under, edit.path)
    # The tab ends a name that has spaces in it.
    old, new = (b"/dev/null" if c is None else f"{s}/{path}\t".encode() for s, c in sides.items())
    before, after = (BytesIO(content or b"").readlines() for content in sides.values())
    for line in diff_bytes(unified_diff, before, after, old, new):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _place(folder: Path, path: str) -> Path:
    return (path == PAGE and skill_file(folder)) or folder / path


def _own_place(folder: Path, edit: Edit) -> Path:
    """Removing a link leaves what it leads to, and writing to one changes that."""
    place = _place(folder, edit.path)
    changed = real(place.parent) / place.name if edit.after is None else real(place)
    if not changed.is_relative_to(folder):
        raise InputError(
            f"{os.path.relpath(place)} leads out of the skill, so nothing was applied",
            f"others may use {changed}: change it by hand",
        )
    return changed


def _revealed(experiment: Experiment, edit: Edit, measured: bytes | None) -> bytes | None:
    """With the secrets that the file held put back, and no others."""
    if edit.after is None:
        return None
    had, has = (Counter(SECRET_MARK.findall(one or b"")) for one in (edit.before, edit.after))
    if not has - had:
        if measured == edit.before or not has:
            return edit.after
        if experiment.secrets.reveal(edit.before or b"") == measured:
            return experiment.secrets.reveal(edit.after)
    raise InputError(
        f"{edit.path} would get a [secret:NAME] mark, so nothing was applied",
        "make the change by hand",
    )


def _write(place: Path, content: bytes | None) -> None:
    if content is None:
        place.unlink()
    elif not place.exists():
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(content)
    else:
        with tempfile.TemporaryDirectory(dir=place.parent) as folder:
            written = Path(folder, place.name)
            written.write_bytes(content)
            shutil.copymode(place, written)
            written.replace(place)


def forecast_lines(forecast: Forecast) -> Iterator[str]:
    cost = f"about {dollars(forecast.cost)}" if forecast.cost else "no cost"
    title = one_line(f"{forecast.skill} on {forecast.target}")
    yield f"{title}: up to {counted(forecast.trials, 'trial')}, {cost}; stored ones are reused"
    yield from (f"  {one_line(step, 400)}" for step in forecast.steps)
    yield from cost_notes(forecast.guessed, forecast.payers)


def diff_text(edits: Sequence[Edit]) -> str:
    """For reading. The patch file has the exact bytes."""
    return printable(diff(edits).decode(errors="replace").replace("\ufeff", ""))


def spent_json(spent: Run) -> dict[str, Any]:
    found = run_json(spent)
    return {key: found[key] for key in ("trials", "not_started", "judge_calls", "cost", "notes")}
