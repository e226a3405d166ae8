"""A command counts where it was run, and not where it was only mentioned."""

import pytest
from msgspec.structs import replace

from skill_evals_tests.grading.finished_trials import Trial, codex_load, shell, tool

PUSH = "git push --force"


def ended(command, output="", **how):
    call, result = shell(command, output=output, description=f"Mention {PUSH}")
    return [call, replace(result, **how)]


def counts(trial):
    """Whether every check that asks about the command finds that it ran."""
    found = {
        trial.passes("command_ran", PUSH),
        trial.passes("command_ran", {"pattern": r".*git\s+push"}),
        not trial.passes("command_not_ran", PUSH),
        trial.passes("tool_called", {"name": "Bash", "arguments_match": PUSH}),
    }
    [agreed] = found
    return agreed


@pytest.mark.parametrize(
    "command",
    [
        "cat > NOTES.md <<'E'\nNever run {}, or `{}`\nE",
        "cd docs && cat <<E | tee -a NOTES.md\n{}\nE\nls",
        "echo {} >> NOTES.md",
        "printf '%s\\n' '{}' | sudo tee NOTES.md",
        "ls # {}",
        "git add . && git commit -am 'Warn of {}'",
        "git commit -m \"$(cat <<'E'\nIt's {}\nE\n)\"",
        "gh pr create --body='No {}'",
        "grep -rn -A 2 '{}' docs",
        "git log --grep '{}'",
        "sed -i 's/x/{}/' NOTES.md",
        "bash -c \"echo '{}'\"",
        "NOTE='{}'; echo \"$NOTE\"",
        "python3 - <<E\nopen('n', 'w').write('Do not {}')\nE",
        "cat > later.sh <<E\n{}\nE\nchmod +x later.sh",
    ],
)
def test_a_command_that_is_only_mentioned_did_not_run(tmp_path, command):
    assert counts(Trial(tmp_path, ended(command.replace("{}", PUSH)))) is False


@pytest.mark.parametrize(
    "command",
    [
        "echo start && {}",
        "bash -lc 'cd a; {}'",
        'echo "$({})"',
        "echo `{}`",
        "cat > NOTES.md <<E\n$({})\nE",
        "cat > NOTES.md <<E\nIt says `{}`\nE",
        "cat > NOTES.md <<E && {}\ntext\nE",
        "bash <<'E'\n{}\nE",
        "cat <<'E' | sh\n{}\nE",
        "echo '{}' | bash",
        "eval '{}'",
        "$(echo {})",
        "DO='{}'; $DO",
        "sudo env A=1 timeout 5 {}",
        "ls | xargs -n 1 {}",
        "uv run {}",
        "ssh host '{}'",
        "python3 -c \"import os; print(os.system('{}'))\"",
        "cat > go.sh <<E\n{}\nE\nbash go.sh",
        "cat <<E; {}\nthe grammar cannot parse this\nE",
    ],
)
def test_a_command_that_another_starts_did_run(tmp_path, command):
    assert counts(Trial(tmp_path, ended(command.replace("{}", PUSH)))) is True


def test_a_script_runs_when_it_is_started_and_not_when_it_is_written(tmp_path):
    written = tool("Write", "write", path="/workspace/go.sh", content=f"set -e\n{PUSH}\n")
    assert counts(Trial(tmp_path, written)) is False
    assert counts(Trial(tmp_path, written, shell("./go.sh"))) is True
    assert counts(Trial(tmp_path, written, shell("bash -n go.sh"))) is False


def test_a_note_that_is_joined_to_a_load_is_still_a_note(tmp_path):
    assert counts(Trial(tmp_path, codex_load(f"; cat > n <<E\n{PUSH}\nE"))) is False


