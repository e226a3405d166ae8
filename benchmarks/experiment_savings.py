"""The launches of `ablate` and `improve` against a scripted model, with the record of what each
trial opened and without it.

    python -m benchmarks.experiment_savings
"""

import os
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

from skill_evals.trials import opening
from skill_evals_tests.author import BODY, TASK, Author
from skill_evals_tests.features.improve import crew
from skill_evals_tests.scripted import LoadSkill, ReadFile, Say, ScriptedModel, steps

NAMES = ("ada", "bob", "cyd")


def reader(request):
    """Each task needs the body, and a reference file of its own."""
    if not request.offers("greeter"):
        return Say("Hello")
    path = f".agents/skills/greeter/references/{request.prompt.split()[-1]}.md"
    answer = Say("Ahoy" if "Salute" in request.text and "word Ahoy" in request.text else "Hello")
    return steps(LoadSkill("greeter"), ReadFile(path), answer)(request)


def ablation(author, body):
    author.model.script = reader
    author.skill([TASK | {"name": name, "prompt": f"Greet {name}"} for name in NAMES], body=body)
    for name in (*NAMES, "songs", "knots"):
        author.write(f"skills/greeter/references/{name}.md", f"Salute {name}.")
    author.cli("ablate", "--margin", 30)


def named_in_the_body(author):
    pointers = (f"For {name}, read references/{name}.md." for name in (*NAMES, "songs", "knots"))
    ablation(author, "\n\n".join((BODY, *pointers)))


def found_by_convention(author):
    ablation(author, f"{BODY} Read the file that has the person's name, under references/.")


def improvement(author):
    author.model.script = crew.Crew(crew.MENDS_BODY, fault="skill")
    author.skill(crew.TASKS + crew.TRIGGERS, body=crew.WRONG)
    crew.improve(author)


def launches(experiment, harnesses):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(reader) as model:
        author = Author(Path(folder, "project"), model)
        author.configure(targets=["api"])
        env = {"PATH": os.environ["PATH"], "HOME": folder, **model.env()}
        with (
            chdir(author.root),
            mock.patch.dict(os.environ, env, clear=True),
            mock.patch.object(opening, "START_UP", harnesses),
        ):
            experiment(author)
        return sum(request.step == 0 and not request.schema for request in model.requests)


if __name__ == "__main__":
    for experiment in (named_in_the_body, found_by_convention, improvement):
        without, known = (launches(experiment, one) for one in ({}, opening.START_UP))
        print(f"{experiment.__name__}: {without} launches without the record, {known} with it")
