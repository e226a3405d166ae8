import pytest

from skill_evals.traces.events import ToolCall, ToolResult
from skill_evals.trials.recognition import why_spoiled
from skill_evals.trials.record import Limits, Trial


def stored(target="api", limit="time", **fields):
    fields = {"seconds": 600, "turns": 1} | fields
    return Trial("greeter", True, target, "", (), Limits(600, 50), *[""] * 4, limit=limit, **fields)


def ran(*commands, exit_code=0):
    for number, command in enumerate(commands):
        yield ToolCall(str(number), "shell", "shell", number + 1, command=command)
        yield ToolResult(str(number), "", exit_code != 0, exit_code=exit_code)


DELEGATE = ToolCall("task", "Agent", "agent", 1)
HELPERS_CALL = ToolCall("0", "Bash", "shell", 1, command="ls", subagent=True)
VARIED = [f"cat {number}" for number in range(40)]


@pytest.mark.parametrize(
    ("trial", "events", "spoiled"),
    [
        (stored(), ran("ls"), True),
        (stored(turns=10), ran(*VARIED[:10]), True),
        (stored("claude"), [DELEGATE, HELPERS_CALL, ToolResult("0", "")], True),
        (stored(limit=None), ran("make", exit_code=-15), True),
        (stored(limit="output", left_out=("the workspace passed 1 GiB",)), [], True),
        (stored(batch="measured"), ran("ls"), False),
        (stored(turns=3), ran("ls", "ls", "ls"), False),
        (stored(turns=40), ran(*VARIED), False),
        (stored(), ran("sleep 999", exit_code=None), False),
        (stored("claude"), [next(ran("sleep 999"))], False),
        (stored("claude"), [DELEGATE, HELPERS_CALL], False),
        (stored("gemini"), [DELEGATE], False),
        (stored("opencode:a/b"), ran("ls"), False),
        (stored(limit=None), ran("kill 0", exit_code=-15), False),
        (stored(limit="output", left_out=("the agent wrote over 4 GiB",)), [], False),
    ],
)
def test_a_stored_trial_is_spoiled_only_by_what_was_not_the_agents_doing(trial, events, spoiled):
    assert bool(why_spoiled(trial, events)) == spoiled
