"""Checks a suite against this machine and the target, and drafts its plan."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.answer_key import instructions_in
from skill_evals.cases.folders import real
from skill_evals.cases.model import Case, Skill, Suite
from skill_evals.cases.services import named
from skill_evals.cases.skills import skill_file
from skill_evals.errors import InputError, SetupError
from skill_evals.grading.judge import judge_identity
from skill_evals.grading.registry import check_types
from skill_evals.grading.viewing import installed_renderers
from skill_evals.harnesses.base import Harness
from skill_evals.planning.borrowing import with_loans
from skill_evals.planning.commits import committed_as
from skill_evals.planning.forms import Forms
from skill_evals.planning.inputs import Inputs
from skill_evals.planning.plan import Plan, Sample, current_sample, open_sample, save_plan
from skill_evals.planning.planner import Planner
from skill_evals.planning.routing import RoutingPlanner
from skill_evals.planning.suites import siblings_of
from skill_evals.planning.whole import require_something_installed
from skill_evals.planning.whole_planner import WholePlanner
from skill_evals.records import digest
from skill_evals.runner.bench import Bench, Targets
from skill_evals.runner.conditions import for_this_machine, in_environments
from skill_evals.sandbox.sandbox import required_sandbox
from skill_evals.settings import Project
from skill_evals.store.store import Store
from skill_evals.trials.secrets import Secrets, declared_values
from skill_evals.verdicts import history

_PLANNERS: dict[str, type[Planner]] = {"whole": WholePlanner, "routing": RoutingPlanner}


@dataclass(frozen=True)
class Draft:
    """A plan whose inputs are still only in memory."""

    plan: Plan
    inputs: Inputs

    def save(self, store: Store) -> Plan:
        store.create()
        self.inputs.save(store)
        save_plan(store, self.plan)
        return self.plan

    def adopt(self, store: Store) -> Plan:
        """Save it, and make its sample the one that later runs continue."""
        plan = self.save(store)
        open_sample(store, plan.skill, plan.target, plan.sample)
        return plan


def is_wanted(case_id: str, tags: Sequence[str], globs: Sequence[str]) -> bool:
    """A glob matches a case's id, or one of its tags as `tag:NAME`."""
    names = (case_id, *(f"tag:{tag}" for tag in tags))
    return not globs or any(n == glob or fnmatchcase(n, glob) for n in names for glob in globs)


def suite_secrets(project: Project, suite: Suite) -> Secrets:
    """Those that any of its cases declares, and that are set."""
    names = {*project.settings.secrets, *(name for case in suite.cases for name in case.secrets)}
    return Secrets({name: os.environ.get(name, "") for name in names})


def version_now(project: Project, suite: Suite) -> str:
    """The hash that a result of the skill's files, as they are, would name them by."""
    inputs = Inputs(suite_secrets(project, suite), Forms(Store(project.state), suite.skill.name))
    return inputs.version(inputs.as_installed(suite)[0].skill)


def draft_plan(
    project: Project,
    bench: Bench,
    targets: Targets,
    suite: Suite,
    target: str,
    globs: Sequence[str] = (),
    sample: Sample | None = None,
    *,
    to_run: bool = True,
    siblings: Sequence[Skill] | None = None,
    version: str | None = None,
) -> Draft:
    """In the evaluation's current sample, among today's siblings and for the installed `version`
    of the harness, unless others are given. Only a plan that is `to_run` needs its commit, which
    is slow to find."""
    store = bench.store
    harness, sandbox = targets.harness(target), targets.sandbox(target)
    cases = [case for case in suite.cases if is_wanted(case.id, case.tags, globs)]
    _require_support(cases, harness, sandbox.kind, project.settings.network)
    require_something_installed(suite.skill, harness)
    declared_values({*project.settings.secrets, *(n for case in cases for n in case.secrets)})
    inputs = Inputs(suite_secrets(project, suite), bench.forms(suite.skill.name))
    siblings = siblings_of(suite, project) if siblings is None else siblings
    as_read = suite, siblings
    suite, siblings = inputs.as_installed(*as_read)
    identity = targets.identity(target)
    identity = replace(identity, version=version) if version else identity
    sample = sample or current_sample(store, suite.skill.name, str(harness.target))

    def planned() -> Plan:
        environments = bench.environments
        kind = _PLANNERS.get(suite.skill.subject, Planner)
        planner = kind(project, suite, siblings, harness, identity, sandbox, inputs, environments)
        here = for_this_machine(bench, planner.plan(sample, [c.id for c in cases]), suite, inputs)
        return with_loans(store, here, inputs.read)

    plan = in_environments(bench, cases, target, planned, to_run=to_run)
    if any(check.judged for case in plan.cases for check in (*case.checks, *case.preferences)):
        judge = str(targets.judge.target)
        judged_by = judge_identity(targets.judge, targets.identity(judge))
        renderers = installed_renderers(store) if targets.judge.sees_images else None
        plan = replace(plan, judge=judge, judge_identity=judged_by, renderers=renderers)
    plan = replace(
        plan, setup=_setup(plan, suite, inputs), company=_company(suite, siblings, inputs)
    )
    commit = _commit(project, store, plan, *as_read) if to_run else None
    return Draft(replace(plan, commit=commit), inputs)


