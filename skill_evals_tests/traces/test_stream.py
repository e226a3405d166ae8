import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skill_evals.records import encode
from skill_evals.traces.events import Damage, Finished, Message, SkillLoad, ToolCall, ToolResult
from skill_evals.traces.stream import EventStream
from skill_evals.traces.trace import Summary

INSTALLED = {"greeter": ["SKILL.md", "references/crew.md", "scripts/wave.py"]}
FOLDER = ".agents/skills/greeter"
PAGE = "---\nname: greeter\n---\nSay Ahoy."


def read(record):
    if "said" in record:
        yield Message("assistant", str(record["said"]))
    if "ran" in record:
        yield ToolCall("1", "sh", "shell", 1, command=record["ran"])
        yield ToolResult("1", record["output"], failed=record["failed"])


def feed(*lines):
    stream = EventStream(read, [], INSTALLED)
    return [event for line in lines for event in stream.feed(line)], stream


def after_running(command, output, failed=False):
    events, stream = feed(json.dumps({"ran": command, "output": output, "failed": failed}).encode())
    return [e.loaded for e in events if isinstance(e, SkillLoad)], list(stream.references)


def test_an_event_written_into_another_is_reported_and_both_are_kept():
    events, _ = feed(b'{"type":"a","said":"fir{"type":"b","said":"second"}', b'st"}')
    assert [type(event) for event in events] == [Damage, Message, Message]
    assert [event.text for event in events[1:]] == ["second", "first"]


def test_the_last_text_is_the_answer_when_the_final_result_is_empty():
    summary = Summary()
    for event in (Message("assistant", "Ahoy"), Message("assistant", "x", True), Finished("")):
        summary.add(event)
    assert summary.answer == "Ahoy"


@pytest.mark.parametrize(
    ("command", "output", "failed", "loads"),
    [
        (f"sed -n 1,200p {FOLDER}/SKILL.md", PAGE, False, [True]),
        (f"cd {FOLDER} && cat SKILL.md", PAGE, False, [True]),
        ("cat .agents/skills/*/SKILL.md", PAGE, False, [True]),
        (f"cat {FOLDER}/SKILL.md; rg absent", PAGE, True, [True]),
        (f"cat {FOLDER}/SKILL.md; true", "cat: SKILL.md: No such file", False, [False]),
        (f"ls {FOLDER}/SKILL.md", f"{FOLDER}/SKILL.md", False, []),
        (f"cat {FOLDER}-two/SKILL.md", "---\nname: greeter-two\n---", False, []),
    ],
)
def test_a_load_is_a_read_that_worked(command, output, failed, loads):
    assert after_running(command, output, failed)[0] == loads


@pytest.mark.parametrize(
    ("command", "references"),
    [
        (f"cat {FOLDER}/references/crew.md", ["greeter/references/crew.md"]),
        (f"cd {FOLDER}; head references/*.md", ["greeter/references/crew.md"]),
        (f"python {FOLDER}/scripts/wave.py", ["greeter/scripts/wave.py"]),
        (f"ls {FOLDER}/references/crew.md", []),
        ("cat references/crew.md", []),
    ],
)
def test_references_are_the_skills_files_that_were_read_or_run(command, references):
    assert after_running(command, "text")[1] == references


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.binary() | st.sampled_from([b'{"said":"\\ud83d"}', b"[" * 5000, b'{"type"'])))
def test_any_output_gives_events_that_can_be_stored(lines):
    events, _ = feed(*lines)
    assert len(json.loads(encode(events))) == len(events)


def test_a_secret_in_a_damaged_line_is_still_a_leak():
    summary = Summary()
    for event in feed(b'{"said": "' + b"x" * 200 + b"[secret:KEY]")[0]:
        summary.add(event)
    assert summary.marks == {"KEY"}
