"""Finds skills and reads their evals, with every check validated."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from skill_evals.cases.model import Case, Check, Skill, Suite
from skill_evals.cases.skills import read_skill
from skill_evals.documents import read_yaml
from skill_evals.errors import InputError
from skill_evals.grading.registry import build_check
from skill_evals.settings import Project


def load_suites(paths: Sequence[Path], project: Project) -> list[Suite]:
    folders = sorted({file.parent.resolve() for path in paths for file in path.rglob("SKILL.md")})
    if not folders:
        raise InputError(f"no SKILL.md under {', '.join(map(str, paths))}")
    return [_suite(folder) for folder in folders]


def siblings_of(suite: Suite, project: Project) -> tuple[Skill, ...]:
    folder = suite.skill.folder
    files = sorted(folder.parent.glob("*/SKILL.md")) if project.settings.siblings else []
    return tuple(read_skill(file.parent) for file in files if file.parent != folder)


def _suite(folder: Path) -> Suite:
    source = folder / "EVAL.yaml"
    cases = []
    for number, row in enumerate(read_yaml(source)["cases"] if source.exists() else [], 1):
        written = [Check("judge", text) for text in row.get("expectations", [])]
        written += [Check(*next(iter(check.items()))) for check in row.get("checks", [])]
        built = [build_check(check) for check in written]
        checks = tuple(Check(one.kind, msgspec.to_builtins(one), one.describe()) for one in built)
        name = str(row.get("name", number))
        cases.append(
            Case(
                name,
                "task" if checks else "trigger",
                row["prompt"],
                source,
                row.get("should_trigger"),
                checks,
            )
        )
    return Suite(read_skill(folder), tuple(cases), eval_paths=(source, folder / "evals"))
