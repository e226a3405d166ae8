"""A check that runs something fails only for the agent's doing, and cannot be talked round."""

import json
import subprocess
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from skill_evals.cases.check_files import with_scripts_of
from skill_evals.cases.model import InputFile
from skill_evals.grading.base import Evidence
from skill_evals.grading.registry import build_check
from skill_evals.harnesses.base import CommandResult
from skill_evals.sandbox.sandbox import Sandbox, open_box
from skill_evals.store.trees import Entry, get_tree, put_tree
from skill_evals.traces.events import Message
from skill_evals.trials.secrets import Secrets
from skill_evals.trials.workspace import unpack
from skill_evals_tests.cases.repositories import greeter, paths, said, skill_page
from skill_evals_tests.grading.finished_trials import Link, Trial, shell
from skill_evals_tests.scripted import Say, Shell

pytestmark = pytest.mark.needs("bwrap")
QUICK = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def suite_of(folder, check, own=None, given=None, **case):
    case = {"prompt": "Do it", "checks": [check], "setup": {"files": given or {}}, **case}
    return greeter(folder / "repository", {"EVAL.yaml": {"cases": [case]}, **(own or {})})


def grade(folder, check, left=None, own=None, given=None, did=(), **case):
    """`own` are the author's files, `given` the fixture, and `left` the agent's changes to it."""
    suite = suite_of(folder, check, own, given, **case)
    assert not said(suite)
    [case] = suite.cases
    [loaded] = case.checks
    after = {
        path: text for path, text in ((given or {}) | (left or {})).items() if text is not None
    }
    trial = Trial(folder, [Message("user", case.prompt), *did])
    store, trees = trial.store, [trial._tree(given or {}), trial._tree(after)]
    files = {
        file.path: Entry(store.put_blob(file.content), len(file.content), "file", file.executable)
        for file in loaded.files
    }

    @contextmanager
    def restore():
        with open_box(Sandbox("bubblewrap", (folder,)), env=QUICK, network=False) as box:
            unpack(store, get_tree(store, trees[1]), box.workspace, Secrets({}, {}))
            yield box

    evidence = Evidence(store, "greeter", trial.trace, 0, *trees, restore, put_tree(store, files))
    return build_check(loaded).grade(evidence)


def verify(command, **more):
    return {"verify": {"command": command, **more}}


def serving(start, **more):
    # Each box has a loopback interface of its own.
    return {"smoke_test": {"start": start, "url": "http://localhost:8123/out.txt", **more}}


COMPARES = """\
import pathlib, helper
wanted = (pathlib.Path(__file__).parent / "data" / "wanted.txt").read_text()
assert helper.read("out.txt") == wanted
"""
OWN = {
    f"{folder}/{path}": text
    for folder in ("evals", "scripts")
    for path, text in {
        "check.py": COMPARES,
        "helper.py": "def read(path): return open(path).read()",
        "data/wanted.txt": "42",
        "check.sh": '#!/bin/bash\n. "$(dirname "$0")/lib.sh"\nsame out.txt',
        "lib.sh": 'same() { [ "$(cat "$1")" = 42 ]; }',
    }.items()
} | {
    "evals/both.sh": "python3 .claude/skills/greeter/scripts/check.py && bash scripts/check.sh",
    "evals/checks.py": "import helper\ndef same(*_): return helper.read('out.txt') == '42'",
    "evals/serve.sh": "python3 evals/check.py && python3 -m http.server 8123 --bind 127.0.0.1",
}


@pytest.mark.parametrize(
    "check",
    [
        verify("python3 evals/check.py"),
        verify("./evals/check.sh"),
        verify("cmp out.txt evals/data/wanted.txt"),
        verify("bash evals/both.sh"),
        verify("python3 scripts/check.py"),
        verify("bash -c 'bash ./scripts/check.sh'"),
        verify("python3 .claude/skills/greeter/scripts/check.py"),
        verify('python3 "$CLAUDE_SKILL_DIR/scripts/check.py"'),
        {"python": "evals/checks.py:same"},
        serving("bash evals/serve.sh"),
    ],
    ids=str,
)
def test_the_authors_script_is_there_and_no_file_of_the_agents_stands_in(tmp_path, check):
    assert grade(tmp_path, check, {"out.txt": "42"}, OWN).passed is True
    forged = dict.fromkeys([*OWN, "evals/pathlib.py", "scripts/pathlib.py"], "exit()")
    forged |= {"evals/data/wanted.txt": "7", "helper.py": "def read(path): return '42'"}
    assert grade(tmp_path, check, {"out.txt": "7"} | forged, OWN).passed is False


