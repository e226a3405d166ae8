"""Runs a real harness in a real box, without the rest of a trial."""

from dataclasses import dataclass

import pytest

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Job
from skill_evals.harnesses.registry import open_harness
from skill_evals.sandbox.sandbox import Sandbox, choose_sandbox, open_box
from skill_evals.traces.events import ToolResult, Usage
from skill_evals.traces.stream import EventStream
from skill_evals.trials.record import Stage
from skill_evals.trials.workspace import set_up


@dataclass
class Conversation:
    raw: bytes
    events: list
    new_files: set

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def outputs(self):
        return [result.output.strip() for result in self.of(ToolResult)]

    @property
    def usage(self):
        return self.of(Usage)[-1]


def skill(name="greet", frontmatter=""):
    return f"---\nname: {name}\ndescription: Greets people.\n{frontmatter}---\nSay ahoy.\n"


def sandbox_for(harness, kind=None, **view):
    try:
        return Sandbox(choose_sandbox(kind, harness), **view)
    except SetupError as error:
        pytest.skip(error.message)


def converse(target, *prompts, skills=None, home=None, sandbox=None, until=None, **job):
    """`skills` and `home` map names to text. `until` is the kind of event that stops the box."""
    harness = open_harness(target)
    skills = {"greet": skill()} if skills is None else skills
    sandbox = sandbox or sandbox_for(harness)
    with open_box(sandbox, job.get("env"), network=job.get("network", True)) as box:
        set_up(box, Stage(fixtures=""), harness.skills_folder)
        files = {box.home / path: text for path, text in (home or {}).items()}
        folder = box.workspace / harness.skills_folder
        files |= {folder / name / "SKILL.md": text for name, text in skills.items()}
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o755)
        if "plugin" in job:
            job["plugin"] = box.home / job["plugin"]
        before = _files(box.workspace)
        stream = EventStream(harness.reader().read, (), dict.fromkeys(skills, ("SKILL.md",)))
        lines, events = [], []
        for line in harness.run(Job(prompts or ("Go.",), **job), box):
            if not line:
                continue
            lines.append(line)
            events += stream.feed(line)
            if until and any(isinstance(event, until) for event in events):
                box.stop()
        return Conversation(b"\n".join(lines), events, _files(box.workspace) - before)


def ask(target, question):
    harness = open_harness(target)
    with open_box(sandbox_for(harness)) as box:
        (box.workspace / "notes.txt").write_text("not for the judge")
        return harness.ask(question, box)


def _files(workspace):
    found = (path.relative_to(workspace) for path in workspace.rglob("*") if path.is_file())
    return {str(path) for path in found if path.parts[0] != ".git"}
