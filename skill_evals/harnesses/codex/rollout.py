"""Follows the files in which Codex saves conversations, for what its output leaves out."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skill_evals.harnesses.growing_files import GrowingFiles
from skill_evals.harnesses.lines import own_line

ROLLOUT = "skill_evals.rollout"


class Rollouts:
    def __init__(self, codex_home: Path) -> None:
        self.main_thread = ""
        self.prompts_ended = 0
        self._folder = codex_home.resolve() / "sessions"
        self._files = GrowingFiles()

    def new_lines(self) -> Iterator[bytes]:
        for path in sorted(self._folder.glob("*/*/*/rollout-*.jsonl")) if self.main_thread else ():
            subagent = "" if path.stem.endswith(self.main_thread) else path.stem[-36:]
            for record in self._files.new_records(path):
                if (kept := _worth_keeping(record, bool(subagent))) is not None:
                    self.prompts_ended += not subagent and kept["type"] == "task_complete"
                    yield own_line(ROLLOUT, subagent=subagent, entry=kept)


def _worth_keeping(record: dict[str, Any], subagent: bool) -> dict[str, Any] | None:
    """Leaves out Codex's own instructions, the account, and what its output already has."""
    match record:
        case {"type": "turn_context", "payload": {"model": model}}:
            return {"type": "turn_context", "model": model}
        case (
            # The first comes before a reply's tools run, so a trial that is stopped has it.
            {"type": "token_usage_record", "payload": {"thread_token_usage": usage}}
            | {"payload": {"type": "token_count", "info": {"total_token_usage": usage}}}
        ):
            return {"type": "token_count", "usage": usage}
        case {"payload": {"type": "task_complete"} as ending}:
            return {"type": "task_complete", "error": ending.get("error")}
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