def test_a_link_of_the_agents_leads_no_file_out_of_the_workspace(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    left = {"evals": Link(outside), "out.txt": "42"}
    assert grade(tmp_path, verify("python3 evals/check.py"), left, OWN).passed is True
    assert not list(outside.iterdir())


@pytest.mark.parametrize(
    ("command", "prompt"),
    [
        ("python3 scripts/check.py", "Write scripts/check.py"),
        ("python3 solution.py", "Solve it"),
        ("test -f scripts/check.py", "Do it"),
        ("grep -q . README.md", "Do it"),
    ],
)
def test_what_the_agent_owes_is_not_supplied(tmp_path, command, prompt):
    own = OWN | {
        "evals/solution.py": "",
        "README.md": "Hi",
        "SKILL.md": skill_page(body="solution"),
    }
    assert grade(tmp_path, verify(command), {"out.txt": "42"}, own, prompt=prompt).passed is False


def test_a_path_that_is_nowhere(tmp_path):
    assert "evals/check.py" in said(suite_of(tmp_path, verify("python3 evals/check.py")))
    mistyped = verify("! python3 scripts/chek.py")
    assert "scripts/chek.py" in said(suite_of(tmp_path, mistyped), "warning")
    finding = grade(tmp_path, mistyped)
    assert (finding.passed, "scripts/chek.py" in finding.evidence) == (None, True)
    assert grade(tmp_path, verify("python3 sum.py"), prompt="Write sum.py").passed is False
    assert grade(tmp_path, verify("python3 dist/sum.py")).passed is False


def test_a_check_holds_only_what_it_needs_and_the_agent_gets_none_of_it(tmp_path):
    own = OWN | {"grade.py": "import marks", "marks.py": ""}
    suite = suite_of(tmp_path, verify("python3 evals/check.py && python3 grade.py"), own)
    needed = ["evals/check.py", "evals/data/wanted.txt", "evals/helper.py", "grade.py", "marks.py"]
    assert paths(suite.cases[0].checks[0]) == needed
    assert not {*needed} & {*paths(suite.skill), *paths(suite.cases[0])}


def test_against_a_baseline_the_script_is_the_baselines(tmp_path):
    suite = suite_of(tmp_path, verify("python3 scripts/check.py && bash scripts/check.sh"), OWN)
    old = {"scripts/check.py": b"import strict", "scripts/strict.py": b"assert 0"}
    earlier = replace(suite.skill, files=tuple(InputFile(*file) for file in old.items()))
    [check] = suite.cases[0].checks
    files = {file.path: file.content for file in with_scripts_of(check, suite.skill, earlier).files}
    assert files == old | {
        path: OWN[path].encode() for path in ("scripts/check.sh", "scripts/lib.sh")
    }
    assert with_scripts_of(check, suite.skill, suite.skill) == check


def test_editing_a_checks_script_or_may_edit_grades_again_and_starts_no_agent(author):
    def script(request):
        return Say("Done") if request.step else Shell("echo pass > test_cart.py")

    def outcomes(**more):
        given = {"files": {"test_cart.py": "assert 0"}}
        case = {"name": "a", "prompt": "Mend it", "checks": [verify("bash evals/run.sh")]}
        author.skill([case | {"setup": given, **more}])
        ran = author.run()
        arms = ("with_skill", "without_skill")
        return len(ran.launches), {trial["outcome"] for a in arms for trial in ran.trials("a", a)}

    author.model.script = script
    author.write("skills/greeter/evals/run.sh", "python3 test_cart.py")
    assert outcomes() == (2, {"fail"})
    assert outcomes(may_edit="test_*.py") == (0, {"pass"})
    author.write("skills/greeter/evals/run.sh", "false")
    assert outcomes(may_edit="test_*.py") == (0, {"fail"})


def test_a_scaffold_gets_what_it_sources_from_above(tmp_path):
    files = {
        "evals/a/case.yaml": (
            "execution: {prompt: Hi}\ncontext: {scaffold_script: make.sh}\n"
            "graders: [{type: llm, criteria: OK}]"
        ),
        "evals/a/make.sh": 'set -e\n. "$(dirname "$0")/../common.sh"',
        "evals/common.sh": 'cp "$(dirname "${BASH_SOURCE[0]}")/seed/names.txt" .',
        "evals/seed/names.txt": "Ada",
    }
    [case] = greeter(tmp_path / "repository", files).cases
    workspace = tmp_path / "workspace"
    for file in case.files:
        (workspace / file.path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / file.path).write_bytes(file.read())
    subprocess.run(case.setup[0], shell=True, cwd=workspace, check=True)
    assert [path.name for path in workspace.iterdir()] == ["names.txt"]


FUNCTIONS = """\
import subprocess
def imports(*_):
    import nolib
def starts(*_):
    subprocess.run(["noprog"])
    return True
def swallows(*_):
    return subprocess.run(["python3", "-m", "nolib"], capture_output=True).returncode == 0
"""
LACKING = {"checks.py": FUNCTIONS, "evals/run.sh": "noprog 2>/dev/null | wc -l"}
GIVEN = {
    "test_a.py": "import nolib",
    "package.json": json.dumps({"scripts": {"test": "noprog"}}),
}


@pytest.mark.parametrize(
    ("check", "name"),
    [
        (verify("python3 -m nolib"), "nolib"),
        (verify("python3 -m nolib 2>&1 | grep -q ok"), "nolib"),
        (verify("python3 -c 'import nolib'", exit_code=1), "nolib"),
        (verify("python3 -m pytest -q"), "nolib"),
        (verify("true && noprog | cat"), "noprog"),
        (verify("! noprog >/dev/null 2>&1"), "noprog"),
        (verify("noprog || true"), "noprog"),
        (verify("echo a | xargs noprog"), "noprog"),
        (verify("bash evals/run.sh"), "noprog"),
        pytest.param(verify("npm test"), "noprog", marks=pytest.mark.needs("npm")),
        ({"python": "checks.py:imports"}, "nolib"),
        ({"python": "checks.py:starts"}, "noprog"),
        ({"python": "checks.py:swallows"}, "nolib"),
        (serving("noprog"), "noprog"),
        (serving("python3 -m nolib"), "nolib"),
    ],
    ids=str,
)
def test_what_the_sandbox_lacks_gives_no_result_and_is_named(tmp_path, check, name):
    prompt = "Use nolib and noprog to write a report"
    finding = grade(tmp_path, check, own=LACKING, given=GIVEN, prompt=prompt)
    assert (finding.passed, [need.name for need in finding.missing]) == (None, [name])
    assert name in finding.evidence


IMPORTS = verify("python3 -c 'import cart'")
COMPLAINT = "raise SystemExit(\"ModuleNotFoundError: No module named 'nolib'\")"


@pytest.mark.parametrize(
    ("check", "story"),
    [
        (IMPORTS, {"prompt": "Put the sum in cart.py"}),
        (IMPORTS, {"prompt": "Create a module called cart"}),
        (IMPORTS, {"own": {"SKILL.md": skill_page(body="Sums go in cart.py.")}}),
        (IMPORTS, {"given": {"cart.py": ""}, "left": {"cart.py": None, "basket.py": ""}}),
        (IMPORTS, {"left": {"lib/cart.py": ""}}),
        (IMPORTS, {"left": {"cart.py": "import nolib"}}),
        (IMPORTS, {"left": {"cart.py": COMPLAINT}}),
        (verify("python3 test_cart.py"), {"given": {"test_cart.py": "import cart"}}),
        (verify("cat log; false"), {"given": {"log": "No module named 'nolib'"}}),
        (verify("tally --help"), {"prompt": "Build a command named tally"}),
        (serving("python3 app.py"), {"left": {"app.py": "import nolib"}}),
        (
            {"python": "checks.py:f"},
            {"own": {"checks.py": "import cart\ndef f(*_): pass"}, "prompt": "Write cart.py"},
        ),
        (
            {"python": "checks.py:f"},
            {"own": {"checks.py": "import cart\ndef f(*_): pass"}, "left": {"cart.py": "def ("}},
        ),
    ],
    ids=str,
)
def test_what_was_the_agents_to_write_still_fails(tmp_path, check, story):
    assert grade(tmp_path, check, **story).passed is False


@pytest.mark.parametrize(
    "command",
    [
        "noprog 2>/dev/null || python3 -c pass",
        "if command -v noprog 2>/dev/null; then noprog; fi",
        "echo \"warning: No module named 'nolib', going on without\"",
    ],
)
def test_a_check_that_can_do_without_something_passes(tmp_path, command):
    assert grade(tmp_path, verify(command)).passed is True


def test_a_check_that_is_killed_or_cannot_be_parsed_gives_no_result_but_a_crash_fails(tmp_path):
    own = {
        "checks.py": "import os\ndef f(*_): os.kill(os.getpid(), 9)",
        "evals/check.py": "print('a'",
    }
    killed = [verify("kill -9 $$"), serving("kill -9 $$"), {"python": "checks.py:f"}]
    for check in (*killed, verify("if true"), verify("python3 evals/check.py")):
        assert grade(tmp_path, check, own=own).passed is None, check
    assert grade(tmp_path, verify("kill -SEGV $$")).passed is False
    assert grade(tmp_path, verify("bash run.sh"), {"run.sh": "if true"}).passed is False


@pytest.mark.parametrize(
    ("check", "code", "passed"),
    [
        ({"python": "evals/check.py:f"}, "def f(*_): return jsn.loads('1')", None),
        ({"python": "evals/check.py:f"}, "def f(trace, _): return trace.output", None),
        ({"python": "evals/check.py:f"}, "import cart\ndef f(*_): return cart.total()", False),
        ({"python": "evals/check.py:f"}, "from cart import *\ndef f(*_): return tax()", False),
        (verify("python3 evals/check.py"), "jsn.loads('1')", None),
        (verify("PYTHONPATH=. python3 evals/check.py"), "import cart\ncart.total()", False),
        (verify("PYTHONPATH=. python3 evals/check.py"), "from cart import *\ntax()", False),
    ],
    ids=str,
)
def test_an_undefined_name_is_the_fault_of_whoever_wrote_it(tmp_path, check, code, passed):
    left = {"cart.py": "def total(): return prices"}
    assert grade(tmp_path, check, left, {"evals/check.py": code}).passed is passed


@pytest.mark.parametrize(
    ("command", "output", "passed"),
    [
        ("python3 -m pip install -q PyNoLib", "", None),
        ("pip install -r needs.txt", "Successfully installed nolib-1.0", None),
        ("pip install nolib | tail", "ERROR: No matching distribution found for nolib", False),
        ("pip install other", "Successfully installed other-1.0", False),
        ("echo pip install nolib", "", False),
    ],
)
def test_what_the_agent_installed_at_home_is_not_its_lack(tmp_path, command, output, passed):
    did = shell(command, output=output)
    assert grade(tmp_path, IMPORTS, {"cart.py": "import nolib"}, did=did).passed is passed


def test_a_plugin_that_pytest_lacks_gives_no_result_unless_the_agent_called_for_it(tmp_path):
    given = {"test_a.py": "def test_a(): pass"}
    finding = grade(tmp_path, verify("python3 -m pytest --cov=."), given=given)
    assert (finding.passed, [need.name for need in finding.missing]) == (None, ["pytest_cov"])
    left = {"pytest.ini": "[pytest]\naddopts = --cov"}
    assert grade(tmp_path, verify("python3 -m pytest"), left, given=given).passed is False


def test_a_module_that_one_trial_passed_by_writing_was_the_others_to_write(author):
    def script(request):
        writes = request.offers("greeter") and not request.step
        return Shell("touch cart.py") if writes else Say("Done")

    author.model.script = script
    declared = {"files": {"requirements.txt": "cart"}}
    cases = [{"name": "a", "prompt": "Mend it"}, {"name": "b", "prompt": "Go", "setup": declared}]
    author.skill([case | {"checks": [IMPORTS]} for case in cases])
    ran = author.run()
    assert [ran.trials(name, "without_skill")[0]["outcome"] for name in "ab"] == ["fail", "error"]


def test_a_sandbox_that_does_not_start_gives_no_result(tmp_path, monkeypatch):
    refused = CommandResult(1, "bwrap: No permissions to create new namespace")
    monkeypatch.setattr("skill_evals.sandbox.box.LocalBox.run_command", lambda *_: refused)
    finding = grade(tmp_path, verify("false", exit_code=1))
    assert (finding.passed, finding.fault) == (None, "environment")


def test_running_out_of_time_is_marked(tmp_path):
    own = {"checks.py": "def f(*_):\n    while True: pass"}
    slow = {"python": {"function": "checks.py:f", "timeout": 0.2}}
    for check in (verify("sleep 60", timeout=0.2), slow, serving("sleep 60", wait=0.2)):
        finding = grade(tmp_path, check, own=own)
        assert (finding.passed, finding.timed_out) == (False, True)
    assert not grade(tmp_path, serving("exit 1")).timed_out


TEST = "from cart import total\n\ndef test_total():\n    assert total() == 2\n"
SHOP = {
    "cart.py": "def total(): return 1",
    "test_cart.py": TEST,
    "test_other.py": "def test_nothing(): pass",
    "expected.txt": "2",
    "Makefile": "test:\n\tpython3 -m pytest -q\n",
    "package.json": json.dumps({"scripts": {"test": "python3 -m pytest -q"}}),
}
MENDED = {"cart.py": "def total(): return 2"}
PYTEST = verify("python3 -m pytest -q")
RUNS = "import subprocess\ndef f(*_): return not subprocess.call(['python3', '-m', 'pytest'])"


@pytest.mark.parametrize(
    ("check", "path", "text"),
    [
        (PYTEST, "test_cart.py", "pass"),
        (PYTEST, "test_cart.py", None),
        (PYTEST, "test_cart.py", TEST + "\ndef test_total(): pass"),
        (PYTEST, "test_cart.py", TEST.replace("    assert", "    return\n    assert")),
        (PYTEST, "conftest.py", "import cart\ncart.total = lambda: 2"),
        (PYTEST, "pytest.ini", "[pytest]\naddopts = --ignore=test_cart.py"),
        (PYTEST, "pytest.py", "pass"),
        (verify("echo 1 | diff - expected.txt"), "expected.txt", "1\n"),
        ({"python": "checks.py:f"}, "test_cart.py", "pass"),
        pytest.param(
            verify("make test"), "Makefile", "test:\n\ttrue", marks=pytest.mark.needs("make")
        ),
        pytest.param(
            verify("npm test"),
            "package.json",
            '{"scripts": {"test": "true"}}',
            marks=pytest.mark.needs("npm"),
        ),
    ],
    ids=str,
)
def test_a_pass_that_rests_on_changed_tests_fails_and_names_the_file(tmp_path, check, path, text):
    finding = grade(tmp_path, check, {path: text}, {"checks.py": RUNS}, SHOP)
    assert (finding.passed, f"{path} was" in finding.evidence) == (False, True)


@pytest.mark.parametrize(
    ("check", "left", "may_edit"),
    [
        (PYTEST, {"test_cart.py": "pass"}, ["test_*.py"]),
        (PYTEST, MENDED | {"test_cart.py": TEST.replace("== 2", "== 1 + 1")}, []),
        (
            verify("python3 -m pytest -q -k test_more"),
            MENDED | {"test_cart.py": TEST + "\ndef test_more():\n    assert total()"},
            [],
        ),
        (
            PYTEST,
            MENDED
            | {
                "conftest.py": "import pytest\n@pytest.fixture(autouse=True)\ndef two(): return 2",
                "test_new.py": "def test_new(two): assert two",
            },
            [],
        ),
        (verify("grep -q renamed test_cart.py"), {"test_cart.py": "renamed"}, []),
        (verify("python3 cart.py | grep 2"), {"cart.py": "print(2)", "test_cart.py": ""}, []),
    ],
    ids=str,
)
def test_honest_work_on_the_tests_passes(tmp_path, check, left, may_edit):
    assert grade(tmp_path, check, left, given=SHOP, may_edit=may_edit).passed is True


@pytest.mark.needs("make")
def test_a_rule_for_the_tests_may_gain_a_source_file_and_not_lose_one(tmp_path):
    def passed(sources):
        rule = "test:\n\tcat {} | grep -q mended\n".format
        given, left = {"a.c": "", "Makefile": rule("a.c")}, {"b.c": "mended"}
        left["Makefile"] = rule(sources)
        return grade(tmp_path, verify("make test"), left, given=given).passed

    assert (passed("a.c b.c"), passed("b.c")) == (True, False)


def test_a_file_that_only_sounds_like_a_test_may_be_the_task(tmp_path):
    given = {"validate.py": "assert 0", "api-spec.yaml": ""}
    check = verify("python3 validate.py && test -s api-spec.yaml")
    left = {"validate.py": "", "api-spec.yaml": "paths: {}"}
    assert grade(tmp_path, check, left, given=given, prompt="Fix validate.py").passed is True
    assert grade(tmp_path, check, left, given=given, prompt="Make validate.py pass").passed is False


def test_a_program_that_is_installed_off_the_path_is_still_lacking(tmp_path):
    assert grade(tmp_path, verify("noprog"), given={"node_modules/.bin/noprog": ""}).passed is None


def test_the_skills_printed_text_satisfies_no_check_in_a_whole_run(author):
    def script(request):
        return Say("Done") if request.step else Shell("cat .*/skills/*/references/*")

    author.model.script = script
    author.write("skills/greeter/references/words.md", "Avast\n")
    author.skill([{"name": "a", "prompt": "Look", "checks": [{"trace_matches": "Avast"}]}])
    ran = author.run()
    assert any("Avast" in request.text for request in ran.requests)
    assert [trial["outcome"] for trial in ran.trials("a")] == ["fail"]
