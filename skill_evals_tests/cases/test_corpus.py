"""Public repositories with their authors' own evals, where a copy of them is at hand."""

import csv
from pathlib import Path

import pytest

from skill_evals.features.lint import lint
from skill_evals.settings import open_project

CORPUS = (Path(__file__).parents[3] / "shared" / "corpus").resolve()
# The index counts a model's predictions, and a sample input that the skill ships, as cases.
NOT_EVALS = ("reports/eval_results.json", "assets/example_usecases.json")

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is not on this machine")


def test_every_case_is_listed_under_its_skill_or_has_a_problem():
    suites = {
        str(suite.skill.folder.relative_to(CORPUS)): suite
        for repository in CORPUS.glob("*__*")
        for suite in lint([repository], open_project(repository))
    }
    with (CORPUS / "EVAL_FILES.csv").open() as index:
        rows = list(csv.DictReader(index))
    listed = total = 0
    expected = set()
    for row in rows:
        suite = suites[row["folder"]]
        file = (suite.skill.folder / row["path_from_skill_folder"]).resolve()
        expected.add((row["folder"], file))
        count = int(row["task_cases"]) + int(row["trigger_cases"])
        cases = [case for case in suite.cases if case.source == file]
        twins = {f"{case.id}-trigger" for case in cases if case.kind == "task"}
        found = sum(case.id not in twins for case in cases)
        assert found <= count, file
        if found < count and not str(file).endswith(NOT_EVALS):
            named = {(suite.skill.folder / one.file).resolve() for one in suite.problems}
            assert file in named or file.parents[1] / "eval.yaml" in named, file
        if file.suffix in (".json", ".csv"):
            listed, total = listed + found, total + count
    attached = {(name, case.source) for name, suite in suites.items() for case in suite.cases}
    assert attached <= expected
    print(f"{listed} of {total} cases in {len(suites)} skills")
    assert listed / total >= 0.97
