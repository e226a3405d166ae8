#!/usr/bin/env python3
"""Stands in for Claude Code in large_trace.py. With a skill, it reports as many tool calls as its
prompt says, in Claude Code's format. The real one cuts long output short."""

import json
import sys
from pathlib import Path

MODEL = "claude-sonnet-5-6"
OUTPUT_BYTES = 50_000
LOG_LINE = "12:00:00 INFO the ferry left pier 4 on time\n"
# What the trace checks look for, after all the rest.
LAST_COMMAND, LAST_OUTPUT = "tail last.log", "the last ferry is late"


def emit(kind: str, **fields: object) -> None:
    print(json.dumps({"type": kind, **fields}))


def call(number: int, command: str, output: str) -> None:
    use = {"type": "tool_use", "id": f"call-{number}", "name": "Bash"}
    content = [use | {"input": {"command": command}}]
    emit("assistant", message={"id": f"reply-{number // 1000}", "model": MODEL, "content": content})
    result = {"type": "tool_result", "tool_use_id": use["id"], "content": output}
    emit("user", message={"content": [result]})


def main() -> None:
    if "--version" in sys.argv:
        print("2.1.358 (Claude Code)")
        return
    skills = [folder.name for folder in Path(".claude/skills").glob("*")]
    emit("system", subtype="init", model=MODEL, skills=skills)
    output = LOG_LINE * (OUTPUT_BYTES // len(LOG_LINE))
    calls = int(sys.stdin.read().partition("Read ")[2].split()[0]) if skills else 0
    for number in range(calls):
        call(number, f"cat {number}.log", f"{number}\n{output}")
    call(calls, LAST_COMMAND, LAST_OUTPUT)
    emit("result", subtype="success", is_error=False, result="Ahoy, one ferry is late.")


if __name__ == "__main__":
    main()
