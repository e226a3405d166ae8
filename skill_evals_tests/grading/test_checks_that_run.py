import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from skill_evals.errors import InputError
from skill_evals_tests.grading.finished_trials import Trial, check, refusal, shell

sandboxed = pytest.mark.needs("bwrap")

FUNCTIONS = """\
from pathlib import Path

def totals(trace, workspace):
    assert (workspace / "total.txt").read_text() == trace.answer

def made(trace, workspace):
    commands = [event.command for event in trace.events() if event.type == "toolcall"]
    return commands == ["make"], f"ran {commands}"

def forgets(trace, workspace):
    trace.answer == "7"

def loops(trace, workspace):
    while True:
        pass

def loaded(trace):
    return bool(trace.skills_loaded)

def uses_skill(trace, workspace):
    return loaded(trace)
"""


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def serving(port, page="", **params):
    start = f"python3 -m http.server {port} --bind 127.0.0.1"
    return {"start": start, "url": f"http://localhost:{port}/{page}", **params}


@sandboxed
def test_a_verifying_command_runs_on_a_copy_of_the_workspace(tmp_path):
    trial = Trial(tmp_path, after={"a.txt": "1"})
    assert trial.passes("verify", "rm a.txt") is True
    assert trial.passes("verify", {"command": "grep 2 a.txt", "exit_code": 1}) is True
    failed = trial.grade("verify", "echo 2 failed; exit 3")
    assert (failed.passed, failed.evidence) == (False, "exit 3: 2 failed")
    slow = trial.grade("verify", {"command": "sleep 60", "timeout": 0.2})
    assert (slow.passed, slow.evidence) == (False, "did not end in 0.2 s")


@sandboxed
def test_a_program_that_the_sandbox_lacks_is_not_the_agents_failure(tmp_path):
    trial = Trial(tmp_path, after={"run.sh": "no-such-tool"})
    assert trial.passes("verify", "cd . && no-such-tool --all") is None
    assert trial.passes("verify", "bash run.sh") is False
    assert trial.passes("verify", "./never-written.sh") is False


@pytest.mark.parametrize("sandbox", [pytest.param("bubblewrap", marks=sandboxed), "none"])
def test_smoke_tests_on_one_port_each_reach_their_own_server(tmp_path, port, sandbox):
    def grade(page):
        trial = Trial(tmp_path / page, after={"index.html": page})
        return trial.grade("smoke_test", serving(port, contains="good"), sandbox).passed

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(grade, ["good", "bad", "also good"])) == [True, False, True]


def test_a_smoke_test_never_takes_another_programs_answer(tmp_path, listener):
    finding = Trial(tmp_path).grade("smoke_test", serving(listener.getsockname()[1]), "none")
    assert finding.passed is None
    assert "another program" in finding.evidence


@sandboxed
@pytest.mark.parametrize(
    ("params", "evidence"),
    [
        ({"page": "missing"}, "status 404, not 200"),
        ({"start": "echo no module; exit 1"}, "exit 1; the server wrote: no module"),
        ({"start": "sleep 60", "wait": 0.2}, "nothing answered"),
    ],
)
def test_a_failed_smoke_test_says_why(tmp_path, port, params, evidence):
    finding = Trial(tmp_path).grade("smoke_test", serving(port, **params))
    assert finding.passed is False
    assert evidence in finding.evidence


@sandboxed
@pytest.mark.parametrize(
    ("name", "files", "passed", "evidence"),
    [
        ("totals", {"total.txt": "7", "json.py": "raise SystemExit"}, True, "every assert"),
        ("totals", {"total.txt": "8"}, False, "checks.py, line 4: assert"),
        ("totals", {}, False, "FileNotFoundError"),
        ("made", {}, True, "ran ['make']"),
        ("forgets", {}, None, "returned None"),
    ],
)
def test_a_function_gets_the_trace_and_the_workspace(tmp_path, name, files, passed, evidence):
    (tmp_path / "checks.py").write_text(f"\ufeff{FUNCTIONS}", newline="\r\n")
    trial = Trial(tmp_path, shell("make"), after=files, answer="7")
    finding = trial.grade("python", f"checks.py:{name}")
    assert finding.passed is passed
    assert evidence in finding.evidence


@sandboxed
def test_a_function_is_confined_and_timed(tmp_path):
    file = tmp_path / "checks.py"
    file.write_text(f"{FUNCTIONS}\ndef sees(*_):\n    return Path({str(file)!r}).exists()\n")
    assert Trial(tmp_path).grade("python", "checks.py:sees").evidence == "sees returned False"
    assert (
        Trial(tmp_path).passes("python", {"function": "checks.py:loops", "timeout": 0.3}) is False
    )


def test_a_function_is_read_in_so_that_an_edit_grades_again(tmp_path):
    def read(name, source):
        (tmp_path / "checks.py").write_text(source)
        return check("python", f"checks.py:{name}").with_files(tmp_path, tmp_path)

    assert read("made", FUNCTIONS) != read("made", FUNCTIONS.replace("make", "just"))
    assert read("uses_skill", FUNCTIONS).depends_on_arm("triage")
    assert not read("made", FUNCTIONS).depends_on_arm("triage")
    for name, source, cause in [
        ("total", FUNCTIONS, 'did you mean "totals"'),
        ("loaded", FUNCTIONS, "must take"),
        ("made", "def made(:", "checks.py, line 1"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(name, source)


@pytest.mark.parametrize(
    ("kind", "params", "cause"),
    [
        ("verify", " ", "empty"),
        ("verify", {"command": "make", "timeout": 0}, "timeout"),
        ("smoke_test", {"start": "make", "url": "http://example.invalid:80/"}, "on this machine"),
        ("smoke_test", {"start": "make", "url": "localhost:8000"}, "http://localhost:8000/"),
        ("python", "checks.py", "file.py:name"),
    ],
)
def test_a_bad_check_that_runs_is_refused_before_any_trial(kind, params, cause):
    assert cause in refusal(kind, params)