def _require_support(cases: Sequence[Case], harness: Harness, sandbox: str, network: bool) -> None:
    if sandbox == "native" and not harness.confines_commands:
        raise SetupError(
            f"{harness.name} has no sandbox of its own, which the native sandbox relies on",
            "choose another target, or run on Linux with `--sandbox bubblewrap`",
        )
    for case in cases:
        offline = not (network if case.network is None else case.network)
        if offline and sandbox == "docker" and harness.needs_sandbox:
            raise InputError(
                f"{case.source}, case {case.id}: in Docker, {harness.name} cannot reach its model"
                " with the network off",
                "use `--sandbox bubblewrap`, or leave the case out with --case",
            )
        for wanted, able, what in (
            (case.mcp_servers, harness.takes_mcp_servers, "start MCP servers"),
            (
                named(case.services, "tool"),
                harness.takes_mcp_servers or harness.takes_tool_services,
                "use MCP tools",
            ),
            (case.user, harness.takes_user, "talk to a simulated user"),
            (
                offline and named(case.services, "http"),
                harness.keeps_loopback,
                "reach an HTTP service with the network off",
            ),
            (
                case.services and sandbox == "none",
                harness.needs_sandbox,
                "reach a service, since it has no shell without a sandbox",
            ),
            (offline, harness.confines_commands, "turn the network off for the agent's commands"),
        ):
            if wanted and not able:
                raise InputError(
                    f"{case.source}, case {case.id}: {harness.name} cannot {what}",
                    "choose another target, or leave the case out with --case",
                )
        verifies = any(check_types()[check.kind].runs_commands for check in case.checks)
        if sandbox == "file_tools" and (case.setup or case.services or verifies):
            required_sandbox(None)  # raises, and says what to install


def _setup(plan: Plan, suite: Suite, inputs: Inputs) -> str:
    """The same whichever cases are asked for."""
    installed = {case.arms["with_skill"].spec.installed for case in plan.cases}
    trees = (inputs.tree(instructions_in(case.files).values()) for case in suite.cases)
    instructions = {(path, entry.blob) for tree in trees for path, entry in tree.items()}
    return digest(sorted(installed), sorted(instructions))


def _company(suite: Suite, siblings: Sequence[Skill], inputs: Inputs) -> str:
    others = [one.files for one in (suite.skill.plugin, *siblings) if one]
    files = [[(file.path, inputs.entry(file)) for file in some] for some in others]
    return digest(files)[:16] if files else ""


def _commit(
    project: Project, store: Store, plan: Plan, suite: Suite, siblings: Sequence[Skill]
) -> str | None:
    """The first commit that this set-up was seen in; None while part of it is not committed."""
    last = history.latest(store, plan.skill, plan.target)
    seen = last.evaluation.measurement if last else None
    if seen and seen.setup == plan.setup and seen.commit:
        return seen.commit
    skill, skills = suite.skill, (suite.skill, *suite.skill.members, *siblings)
    files = {real(skill_file(one.path) or one.path) for one in skills if not one.is_several}
    folders = {one.path for one in skills}
    if skill.page:
        files |= {real(skill.folder / file.path) for file in skill.files}
        folders |= {skill.folder / path for path in skill.left_out}
    installed = [file for one in skills for file in one.files]
    if skill.plugin and not skill.is_several:
        installed += skill.plugin.files
        folders.add(skill.folder.parents[skill.plugin.skill_path.count("/")])
    files |= {file.source for file in installed if isinstance(file.source, Path)}
    for case in suite.cases:
        for file in instructions_in(case.files).values():
            source = file.source if isinstance(file.source, Path) else real(case.source)
            files.add(source)
            folders.add(source.parent)
    return committed_as(project, skill.path, files, folders)
