"""Recognises a stored trial that was scored, though it measured something other than the agent."""

from collections import Counter
from collections.abc import Iterable

from skill_evals.harnesses.api.tools import KILLED, was_killed
from skill_evals.records import encode
from skill_evals.traces.events import Backgrounded, Event, Failed, ToolCall, ToolResult
from skill_evals.traces.faults import provider_hung
from skill_evals.trials.record import Trial

# Events carry no time, so a stored trial's steps are taken to have lasted this long.
SECONDS_A_TURN = 15
# So few turns never explain a timeout, and so many of one call are a loop.
FEW = 3
HUNG = "it ran out of time while it waited for the provider"


def why_spoiled(trial: Trial, events: Iterable[Event]) -> str:
    """From its events as today's reader makes them. Empty for a sound trial."""
    if trial.limit == "output" and "".join(trial.left_out).startswith("the workspace passed"):
        return "it was failed for the size of its workspace"
    pending: dict[str, ToolCall] = {}
    repeats: Counter[int] = Counter()
    # Up to 0.2.0 a silence was not measured. opencode told of a command only once it had ended.
    may_have_hung = not trial.batch and trial.limit == "time"
    may_have_hung &= not trial.target.startswith("opencode")
    for event in events:
        match event:
            case Failed(cause="setup" | "policy"):
                return event.message
            case ToolCall():
                if event.subagent:  # so the call that started it is not what runs
                    pending = {key: call for key, call in pending.items() if call.kind != "agent"}
                pending[event.id] = event
                repeats[hash(encode((event.name, event.command or event.arguments)))] += 1
            case Backgrounded():
                pending.pop(event.id, None)
                may_have_hung = False
            case ToolResult() if (call := pending.pop(event.id, None)) and call.kind == "shell":
                if trial.target.startswith(("api", "local")) and was_killed(
                    call.command, event.exit_code
                ):
                    return KILLED
                timed_out = event.exit_code is None and event.failed
                may_have_hung &= not timed_out or event.denied or event.rejected
    if not may_have_hung or pending or max(repeats.values(), default=0) >= FEW:
        return ""
    unexplained = trial.seconds - SECONDS_A_TURN * trial.turns
    return HUNG if trial.turns <= FEW or provider_hung(unexplained, trial.limits.seconds) else ""
