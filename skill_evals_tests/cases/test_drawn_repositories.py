"""Public repositories drawn by a fixed rule, with model-labelled cases, where a copy is at hand."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from skill_evals.planning.suites import load_suites
from skill_evals.settings import open_project

DRAWN = (Path(__file__).parents[3] / "shared" / "corpus-2").resolve()

pytestmark = pytest.mark.skipif(not DRAWN.is_dir(), reason="the sample is not on this machine")


def labelled(draw):
    rows = map(json.loads, (DRAWN / "CASES.jsonl").read_text().splitlines())
    keys = ("repository", "skill", "prompt", "task", "should_trigger")
    return Counter(tuple(row[key] for key in keys) for row in rows if row["draw"] == draw)


def listed(draw, folder):
    found = Counter()
    for original in (DRAWN / draw).iterdir():
        root = shutil.copytree(original, folder / original.name, symlinks=True)
        (root / ".git").mkdir()
        for suite in load_suites([root], open_project(root)):
            twins = {f"{case.id}-trigger" for case in suite.cases if case.kind == "task"}
            found.update(
                (root.name, suite.skill.name, case.prompt, case.kind == "task", case.should_trigger)
                for case in suite.cases
                if case.id not in twins
            )
    return found


def invented(found, true):
    """Prompts that are no case of that skill, or that are listed more often than written."""
    return Counter(one[:3] for one in found.elements()) - Counter(
        one[:3] for one in true.elements()
    )


@pytest.mark.parametrize("draw", ["first", "held-out"])
def test_cases_are_listed_with_their_skill_kind_and_polarity_and_none_is_invented(tmp_path, draw):
    true, found = labelled(draw), listed(draw, tmp_path)
    right, extra = (true & found).total(), invented(found, true)
    print(f"{right} of {true.total()} cases, and {extra.total()} invented")
    assert not extra
    assert right / true.total() >= 0.95
