"""`--runs auto`. One task that only the skill passes is settled in round 3, at 6 repeats."""

import json
import threading
from collections import Counter

import pytest

import skill_evals
from skill_evals_tests.author import NEGATIVE, POSITIVE, TASK, greeter
from skill_evals_tests.scripted import Fail, Say

AUTO = ("--runs", "auto")


def in_turn(with_skill, without):
    """Each arm passes and fails as its letters say, and keeps to the last. For one job."""
    seen = Counter()

    def script(request):
        letters = with_skill if request.offers("greeter") else without
        seen[letters, request.offers("greeter")] += 1
        place = min(seen[letters, request.offers("greeter")], len(letters)) - 1
        return Say("Ahoy" if letters[place] == "p" else "Hello")

    return script


def ending(ran):
    found = ran.evaluation
    return found["verdict"], found["runs"], found["rounds"]["stop"]


@pytest.fixture(autouse=True)
def one_task(author):
    author.configure(targets=["api"], jobs=1, retries=0)
    author.skill([TASK])


def test_tasks_are_repeated_until_it_is_settled_and_triggers_are_not(author):
    author.skill([TASK, POSITIVE, NEGATIVE])
    planned = json.loads(author.cli("plan", *AUTO, "--json").stdout)
    assert (planned["trials"]["run"], planned["at_most"]["trials"]["run"]) == (6 + 6, 40 + 6)
    ran = author.run(*AUTO)
    assert "at most: 46 trials to run" in ran.stderr
    assert (ran.exit_code, ending(ran), len(ran.launches)) == (0, ("helps", 6, "settled"), 12 + 6)
    assert ran.json["trials"] == {"ran": 18, "reused": 0, "errors": 0}

    [row] = author.sql("select runs, stop, lift_low from verdicts")
    assert row == {"runs": 6, "stop": "settled", "lift_low": ran.evaluation["lift"]["low"]}
    assert 0 < row["lift_low"] < skill_evals.compare([[1] * 6], [[0] * 6]).low
    assert "nothing to run; 18 trials stored" in author.cli("plan", *AUTO).stdout


def test_every_report_says_where_it_stopped_and_why(author):
    said = "stopped at round 3 (6 repeats): the verdict is settled"
    assert said in author.cli("run", *AUTO, "--markdown", "result.md").stdout
    assert "helps at 6 repeats" in (author.root / "result.md").read_text()
    author.cli("report", "--output", "report.html")
    assert said in (author.root / "report.html").read_text()


def test_trials_that_were_already_stored_do_not_change_the_answer(author):
    author.model.script = in_turn("pfpp", "fppf")
    assert author.run("--runs", 15).evaluation["verdict"] == "helps"
    stored = author.run(*AUTO)
    assert (ending(stored), stored.launches) == (("inconclusive", 3, "hopeless"), [])
    author.model.script = in_turn("pfpp", "fppf")
    fresh = author.run(*AUTO, "--fresh")
    assert (ending(fresh), fresh.evaluation["lift"]) == (ending(stored), stored.evaluation["lift"])


def test_a_skill_that_hurts_is_settled_too(author):
    author.model.script = in_turn("f", "p")
    ran = author.run(*AUTO)
    assert (ran.exit_code, ending(ran)) == (1, ("hurts", 6, "settled"))


def test_the_advice_is_auto_until_that_has_ended(author):
    author.model.script = in_turn("ppfp", "f")
    assert "--target api:claude" in (plain := author.cli("run").stdout)
    assert "the next is 2 trials" in plain and "--runs auto" in plain
    ended = author.cli("run", *AUTO, "--max-runs", 5)
    assert ended.exit_code == 4
    assert "round 3 (5 repeats): max_runs allows no more" in ended.stdout
    assert "add tasks" in ended.stdout and "--runs" not in ended.stdout


