"""Gives a skill that has no evals its first EVAL.yaml."""

import os
from pathlib import Path

from skill_evals.cases.folders import children
from skill_evals.cases.instructions import evals_path
from skill_evals.cases.model import Skill, Suite
from skill_evals.errors import InputError, SetupError
from skill_evals.features.authoring import drafts, eval_file
from skill_evals.features.authoring.drafts import SkillPage
from skill_evals.features.authoring.eval_file import NewCase
from skill_evals.harnesses.base import ProviderError
from skill_evals.planning.suites import loads_by_itself, one_suite
from skill_evals.records import Record
from skill_evals.runner.bench import Bench
from skill_evals.trials.secrets import Secrets
from skill_evals.trials.spending import HaltedError


class FirstEvals(Record, frozen=True):
    """`drafted_by` is None for a scaffold; `no_model` then says why, unless one was asked for."""

    path: Path
    cases: tuple[NewCase, ...]
    drafted_by: str | None = None
    no_model: str = ""


def suite_without_evals(bench: Bench, path: Path) -> Suite:
    suite = one_suite(path, bench.project)
    file = _eval_file(suite.skill)
    taken = [entry for entry in children(file.parent) if entry.name.lower() == file.name.lower()]
    if suite.cases or taken:
        where = os.path.relpath(suite.cases[0].source if suite.cases else taken[0])
        raise InputError(
            f"{suite.skill.name} already has evals in {where}, so nothing was written",
            "`skill-evals list` shows them, and `skill-evals import` adds more",
        )
    return suite


def write_first_evals(bench: Bench, skill: Skill, *, use_model: bool | None) -> FirstEvals:
    """With `use_model` None, a model drafts them if one answers; else they are a scaffold."""
    page, path = SkillPage(skill), _eval_file(skill)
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
            if use_model:
                hint = "`skill-evals init --no-model` writes a scaffold instead"
                raise SetupError(f"no model drafted the evals: {no_model}", hint) from error
    # With `paths`, Claude Code offers it only once the agent has touched a matching file.
    if skill.page or not loads_by_itself(skill) or skill.frontmatter.get("paths"):
        cases = [case for case in cases if case.is_task]
    eval_file.create(path, comment, cases)
    return FirstEvals(path, tuple(cases), drafted_by, no_model)


def _eval_file(skill: Skill) -> Path:
    return evals_path(skill.path) if skill.page else skill.folder / eval_file.NAME


def _drafted(bench: Bench, target: str, skill: Skill, page: SkillPage) -> list[NewCase]:
    judge = bench.judge(target)
    bench.store.create()
    secrets = Secrets({name: os.environ.get(name, "") for name in bench.project.settings.secrets})
    return drafts.model_drafts(judge, skill, page, secrets)
