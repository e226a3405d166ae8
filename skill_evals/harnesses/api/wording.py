"""What the loop tells the model. Its hash is the harness's version, so an edit reruns trials."""

from typing import Any

from skill_evals.records import digest

# Raise this when a tool comes to act differently under the same words.
TOOL_REVISION = 1

SYSTEM = (
    "You are an assistant working in a project folder. "
    "If a skill's description fits the request, call that skill first and follow it. "
    "Use other tools only for work on the project's files. Answer briefly."
)
SKILL_TOOL = "skill_{name}"
SKILL_FOLDER = "This skill's other files are in {folder}/"
INVOKED = '<skill name="{name}">\n{instructions}\n</skill>\n\n{prompt}'


def tool(name: str, description: str, *required: str, **optional: str) -> dict[str, Any]:
    types = dict.fromkeys(required, "string") | optional
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in types.items()}}
    needs = {"required": list(required)} if required else {}
    return {"name": name, "description": description, "input_schema": schema | needs}


FILE_TOOLS = (
    tool("list_files", "List a folder's files.", path="string"),
    tool("read_file", "Read a text file.", "path", offset="integer"),
    tool("write_file", "Create or replace a file.", "path", "content"),
)
SHELL_TOOL = tool("shell", "Run a bash command.", "command")

# Offered only where the case has a user, so that no other key changes.
ASK_TOOL = tool("ask_user", "Ask the user one question, and wait for the answer.", "question")

# Sent only where an instruction file is under test, so that no other key changes.
INSTRUCTION_FILE = "AGENTS.md"
INSTRUCTED = "{system}\n\nThe project's instructions, from AGENTS.md:\n\n{instructions}"

_ALL = (TOOL_REVISION, SYSTEM, SKILL_TOOL, SKILL_FOLDER, INVOKED, FILE_TOOLS, SHELL_TOOL)
VERSION = digest(*_ALL)[:8]