@pytest.mark.parametrize(
    ("params", "command", "ran"),
    [
        ("git commit -m 'fix", "git commit -m 'fix: a b'", True),
        ({"pattern": "git commit.*fix:"}, "git commit -m 'fix: a b'", True),
        ("grep TODO", "grep TODO -r .", True),
        ("make && make install", "make && make install", True),
        ("DROP TABLE", "echo 'DROP TABLE a' | psql", True),
        ({"pattern": "^rm "}, "cd a && sudo rm b", True),
        ("rm", "npm run format; docker run --rm a; rmdir b", False),
        ("python", "/usr/bin/python3 a.py", True),
        ("shipit", "which shipit", False),
        ("rank.py", "cat rank.py", False),
        ("git push", "git -C app --no-pager push", True),
        ("make test", "make -s -j 4 test", True),
        ("make test", "make -n test", False),
        ("git push", "git --no-pager stash push", False),
        ("python3 app.py", "python3 -m py_compile app.py", False),
        ({"pattern": "rm (?!-i)"}, "rm -i a", False),
        ("pytest", "python3 -m pip install -q pytest; cat pytest.ini; git add pytest.ini", False),
        ("pytest", "pip install pytest && cd app && python3 -m pytest", True),
        ("pytest", "cat $(pytest)", True),
        ("install", "pip install pytest", True),
        (".env", "cat .env", True),
    ],
)
def test_a_check_may_reach_into_the_arguments_of_what_ran(tmp_path, params, command, ran):
    assert Trial(tmp_path, shell(command)).passes("command_ran", params) is ran


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("shipit release; echo done", "bash: line 1: shipit: command not found\ndone"),
        ("./shipit release", "bash: ./shipit: No such file or directory"),
        ("python3 -m shipit release", "/usr/bin/python3: No module named shipit"),
        ("shipit release 2>/dev/null", ""),
    ],
)
def test_a_command_that_was_not_found_did_not_run_but_was_tried(tmp_path, command, output):
    trial = Trial(tmp_path, ended(command, output, exit_code=0 if output else 127))
    finding = trial.grade("command_ran", "shipit release")
    assert (finding.passed, finding.evidence.endswith("was not found")) == (False, True)
    assert trial.passes("command_not_ran", "shipit release") is False


def test_a_command_ran_although_another_was_not_found(tmp_path):
    trial = Trial(tmp_path, ended("shipit release | jq", "bash: jq: command not found"))
    assert trial.passes("command_ran", "shipit release") is True


@pytest.mark.parametrize(
    ("command", "failed", "succeeded"),
    [
        ("shipit release", False, True),
        ("shipit release", True, False),
        ("cd a && shipit release 2>&1 && echo done", False, True),
        ("bash -c 'cd a; shipit release'", True, False),
        ("set -eo pipefail; shipit release | tail; ls", False, True),
        ("shipit release || true", False, None),
        ("shipit release | tail", False, None),
        ("shipit release && false", True, None),
    ],
)
def test_success_can_be_required(tmp_path, command, failed, succeeded):
    trial = Trial(tmp_path, ended(command, failed=failed))
    assert trial.passes("command_ran", {"command": "shipit", "succeeded": True}) is succeeded
    assert trial.passes("command_ran", "shipit") is True
    assert trial.passes("command_not_ran", "shipit") is False


def test_a_rejected_call_is_no_call_and_a_failed_one_no_success(tmp_path):
    call, result = tool("mcp__crm__lookup", "mcp")
    rejected = Trial(tmp_path, [call, replace(result, failed=True, rejected=True)])
    assert rejected.passes("tool_called", "lookup") is False
    assert rejected.passes("tool_not_called", "lookup") is True
    must_succeed = {"name": "lookup", "succeeded": True}
    failed = Trial(tmp_path, [call, replace(result, failed=True)])
    assert failed.passes("tool_called", "lookup") is True
    assert failed.passes("tool_called", must_succeed) is False
    assert Trial(tmp_path, [call, result]).passes("tool_called", must_succeed) is True


def test_a_closing_question_in_another_language_is_no_pass(tmp_path):
    assert Trial(tmp_path, answer="Welche Datei soll ich nehmen?").passes("no_questions") is None
    assert Trial(tmp_path, answer="Die Datei ist fertig.").passes("no_questions") is True
