"""Follows the files in which Codex saves conversations, for what its output leaves out."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from skill_evals.harnesses.codex.saved import LISTED
from skill_evals.harnesses.growing_files import GrowingFiles
from skill_evals.harnesses.lines import own_line
from skill_evals.harnesses.operator_files import section

ROLLOUT = "skill_evals.rollout"
# Codex cuts a description here whatever its budget, and adds an ellipsis.
LONGEST_DESCRIPTION = 1021


class Rollouts:
    def __init__(self, codex_home: Path, descriptions: Mapping[str, str]) -> None:
        """`descriptions` are those of the installed skills, by folder."""
        self.main_thread = ""
        self.prompts_ended = 0
        # The main agent's, once Codex has weighed our settings against all others.
        self.sandbox_mode = ""
        self._folder = codex_home.resolve() / "sessions"
        self._files = GrowingFiles()
        self._descriptions = descriptions
        # Each thread's calls that have no output yet, in order, with their tools' names.
        self._open_calls: dict[str, dict[str, str]] = {}

    @property
    def tool_is_running(self) -> bool:
        """Waiting for a sub-agent does not count: its provider may hang too."""
        names = (name for calls in self._open_calls.values() for name in calls.values())
        return any(name != "wait_agent" for name in names)

    def new_lines(self) -> Iterator[bytes]:
        for path in sorted(self._folder.glob("*/*/*/rollout-*.jsonl")) if self.main_thread else ():
            subagent = "" if path.stem.endswith(self.main_thread) else path.stem[-36:]
            for record in self._files.new_records(path):
                if (kept := _worth_keeping(record, bool(subagent))) is not None:
                    self._follow(kept, subagent)
                    if shortened := self._shortened(kept.get("texts", ())):
                        kept["shortened"] = shortened
                    yield own_line(ROLLOUT, subagent=subagent, entry=kept)

    def _follow(self, entry: dict[str, Any], subagent: str) -> None:
        calls = self._open_calls.setdefault(subagent, {})
        match entry:
            case {"type": "turn_context", "sandbox": str(mode)} if not subagent:
                self.sandbox_mode = mode
            case {"type": "task_complete" | "turn_aborted" as ending}:
                self.prompts_ended += not subagent and ending == "task_complete"
                calls.clear()
            case {"call_id": str(call), "name": str(name)} if "output" not in entry:
                calls[call] = name
            case {"call_id": str(call)}:
                # Outputs are saved in order, so an earlier call that is still open has failed.
                while call in calls:
                    del calls[next(iter(calls))]

    def _shortened(self, texts: Iterable[str]) -> list[str]:
        """The skills whose descriptions Codex cut short, to fit its budget for the listing."""
        listings = (text for text in texts if text.startswith("<skills_instructions>"))
        return [
            folder
            for listing in listings
            for shown, folder in LISTED.findall(listing)
            if (whole := self._descriptions.get(folder, "")[:LONGEST_DESCRIPTION].rstrip()) != shown
            and whole.startswith(shown)
        ]


def _worth_keeping(record: dict[str, Any], subagent: bool) -> dict[str, Any] | None:
    """Leaves out Codex's own instructions, the account, and what its output already has."""
    match record:
        case {"type": "turn_context", "payload": {"model": model} as context}:
            sandbox = section(context, "sandbox_policy").get("type")
            return {"type": "turn_context", "model": model, "sandbox": sandbox}
        case (
            # The first comes before a reply's tools run, so a trial that is stopped has it.
            {"type": "token_usage_record", "payload": {"thread_token_usage": usage}}
            | {"payload": {"type": "token_count", "info": {"total_token_usage": usage}}}
        ):
            return {"type": "token_count", "usage": usage}
        case {"payload": {"type": "task_complete" | "turn_aborted"} as ending}:
            return {"type": ending["type"], "error": ending.get("error")}
        case {"payload": {"type": "item_completed", "item": {"type": kind} as item}}:
            return {"type": "item", "item": item if subagent else {"type": kind}}
        case {"type": "response_item", "payload": {"type": "message", "content": list(parts)}}:
            texts = [part.get("text") for part in parts if isinstance(part, dict)]
            wanted = [t for t in texts if str(t).startswith(("<skills_instructions>", "<skill>"))]
            return {"type": "message", "role": record["payload"].get("role"), "texts": wanted}
        case {"type": "response_item", "payload": {"type": _, "call_id": _} as call}:
            fields = ("type", "call_id", "name", "input", "arguments", "output")
            return {field: call[field] for field in fields if field in call}
    return None
