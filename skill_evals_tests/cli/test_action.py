"""The GitHub Action: linted, and its steps run as a runner would run them."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from skill_evals_tests.author import BODY, TASK
from skill_evals_tests.git import commit, git

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = ACTION["runs"]["steps"]
EXPRESSION = re.compile(r"\$\{\{ (.*?) \}\}")


@dataclass
class Job:
    """A fresh, shallow clone on a machine with nothing but `cache` from earlier jobs.

    The Python and the install of the test's own environment stand in for those two steps.
    """

    folder: Path
    cache: Path

    def run(self, origin, context, **inputs):
        self.temp, self.workspace = self.folder / "temp", self.folder / "work"
        (self.temp / "skill-evals").mkdir(parents=True)
        (self.temp / "skill-evals/venv").symlink_to(sys.prefix)
        git(self.folder, "clone", "--depth=1", origin.as_uri(), self.workspace)
        self.values = {"runner.temp": str(self.temp), "runner.os": "Linux", **context}
        for name, written in ACTION["inputs"].items():
            self.values[f"inputs.{name}"] = inputs.get(name, self.fill(written["default"]))
        self.status, self.log = 0, ""
        for step in STEPS:
            if step["id"] in ("python", "install"):
                continue
            if not self.status or "always()" in step.get("if", ""):
                self.script(step) if "run" in step else self.use_cache(step)
        self.outputs = {name: self.fill(one["value"]) for name, one in ACTION["outputs"].items()}
        return self

    def fill(self, text):
        def value(found):
            return next(filter(None, map(self.values.get, found[1].split(" || "))), "")

        return EXPRESSION.sub(value, text)

    def script(self, step):
        output = self.temp / f"{step['id']}.output"
        output.touch()
        env = os.environ | {name: self.fill(text) for name, text in step.get("env", {}).items()}
        env |= {"RUNNER_TEMP": str(self.temp), "RUNNER_ENVIRONMENT": "self-hosted"}
        env |= {"GITHUB_OUTPUT": str(output), "GITHUB_STEP_SUMMARY": str(self.temp / "summary")}
        bash = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(bash, cwd=self.workspace, env=env, capture_output=True, text=True)
        self.status, self.log = done.returncode, self.log + done.stdout + done.stderr
        for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
            self.values[f"steps.{step['id']}.outputs.{name}"] = value

    def use_cache(self, step):
        store = Path(self.fill(step["with"]["path"]))
        source, target = (self.cache, store) if "restore" in step["uses"] else (store, self.cache)
        if source.exists():
            shutil.copytree(source, target, dirs_exist_ok=True)


@pytest.mark.needs("git", "bwrap", "socat")
def test_a_pull_request_pays_only_for_the_skill_that_it_changed(author, tmp_path, monkeypatch):
    def job(name, **context):
        seen = len(author.model.requests)
        done = Job(tmp_path / name, tmp_path / "cache").run(author.root, context, target="claude")
        return done, [r for r in author.model.requests[seen:] if r.step == 0]

    author.skill([TASK])
    author.skill([{**TASK, "prompt": "Wave"}], name="waver")
    base = commit(author.root)
    pushed, launches = job("push", **{"github.event.before": "0" * 40})
    assert (pushed.status, len(launches)) == (4, 4), pushed.log

    # From a fork: no key, and a runner whose own harness is another version.
    author.write("README.md", "Our skills.")
    commit(author.root)
    pull_request = {"github.event.pull_request.base.sha": base}
    with monkeypatch.context() as fork:
        author.write(tmp_path / "bin/claude", "#!/bin/sh\necho 99.0.0")
        (tmp_path / "bin/claude").chmod(0o755)
        fork.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
        fork.delenv("ANTHROPIC_API_KEY")
        untouched, launches = job("untouched", **pull_request)
    assert (untouched.status, launches) == (0, []), untouched.log
    summary = (untouched.temp / "summary").read_text()
    assert "2 of 2 gates passed" in summary and "0 trials ran" in summary
    assert git(untouched.workspace, "status", "--porcelain", "--ignored") == ""

    author.skill(body="Say nothing special.")
    commit(author.root)
    edited, [launch] = job("edited", **pull_request)
    assert launch.offers("greeter")
    assert (edited.status, edited.outputs["exit-status"]) == (4, "4")
    assert "task ada went from 100% to 0%" in Path(edited.outputs["markdown"]).read_text()
    assert "::error title=Not enough evidence::" in edited.log
    assert "leave runs unset" in (edited.temp / "summary").read_text()
    assert ElementTree.parse(edited.outputs["junit"]).getroot().get("failures") == "2"


@pytest.mark.needs("git", "bwrap", "socat")
def test_by_default_repeats_are_added_until_a_loss_is_ruled_out(author, tmp_path):
    author.configure(targets=["api"])
    author.skill([TASK, {**TASK, "name": "bob", "prompt": "Greet Bob"}])
    author.skill(name="cook")
    pull_request = {"github.event.pull_request.base.sha": commit(author.root)}
    author.skill(body=f"{BODY} Be brief.")
    commit(author.root)
    done = Job(tmp_path / "job", tmp_path / "cache").run(author.root, pull_request)
    assert done.status == 0, done.log
    assert sum(r.step == 0 for r in author.model.requests) > 2 * 3 * 3
    summary = (done.temp / "summary").read_text()
    assert "0 points |" in summary and "1 skill with no evals, so not measured: cook" in summary


@pytest.mark.needs("git", "bwrap", "socat")
def test_inputs_are_never_read_as_shell(author, tmp_path):
    assert not any("${{" in step.get("run", "") for step in STEPS)
    author.skill([TASK])
    commit(author.root)
    odd = "my $(echo skills); `true` *"
    done = Job(tmp_path / "job", tmp_path / "cache").run(author.root, {}, path=f"skills\n{odd}\n")
    assert (done.status, author.model.requests) == (2, [])
    assert f"{odd}: no such file or folder" in done.log


@pytest.mark.needs("git", "actionlint")
def test_actionlint_accepts_the_action_its_steps_and_the_workflows(tmp_path):
    """It looks into the steps of workflows only, so the action's are also put in one."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "steps": STEPS}
    job["outputs"] = {name: output["value"] for name, output in ACTION["outputs"].items()}
    unpacked = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1]

    workflows = shutil.copytree(ROOT / ".github/workflows", tmp_path / ".github/workflows")
    (workflows / "steps.yml").write_text(yaml.safe_dump(unpacked))
    (workflows / "example.yml").write_text(re.sub(r"\S+/skill-evals@\S+", "./", example))
    shutil.copy(ROOT / "action.yml", tmp_path)
    git(tmp_path, "init")
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
