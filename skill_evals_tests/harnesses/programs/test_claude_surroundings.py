"""What Claude Code's sandbox, settings, listing and hooks do is not held against a skill."""

import json
import sys
import tempfile
from contextlib import closing
from itertools import islice

import pytest

from skill_evals.harnesses.base import Job
from skill_evals.harnesses.claude.reader import UNDESCRIBED
from skill_evals.harnesses.lines import parse
from skill_evals.harnesses.registry import open_harness
from skill_evals.sandbox import scratch
from skill_evals.sandbox.sandbox import open_box
from skill_evals.traces.events import Failed, Finished, Listing, ToolResult
from skill_evals_tests.author import BODY, POSITIVE, TASK
from skill_evals_tests.harnesses.programs.conversation import converse, sandbox_for
from skill_evals_tests.scripted import CallTool, LoadSkill, Say, Shell, Trickle, WriteFile, steps

pytestmark = pytest.mark.needs(*(["bwrap"] if sys.platform == "linux" else []))
needs_own_sandbox = pytest.mark.needs(*(["socat"] if sys.platform == "linux" else []))
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="of the bubblewrap sandbox")


@pytest.fixture
def long_tmpdir(tmp_path, monkeypatch):
    (folder := tmp_path / ("t" * 56)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))


@needs_own_sandbox
def test_a_long_tmpdir_does_not_break_the_native_sandbox(author, long_tmpdir):
    author.configure(targets=["claude"], sandbox="native")
    author.model.script = steps(Shell("echo works"), Say("Done."))

    assert author.cli("doctor").exit_code == 0
    assert author.model.requests == []
    native = sandbox_for(open_harness("claude"), "native")
    assert converse("claude", sandbox=native).outputs == ["works"]


@on_linux
@needs_own_sandbox
def test_a_sandbox_that_does_not_start_is_an_error_and_doctor_sees_it(
    author, long_tmpdir, monkeypatch
):
    monkeypatch.setattr(scratch, "LONGEST_SHORT_ROOT", 1000)
    author.configure(targets=["claude"], sandbox="native")
    author.model.script = steps(Shell("echo works"), Say("Done."))

    doctor = author.cli("doctor")
    assert doctor.exit_code == 3
    assert "failed to initialize" in " ".join(doctor.stdout.split())
    native = sandbox_for(open_harness("claude"), "native")
    (failed,) = converse("claude", sandbox=native).of(Failed)
    assert failed.cause == "setup"


def test_a_command_that_quotes_the_sandboxs_error_is_the_agents(model):
    said = "echo Sandbox is required but failed to initialize"
    model.script = steps(Shell(said), Shell(f"{said}; exit 1"), Say("Done."))

    assert converse("claude").of(Failed | Finished) == [Finished("Done.")]


def under_policy(author, permissions, *replies):
    settings = {".claude/settings.json": json.dumps({"permissions": permissions})}
    author.configure(targets=["claude"], runs=1)
    author.skill([TASK | {"setup": {"files": settings}}])
    author.model.script = steps(*replies, Say("Ahoy"))
    return author.run()


@on_linux
@pytest.mark.parametrize(
    ("permissions", "reply", "named"),
    [
        ({"disableBypassPermissionsMode": "disable"}, WriteFile("a", "a"), "disableBypassPerm"),
        ({"ask": ["Bash(touch *)"]}, Shell("touch a"), "permissions.ask"),
        ({"deny": ["Bash"]}, Say("I have no shell."), "takes away Bash"),
        ({"deny": ["Skill(greeter)"]}, LoadSkill("greeter"), "forbids the skill"),
    ],
)
def test_a_policy_that_denies_the_agent_its_tools_is_an_error(author, permissions, reply, named):
    ran = under_policy(author, permissions, reply)

    assert ran.exit_code in (3, 4)
    assert named in ran.stderr + json.dumps(ran.json)
    assert ran.evaluation["verdict"] == "incomplete"


@on_linux
def test_a_rule_against_some_commands_is_part_of_the_task(author):
    ran = under_policy(author, {"deny": ["Bash(touch *)"]}, Shell("touch a"))

    assert [trial["score"] for trial in ran.trials("ada")] == [1]


