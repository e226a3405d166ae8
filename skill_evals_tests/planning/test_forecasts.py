"""What `plan` expects a run to take. Token counts are simulated, by the scripted model."""

import json

import pytest

from skill_evals.runner.bench import Bench
from skill_evals.settings import open_project
from skill_evals_tests.author import POSITIVE, TASK, greeter
from skill_evals_tests.scripted import Say, UsageLimit

CHECKS = [{"judge": f"It names deck {number}"} for number in range(3)]
SHORT = TASK | {"checks": CHECKS}
LONG = {"name": "log", "prompt": "Sum up: " + "all is well. " * 1500, "checks": CHECKS}


def planned(author, *arguments):
    return json.loads(author.cli("plan", "--json", *arguments).stdout)


@pytest.fixture
def counting(author):
    def script(request):
        reply = greeter(request)
        is_answer = isinstance(reply, Say)
        return Say(f"{reply.text} {len(author.model.requests)}") if is_answer else reply

    author.model.script, author.model.counts_tokens = script, True
    author.skill([SHORT, LONG, POSITIVE])


def test_before_any_run_the_forecast_follows_the_models_price(author):
    author.skill([TASK])
    opus, haiku = (planned(author, "--target", f"api:{name}") for name in ("opus", "haiku"))
    assert opus["cost"] > 4 * haiku["cost"] > 0
    assert opus["tokens"] == haiku["tokens"] == 340_000
    assert planned(author, "--target", "claude:opus")["cost"] == opus["cost"]
    assert planned(author, "--target", "codex")["tokens"] == 340_000
    said = author.cli("plan").stdout
    assert "about 340,000 tokens, about $" in said
    assert "the cost assumes 170,000 tokens a task" in said
    assert not (author.root / ".skill-evals").exists()


def test_a_model_without_a_price_has_the_flat_estimate_until_it_is_given_one(author):
    author.skill([TASK])
    author.configure(targets=["api:own-model"], runs=1)
    assert (planned(author)["cost"], planned(author)["tokens"]) == (0.2, None)
    assert "the cost assumes $0.10 a task" in author.cli("plan").stdout
    author.configure(
        targets=["api:own-model"], runs=1, prices={"own-model": {"input": 1, "output": 1}}
    )
    assert planned(author)["cost"] == 0.34


@pytest.mark.parametrize("judge", ["api:haiku", "api:opus"])
def test_one_run_on_another_model_is_enough_for_a_close_forecast(author, counting, judge):
    author.run("--target", "api:haiku")
    other = ("--target", "api:opus", "--judge", judge)
    files = {file: file.stat().st_mtime_ns for file in author.root.rglob("*")}

    forecast = planned(author, *other)

    assert files == {file: file.stat().st_mtime_ns for file in author.root.rglob("*")}
    ran = author.run(*other)
    tokens = sum(request.prompt_tokens + 50 for request in ran.requests)
    assert forecast["cost"] == pytest.approx(ran.json["cost"]["spent"], rel=0.25)
    assert forecast["tokens"] == pytest.approx(tokens, rel=0.25)


def test_each_case_has_its_own_tokens_and_the_judge_its_real_cost(author, counting):
    author.configure(targets=["api"], runs=1, judge="api:opus")
    author.run()
    short, long = (planned(author, "--runs", 2, "--case", name) for name in ("ada", "log"))
    assert long["tokens"] > short["tokens"] + 8_000

    added = {"checks": [*CHECKS, {"judge": "It is calm"}]}
    author.skill([SHORT | added, LONG | added, POSITIVE])
    assert "assumes" not in author.cli("plan").stdout
    assert planned(author)["cost"] == pytest.approx(author.run().json["cost"]["spent"], rel=0.3)


def test_a_usage_limit_says_that_the_next_run_resumes(author):
    author.skill([TASK])
    author.model.script = lambda r: UsageLimit() if len(author.model.requests) > 1 else Say("Ahoy")
    assert "what finished is kept, and the next run resumes" in author.run("--jobs", 1).stderr
    author.model.script = greeter
    assert len(author.run().launches) == 1


def test_cheap_cached_answers_do_not_lower_what_a_judge_call_books(author):
    with Bench(open_project(author.root)) as bench:
        judge = bench.targets.harness("api")
        for dollars in (1.0, 0.1, 0.1):
            bench.spending.attempt(judge, "judge", lambda pay, dollars=dollars: pay(dollars))
        in_flight = bench.spending.attempt(judge, "judge", lambda pay: bench.ledger.spent.dollars)
    assert in_flight == pytest.approx(1.2 + 1.0)
