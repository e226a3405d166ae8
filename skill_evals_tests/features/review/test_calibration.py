import json
from datetime import UTC, datetime

import pytest

from skill_evals.features.review.feedback import Feedback, Mark, save_feedback
from skill_evals.features.review.inspection import find_trial, latest_results
from skill_evals.settings import open_project
from skill_evals.store.store import Store
from skill_evals_tests.author import JUDGED, TASK
from skill_evals_tests.scripted import Fail, Reply

OTHER = "api:another-model"


@pytest.fixture
def graded(author):
    """The judge has passed the trial with the skill, and failed the one without."""
    author.skill([JUDGED, TASK])
    author.run()
    author.model.requests.clear()
    return author


def store_of(author):
    return Store(author.root / ".skill-evals")


def mark(author, case="grace", **right):
    [result] = latest_results(open_project(author.root))
    [found] = [one for one in result.evaluation.measurement.cases if one.id == case]
    trials = {arm: found.arm(arm)[0] for arm in right}
    marks = [
        Mark(trial.id, trial.grades[0].check, trial.grades[0].passed, right[arm], datetime.now(UTC))
        for arm, trial in trials.items()
    ]
    save_feedback(store_of(author), Feedback(marks=tuple(marks)))
    return {arm: trial.id for arm, trial in trials.items()}


def calibrated(author, *flags):
    result = author.cli("calibrate", "--json", *flags)
    return result, json.loads(result.stdout)["judges"]


def test_a_pass_marked_wrong_is_listed_as_a_false_pass_and_nothing_is_asked(graded):
    trials = mark(graded, with_skill=False, without_skill=True)
    mark(graded, "ada", with_skill=False)
    graded.configure(targets=["api"], judge=OTHER)

    result, [judge] = calibrated(graded, "skills/greeter")

    assert (result.exit_code, graded.model.requests) == (0, [])
    assert (judge["agreement"]["estimate"], judge["kappa"]) == (0.5, 0)
    assert (judge["false_passes"], judge["false_fails"], judge["true_fails"]) == (1, 0, 1)
    assert [one["trial"] for one in judge["disagreements"]] == [trials["with_skill"]]
    shown = graded.cli("calibrate").stdout
    assert "false pass  greeter, grace: It sounds like a sailor" in shown
    assert f"skill-evals show {trials['with_skill'][:8]}" in shown


def test_kappa_is_said_to_be_undefined_and_marks_outlive_an_edit(graded):
    mark(graded, with_skill=True)
    graded.skill(body="Say nothing special.")
    graded.run()

    assert calibrated(graded)[1][0]["kappa"] is None
    assert "kappa is undefined" in graded.cli("calibrate").stdout


def test_marks_on_other_checks_or_taken_back_are_no_evidence(graded):
    mark(graded, "ada", with_skill=True)
    mark(graded, with_skill=True)
    mark(graded, with_skill=None)

    result = graded.cli("calibrate", "--judge", OTHER)

    assert (result.exit_code, result.stdout, graded.model.requests) == (4, "", [])
    assert "feedback import" in result.stderr


def test_another_judge_is_paid_once_for_what_run_would_ask_it(graded):
    mark(graded, with_skill=True, without_skill=True)
    graded.model.script = lambda request: Reply({"evidence": "\x1b[2Jfine", "passed": True})
    before = graded.sql("select * from grades")

    result, [judge] = calibrated(graded, "--judge", OTHER)

    assert "up to 2 judge calls" in result.stderr and "paid by" in result.stderr
    assert (judge["judge"], judge["true_passes"], judge["false_passes"]) == (OTHER, 1, 1)
    assert graded.sql("select * from grades") == before
    assert "\\x1b[2Jfine" in graded.cli("calibrate", "--judge", OTHER).stdout
    graded.run("--judge", OTHER)
    assert len(graded.model.requests) == 2
    assert [one["false_passes"] for one in calibrated(graded)[1]] == [0, 1]


@pytest.mark.parametrize(("flags", "why"), [(["--max-cost", "0"], "cap"), ([], "bad key")])
def test_no_answer_is_neither_agreement_nor_disagreement(graded, flags, why):
    mark(graded, with_skill=True, without_skill=True)
    graded.model.script = lambda request: Fail(401, "bad key")

    result, [judge] = calibrated(graded, "--judge", OTHER, *flags)

    assert (result.exit_code, judge["unanswered"], judge["agreement"]) == (3, 2, None)
    assert why in judge["no_answer"][0]["evidence"] and not judge["disagreements"]
    assert bool(graded.model.requests) == (not flags)


def test_a_trial_whose_output_is_lost_leaves_the_others_measured(graded):
    trials = mark(graded, with_skill=True, without_skill=True)
    store = store_of(graded)
    store.drop_blob(find_trial(store, trials["with_skill"]).installed)

    result, [judge] = calibrated(graded, "--judge", OTHER)

    assert (result.exit_code, judge["unanswered"], judge["true_fails"]) == (3, 1, 1)
