"""Every sample of a version is shown, and drawing again buys no pass."""

import signal
import threading
from datetime import UTC, datetime, timedelta

import pytest

from skill_evals.features.prune import prune
from skill_evals.store.store import Store
from skill_evals_tests.author import BODY, JUDGED, POSITIVE, TASK, greeter
from skill_evals_tests.git import commit
from skill_evals_tests.scripted import Hang, Say

BOB = {**TASK, "name": "bob", "prompt": "Greet Bob"}


def unlucky(request):
    if request.schema:
        return greeter(request)
    return Say("Hello" if request.offers("greeter") else "Ahoy")


def fails_first(author, cases, *flags):
    author.model.script = unlucky
    author.skill(cases)
    assert author.run(*flags).exit_code == 1
    author.model.script = greeter


@pytest.fixture(autouse=True)
def three_repeats(author):
    author.configure(targets=["api"], runs=3)


def test_a_skill_that_hurt_does_not_pass_by_drawing_again(author):
    fails_first(author, [TASK, BOB])
    ran = author.run("--fresh")
    assert (ran.exit_code, ran.evaluation["pooled"]["lift"]["estimate"]) == (4, 0)
    assert [sample["verdict"] for sample in ran.evaluation["samples"]] == ["hurts", "helps"]
    again = author.cli("run")
    assert again.exit_code == 4 and "0 trials ran" in again.stdout
    assert "an earlier sample of this version failed (the skill lowers the score)" in again.stdout

    author.skill(body=f"{BODY} Always.")  # the sample that failed never loaded it
    assert author.run().exit_code == 4
    author.skill(description="Greets every member of the harbour crew.")
    edited = author.run()
    assert (edited.exit_code, edited.evaluation["samples"]) == (0, [])


def test_a_trigger_that_failed_passes_only_on_far_more_trials(author):
    fails_first(author, [POSITIVE])
    assert author.run("--fresh", "--runs", 5).exit_code == 4
    assert author.run("--runs", 12).exit_code == 0


@pytest.mark.needs("git")
def test_a_regression_does_not_pass_by_drawing_again(author):
    author.skill([TASK, BOB, {**TASK, "name": "cy", "prompt": "Greet Cy"}])
    commit(author.root)
    author.skill(body=f"{BODY} Be brief.")
    author.model.script = lambda request: (
        Say("Hello") if "Be brief" in request.text and "Cy" in request.prompt else greeter(request)
    )
    assert author.run("--baseline", "HEAD").exit_code == 1
    author.model.script = greeter
    ran = author.run("--baseline", "HEAD", "--fresh")
    assert ran.exit_code != 0
    assert [sample["gate"]["exit_status"] for sample in ran.evaluation["samples"]] == [1, 0]


def test_a_sample_of_another_model_does_not_count(author):
    author.model.answers_as = "old"
    fails_first(author, [POSITIVE])
    author.model.answers_as = "new"
    ran = author.run("--fresh")
    assert (ran.exit_code, ran.evaluation["samples"]) == (0, [])


def test_an_earlier_sample_is_graded_by_todays_checks_and_at_no_cost(author):
    def cases(check):
        return [{**case, "checks": [{"answer_contains": check}]} for case in (TASK, BOB)]

    author.skill([*cases("Hello"), JUDGED])
    first = author.run()
    assert first.evaluation["lift"]["estimate"] < 0
    author.skill([*cases("Ahoy"), {**JUDGED, "expectations": ["It is salty"]}])
    author.model.script = lambda request: (
        Say("Ahoy!") if "word Ahoy" in request.text and not request.schema else greeter(request)
    )
    ran = author.run("--fresh")
    assert (ran.exit_code, ran.evaluation["samples"][0]["lift"]["estimate"]) == (0, 1)
    assert not any("Ahoy there" in question.prompt for question in ran.questions)


def drawn(ran):
    return [sample["trials"] for sample in (*ran.evaluation["samples"], ran.evaluation["pooled"])]


