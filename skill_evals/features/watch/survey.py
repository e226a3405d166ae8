"""Looks over a project's files, cheaply enough to do it every few seconds. Writes nothing."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.model import InputFile, Suite
from skill_evals.errors import InputError, UserError
from skill_evals.features.watch.fleet import Fleet, Member
from skill_evals.planning.plan import Plan, arm_version, current_sample, inputs_version
from skill_evals.planning.suites import siblings_of
from skill_evals.records import ARMS, digest
from skill_evals.runner.bench import Bench
from skill_evals.settings import GateRules, Project, Settings
from skill_evals.verdicts import history


def version_of(plan: Plan, settings: Settings, rules: GateRules | None = None) -> str:
    """A hash of all that a verdict comes from. `rules` stand in for the configured gate."""
    arms = [arm_version(plan, arm) for arm in ARMS]
    return digest(inputs_version(plan), arms, rules or settings.gate, settings.prices)[:16]


@dataclass(frozen=True)
class Sighting:
    """`inputs` is all that the user wrote and that bears on this evaluation's result."""

    member: Member
    inputs: str
    # That of the plan that a run would draft now.
    version: str


@dataclass
class Survey:
    fleet: Fleet
    # By skill. A stamp moves whenever one of its files or the configuration is saved.
    stamps: dict[str, str]
    problems: dict[str, str]
    sightings: list[Sighting] = field(default_factory=list)


class Surveyor:
    """Drafts a plan again only when something that it was drafted from has moved."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], tuple[str, Sighting]] = {}

    def survey(self, bench: Bench) -> Survey:
        fleet = Fleet(bench)
        stamps = {skill: _stamp(suites, bench.project) for skill, suites in fleet.suites.items()}
        survey = Survey(fleet, stamps, dict(fleet.problems))
        for member in fleet.members:
            try:
                survey.sightings.append(self._sight(bench, fleet, member, stamps[member.skill]))
            except UserError as error:
                survey.problems[member.skill] = str(error)
        return survey

    def _sight(self, bench: Bench, fleet: Fleet, member: Member, stamp: str) -> Sighting:
        evaluation, settings = (member.skill, member.target), member.project.settings
        sample = current_sample(bench.store, *evaluation)
        identity = bench.targets.identity(member.target)
        # A result can move the round that is due and a case's draw, and neither is an edit.
        latest = history.names(bench.store, *evaluation)[-1:]
        source = digest(stamp, settings, member.watched, sample, identity, latest)
        known = self._known.get(evaluation)
        if known is None or known[0] != source:
            plan = fleet.draft(member).plan
            written = inputs_version(replace(plan, runs=settings.most_runs))
            inputs = digest(written, settings.gate, settings.prices)[:16]
            known = source, Sighting(member, inputs, version_of(plan, settings))
            self._known[evaluation] = known
        return known[1]


def _stamp(suites: list[Suite], project: Project) -> str:
    skills = [suite.skill for suite in suites]
    with suppress(InputError):  # drafting reports it
        skills += siblings_of(suites[0], project)
    groups = [
        *(skill.files for skill in skills),
        *(skill.plugin.files for skill in skills if skill.plugin),
        *(case.files for suite in suites for case in suite.cases),
    ]
    stats = [stat for files in groups for stat in _stats(files)]
    return digest(repr((suites, skills)), stats, project.settings)[:16]


def _stats(files: tuple[InputFile, ...]) -> Iterator[tuple[int, int]]:
    for file in files:
        if isinstance(file.source, Path):
            with suppress(OSError):
                found = file.source.stat()
                yield found.st_ctime_ns, found.st_size
