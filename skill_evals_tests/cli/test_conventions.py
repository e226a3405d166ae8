"""What holds for every command, and how they behave in a terminal, a pipe and a shell."""

import os
import pty
import re
import shlex
import subprocess
import sys
import termios
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import click
import pytest

from skill_evals.cli.main import main
from skill_evals_tests.author import TASK
from skill_evals_tests.cli.typed import every_command, resolve

# A file for `report`, and a folder for `export`.
DIFFERENT_BY_NATURE = {"--output", "-o"}


def test_every_command_has_an_example_that_parses_and_help_for_each_flag(author):
    for name, command in every_command():
        shown = author.cli(*name.split()[1:], "--help").stdout
        examples = re.findall(r"^ {4}(skill-evals .*)", shown, re.MULTILINE)

        assert any(example.startswith(name) for example in examples), name
        assert all(one.help for one in command.params if isinstance(one, click.Option)), name
        for example in examples:
            found, words = resolve(shlex.split(example)[1:])
            found.make_context(name, words)


def test_the_same_flag_takes_the_same_values_everywhere():
    shapes = defaultdict(dict)
    for name, command in every_command():
        for option in (one for one in command.params if isinstance(one, click.Option)):
            shape = (*option.opts, option.multiple, option.metavar, str(option.type.to_info_dict()))
            for flag in set(option.opts) - DIFFERENT_BY_NATURE:
                shapes[flag][shape] = name

    assert {flag: ways for flag, ways in shapes.items() if len(ways) > 1} == {}


def test_a_target_is_spelled_the_same_for_every_command_that_filters_by_it(author):
    author.skill([TASK])
    author.run("--target", "api:haiku")

    for target in ("api", "API:haiku", "api:claude-haiku-5-5"):
        assert "greeter" in author.cli("history", "--target", target).stdout
        assert author.cli("report", "--target", target).exit_code == 0
    assert "no results on api:opus" in author.cli("history", "--target", "api:opus").stdout
    assert author.cli("report", "--target", "api:opus").exit_code == 2


def test_the_help_lists_every_command_and_a_misspelt_one_gets_a_suggestion(author):
    listed = re.findall(r"^  ([a-z]+)  ", author.cli("--help").stdout, re.MULTILINE)

    assert sorted(listed) == sorted(n.split()[1] for n, _ in every_command() if n.count(" ") == 1)
    assert "report" in author.cli("reprot").stderr


def in_a_terminal(author, *arguments, **variables):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 30))
    process = author.start(*arguments, stdout=theirs, stderr=theirs, env=os.environ | variables)
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    process.wait()
    return shown.decode()


@pytest.mark.parametrize(
    ("variables", "coloured"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_colour_is_for_a_terminal_that_wants_it(author, variables, coloured):
    author.skill()

    shown = in_a_terminal(author, "lint", **variables)

    assert "warning" in shown and ("\x1b" in shown) == coloured
    assert "\x1b" not in author.cli("lint").stdout


def test_progress_keeps_to_one_row_of_a_narrow_terminal_also_without_colour(author):
    author.skill([TASK])

    shown = in_a_terminal(author, "run", NO_COLOR="1")

    rows = re.findall(r"\r\x1b\[K(\d[^\r]*)", shown)
    assert rows and max(map(len, rows)) == 29
    assert "\x1b" not in shown.replace("\x1b[K", "")


def test_a_closed_pipe_ends_a_command_quietly_and_is_not_a_failed_gate(author):
    author.skill([TASK])
    reading, writing = os.pipe()
    os.close(reading)

    process = author.start("list", stdout=writing)
    os.close(writing)

    assert (process.communicate()[1], process.returncode) == ("", 141)


def test_a_crash_shows_its_traceback_and_is_not_a_failed_gate(author, monkeypatch, capsys):
    monkeypatch.setattr("skill_evals.planning.suites.load_suites", None)

    with pytest.raises(SystemExit) as ended:
        main(["list"])

    assert ended.value.code == 3 and "Traceback" in capsys.readouterr().err


@pytest.mark.needs("bash")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sn", "snapshot"),
        ("run --base", "--baseline"),
        ("run --target claude,cod", "claude,codex"),
        ("doctor --sandbox b", "bubblewrap"),
        ("init --example fer", "ferry-desk"),
    ],
)
def test_tab_completes_commands_flags_and_their_values(typed, offered):
    script = f"""
        eval "$(_SKILL_EVALS_COMPLETE=bash_source skill-evals)"
        COMP_WORDS=(skill-evals {typed}) COMP_CWORD={len(typed.split())}
        _skill_evals_completion skill-evals && echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    shown = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path})

    assert shown.decode().split() == [offered]
