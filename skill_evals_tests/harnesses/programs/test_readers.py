"""The readers, on output that the real programs gave with the scripted model."""

import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skill_evals.harnesses.registry import open_harness
from skill_evals.records import encode
from skill_evals.traces.events import (
    Damage,
    Failed,
    Finished,
    Listing,
    Retry,
    Tokens,
    ToolCall,
    ToolResult,
    Usage,
)

RECORDED = {
    path.stem.partition("-")[0]: path.read_text(encoding="utf-8")
    for path in Path(__file__).with_name("recorded").glob("*.jsonl")
}
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 999) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


def records(target):
    return [json.loads(line) for line in RECORDED[target].splitlines()]


def read(target, given_records, kind=object):
    reader = open_harness(target).reader()
    events = [event for record in given_records for event in reader.read(record)]
    return [event for event in events if isinstance(event, kind)]


def places(value):
    """Every container within `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_a_refused_write_is_a_denial_and_a_failed_command_is_not(target):
    calls, results = (read(target, records(target), kind) for kind in (ToolCall, ToolResult))

    assert [(call.kind, call.turn) for call in calls[1:]] == [("shell", 2), ("write", 3)]
    outcomes = [(result.failed, result.denied, result.exit_code) for result in results[1:]]
    assert outcomes == [(True, False, 3), (True, True, None)]


@pytest.mark.parametrize("name", ["pi", "copilot", "gemini", "opencode"])
def test_a_retry_and_a_failed_command_are_read_as_such(name):
    commands = {call.id for call in read(name, records(name), ToolCall) if call.command}
    first = next(ended for ended in read(name, records(name), ToolResult) if ended.id in commands)

    assert (first.output.strip(), first.failed, first.exit_code) == ("no", True, 3)
    endings = read(name, records(name), Retry | Failed | Damage | Finished)
    assert endings == [Retry("outage"), Finished("Ahoy.")]


def test_codex_can_hide_descriptions():
    assert read("codex", records("codex"), Listing) == [Listing(("greet",), True)]


def test_tokens_that_several_records_repeat_count_once():
    unfinished = [record for record in records("claude") if record["type"] != "result"]
    repeated = [record for record in unfinished for _ in range(3)]

    assert read("claude", repeated, Usage)[-1] == Usage(Tokens(1600, 200, 2400))


def test_a_provider_that_counts_nothing_leaves_tokens_unknown(target):
    uncounted = records(target)
    for holder, key in places(uncounted):
        if str(key).lower().endswith("tokens"):
            holder[key] = 0

    assert set(read(target, uncounted, Usage)) == {Usage(None)}


def test_an_unknown_record_is_ignored_and_a_malformed_one_is_damage(target):
    malformed = {"claude": {"type": "assistant"}, "codex": {"type": "item.completed", "item": 3}}

    assert read(target, [{"type": "weather", "sunny": True}, {}]) == []
    assert [type(event) for event in read(target, [malformed[target]])] == [Damage]


def test_codex_without_its_saved_conversation_is_damaged_but_still_answers():
    printed = [record for record in records("codex") if "skill_evals" not in record["type"]]

    assert [type(event) for event in read("codex", printed, Damage | Finished)] == [
        Damage,
        Finished,
    ]


def test_a_sandbox_that_cannot_start_is_an_error_and_not_the_agents_failure(target):
    broken = records(target)
    for holder, key in places(broken):
        if holder[key] in ("no\n", "Exit code 3\nno"):
            holder[key] = "bwrap: Can't mount proc on /proc: Operation not permitted"

    assert [failed.cause for failed in read(target, broken, Failed)] == ["setup"]


@pytest.mark.parametrize("name", sorted(RECORDED))
@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(seed=st.integers(0, 999), odd_values=st.lists(ANY_JSON, max_size=20))
def test_odd_values_never_crash_a_reader(name, seed, odd_values):
    changed, chance = records(name), random.Random(seed)
    for value in odd_values:
        holder, key = chance.choice(list(places(chance.choice(changed))))
        holder[key] = value

    assert all(map(encode, read(name, changed)))
