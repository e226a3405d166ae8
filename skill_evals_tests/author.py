"""An author's project, with a skill to edit and a scripted model that counts its requests."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml
from click.testing import CliRunner

from skill_evals.cli.main import main
from skill_evals_tests.scripted import LoadSkill, Reply, Say, ScriptedModel

DESCRIPTION = "Greets people the way the harbour crew does."
BODY = "Every greeting starts with the word Ahoy."
TASK = {"name": "ada", "prompt": "Greet Ada", "checks": [{"answer_contains": "Ahoy"}]}
JUDGED = {"name": "grace", "prompt": "Greet Grace", "expectations": ["It sounds like a sailor"]}
POSITIVE = {"name": "hello", "prompt": "Greet the new cook", "should_trigger": True}
NEGATIVE = {"name": "sort", "prompt": "Sort these numbers", "should_trigger": False}
COMMAND = [sys.executable, "-c", "from skill_evals.cli.main import main; main()"]


def greeter(request):
    """Loads the skill for a greeting, says Ahoy only if the skill told it to, and judges that."""
    if request.schema:
        passed = "Ahoy" in request.prompt.rpartition("<answer>")[2]
        return Reply({"evidence": "the answer's first word", "passed": passed})
    if request.step == 0 and request.offers("greeter") and "Greet " in request.prompt:
        return LoadSkill("greeter")
    return Say("Ahoy there" if "word Ahoy" in request.text else "Hello")


@dataclass
class Author:
    root: Path
    model: ScriptedModel

    def skill(self, cases=None, *, name="greeter", description=DESCRIPTION, body=BODY, extra=""):
        """Write the skill, and its cases if any are given."""
        folder = self.root / "skills" / name
        page = f"---\nname: {name}\ndescription: {description}\n{extra}---\n\n{body}\n"
        self.write(folder / "SKILL.md", page)
        if cases is not None:
            self.write(folder / "EVAL.yaml", yaml.safe_dump({"cases": cases}, allow_unicode=True))
        return folder

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text, encoding="utf-8")

    def configure(self, **settings):
        self.write("skill-evals.yaml", yaml.safe_dump(settings))

    def cli(self, *arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    def start(self, *arguments, **options):
        """The command in a process of its own."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        return subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, **pipes | options)

    def run(self, *arguments):
        seen = len(self.model.requests)
        result = self.cli("run", "--json", *arguments)
        return Ran(result, self.model.requests[seen:])

    def reasons(self, *arguments):
        """Why `plan` says that trials must run."""
        plan = json.loads(self.cli("plan", "--json", *arguments).stdout)
        steps = [step for evaluation in plan["evaluations"] for step in evaluation["steps"]]
        return {step["reason"] for step in steps if step["action"] == "run"}

    def sql(self, query):
        return json.loads(self.cli("sql", query, "--json").stdout)

    def show(self, trial):
        return json.loads(self.cli("show", trial["id"], "--json").stdout)


class Ran:
    """One `run`: what it printed, and what reached the model meanwhile."""

    def __init__(self, result, requests):
        self.exit_code, self.stderr, self.requests = result.exit_code, result.stderr, requests
        self.json = json.loads(result.stdout) if result.stdout else None
        self.launches = [r for r in requests if r.step == 0 and not r.schema]
        self.questions = [r for r in requests if r.step == 0 and r.schema]

    @property
    def evaluation(self):
        assert self.json, self.stderr
        [only] = self.json["evaluations"]
        return only

    def trials(self, case, arm="with_skill"):
        [found] = [one for one in self.evaluation["cases"] if one["id"] == case]
        return [trial for trial in found["trials"] if trial["arm"] == arm]
