"""The six programs from the command line."""

import json
import re

import pytest

from skill_evals_tests.author import POSITIVE, TASK
from skill_evals_tests.scripted.programs import TARGETS, log_in_everywhere

UNSANDBOXED = ("pi", "copilot", "gemini", "opencode")
pytestmark = pytest.mark.needs(*UNSANDBOXED)


@pytest.fixture(autouse=True)
def logged_in(author, monkeypatch):
    log_in_everywhere(author.model, monkeypatch)


def test_one_command_evaluates_a_skill_on_all_six_and_prints_the_matrix(author):
    author.skill([TASK, POSITIVE])
    command = ("run", "--target", ",".join(TARGETS.values()))

    printed = author.cli(*command).stdout

    lines = printed.splitlines()
    [header] = [line for line in lines if all(target in line for target in TARGETS.values())]
    row = lines[lines.index(header) + 1]
    assert (row.split()[0], row.count("+100")) == ("greeter", 6), printed
    assert printed.count("recall 1/1") == 6
    assert "18 trials ran" in printed
    assert author.run(*command[1:]).requests == []


@pytest.mark.parametrize("name", UNSANDBOXED)
def test_with_no_sandbox_of_its_own_a_harness_is_refused_before_anything_is_spent(author, name):
    author.skill([TASK])
    native = author.run("--target", TARGETS[name], "--sandbox", "native")
    author.skill([TASK | {"network": False}])
    offline = author.run("--target", TARGETS[name])

    assert (native.exit_code, offline.exit_code, author.model.requests) == (3, 2, [])
    assert f"{name} has no sandbox of its own" in native.stderr
    assert f"{name} cannot turn the network off" in offline.stderr


def test_doctor_shows_each_harness_with_its_version_login_and_sandbox(author):
    def doctor(*arguments):
        health = json.loads(author.cli("doctor", "--json", *arguments).stdout)
        return health["ready"], {check["subject"]: check["detail"] for check in health["checks"]}

    ready, details = doctor("--target", ",".join(TARGETS.values()))

    assert ready
    for name in TARGETS:
        assert re.fullmatch(r"[\d.]+ \(tested.*\); paid by .+; .*bubblewrap.*", details[name])
        assert ("no sandbox of its own" in details[name]) == (name in UNSANDBOXED)
    assert doctor("--target", "gemini@0.1.0")[1]["gemini"].startswith("0.1.0 (tested: 0.72.0)")
    assert "needs a provider and a model" in doctor("--target", "pi")[1]["pi"]
    assert not doctor("--target", "gemini", "--sandbox", "native")[0]
    assert author.model.requests == []
