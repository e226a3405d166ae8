"""Finding, installing and ending the programs. Stand-ins show what the real ones will not."""

import os
import time
from importlib.metadata import version

import pytest

from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.registry import open_harness
from skill_evals.traces.events import Failed, Finished
from skill_evals_tests.harnesses.programs.conversation import converse

RESULT = '{"type":"result","subtype":"success","is_error":false,"result":"Done.","modelUsage":{"m":{"inputTokens":1,"outputTokens":1}}}'  # noqa: E501


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """Writes a program in a folder at the front of PATH."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "bin").mkdir()

    def write(name, text):
        path = tmp_path / "bin" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    return write


def claude_that(does):
    return f'#!/bin/sh\n[ "$1" = --version ] && echo 1.2.3 && exit\n{does}\n'


def test_with_nothing_on_path_the_makers_python_package_is_used(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    assert open_harness("codex").identity().version == version("openai-codex-cli-bin")


def test_a_program_that_stays_alive_after_answering_is_not_waited_for(model, on_path):
    on_path("claude", claude_that(f"echo '{RESULT}'; sleep 600"))
    began = time.monotonic()

    assert converse("claude").of(Finished) == [Finished("Done.")]
    assert time.monotonic() - began < 60


def test_a_crash_is_reported_in_the_programs_own_words(model, on_path):
    on_path("claude", claude_that("echo 'out of memory' >&2; exit 9"))

    assert converse("claude").of(Failed) == [
        Failed("crash", "exited with status 9 before answering: out of memory")
    ]


@pytest.mark.needs("node")
def test_an_npm_installation_starts_inside_the_sandbox(model, on_path, tmp_path):
    on_path("node_modules/native/result.js", f"console.log({RESULT!r})")
    package = "node_modules/@anthropic-ai/claude-code"
    on_path(f"{package}/package.json", '{"version": "1.2.4"}')
    script = on_path(f"{package}/cli.js", "#!/usr/bin/env node\nrequire('native/result')")
    (tmp_path / "bin/claude").symlink_to(script)

    assert open_harness("claude").identity().version == "1.2.4"
    assert converse("claude").of(Finished) == [Finished("Done.")]


def test_a_folder_beside_the_program_stays_out_of_sight(model, on_path, tmp_path):
    on_path("claude", claude_that(""))
    on_path("claude-notes/evals.json", "{}")

    assert open_harness("claude").program.needs == (tmp_path / "bin/claude",)


def test_a_pinned_version_is_installed_once_and_only_when_it_is_needed(on_path, tmp_path):
    program, log = on_path("packaged", claude_that("")), tmp_path / "log"
    folder = '"$5/node_modules/.bin"'
    on_path(
        "npm", f'#!/bin/sh\necho "$6" >> {log}; mkdir -p {folder}; cp {program} {folder}/claude'
    )

    assert open_harness("claude@1.2.3:haiku").identity().version == "1.2.3"
    assert not log.exists()
    for _ in range(2):
        open_harness("claude@1.2.3:haiku").prepare()
    assert log.read_text() == "@anthropic-ai/claude-code@1.2.3\n"


def test_a_version_that_cannot_be_had_is_refused(on_path):
    on_path("npm", "#!/bin/sh\necho 'No matching version' >&2; exit 1")

    with pytest.raises(InputError, match="not an exact version"):
        open_harness("codex@latest").identity()
    with pytest.raises(SetupError, match="No matching version"):
        open_harness("codex@0.0.1").prepare()
