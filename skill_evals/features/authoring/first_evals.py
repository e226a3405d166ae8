"""Gives a skill that has no evals its first EVAL.yaml."""

import os
from collections.abc import Iterable
from pathlib import Path

from skill_evals.cases.folders import children, real
from skill_evals.cases.instructions import evals_path
from skill_evals.cases.model import Skill, Suite
from skill_evals.errors import SetupError
from skill_evals.features.authoring import drafts, eval_file
from skill_evals.features.authoring.drafts import SkillPage
from skill_evals.features.authoring.eval_file import NewCase
from skill_evals.harnesses.base import ProviderError
from skill_evals.planning.suites import load_suites, loads_by_itself
from skill_evals.records import Record
from skill_evals.runner.bench import Bench
from skill_evals.settings import Project
from skill_evals.traces.events import Tokens
from skill_evals.trials.prices import likely_cost
from skill_evals.trials.secrets import Secrets
from skill_evals.trials.spending import ESTIMATES, CapReachedError, HaltedError


class FirstEvals(Record, frozen=True):
    """`drafted_by` is None for a scaffold; `no_model` then says why, unless one was asked for."""

    path: Path
    cases: tuple[NewCase, ...]
    drafted_by: str | None = None
    no_model: str = ""


def suites_at(path: Path, project: Project) -> list[Suite]:
    """The subject at `path`, else all that are under it."""
    suites = load_suites([path], project)
    place = real(path.parent if path.name.lower() == "skill.md" else path)
    return [suite for suite in suites if suite.skill.path == place] or suites


def own_evals(suite: Suite) -> Path | None:
    """A file of its evals, or one that stands where ours would."""
    file = eval_path(suite.skill)
    taken = [entry for entry in children(file.parent) if entry.name.lower() == file.name.lower()]
    return suite.cases[0].source if suite.cases else Path(taken[0]) if taken else None


def drafting_cost(bench: Bench, target: str, requests: Iterable[Skill]) -> float:
    """Roughly, for one request about each of these."""
    harness, prices = bench.targets.harness(target), bench.project.settings.prices
    model = harness.likely_model()
    sizes = (Tokens(len(skill.files[0].read()) // 4 + 1000, 1500) for skill in requests)
    costs = (likely_cost(prices, harness.target, model, size) for size in sizes)
    return 0 if harness.free else sum(ESTIMATES["task"] if c is None else c for c in costs)


def declared_secrets(project: Project) -> Secrets:
    return Secrets({name: os.environ.get(name, "") for name in project.settings.secrets})


def write_first_evals(bench: Bench, skill: Skill, *, use_model: bool | None) -> FirstEvals:
    """With `use_model` None, a model drafts them if one answers; else they are a scaffold."""
    page, path = SkillPage(skill), eval_path(skill)
    cases, comment = drafts.scaffold(page), drafts.COMMENT
    if skill.subject == "instructions":
        cases, comment = drafts.instruction_scaffold(page), drafts.INSTRUCTION_COMMENT
    drafted_by, no_model = None, ""
    if use_model is not False:
        try:
            target = bench.targets.names[0]
            cases = _drafted(bench, target, skill, page)
            drafted_by, comment = target, drafts.MODEL_COMMENT.format(target, page.file)
        except (SetupError, ProviderError, HaltedError) as error:
            no_model = error.message if isinstance(error, SetupError) else str(error)
            # A scaffold would stand in the way of the drafts that a later run can pay for.
            if isinstance(error.__cause__, CapReachedError):
                raise SetupError(f"not drafted: {no_model}", "run it again to go on") from error
            if use_model:
                hint = "`skill-evals init --no-model` writes a scaffold instead"
                raise SetupError(f"no model drafted the evals: {no_model}", hint) from error
    if not can_trigger(skill):
        cases = [case for case in cases if case.is_task]
    eval_file.create(path, comment, cases)
    return FirstEvals(path, tuple(cases), drafted_by, no_model)


def can_trigger(skill: Skill) -> bool:
    # With `paths`, Claude Code offers it only once the agent has touched a matching file.
    return not skill.page and loads_by_itself(skill) and not skill.frontmatter.get("paths")


def eval_path(skill: Skill) -> Path:
    return evals_path(skill.path) if skill.page else skill.folder / eval_file.NAME


def _drafted(bench: Bench, target: str, skill: Skill, page: SkillPage) -> list[NewCase]:
    judge = bench.judge(target)
    bench.store.create()
    return drafts.model_drafts(judge, skill, page, declared_secrets(bench.project))
