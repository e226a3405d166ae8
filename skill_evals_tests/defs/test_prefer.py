"""Pairs are judged by the asset `judge_grades`."""

from skill_evals_tests.defs.instances import KEY, TARGET
from skill_evals_tests.runner.test_prefer import GATED, counts, set_up


def test_the_judges_asset_judges_the_pairs_and_the_terminal_reuses_them(author, daemon):
    set_up(author)
    author.configure(targets=[TARGET], **GATED)
    earlier = ["prompt_cases", "agent_runs", "traces", "check_grades"]
    assert daemon.launch("evaluate", only=earlier).success
    assert not any(request.schema for request in author.model.requests)
    assert "judge_grades lacks 6 trials" in daemon.launch("evaluate", only=["verdicts"]).failure
    assert daemon.launch("evaluate", only=["judge_grades", "verdicts"]).success
    assert daemon.said("verdicts", KEY)["win_rate"] == 1
    ran = author.run()
    assert (ran.requests, counts(ran), ran.exit_code) == ([], {"wins": 6}, 0)
