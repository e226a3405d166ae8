"""The tools of one conversation."""

from typing import Any

import msgspec

from skill_evals import cuts
from skill_evals.harnesses.api import wording
from skill_evals.harnesses.api.files import Files, OutsideWorkspaceError
from skill_evals.harnesses.api.skills import InstalledSkill, tool_names
from skill_evals.harnesses.base import Box, CommandResult
from skill_evals.records import Record

COMMAND_SECONDS = 120
KILLED = "something outside the sandbox killed a command of the agent's"
PARAMETER_TYPES = {"string": str, "integer": int}


class Outcome(Record, frozen=True):
    output: str
    failed: bool = False
    denied: bool = False
    exit_code: int | None = None


class Tools:
    def __init__(self, box: Box, skills: list[InstalledSkill], output_size: int) -> None:
        self._box, self._output_size = box, output_size
        self._files = Files(box, output_size)
        self.skills = tool_names([skill for skill in skills if skill.loads_by_itself])
        own = (*wording.FILE_TOOLS, wording.SHELL_TOOL) if box.confined else wording.FILE_TOOLS
        self._schemas = {tool["name"]: tool["input_schema"] for tool in own}
        # Skills come last, so that both arms share the start of the prompt and its cache.
        self.definitions = [
            *own,
            *(wording.tool(name, skill.description) for name, skill in self.skills.items()),
        ]

    def call(self, name: str, given: dict[str, Any]) -> Outcome:
        if name in self.skills:
            return Outcome(self.skills[name].instructions)
        if name not in self._schemas:
            return Outcome(f"There is no tool called {name}", failed=True)
        try:
            arguments = _checked(given, self._schemas[name])
            if name == "shell":
                return self._shell(**arguments)
            return Outcome(getattr(self._files, name)(**arguments))
        except OutsideWorkspaceError as error:
            return Outcome(str(error), failed=True, denied=True)
        except OSError as error:  # its own text has the workspace's real path
            return Outcome(error.strerror or "The tool failed", failed=True)
        except (ValueError, OverflowError, RecursionError) as error:
            return Outcome(str(error), failed=True)

    def _shell(self, command: str) -> Outcome:
        result = self._box.run_command(command, COMMAND_SECONDS)
        output, half = result.output, self._output_size // 2
        if len(output) > self._output_size:
            head = output[:half].rpartition("\n")[0] or cuts.head(output, half)
            tail = output[-half:].partition("\n")[2] or cuts.tail(output, half)
            output = f"{head}\n[output left out]\n{tail}"
        if result.exit_code is None:
            output += "\n[the command ran out of time]"
        elif result.exit_code:
            output += f"\n[exit code {result.exit_code}]"
        return Outcome(output, failed=result.exit_code != 0, exit_code=result.exit_code)


def was_killed(command: object, exit_code: int | None) -> bool:
    """An agent can signal its own sandbox, as with `kill 0`, and that is its own doing."""
    return CommandResult(exit_code, "").killed and "kill" not in str(command)


def _checked(given: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, parameter in schema["properties"].items():
        if given.get(name) is not None or name in schema.get("required", ()):
            kind = parameter["type"]
            try:
                arguments[name] = msgspec.convert(
                    given.get(name), PARAMETER_TYPES[kind], strict=False
                )
            except msgspec.ValidationError:
                raise ValueError(f'"{name}" must be given, with type {kind}') from None
    return arguments