def test_renewing_a_case_keeps_the_others_and_pools_each_trial_once(author):
    author.skill([TASK, BOB])
    first = author.run()
    ada = author.run("--fresh", "--case", "ada")
    whole = author.run()
    assert (len(ada.launches), whole.launches, drawn(whole)) == (6, [], [12, 12, 18])
    assert whole.trials("ada") == ada.trials("ada") != first.trials("ada")
    assert whole.trials("bob") == first.trials("bob")
    assert author.run("--case", "bob").evaluation["samples"] == []

    author.run("--fresh", "--case", "bob")
    author.skill([{**TASK, "name": "renamed"}, BOB])
    both = author.run()
    assert (both.launches, drawn(both)) == ([], [12, 12, 12, 24])
    assert drawn(author.run("--fresh")) == [12, 12, 12, 12, 36]


def test_renewing_the_case_that_failed_passes_only_on_far_more_trials_of_it(author):
    author.model.script = lambda request: (unlucky if "Greet Ada" not in request.text else greeter)(
        request
    )
    author.skill([TASK, {**POSITIVE, "name": "fires", "prompt": "Greet Cy"}])
    assert author.run().exit_code == 1
    author.model.script = greeter
    assert author.run("--fresh", "--case", "fires").exit_code != 0
    assert author.run().exit_code != 0
    assert author.run("--runs", 12).exit_code == 0


def test_an_edit_after_a_renewal_has_no_earlier_sample(author):
    author.configure(targets=["api"], runs=1)
    author.skill([TASK, BOB])
    author.run()
    author.run("--fresh", "--case", "ada")
    author.skill(body=f"{BODY} Always.")
    edited = author.run()
    assert (len(edited.launches), edited.evaluation["samples"]) == (2, [])
    assert drawn(author.run("--fresh")) == [4, 4, 8]


@pytest.mark.needs("git")
def test_a_renewed_case_renews_its_baseline(author):
    author.configure(targets=["api"], runs=1)
    author.skill([TASK, BOB])
    commit(author.root)
    author.skill(body=f"{BODY} Be brief.")
    flags = ("--baseline", "HEAD", "--runs", 1)
    author.run(*flags)
    assert len(author.run(*flags, "--fresh", "--case", "ada").launches) == 3
    assert author.run(*flags).launches == []


def test_a_case_renewed_on_another_model_is_not_mixed_with_the_old_trials(author):
    author.configure(targets=["api"], runs=1)
    author.skill([TASK, BOB])
    author.model.answers_as = "old"
    author.run()
    author.model.answers_as = "new"
    ada = author.run("--fresh", "--case", "ada")
    assert len(ada.launches) == 2 and "new now answers in place of old" in ada.stderr
    whole = author.run()
    assert (len(whole.launches), whole.evaluation["models"]) == (2, ["new"])


def test_draws_that_were_interrupted_still_count(author):
    author.skill([TASK, POSITIVE])
    author.run()
    seen, third = len(author.model.requests), threading.Event()

    def fails_twice(request):
        if len(author.model.requests) <= seen + 2:
            return Say("Hello")
        third.set()
        return Hang()

    author.model.script = fails_twice
    process = author.start("run", "--fresh", "--case", "hello", "--jobs", 1)
    assert third.wait(120)
    process.send_signal(signal.SIGINT)
    process.communicate()
    author.model.script = greeter
    ran = author.run("--fresh", "--case", "hello")
    assert (drawn(ran), ran.exit_code != 0) == ([3, 2, 3, 8], True)


def test_pruning_and_editing_a_check_do_not_forget_a_sample_that_failed(author):
    fails_first(author, [TASK, BOB])
    author.run("--fresh")
    prune(Store(author.root / ".skill-evals"), datetime.now(UTC) + timedelta(days=1), print)
    author.skill([case | {"checks": [{"answer_contains": "Aho"}]} for case in (TASK, BOB)])
    ran = author.run()
    assert (ran.exit_code, len(ran.evaluation["samples"]), ran.launches) == (4, 2, [])
