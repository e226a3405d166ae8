import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from skill_evals.cases.model import McpServer
from skill_evals.features.authoring.eval_schema import eval_schema
from skill_evals_tests.cases.repositories import checks, greeter, paths, said

DOCS = Path(__file__).parents[2] / "docs"
EVERYTHING = """
defaults:
  timeout: 60
  env: {LEVEL: 3}
  checks: [no_permission_errors]
cases:
  - name: full
    prompt: Greet everyone in names.txt
    fixture: evals/app
    files: [evals/files/names.txt, {path: a/b.txt, content: "b"}]
    setup: {files: {c.txt: "c"}, commands: [git init]}
    env: {LANG: C}
    secrets: [REAL]
    decoys: [FAKE]
    stand_ins: {gh: "echo done"}
    mcp_servers: {crm: {command: python, args: [crm.py]}}
    follow_ups: [Thanks]
    invoke_skill: true
    network: false
    max_turns: 9
    tags: [slow]
    known_issue: flaky
    draft: true
    expectations: [Nobody is skipped]
    checks:
      - file_contains: {path: out.txt, text: Ada}
        required: true
        label: names Ada
    validators: [{cmd: test -s out.txt, expect_exit_code: 1}]
  - {id: 7, prompt: Sort this, should_trigger: false}
"""


def test_every_key_reaches_the_case(tmp_path):
    files = {"EVAL.yaml": EVERYTHING, "evals/app/main.py": "", "evals/files/names.txt": "Ada"}
    suite = greeter(tmp_path, files)
    task, trigger = suite.cases
    assert suite.problems == ()
    assert checks(task) == [
        ("judge", {"text": "Nobody is skipped"}),
        ("file_contains", {"path": "out.txt", "text": "Ada"}),
        ("no_permission_errors", {}),
        ("verify", {"command": "test -s out.txt", "exit_code": 1}),
    ]
    assert (task.checks[1].text, task.checks[1].required) == ("names Ada", True)
    assert all(check.text for check in task.checks)
    assert paths(task) == ["a/b.txt", "c.txt", "main.py", "names.txt"]
    assert (task.setup, task.env) == (("git init",), {"LEVEL": "3", "LANG": "C"})
    assert (task.secrets, task.decoys, task.stand_ins) == (
        ("REAL",),
        ("FAKE",),
        {"gh": "echo done"},
    )
    assert task.mcp_servers == {"crm": McpServer("python", ("crm.py",))}
    assert (task.follow_ups, task.invoke_skill, task.network) == (("Thanks",), True, False)
    assert (task.timeout, task.max_turns, task.tags) == (60, 9, ("slow",))
    assert (task.known_issue, task.draft) == ("flaky", True)
    assert (trigger.id, trigger.kind, trigger.checks) == ("7", "trigger", ())


def test_yaml_as_people_type_it(tmp_path):
    written = """
- prompt: Greet Ada
  tags: smoke
  files:
  network: no
  expectations:
    - file_exists: out.txt
    - Says: ahoy
  checks:
    - answer_contains: 3.10
"""
    (case,) = greeter(tmp_path, {"EVAL.yaml": "\ufeff" + written.replace("\n", "\r\n")}).cases
    assert (case.tags, case.network) == (("smoke",), False)
    assert checks(case) == [
        ("file_exists", {"path": "out.txt"}),
        ("judge", {"text": "Says: ahoy"}),
        ("answer_contains", {"text": "3.10"}),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("expectation: [x]", 'unknown key "expectation" / did you mean "expectations"?'),
        ("setup: {comands: [x]}", 'setup: unknown key "comands" / did you mean "commands"?'),
        ("checks: [{file_exist: a}]", 'did you mean "file_exists"?'),
        ("checks: [{file_contains: {path: a, txt: b}}]", 'did you mean "text"?'),
        ("checks: [{file_contains: , path: a}]", "a check has one kind"),
        ("expectations: [{answer_contains: a}]", "a typed check goes under checks"),
        ("timeout: -1", "timeout"),
        ("mcp_servers: {crm: {}}", "needs a command or a url"),
        ("prompt: again", 'line 4: not valid YAML: the key "prompt" is given twice'),
        ("description: a: b", "line 4"),
    ],
)
def test_a_mistake_is_named(tmp_path, line, message):
    written = f"cases:\n  - name: one\n    prompt: Greet Ada\n    {line}\n"
    assert message in said(greeter(tmp_path, {"EVAL.yaml": written}))


def test_the_published_schema_is_up_to_date():
    assert json.loads((DOCS / "eval.schema.json").read_text()) == json.loads(
        json.dumps(eval_schema())
    ), "run: python -m skill_evals.features.authoring.eval_schema > docs/eval.schema.json"


def test_the_schema_takes_our_format_and_refuses_a_typo():
    validator = jsonschema.Draft202012Validator(json.loads(json.dumps(eval_schema())))
    validator.validate(yaml.safe_load(EVERYTHING))
    for right, wrong in (("file_contains", "file_contain"), ("text:", "txt:"), ("tags", "tag")):
        assert not validator.is_valid(yaml.safe_load(EVERYTHING.replace(right, wrong)))


def test_the_manuals_examples_are_read_without_a_problem(tmp_path):
    page = (DOCS / "writing-evals.md").read_text()
    examples = [block.partition("```")[0] for block in page.split("```yaml\n")[1:]]
    assert examples
    for example in examples:
        files = {"EVAL.yaml": example, "evals/shop/cart.py": "", "evals/files/names.txt": ""}
        if "each:" in example:
            files |= {"evals/pages/mug.html": "Mug", "evals/orders.csv": "customer,total\nAda,12"}
        suite = greeter(tmp_path, files)
        assert suite.cases
        assert suite.problems == ()
        jsonschema.validate(yaml.safe_load(example), json.loads(json.dumps(eval_schema())))