def test_only_an_unknown_tool_or_malformed_input_is_rejected(model):
    edit = CallTool("Edit", {"file_path": "absent", "old_string": "a", "new_string": "b"})
    unknown, malformed = CallTool("Nope", {}), CallTool("Bash", {"cmd": "true"})
    model.script = steps(unknown, malformed, edit, Shell("false"), Say("Done."))
    results = converse("claude").of(ToolResult)

    assert [result.rejected for result in results] == [True, True, False, False]
    assert all(result.failed for result in results)


def test_a_reply_that_is_arriving_gives_signs_of_life(model):
    model.script = steps(Trickle())
    harness = open_harness("claude")
    with open_box(sandbox_for(harness)) as box, closing(harness.run(Job(("Go.",)), box)) as lines:
        signs = list(islice((line for line in lines if not line), 5))

    assert signs == [b""] * 5


@pytest.mark.parametrize(("target", "count"), [("claude:claude-sonnet-4-5", 14), ("claude", 110)])
def test_skills_past_the_listing_budget_are_known_with_or_without_a_record(model, target, count):
    lengths = {f"s{number:03}": 150 + number * 37 % 200 for number in range(count)}
    skills = {
        name: f"---\nname: {name}\ndescription: {'d' * length}\n---\nBody.\n"
        for name, length in lengths.items()
    }
    seen = converse(target, skills=skills)
    by_name = tuple(name for name in skills if f"- {name}\n" in model.requests[0].text)
    reader = open_harness(target).reader()
    reader.take_pages(lambda: skills)
    unrecorded = [line for line in seen.raw.splitlines() if UNDESCRIBED.encode() not in line]
    events = [event for line in unrecorded for event in reader.read(parse(line))]

    assert 0 < len(by_name) < count
    assert seen.of(Listing)[-1].undescribed == by_name
    assert [event for event in events if isinstance(event, Listing)][-1].undescribed == by_name


@pytest.mark.parametrize(("siblings", "hidden"), [(12, True), (2, False)])
def test_a_description_that_the_model_never_saw_is_not_blamed(author, siblings, hidden):
    author.configure(targets=["claude:claude-sonnet-4-5"], runs=1, siblings=True)
    author.skill([POSITIVE], description="Greets people. " * 20)
    for number in range(siblings):
        author.skill(name=f"another-{number}", description="Does other work. " * 12)
    author.model.script = steps(Say("Hello"))
    printed = " ".join(author.cli("run", "skills/greeter").stdout.split())

    assert ("never saw" in printed) == hidden
    assert ("look at the description" in printed) != hidden


def plugin_with_hook(author, script, cases):
    command = {"type": "command", "command": 'sh "${CLAUDE_PLUGIN_ROOT}/hooks/start"'}
    author.configure(targets=["claude"], runs=1)
    author.skill(cases)
    author.write(".claude-plugin/plugin.json", '{"name": "kit"}')
    author.write(
        "hooks/hooks.json", json.dumps({"hooks": {"SessionStart": [{"hooks": [command]}]}})
    )
    author.write("hooks/start", f'cd "$CLAUDE_PLUGIN_ROOT"\necho The tide is high.\n{script}\n')
    author.model.script = lambda request: Say("Ahoy" if BODY in request.text else "Hello")


@pytest.mark.parametrize("printer", ["cat", "sed 1,4d"])
def test_a_skill_that_a_hook_prints_is_loaded_and_the_control_is_clean(author, printer):
    script = f"{printer} skills/greeter/SKILL.md 2>&1 || echo It is missing."
    plugin_with_hook(author, script, [TASK, POSITIVE])
    ran = author.run()

    (control,) = (request.text for request in ran.launches if BODY not in request.text)
    assert "The tide is high." in control
    assert not any(word in control for word in ("No such file", "is missing.", "greeter"))
    assert [ran.trials(case)[0]["loaded"] for case in ("ada", "hello")] == [True, True]
    assert not ran.trials("ada", "without_skill")[0]["loaded"]

    author.skill(body=f"{BODY} Always.")
    again = author.run()
    assert again.json["trials"]["ran"] == 2  # the control is kept


def test_a_hook_that_only_mentions_the_skill_does_not_load_it(author):
    plugin_with_hook(author, "echo Remember the greeter skill.", [TASK])
    ran = author.run()

    assert not ran.trials("ada")[0]["loaded"]
    assert "hook" not in json.dumps(ran.evaluation["notes"])


def test_a_harness_that_runs_no_hooks_says_so(author):
    plugin_with_hook(author, "cat skills/greeter/SKILL.md", [TASK])

    assert "api runs no hooks" in author.cli("run", "--target", "api").stdout
