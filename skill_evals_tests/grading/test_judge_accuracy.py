import pytest
from click.testing import CliRunner

from benchmarks import judge_accuracy
from skill_evals.features.review.calibration import Agreement, agreement
from skill_evals_tests.scripted import Reply


def test_kappa_and_the_interval_match_values_worked_by_hand():
    found = Agreement(true_passes=20, true_fails=15, false_passes=10, false_fails=5, unanswered=7)
    assert found.kappa == pytest.approx(0.4)
    share = found.share
    assert (share.estimate, share.low, share.high) == pytest.approx((0.7, 0.5625, 0.809), abs=1e-3)


def test_kappa_is_undefined_where_everyone_says_the_same_throughout():
    assert agreement([(True, True)] * 5).kappa is None
    assert agreement([(True, True), (False, True)]).kappa == 0
    assert agreement([(True, False), (False, True)]).kappa == -1
    silent = agreement([(True, None), (False, None)])
    assert (silent.share, silent.kappa, silent.unanswered) == (None, None, 2)


@pytest.mark.needs("bwrap")
def test_a_judge_that_passes_everything_is_right_half_the_time_and_is_asked_once(author):
    author.model.script = lambda request: Reply({"evidence": "fine", "passed": True})
    flags = ["--judge", "api", "--state", "answers"]
    first, again = (CliRunner().invoke(judge_accuracy.main, flags) for _ in range(2))
    assert first.exit_code == 0, first.output
    assert "all 47/94, 50% 40% to 60% 0.00 47/47 0/47 0" in " ".join(first.stdout.split())
    assert again.stdout == first.stdout
    questions = [request.prompt for request in author.model.requests]
    assert len(set(questions)) == len(questions)
    for case in judge_accuracy.cases():
        files = () if case.kind == "long files" else case.files.values()
        shown = [case.statement, *files, *(step.command for step in case.steps)]
        assert any(all(text in question for text in shown) for question in questions)
