import json

import pytest

from skill_evals.features.review.diagnosis import stored_diagnosis
from skill_evals.store.store import Store
from skill_evals_tests.author import NEGATIVE, TASK, greeter
from skill_evals_tests.scripted import Fail, LoadSkill, ReadFile, Reply, Say
from skill_evals_tests.verdicts.made_up import having, measure, task, trigger

BODY = "Every greeting starts with the word Ahoy. See references/crew.md and references/ranks.md."
SEEDED = [
    TASK,
    # The description speaks only of greeting.
    {"name": "welcome", "prompt": "Welcome Bo", "checks": [{"answer_contains": "Ahoy"}]},
    # The body never sends the agent to the ranks.
    {"name": "rank", "prompt": "Greet Cy as Captain", "checks": [{"answer_contains": "Captain"}]},
    # The check is misspelt.
    {"name": "typo", "prompt": "Greet Di", "checks": [{"answer_contains": "Ahoi"}]},
]


def between(text, tag):
    return text.rpartition(f"<{tag}>")[2].partition(f"</{tag}>")[0]


def reviewer(request):
    """Blames a check only for wanting a word that is in neither the task nor the skill."""
    if request.schema and "summary" in request.schema["properties"]:
        return Reply({"summary": f"It answered {between(request.prompt, 'answer').strip()}."})
    if request.schema:
        wanted = between(request.prompt, "failed_checks").split('"')[1]
        asked = wanted in between(request.prompt, "task") + between(request.prompt, "skill")
        return Reply({"evidence": f"{wanted}: {asked}", "fault": "agent" if asked else "check"})
    if request.step == 1:
        return ReadFile(".agents/skills/greeter/references/crew.md")
    return greeter(request)


@pytest.fixture
def seeded(author):
    author.model.script = reviewer
    author.skill(SEEDED, body=BODY)
    author.write("skills/greeter/references/crew.md", "Ada, Bo, Cy and Di.")
    author.write("skills/greeter/references/ranks.md", "Say the rank.")
    author.ran = author.run()
    return author


def diagnosed(author, *arguments):
    seen = len(author.model.requests)
    result = author.cli("diagnose", "--json", *arguments)
    [evaluation] = json.loads(result.stdout)["evaluations"]
    found = {one["case"]: one for one in evaluation["diagnoses"]}
    return found, len(author.model.requests) - seen, result


def test_three_seeded_faults_each_land_in_their_bucket_and_are_paid_for_once(seeded):
    found, questions, result = diagnosed(seeded)

    buckets = {case: one["bucket"] for case, one in found.items()}
    assert buckets == {"welcome": "description", "rank": "body", "typo": "eval"}
    assert (questions, result.exit_code) == (2, 0)
    assert found["welcome"]["opinion_of"] is None
    assert found["typo"]["opinion_of"].startswith("api:")
    assert found["rank"]["unread"] == ["references/ranks.md"]
    assert found["rank"]["trial"] == seeded.ran.trials("rank")[0]["id"]

    assert diagnosed(seeded)[:2] == (found, 0)
    assert "the opinion of api:" in seeded.cli("diagnose").stdout
    assert seeded.run().evaluation == seeded.ran.evaluation

    seeded.skill([{**SEEDED[3], "checks": [{"answer_contains": "Di"}]}], body=BODY)
    seeded.run()
    assert diagnosed(seeded)[0]["typo"]["bucket"] == "body"


def test_a_cap_or_a_failing_model_leaves_cases_undecided_and_says_why(seeded):
    found, questions, result = diagnosed(seeded, "--max-cost", 0)
    assert [one["bucket"] for one in found.values()] == ["description", "undecided", "undecided"]
    assert (questions, result.exit_code) == (0, 3)
    assert "cap of $0" in result.stderr

    seeded.model.script = lambda request: Fail(401, "bad key")
    found, _, result = diagnosed(seeded)
    assert found["typo"]["bucket"] == "undecided"
    assert "no answer from api:" in result.stderr


def test_a_summary_is_made_on_demand_by_the_trials_own_provider_and_kept(seeded):
    seeded.configure(targets=["codex"])
    [trial] = seeded.ran.trials("ada")
    assert seeded.show(trial)["summary"] is None
    seen = len(seeded.model.requests)

    for _ in range(2):
        assert "It answered Ahoy there." in seeded.cli("show", trial["id"][:8], "--summary").stdout

    assert len(seeded.model.requests) == seen + 1
    assert seeded.show(trial)["summary"]["model"].startswith("api:")


def test_a_false_load_is_the_descriptions_fault_and_costs_no_question(author):
    author.model.script = lambda request: Say("done") if request.step else LoadSkill("greeter")
    author.skill([NEGATIVE])
    author.run()

    found, questions, _ = diagnosed(author)

    assert (found["sort"]["bucket"], questions) == ("description", 0)


@pytest.mark.parametrize(
    ("case", "hidden", "bucket", "evidence"),
    [
        (trigger("t", True, "nny"), False, "description", "never loaded"),
        (trigger("t", True, "sss"), False, "description", "loaded paging instead"),
        (trigger("t", True, "ddn"), False, "elsewhere", "permission denied"),
        (trigger("t", True, "nnn"), True, "elsewhere", "hid its description"),
        (trigger("t", False, "yyy"), True, "elsewhere", "hid its description"),
        (trigger("t", True, "nnn", explicit=True), False, "elsewhere", "names it"),
        (having(task("t", "T", "p"), loaded=[True]), False, "body", "used up its time"),
        (having(task("t", "f f f"), loaded=[False, True, True]), False, "undecided", "check 0"),
        (having(task("t", "f", should_trigger=False), loaded=[False]), False, "undecided", "out"),
    ],
)
def test_the_trace_decides_all_that_it_can(tmp_path, case, hidden, bucket, evidence):
    [found] = stored_diagnosis(Store(tmp_path), measure(case, descriptions_hidden=hidden))

    assert (found.bucket, found.is_opinion) == (bucket, False)
    assert evidence in found.evidence


def test_errors_known_issues_and_a_failing_baseline_are_not_diagnosed(tmp_path):
    measurement = measure(
        task("crashed", "E ? M", "f f f"),
        task("known", "f", "f", known_issue="later"),
        task("fine", "p", "f"),
        trigger("mostly", True, "yyn"),
    )

    assert stored_diagnosis(Store(tmp_path), measurement) == []
