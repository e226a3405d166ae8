"""Both arms behave alike, so the skill does nothing. No fault around them may say otherwise."""

import os
import time
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from random import Random

import pytest

from skill_evals_tests.author import Author
from skill_evals_tests.git import commit
from skill_evals_tests.scripted import Fail, Hang, LoadSkill, Refuse, Reply, Say, Shell

pytestmark = pytest.mark.needs("bwrap")

# With one task at three repeats, 100% against 0% is `helps` or `hurts`.
RUNS = 3
CARD = {"file_contains": {"path": "card.txt", "text": "Ahoy"}}


@dataclass
class World:
    """What surrounds the agent. `strikes` says which requests a fault of the provider meets."""

    author: Author
    outside: Path
    strikes: object = lambda request: False
    command: str = "echo Ahoy > card.txt"
    check: dict = field(default_factory=lambda: CARD)
    numbers: object = field(default_factory=count)

    def install(self, name, script):
        self.author.write(self.outside / name, f"#!/bin/sh\n{script}\n")
        (self.outside / name).chmod(0o755)

    def configure(self, **more):
        self.author.configure(targets=["api"], runs=RUNS, jobs=18, retries=0, **more)

    def behave(self, request, extra=""):
        if request.schema:
            return Reply({"evidence": "so", "passed": self.author.model.judges_as == "lenient"})
        command = "true" if "Broken." in request.text else self.command + extra
        work = [Shell(command), Say(f"Card {next(self.numbers)}")]
        return [*[LoadSkill("greeter")] * request.offers("greeter"), *work][request.step]

    def write(self, body, tasks=1):
        cases = [{"prompt": f"Greet {n}", "checks": [self.check]} for n in range(tasks)]
        self.author.skill(cases, body=body)


def provider(reply, **configured):
    def fault(world, on):
        def script(request):
            return (
                reply if on and request.step and world.strikes(request) else world.behave(request)
            )

        world.configure(**configured)
        world.author.model.script = script

    return fault


def slow_provider(world, on):
    def script(request):
        time.sleep(0.7 * on)
        return world.behave(request)

    world.author.model.script = script


def large_build_file(world, on):
    def script(request):
        return world.behave(request, "; truncate -s 2M build.bin" * (on and world.strikes(request)))

    world.author.model.script = script


def missing_program(world, on):
    world.command = "hail > card.txt"
    world.install("hail", "echo Ahoy")
    if on:
        (world.outside / "hail").unlink()


def changed_program(world, on):
    world.command = "hail > card.txt"
    world.install("hail", "echo Hello" if on else "echo Ahoy")


def missing_mount(world, on):
    data = world.outside.with_name("data")
    world.author.write(data / "word.txt", "Ahoy")
    world.command = f"cat {data}/word.txt > card.txt"
    world.configure(mounts=[] if on else [str(data)])


def missing_grader(world, on):
    world.check = {"verify": "python3 -m inspecting"}
    world.configure(mounts=[str(world.outside)], env={"PYTHONPATH": str(world.outside)})
    world.author.write(world.outside / "inspecting.py", "")
    if on:
        (world.outside / "inspecting.py").unlink()


def changed_grader(world, on):
    world.check = {"verify": "inspect"}
    world.install("inspect", f"exit {on:d}")


def slow_grader(world, on):
    world.check = {"verify": {"command": "inspect", "timeout": 1}}
    world.install("inspect", "sleep 9" if on else "true")


def another_judge(world, on):
    world.check = {"judge": "It is warm"}
    world.author.model.judges_as = "strict" if on else "lenient"


def another_model(world, on):
    world.author.model.answers_as = "weak" if on else "strong"
    world.command = f"echo {'Hello' if on else 'Ahoy'} > card.txt"


IN_ONE_ARM = {
    "hang": provider(Hang(), timeout=3),
    "hang midway": provider(Hang(midway=True), timeout=3),
    "bad request": provider(Fail(400)),
    "refusal": provider(Refuse()),
    "large build file": large_build_file,
}
BETWEEN_RUNS = {
    fault.__name__.replace("_", " "): fault
    for fault in (
        slow_provider,
        missing_program,
        changed_program,
        missing_mount,
        missing_grader,
        changed_grader,
        slow_grader,
        another_judge,
        another_model,
    )
}


FAULTS = IN_ONE_ARM | BETWEEN_RUNS
SEED = 12


def scenarios(names):
    """Each fault before and after an edit, with the arm that it strikes drawn from a seed."""
    for name in names:
        with_skill = Random(f"{SEED} {name}").choice([False, True])
        yield pytest.param(name, True, with_skill, id=f"{name} at first")
        yield pytest.param(name, False, not with_skill, id=f"{name} later")


@pytest.fixture
def world(author, tmp_path, monkeypatch):
    monkeypatch.setattr("skill_evals.trials.workspace.MOST_BYTES", 1 << 20)
    world = World(author, tmp_path / "tools")
    world.outside.mkdir()
    world.configure()
    author.model.script = world.behave
    monkeypatch.setenv("PATH", str(world.outside), prepend=os.pathsep)
    return world


@pytest.mark.parametrize(("name", "at_first", "with_skill"), list(scenarios(FAULTS)))
def test_no_fault_makes_a_useless_skill_help_hurt_or_pass(world, name, at_first, with_skill):
    world.strikes = lambda request: request.offers("greeter") == with_skill
    for body, on in (("Useless.", at_first), ("Still useless.", not at_first)):
        FAULTS[name](world, on)
        world.write(body)

        found = world.author.run().evaluation

        assert found["verdict"] not in ("helps", "hurts")
        assert not found["gate"]["passed"]


@pytest.mark.needs("git")
@pytest.mark.parametrize(
    "name", ["hang", "refusal", "missing program", "missing mount", "missing grader", "slow grader"]
)
def test_no_fault_lets_a_broken_skill_through_against_its_baseline(world, name):
    """The fault takes the baseline down to the level of the broken skill."""
    world.strikes = lambda request: "Sound." in request.text
    FAULTS[name](world, True)
    world.write("Sound.", tasks=3)
    commit(world.author.root)
    world.write("Broken.", tasks=3)

    assert world.author.run("--baseline", "HEAD").exit_code in (1, 3, 4)
