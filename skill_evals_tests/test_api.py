"""`skill_evals.diagnose`, as a user's program calls it."""

import json

import msgspec
import pytest

import skill_evals
from skill_evals.errors import InputError
from skill_evals_tests.author import TASK, greeter
from skill_evals_tests.scripted import Fail, Reply

MISSPELT = {"name": "typo", "prompt": "Greet Di", "checks": [{"answer_contains": "Ahoi"}]}


def blames_the_check(request):
    return Reply({"evidence": "misspelt", "fault": "check"}) if request.schema else greeter(request)


def buckets(found):
    return {(skill, one.case): one.bucket for (skill, _), each in found.items() for one in each}


def test_diagnose_needs_only_a_path_and_agrees_with_the_command(author):
    author.model.script = blames_the_check
    folder = author.skill([TASK, MISSPELT])
    with pytest.raises(InputError, match="no results"):
        skill_evals.diagnose(folder)
    skill_evals.evaluate(folder)
    seen = len(author.model.requests)

    assert buckets(skill_evals.diagnose(ask=False)) == {("greeter", "typo"): "undecided"}
    assert len(author.model.requests) == seen
    found = skill_evals.diagnose("skills/greeter", target="api")
    assert buckets(found) == {("greeter", "typo"): "eval"}
    assert skill_evals.diagnose(folder, ask=False) == found

    [printed] = json.loads(author.cli("diagnose", "--json").stdout)["evaluations"]
    [one] = found["greeter", printed["target"]]
    assert printed["diagnoses"] == [json.loads(json.dumps(msgspec.structs.asdict(one)))]
    assert len(author.model.requests) == seen + 1


def test_diagnose_warns_of_an_edit_and_of_a_question_that_went_unanswered(author):
    skill_evals.evaluate(author.skill([MISSPELT]))
    author.skill(body="Edited.")
    author.model.script = lambda request: Fail(401)

    with pytest.warns(UserWarning) as warned:
        assert buckets(skill_evals.diagnose()) == {("greeter", "typo"): "undecided"}

    edited, *unanswered = (str(one.message) for one in warned)
    assert "has been edited" in edited and "401" in str(unanswered)
