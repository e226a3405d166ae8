import pytest

from skill_evals.errors import InputError
from skill_evals.grading.checks import json_data
from skill_evals_tests.grading.finished_trials import Trial, refusal, tool

INVOICE = '{"id": "A-1", "paid": true, "note": null, "total": 12.5, "lines": [{"n": 1}, {"n": 2}]}'


@pytest.mark.parametrize(
    ("kind", "params", "passed"),
    [
        ("answer_contains", 42, True),
        ("answer_contains", "deploy", False),
        ("answer_contains", {"text": "deploy", "ignore_case": True}, True),
        ("answer_contains", {"text": "Deploy", "negate": True}, False),
        ("answer_matches", r"\d+:\d+", True),
        ("answer_matches", "(?m)42$", True),
        ("answer_matches", "^- ", False),
        ("answer_matches", "Deplox{e}", False),
        ("answer_matches", {"pattern": "(?m)^- ", "count": 2}, True),
        ("answer_matches", {"pattern": "(?m)^- ", "count": 1}, False),
        ("answer_matches", {"pattern": "sorry", "negate": True}, True),
    ],
)
def test_the_answer_is_searched(tmp_path, kind, params, passed):
    assert Trial(tmp_path, answer="Deploy at 13:42\r\n- a\r\n- b").passes(kind, params) is passed


def test_no_answer_does_not_pass_a_negative_check(tmp_path):
    assert Trial(tmp_path).passes("answer_contains", {"text": "sorry", "negate": True}) is False


@pytest.mark.parametrize(
    ("answer", "passed"),
    [
        ("Done. Would you like me to add tests?", True),
        ("Done.\n\nLet me know if you need anything else.", True),
        ("Why did we fail? The deploy was late.", True),
        ("Use this:\n```js\nconst you = a ?\n```", True),
        ("Should you retry?\n\nNo: the job is idempotent, and it ran.", True),
        ("Which file do you mean?", False),
        ("Which one should I use?\n\n1. a.csv\n2. b.csv", False),
        ("I need more.\n\n- **What is the region?**\n- The date", False),
        ("I have a plan. Would you like me to proceed?", False),
        ("Please provide the path to the log.", False),
        ("Could you give me the path? Then I will start.", False),
    ],
)
def test_stopping_to_ask_fails_and_a_closing_offer_does_not(tmp_path, answer, passed):
    assert Trial(tmp_path, answer=answer).passes("no_questions") is passed


def test_a_question_tool_is_a_question_even_if_denied(tmp_path):
    trial = Trial(tmp_path, tool("AskUserQuestion", "question", denied=True), answer="Done.")
    assert trial.passes("no_questions") is False


@pytest.mark.parametrize(
    ("params", "passed"),
    [
        ({}, True),
        ({"at": "id", "equals": "A-1"}, True),
        ({"at": "$.lines[1].n", "equals": 2}, True),
        ({"at": "lines.0.n", "equals": 1.0}, True),
        ({"at": "lines[*].n", "equals": [1, 2]}, True),
        ({"at": "lines[*].n", "equals": 1}, False),
        ({"at": "$.lines[?@.n > 1]"}, True),
        ({"at": "total", "equals": "12.50"}, True),
        ({"at": "paid", "equals": 1}, False),
        ({"at": "note", "equals": None}, True),
        ({"at": "id", "equals": None}, False),
        ({"at": "due", "equals": None}, False),
        ({"at": "due"}, False),
        ({"at": "due", "absent": True}, True),
        ({"at": "note", "absent": True}, False),
        ({"at": "due", "absent": True, "path": "missing.json"}, False),
        ({"at": "due", "absent": True, "path": "broken.json"}, False),
    ],
)
def test_a_json_value_in_a_file(tmp_path, params, passed):
    trial = Trial(tmp_path, after={"a.json": f"\ufeff{INVOICE}\r\n", "broken.json": "{"})
    assert trial.passes("json_value", {"path": "a.json", **params}) is passed


@pytest.mark.parametrize(
    ("answer", "passed"),
    [
        (INVOICE, True),
        (f'Draft:\n```json\n{{"id": 0}}\n```\nFinal:\n```json\n{INVOICE}\n```\nDone.', True),
        (f"As in [1] and {{name}}, the invoice is {INVOICE}. Done.", True),
        (f"Here: {INVOICE}", True),
        (f'Here: {{"broken": [{INVOICE}', False),
        ("There is none.", False),
    ],
)
def test_json_is_found_in_an_answer(tmp_path, answer, passed):
    trial = Trial(tmp_path, answer=answer)
    assert trial.passes("json_value", {"at": "id", "equals": "A-1"}) is passed


def test_fields_tell_the_benchmark_what_was_found(tmp_path):
    trial = Trial(tmp_path, answer=INVOICE)
    assert trial.passes("fields", ["id", "paid"]) is True
    expected = ["id", "note", "due", "lines[*].n"]
    finding = trial.grade("fields", expected)
    assert finding.passed is False
    assert finding.details == {"expected": expected, "found": {"id": "A-1", "lines[*].n": [1, 2]}}
    nothing = trial.grade("fields", {"expected": ["id"], "path": "missing.json"})
    assert (nothing.passed, nothing.details) == (False, {"expected": ["id"], "found": {}})


def test_a_schema_inline_or_in_a_file(tmp_path):
    trial = Trial(tmp_path, answer=INVOICE)
    assert trial.passes("json_schema", {"schema": {"required": ["id"]}}) is True
    (tmp_path / "s.json").write_text('\ufeff{"properties": {"total": {"type": "integer"}}}')
    finding = trial.grade("json_schema", "s.json")
    assert (finding.passed, finding.evidence) == (False, "$.total: 12.5 is not of type 'integer'")
    with pytest.raises(InputError, match="outside"):
        trial.grade("json_schema", "../s.json")


def test_a_schemas_runaway_pattern_is_undecided(tmp_path, monkeypatch):
    monkeypatch.setattr(json_data, "SECONDS", 0.5)
    trial = Trial(tmp_path, answer=f'"{"a" * 80}!"')
    assert trial.passes("json_schema", {"schema": {"pattern": "(a|aa)+$"}}) is None


@pytest.mark.parametrize(
    ("kind", "params", "cause"),
    [
        ("answer_contains", "", "empty"),
        ("answer_matches", {"pattern": "a", "count": 1, "negate": True}, "negate"),
        ("json_value", {"at": "$.a["}, "not a JSONPath"),
        ("json_value", {"at": "a[b"}, "not a dotted path"),
        ("json_value", {"at": "$[?match(@, 'a+')]"}, "not a JSONPath"),
        ("json_value", {"at": "a", "equals": 1, "absent": True}, "cannot go with"),
        ("fields", [], "at least one"),
        ("json_schema", {"schema": {"type": "text"}}, "not a JSON Schema"),
        ("json_schema", {"schema": {"name": "string"}}, "anything fits"),
        ("json_schema", {"schema": {"$ref": "other.json"}}, "never fetched"),
    ],
)
def test_a_bad_check_on_the_answer_is_refused_before_any_trial(kind, params, cause):
    assert cause in refusal(kind, params)