def test_a_round_that_a_cap_cuts_short_counts_for_nothing_and_is_not_paid_twice(author):
    assert ending(author.run(*AUTO, "--max-trials", 5)) == ("incomplete", 3, None)
    cut = author.run(*AUTO, "--max-trials", 5)
    assert (cut.exit_code, ending(cut)) == (4, ("inconclusive", 4, "cut_short"))
    assert len(cut.trials("ada")) == 4 and "cap of 5 trials" in cut.stderr
    rest = author.run(*AUTO)
    assert (ending(rest), len(rest.launches)) == (("helps", 6, "settled"), 2)


def test_an_interruption_in_a_later_round_loses_only_the_trial_in_flight(author):
    reached, released = threading.Event(), threading.Event()

    def stalls_at_the_tenth(request):
        if sum(seen.step == 0 for seen in author.model.requests) == 10:
            reached.set()
            released.wait(60)
        return greeter(request)

    author.model.script = stalls_at_the_tenth
    with author.start("run", *AUTO) as process:
        assert reached.wait(60)
        process.terminate()
        process.communicate()
    released.set()
    author.model.script = greeter
    rest = author.run(*AUTO)
    assert (process.returncode, len(rest.launches)) == (130, 12 - 9)
    assert author.sql("select verdict, runs from verdicts") == [{"verdict": "helps", "runs": 6}]


def test_nobody_watching_means_the_default_cap(author, monkeypatch):
    monkeypatch.setattr("skill_evals.trials.spending.DEFAULT_MAX_TRIALS", 7)
    run = skill_evals.evaluate(runs="auto")
    assert (run.ran, run.evaluations[0].stop, run.exit_status) == (7, "cut_short", 4)


def test_an_error_in_a_later_round_is_incomplete_until_it_is_filled_in(author):
    author.run()
    author.model.script = lambda request: (
        greeter(request) if request.offers("greeter") else Fail(400)
    )
    failed = author.run(*AUTO)
    assert (failed.exit_code, ending(failed), len(failed.launches)) == (
        3,
        ("incomplete", 4, None),
        2,
    )
    author.model.script = greeter
    assert len(author.run(*AUTO).launches) == 1 + 4


def test_another_model_starts_the_rounds_again(author):
    author.model.answers_as = "old"
    author.run("--runs", 4)
    author.model.answers_as, author.model.script = "new", in_turn("ppfpp", "fppf")
    ran = author.run(*AUTO)
    assert ran.evaluation["models"] == ["new"]
    assert ran.evaluation["runs"] < 6 and ran.evaluation["verdict"] == "inconclusive"


def test_a_baseline_gets_as_many_repeats_and_its_own_rounds_go_on_from_there(author):
    author.run()
    author.skill(body="Every greeting starts with the word Ahoy, always.")
    planned = json.loads(author.cli("plan", *AUTO, "--baseline", "previous", "--json").stdout)
    assert planned["at_most"]["trials"]["run"] == 20 + 17 + 17
    ran = author.run(*AUTO, "--baseline", "previous")
    assert (ran.exit_code, ending(ran), len(ran.launches)) == (
        0,
        ("helps", 6, "settled"),
        8 + 3 + 5,
    )
    assert ran.evaluation["baseline"]["tasks"] == "unchanged"


def test_snapshots_and_lint_take_the_setting(author):
    author.configure(targets=["api"], runs="auto")
    author.skill([TASK, POSITIVE])
    assert author.cli("snapshot", "--no-summaries").exit_code == 0
    assert author.cli("snapshot", "--check").exit_code == 0
    assert "too small" not in author.cli("lint").output


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--runs", "often"), "or auto"),
        (("--runs", 0), ">= 1"),
        (("--max-runs", 2), "--max-runs: "),
    ],
)
def test_a_wrong_number_of_repeats_is_refused(author, flags, said):
    refused = author.cli("run", *flags)
    assert refused.exit_code == 2 and said in refused.stderr
    assert not author.model.requests
