"""The cheap guess at triggers."""

import json

from skill_evals_tests.author import BODY, NEGATIVE, POSITIVE, TASK
from skill_evals_tests.scripted import Fail, Reply


def picks(skill):
    return lambda r: Reply(
        {"reason": "it fits", "skill": skill if "cook" in r.prompt else "no skill"}
    )


def estimate(author, *arguments):
    return json.loads(author.cli("estimate", "--json", *arguments).stdout)


def test_it_asks_once_for_each_trigger_from_the_description_alone(author):
    author.model.script = picks("greeter")
    explicit = POSITIVE | {"name": "told", "prompt": "$greeter hello"}
    author.skill([TASK, POSITIVE, NEGATIVE, explicit])
    [found] = estimate(author)["estimates"]
    assert (found["estimated_recall"], found["estimated_precision"]) == (1, 1)
    assert len(author.model.requests) == 2
    assert not any(BODY in request.text for request in author.model.requests)
    author.skill(body="Something else.")
    assert estimate(author)["judge_calls"] == 0
    author.skill(description="Says hello.")
    assert estimate(author)["judge_calls"] == 2


def test_a_sibling_can_take_a_prompt_and_a_poor_estimate_is_no_result(author):
    author.model.script = picks("galley")
    author.configure(targets=["api"], runs=1, siblings=True)
    author.skill(name="galley", description="Anything from the kitchen.")
    author.skill([POSITIVE, NEGATIVE])
    result = author.cli("estimate")
    assert result.exit_code == 0
    assert "estimated by api" in result.stdout
    assert "recall 0/1" in result.stdout
    assert "should load; would load galley" in result.stdout
    assert "Anything from the kitchen." in author.model.requests[0].prompt
    assert author.reasons() == {"never run"}


def test_a_judge_that_fails_is_neither_a_hit_nor_a_miss(author):
    author.model.script = lambda request: Fail(401, "wrong key")
    author.skill([POSITIVE, NEGATIVE])
    assert author.cli("estimate").exit_code == 3
    assert estimate(author)["estimates"][0]["estimated_accuracy"] is None


def test_with_no_trigger_it_says_what_one_is(author):
    author.skill([TASK])
    result = author.cli("estimate")
    assert (result.exit_code, "should_trigger" in result.stderr) == (2, True)
