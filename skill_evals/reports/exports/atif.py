"""Traces in ATIF, Harbor's Agent Trajectory Interchange Format. What it lacks goes in `extra`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from skill_evals.features.review.feedback import run_id
from skill_evals.harnesses.registry import open_harness
from skill_evals.reports.exports.folders import numbered, safe_name, write_json
from skill_evals.store.store import Store
from skill_evals.traces.events import (
    Event,
    Failed,
    Finished,
    Message,
    ServiceCall,
    ToolCall,
    ToolResult,
)
from skill_evals.traces.trace import Trace
from skill_evals.trials.record import Trial, load_trial
from skill_evals.trials.tracing import read_trace
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult

VERSION = "ATIF-v1.7"

Json = dict[str, Any]


def write_trajectories(store: Store, results: Sequence[Recorded], into: Path) -> Path:
    """One file for each trial in which an agent was started."""
    with numbered(into, "atif") as export:
        for measurement in (result.evaluation.measurement for result in results):
            folder = export.folder / safe_name(measurement.skill) / safe_name(measurement.target)
            for case in measurement.cases:
                for result in case.trials:
                    if trial := load_trial(store, result.id) if result.id else None:
                        name = safe_name(f"{run_id(case.id, result.arm, result.repeat)}.json")
                        found = _trajectory(store, trial, measurement, case, result)
                        write_json(folder / name, found)
    return export.folder


class _Steps:
    """One conversation. A tool's result goes in the step that called it."""

    def __init__(self) -> None:
        self.steps: list[Json] = []
        self.callers: dict[str, Json] = {}
        self._turn: int | None = None

    def say(self, source: str, message: str) -> Json:
        self.steps.append({"step_id": len(self.steps) + 1, "source": source, "message": message})
        self._turn = None
        return self.steps[-1]

    def call(self, call: ToolCall) -> None:
        last = self.steps[-1] if self.steps else {}
        # All of a sub-agent's calls carry the main agent's turn, which groups none of them.
        same_reply = self._turn is None or (self._turn == call.turn and not call.subagent)
        step = last if last.get("source") == "agent" and same_reply else self.say("agent", "")
        extra = {"kind": call.kind, "command": call.command, "path": call.path}
        step.setdefault("tool_calls", []).append(
            {
                "tool_call_id": call.id,
                "function_name": call.name,
                "arguments": call.arguments,
                "extra": {name: value for name, value in extra.items() if value is not None},
            }
        )
        self.callers[call.id], self._turn = step, call.turn

    def answer(self, result: ToolResult) -> None:
        extra = {"failed": result.failed, "denied": result.denied, "exit_code": result.exit_code}
        link = {"source_call_id": result.id} if result.id in self.callers else {}
        step = self.callers.get(result.id) or self.say("system", "A result whose call is lost.")
        results = step.setdefault("observation", {"results": []})["results"]
        results.append(link | {"content": result.output, "extra": extra})


def conversations(events: Iterable[Event]) -> tuple[list[Json], list[Json]]:
    """The main agent's steps, and those of its sub-agents, which a trace does not tell apart."""
    main, inner = _Steps(), _Steps()
    said = ""
    for event in events:
        match event:
            case Message():
                source = "agent" if event.role == "assistant" else "user"
                (inner if event.subagent else main).say(source, event.text)
                if not event.subagent:
                    said = event.text if source == "agent" else ""
            case ToolCall():
                (inner if event.subagent else main).call(event)
            case ToolResult():
                (inner if event.id in inner.callers else main).answer(event)
            case Finished() if event.answer.strip() not in ("", said.strip()):
                main.say("agent", event.answer)
            case Failed():
                main.say("system", event.message)["extra"] = {"error": event.cause}
    return main.steps, inner.steps


def _trajectory(
    store: Store, trial: Trial, measurement: Measurement, case: CaseResult, result: TrialResult
) -> Json:
    harness = open_harness(trial.target)
    trace = read_trace(store, trial, harness)
    events = list(trace.read_events(store))
    steps, inner = conversations(events)
    # A harness that printed nothing has an empty trace, and ATIF wants a step.
    steps = steps or conversations([Message("user", trial.prompts[0])])[0]
    agent = {"name": harness.name, "version": measurement.harness_version}
    common = {"schema_version": VERSION, "session_id": trial.id}
    trajectory: Json = common | {
        "trajectory_id": trial.id,
        "agent": agent | {"model_name": trace.model},
        "steps": steps,
        "final_metrics": _metrics(trace, result) | {"total_steps": len(steps)},
        "extra": {
            "skill": measurement.skill,
            "version": measurement.version,
            "target": measurement.target,
            "case": case.id,
            "kind": case.kind,
            "arm": result.arm,
            "repeat": result.repeat,
            "status": result.status,
            "error": result.error or None,
            "limit": result.limit,
            "started": trial.started,
            "seconds": trial.seconds,
            "skill_loads": list(map(asdict, trace.skill_loads)),
            "service_calls": [asdict(e) for e in events if isinstance(e, ServiceCall)],
            "damage": trace.damage,
            "grades": list(map(asdict, result.grades)),
        },
    }
    if inner:
        own = {"trajectory_id": f"{trial.id}-subagents", "agent": agent, "steps": inner}
        notes = {"notes": "The steps of all the trial's sub-agents, in the order reported."}
        trajectory["subagent_trajectories"] = [common | own | notes]
    return trajectory


def _metrics(trace: Trace, result: TrialResult) -> Json:
    metrics: Json = {} if result.cost is None else {"total_cost_usd": result.cost}
    if tokens := trace.tokens:
        metrics |= {
            "total_prompt_tokens": tokens.total - tokens.output,
            "total_completion_tokens": tokens.output,
            "total_cached_tokens": tokens.cache_read,
        }
    return metrics
