import shlex

import pytest

from skill_evals.cases.services import Arguments, Route
from skill_evals_tests.cases.repositories import greeter, paths, said


def suite_with(root, keys, files=None):
    case = "cases:\n- prompt: Hi\n  expectations: [It is polite]\n"
    lines = "".join(f"  {line}\n" for line in keys.splitlines())
    return greeter(root, {"evals/EVAL.yaml": case + lines, **(files or {})})


@pytest.mark.parametrize(
    ("key", "call", "fits"),
    [
        ("pr list --state open --limit 5", "pr   list --limit=5 --state open", True),
        ("gh pr view 7 --json title,number", "pr view --json number,title 7", True),
        ("pr view 7 --web", "pr view --web 7", True),
        ("pr list *", "pr list", True),
        ("pr list *", "-R a/b pr list --state all", True),
        ("pr view * --comments", "pr view 12 --comments", True),
        ("pr create --title *", "pr create --draft --title 'A b' --body c", True),
        ("api repos/*/pulls", "api repos/a/b/pulls", True),
        ("""api -d '{"a": 1, "b": 2}'""", """api -d '{"b":2,"a":1}'""", True),
        ("api 'x?y[]=1'", "api 'x?y[]=1'", True),
        ("pr create --base main --head dev", "pr create --head main --base dev", False),
        ("pr list", "pr list --state closed", False),
        ("pr list *", "issue pr list", False),
        ("pr view 7", "pr view 70", False),
        ("pr merge --squash *", "pr merge 7", False),
        ("cp a b", "cp b a", False),
    ],
)
def test_a_commands_key_fits_a_call(key, call, fits):
    assert Arguments.read(key, "gh").fits(shlex.split(call)) is fits


@pytest.mark.parametrize(
    ("key", "request_line", "body", "fits"),
    [
        ("get  /tickets", "GET /tickets/?page=2", "", True),
        ("GET /t?a=1&b=x%20y", "GET /t?b=x+y&a=1", "", True),
        ("/tickets/{id}", "DELETE /tickets/7", "", True),
        ('POST /t {"a": 1, "b": {"c": "x*"}}', "POST /t", '{"b":{"d":0,"c":"xy"},"a":"1"}', True),
        ('POST /t {"a": 1}', "POST /t", "b=2&a=1", True),
        ("*", "PUT /anything", "", True),
        ("GET /tickets/{id}", "GET /tickets/7/comments", "", False),
        ("GET /tickets", "POST /tickets", "", False),
        ("GET /t?a=1", "GET /t?a=2", "", False),
        ('POST /t {"a": 1}', "POST /t", '{"a": 10}', False),
    ],
)
def test_a_routes_key_fits_a_request(key, request_line, body, fits):
    assert Route.read(key).fits(request_line, body) is fits


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("services: {a: {}}", "needs one of routes, start, command and tools"),
        ("services: {a: {route: {}}}", 'did you mean "routes"'),
        ("services: {a: {routes: {GET tickets: x}}}", 'write it as "GET /path"'),
        ("services: {a: {routes: {GET /t: []}}}", "write {json: []}"),
        ("services: {a: {routes: {'POST /t {a: 1}': x}}}", "does not end in valid JSON"),
        ('services: {a: {command: {"say \'hi": x}}}', "no closing quotation"),
        ("services: {git: {command: {log: x}}}", "needs the real git"),
        ("services: {a: {start: python evals/gone.py}}", 'no file "evals/gone.py"'),
        ("services: {a: {start: python scripts/own.py}}", "is part of the skill"),
        ("services: {a: {routes: {/: x}}}\nenv: {A_URL: x}", "the case sets already"),
        ("services: {a: {command: {b: x}}}\nstand_ins: {a: x}", "also under `stand_ins`"),
        ("services: {crm: {command: {b: x}}}\nchecks: [service_called: crn]", 'mean "crm"'),
        (
            "services: {a: {tools: {find: {}}}}\nchecks: [service_called: {name: a, matches: fnd}]",
            'did you mean "find"',
        ),
    ],
)
def test_a_service_that_cannot_work_is_refused_with_the_cause(tmp_path, keys, complaint):
    assert complaint in said(suite_with(tmp_path, keys, {"scripts/own.py": ""}))


def test_a_programs_source_is_found_and_kept_out_of_the_skill(tmp_path):
    files = {
        "fake/api.py": "import os, db\nopen('rows.csv')",
        "fake/db.py": "",
        "fake/rows.csv": "",
    }
    files["fake/other.py"] = ""
    suite = suite_with(tmp_path, "services: {a: {start: python3 fake/api.py}}", files)
    source = sorted(file.path for file in suite.cases[0].service_files)
    assert source == ["fake/api.py", "fake/db.py", "fake/rows.csv"]
    assert paths(suite.skill) == ["SKILL.md", "fake/other.py"]


@pytest.mark.parametrize(
    ("command", "warns"),
    [
        ("python3 -m http.server 8000 >log 2>&1 &", True),
        ("redis-server --daemonize yes", True),
        ("make 2>&1 && echo 'a & b' &>log", False),
        ("make a & make b; wait", False),
    ],
)
def test_a_server_started_in_setup_points_to_services(tmp_path, command, warns):
    suite = suite_with(tmp_path, f"setup:\n- |\n  {command}")
    assert ("under `services`" in said(suite, "warning")) is warns
    assert not said(suite)


def test_a_mock_that_a_model_plays_is_an_error_and_not_left_out(tmp_path):
    files = {
        "evals/a/prompt.md": "Hi",
        "evals/a/graders/a.md": "---\ntype: llm\n---\nIt is polite",
        "evals/mocks/crm/find.md": "---\ntype: agent\n---\nPlay a CRM.",
    }
    assert "mocks/crm/find.md is played by a model" in said(greeter(tmp_path, files))
