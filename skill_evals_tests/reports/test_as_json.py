import json

import pytest
from msgspec.structs import replace

from skill_evals.reports.as_json import evaluation_json
from skill_evals.reports.terminal import render
from skill_evals_tests.verdicts.made_up import evaluate, having, task, tasks, trigger


def as_json(*cases, **fields):
    return json.loads(json.dumps(evaluation_json(evaluate(*cases, **fields)), allow_nan=False))


def test_the_public_keys():
    found = as_json(*tasks(3, "p p p", "f f p"), trigger("t", True, "yyy"))
    assert (found["skill"], found["target"], found["verdict"]) == (
        "triage",
        "claude:sonnet",
        "helps",
    )
    assert found["score"] == pytest.approx({"with_skill": 1, "without_skill": 1 / 3})
    assert found["reliability"] == {"with_skill": 1, "without_skill": 0}
    assert set(found["lift"]) == {"estimate", "low", "high"}
    assert [found["triggers"][name] for name in ("precision", "recall", "accuracy")] == [1, 1, 1]
    assert found["gate"] == {"passed": True, "reasons": [], "exit_status": 0}


def test_an_empty_suite_has_the_same_keys_with_nulls():
    empty = as_json()
    assert empty.keys() == as_json(task("a", "p", "f")).keys()
    assert (empty["verdict"], empty["lift"], empty["triggers"]["recall"]) == (None, None, None)


def test_each_check_gets_its_pattern():
    found = as_json(task("a", "pfpfp pfpff", "pffpf pffpf"))
    patterns = [check["pattern"] for check in found["checks"]]
    assert patterns == ["always_passes", "always_fails", "only_with", "only_without", "flips"]


def test_a_trial_far_out_in_time_is_pointed_at():
    slow = having(task("a", "p p p"), seconds=[20, 95, 22])
    brief = having(task("b", "p p p"), seconds=[0.2, 2, 0.2])
    [outlier] = as_json(slow, brief)["outliers"]
    assert (outlier["case"], outlier["value"], outlier["usual"]) == ("a", 95, 21)


def test_completeness_and_consistency_are_given_for_each_arm():
    case = task("invoice", "p p", "p p")

    def grades(*found):
        grade = replace(case.trials[0].grades[0], kind="fields")
        return [(replace(grade, details={"expected": ["to", "sum"], "found": f}),) for f in found]

    case = having(case, grades=grades({"to": "Acme", "sum": 12}, {"to": "acme ", "sum": 12.0}))
    case = having(case, "without_skill", grades=grades({"to": "A", "sum": 1}, {"to": "B"}))
    shares = [
        [arm[name] for name in ("completeness", "field_agreement", "value_agreement")]
        for arm in as_json(case)["fields"]
    ]
    assert shares == [[1, 1, 1], [0.75, 0.5, 0]]
    assert "invoice without 75% 50% 0%" in " ".join(render([evaluate(case)]).split())


def test_the_confusion_table_is_there_only_with_siblings():
    case = trigger("t", True, "ssn")
    assert as_json(case)["confusion"] == []
    assert as_json(case, siblings=("paging",))["confusion"] == [
        {"case": "t", "skill": "paging", "trials": 2},
        {"case": "t", "skill": None, "trials": 1},
    ]
