"""What every harness must do, on the six real programs. A start costs seconds, so there are few."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from skill_evals.grading.base import object_schema
from skill_evals.harnesses.base import Job, Question
from skill_evals.harnesses.registry import open_harness
from skill_evals.sandbox.sandbox import open_box
from skill_evals.traces.events import (
    Damage,
    Failed,
    Finished,
    Listing,
    Model,
    SkillLoad,
    Tokens,
    ToolCall,
    ToolResult,
)
from skill_evals.trials.record import Stage
from skill_evals.trials.workspace import set_up
from skill_evals_tests.harnesses.programs.conversation import ask, converse, sandbox_for, skill
from skill_evals_tests.scripted import (
    Drop,
    Fail,
    LoadSkill,
    ReadFile,
    Reply,
    Say,
    Shell,
    WriteFile,
    steps,
)
from skill_evals_tests.scripted.programs import TARGETS, log_in_everywhere

SCHEMA = object_schema(passed={"type": "boolean"})
OPERATORS_FOLDERS = (
    *(".agents", ".claude", ".codex", ".copilot", ".gemini", ".pi/agent", ".config/opencode"),
)
# These expand an invocation only at a terminal, so the model is asked to load the skill.
ASKED_IN_WORDS = ("copilot", "gemini")


@pytest.fixture(
    params=[
        pytest.param(target, id=name, marks=pytest.mark.needs(*{name} - {"claude", "codex"}))
        for name, target in TARGETS.items()
    ]
)
def target(request, model, monkeypatch):
    """Logged in, by an operator who has skills of their own, one of them with the same name."""
    log_in_everywhere(model, monkeypatch)
    for folder in OPERATORS_FOLDERS:
        for name in ("greet", "private"):
            path = Path.home() / folder / "skills" / name / "SKILL.md"
            path.parent.mkdir(parents=True)
            path.write_text(skill(name).replace("Greets people", "The operator's own"))
    before = home_files()
    yield request.param
    assert home_files() == before
    assert not any("The operator's own" in sent.text for sent in model.requests)
    assert model.proxied == []


def home_files():
    return {path: path.read_bytes() for path in Path.home().rglob("*") if path.is_file()}


def test_an_instruction_file_reaches_the_model_and_the_harness_records_that(target, model):
    harness = open_harness(target)
    how = harness.instructions
    model.script = steps(Shell("cat notes.md"), Say("Hello."))
    files = {
        how.name: 'Say "ahoy", é.\n\n@style.md\n',
        "style.md": "Be brief.",
        "notes.md": "Tides.",
    }
    with open_box(sandbox_for(harness)) as box:
        set_up(box, Stage(fixtures=""), harness.skills_folder)
        for name, text in files.items():
            (box.workspace / name).write_text(text)
        list(harness.run(Job(("Go.",), instructions=True), box))
        recorded = harness.instructions_sent(box)

    first, last = model.requests
    assert first.text.count('Say "ahoy", é.') == 1
    assert ("Be brief." in first.text) == bool(how.import_depth)
    assert 'Say "ahoy", é.' in recorded
    assert "Tides." in last.text
    assert "Tides." not in recorded


def test_a_conversation_is_traced_and_the_arms_differ_only_in_the_skill(target, model):
    harness = open_harness(target)
    in_words = harness.name in ASKED_IN_WORDS
    model.script = steps(
        LoadSkill("greet"),
        Shell("echo 'é'; exit 3"),
        WriteFile("a.txt", "a\n"),
        Shell("env -u PWD; date"),
        Say("Ahoy there."),
        LoadSkill("wave") if in_words else Shell("true"),
        Say("Farewell."),
    )
    skills = {"greet": skill(), "wave": skill("wave").replace("Say ahoy", "Raise a hand")}
    keys = ["X_API_TOKEN", "GEMINI_API_KEY"]
    if harness.name != "copilot":  # it keeps these two from every command
        keys += ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]
    env = {name: f"the case's own {name}" for name in keys}
    seen = converse(
        target,
        'Grüße, "all"',
        harness.invoke("wave", "Now leave.", None),
        skills=skills,
        env=env,
        home={"bin/date": "#!/bin/sh\necho yesterday"},
    )

    assert not seen.of(Failed) + seen.of(Damage)
    first, *_, last = model.requests
    assert first.prompt == 'Grüße, "all"'
    assert seen.of(Listing) == [Listing(("greet", "wave"))]
    assert seen.of(Model) == [Model(first.model)]
    loads = [(load.name, load.loaded, load.explicit) for load in seen.of(SkillLoad)]
    assert loads == [("greet", True, False), ("wave", True, not in_words)]
    assert "Say ahoy" in model.requests[1].text
    assert "Raise a hand" not in model.requests[4].text
    assert all(text in last.text for text in ("Raise a hand", "Now leave.", "Ahoy there."))
    assert seen.of(Finished) == [Finished("Ahoy there."), Finished("Farewell.")]
    assert seen.usage.tokens == Tokens(input=2800, output=350, cache_read=4200)

    _, command, write, shown, _ = seen.of(ToolCall)
    assert [call.turn for call in seen.of(ToolCall)] == [1, 2, 3, 4, 6]
    assert len({call.id for call in seen.of(ToolCall)}) == 5
    assert (command.kind, command.command, seen.outputs[1]) == ("shell", "echo 'é'; exit 3", "é")
    ended = {result.id: (result.exit_code, result.failed) for result in seen.of(ToolResult)}
    assert (ended[command.id], ended[shown.id]) == ((3, True), (0, False))
    assert (write.kind, Path(write.path).name, seen.new_files) == ("write", "a.txt", {"a.txt"})
    # The model's text comes in halves, where a secret would escape redaction.
    assert seen.raw.count(b"Fare") == seen.raw.count(b"Farewell")

    variables = model.requests[4].tool_results[-1]
    assert all(f"{name}={value}" in variables for name, value in env.items())
    assert seen.outputs[3].endswith("yesterday")
    assert "made-up" not in variables
    assert any(key in str(first.headers) for key in harness.login().secrets.values())

    sibling = f"{harness.skills_folder}/wave/SKILL.md"
    model.script = steps(LoadSkill("greet"), ReadFile(sibling), Say("Hello."))
    del model.requests[:]
    baseline = converse(target, skills={"wave": skills["wave"]})

    assert (first.offers("greet"), model.requests[0].offers("greet")) == (True, False)
    assert set(first.tools) == set(model.requests[0].tools)
    assert baseline.of(Listing) == [Listing(("wave",))]
    # Git ignores the skills, and their files can be read all the same.
    assert [load.name for load in baseline.of(SkillLoad) if load.loaded] == ["wave"]
    assert baseline.of(Finished) == [Finished("Hello.")]


def test_a_providers_failure_is_never_an_answer(target, model):
    failures = {
        "A wrong key.": (Fail(401, "no"), "login"),
        "Too much.": (Fail(429, "Rate limit reached", {"Retry-After": 1}), "rate_limit"),
        "An outage.": (Fail(500, "no"), "outage"),
        "A dropped stream.": (Drop(), "outage"),
    }
    model.script = lambda request: failures[request.prompt][0]

    with ThreadPoolExecutor(len(failures)) as pool:
        seen = list(pool.map(lambda prompt: converse(target, prompt, "Never sent."), failures))

    causes = [[failed.cause for failed in one.of(Failed)] for one in seen]
    assert causes == [[cause] for _, cause in failures.values()], [one.of(Failed) for one in seen]
    assert not any(one.of(Finished) for one in seen)
    asked = [request.prompt for request in model.requests]
    assert asked.count("A wrong key.") <= 2
    assert max(map(asked.count, failures)) <= 6


def test_a_question_is_answered_in_its_schema_with_nothing_else_in_sight(target, model):
    model.script = steps(Reply({"passed": True}))
    answer = ask(target, Question("Be fair.", "See @notes.txt", SCHEMA))

    (request,) = model.requests
    assert (answer.value, answer.model) == ({"passed": True}, request.model)
    assert answer.tokens == Tokens(input=400, output=50, cache_read=600)
    assert request.schema == SCHEMA
    assert "Be fair." in request.text
    assert "See @notes.txt" in request.prompt
    assert "not for the judge" not in request.text
    if target == "codex":  # some of its tools cannot be removed, and are refused
        assert not {"exec_command", "spawn_agent"} & set(request.tools)
        assert "### `exec_command`" not in request.text
    else:
        assert set(request.tools) <= {"StructuredOutput"}
