"""The flags that each evaluation was last run with, so that the UI repeats the same one."""

from collections.abc import Iterable
from typing import Any

from skill_evals.errors import InputError
from skill_evals.planning.plan import Plan
from skill_evals.records import Record, digest
from skill_evals.runner.bench import Bench
from skill_evals.settings import Project, Runs, Settings, open_project
from skill_evals.store.store import Store


class Flag(Record, frozen=True):
    """`given` holds for as long as the configuration still says `configured`."""

    setting: str
    given: Any
    configured: Any


class Flags(Record, frozen=True):
    skill: str
    target: str
    path: str
    flags: tuple[Flag, ...] = ()

    def applied_to(self, project: Project) -> Project:
        settings = project.settings
        held = {
            f.setting: f.given for f in self.flags if getattr(settings, f.setting) == f.configured
        }
        return project.overridden(**held) if held else project


def remember_flags(bench: Bench, plans: Iterable[Plan]) -> None:
    """A quick look with fewer repeats is not kept, and neither is running without a sandbox."""
    try:
        configured = open_project(bench.project.root).settings
    except InputError:  # it is being edited
        return
    used = bench.project.settings
    given = {
        **_repeats(used, configured),
        "timeout": used.timeout,
        "sandbox": configured.sandbox if used.sandbox == "none" else used.sandbox,
        # The default judge follows the first target.
        "judge": used.judge
        if used.targets == configured.targets
        else str(bench.targets.judge.target),
    }
    flags = tuple(
        Flag(setting, value, getattr(configured, setting))
        for setting, value in given.items()
        if value != getattr(configured, setting)
    )
    for plan in plans:
        _keep(bench.store, Flags(plan.skill, plan.target, plan.path, flags))


def remember_runs(bench: Bench, plan: Plan, runs: Runs) -> None:
    """Change only the repeats. `bench` has the configuration as it is written."""
    last = bench.store.get(_name(plan.skill, plan.target), Flags)
    flags = [flag for flag in (last.flags if last else ()) if flag.setting != "runs"]
    configured = bench.project.settings
    kept = _repeats(bench.project.overridden(runs=runs).settings, configured)
    if kept.get("runs", configured.runs) != configured.runs:
        flags.append(Flag("runs", kept["runs"], configured.runs))
    _keep(bench.store, Flags(plan.skill, plan.target, plan.path, tuple(flags)))


def all_flags(store: Store) -> list[Flags]:
    return list(store.records("flags", Flags))


def _repeats(used: Settings, configured: Settings) -> dict[str, Runs]:
    if used.runs == "auto":
        return {"runs": used.runs, "max_runs": used.max_runs}
    return {"runs": used.runs} if used.runs > configured.most_runs else {}


def _keep(store: Store, flags: Flags) -> None:
    store.put(_name(flags.skill, flags.target), flags)


def _name(skill: str, target: str) -> str:
    return f"flags/{digest(skill, target)}"
