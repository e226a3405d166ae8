"""What a skill declares, and its trials would lack, is said before anything is spent."""

import os

import pytest

from skill_evals.sandbox.box import LocalBox
from skill_evals_tests.author import POSITIVE, TASK

pytestmark = pytest.mark.needs("bwrap")

DECLARED = """allowed-tools: Read mcp__crm__lookup, mcp__crm__* mcp__sea
metadata:
  openclaw:
    requires: {bins: [sh, sextant], anyBins: [astrolabe, cat], env: [HOME, CREW_ID]}
"""
OPENAI_YAML = "dependencies:\n  tools:\n    - {type: mcp, value: charts}\n"


def warnings(author, *arguments):
    lines = author.cli("plan", *arguments).stderr.splitlines()
    return [line.partition("the skill declares the ")[2] for line in lines if "warning" in line]


def test_each_kind_is_looked_for_in_the_trial_and_not_on_this_machine(author, monkeypatch):
    author.write("tools/sextant", "#!/bin/sh\n")
    (author.root / "tools/sextant").chmod(0o755)
    monkeypatch.setenv("PATH", str(author.root / "tools"), prepend=os.pathsep)
    monkeypatch.setenv("CREW_ID", "7")
    author.write(author.skill([TASK], extra=DECLARED) / "agents/openai.yaml", OPENAI_YAML)
    assert warnings(author) == [
        'MCP servers "crm", "sea", which every task would run without',
        'MCP server "charts", which every task would run without',
        'program "sextant", which every task cannot run without',
        'variable "CREW_ID", which every task would run without',
    ]
    assert not author.model.requests


def test_what_a_case_declares_is_not_missing_from_that_case(author):
    servers = {name: {"command": "serve"} for name in ("crm", "sea")}
    equipped = TASK | {"mcp_servers": servers, "env": {"CREW_ID": 7}}
    stood_in = equipped | {"name": "bo", "stand_ins": {"sextant": "echo 51N"}}
    author.skill([equipped, stood_in, POSITIVE], extra=DECLARED)
    assert warnings(author, "--target", "claude") == [
        'program "sextant", which "ada" cannot run without'
    ]


def test_a_declared_program_that_is_missing_is_an_error_before_anything_is_spent(author):
    needs = """metadata: {requires: '{"bins": ["sextant"]}'}\n"""
    author.skill([TASK], extra=needs)
    ran = author.run()
    assert (ran.exit_code, ran.evaluation["verdict"], ran.requests) == (3, "incomplete", [])
    assert author.cli("run").stdout.startswith("! missing in 2 trials: the program sextant; ")

    author.skill([TASK | {"stand_ins": {"sextant": "echo 51N"}}], extra=needs)
    assert author.run().json["trials"] == {"ran": 2, "reused": 0, "errors": 0}


def test_an_unchanged_rerun_that_needs_no_program_opens_no_sandbox(author, monkeypatch):
    author.skill([TASK], extra=DECLARED.partition("metadata")[0])
    assert "crm" in author.run().stderr
    monkeypatch.delattr(LocalBox, "run_command")
    assert author.run().json["trials"]["reused"] == 2
