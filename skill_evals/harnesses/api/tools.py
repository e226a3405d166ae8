"""The tools of one conversation: files, the shell and the skills in the workspace."""

import base64
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

import msgspec

from skill_evals import shortening
from skill_evals.cases.frontmatter import read_page
from skill_evals.errors import InputError
from skill_evals.harnesses.api import wording
from skill_evals.harnesses.base import Box, CommandResult, Respondent
from skill_evals.records import Record

MOST_LISTED = 200

FOLDER = ".agents/skills"
# The API allows 64 characters; the rest is room to tell two like names apart.
LONGEST_TOOL_NAME = 60

COMMAND_SECONDS = 120
KILLED = "something outside the sandbox killed a command of the agent's"
PARAMETER_TYPES = {"string": str, "integer": int}


class OutsideWorkspaceError(Exception):
    pass


class Files:
    """A command's processes end with it, so nothing moves between a check and its use."""

    def __init__(self, box: Box, output_size: int) -> None:
        self._root = box.workspace.resolve()
        self._seen_as = box.inside(box.workspace)
        self._output_size = output_size

    def locate(self, path: str) -> Path:
        given = Path(path)
        if given.is_relative_to(self._seen_as):
            given = given.relative_to(self._seen_as)
        real = Path(os.path.realpath(self._root / given))
        if not real.is_relative_to(self._root):
            raise OutsideWorkspaceError(f"{path} is outside the project folder")
        # Opening a pipe would wait for ever.
        if real.exists() and not (real.is_file() or real.is_dir()):
            raise ValueError(f"{path} is not a regular file")
        return real

    def _read(self, path: str, offset: int, size: int) -> bytes:
        with self.locate(path).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def read_file(self, path: str, offset: int = 0) -> str:
        content = self._read(path, offset, self._output_size + 1)
        if len(content) <= self._output_size:
            return content.decode(errors="replace")
        content = content[:-1]
        # Whole lines or words, because the stump of a secret would not be redacted.
        end = content.rfind(b"\n") + 1 or len(
            shortening.head(content.decode("latin-1"), len(content) - 1)
        )
        content = content[:end] or content
        more = f"[the file goes on: read it with offset {offset + len(content)}]"
        return f"{content.decode(errors='replace')}\n{more}"

    def write_file(self, path: str, content: str) -> str:
        file = self.locate(path)
        new = [path for path in (file, *file.parents) if not path.exists()]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode())
        for made in new:  # modes are graded, so this machine's umask must not decide them
            made.chmod(0o644 if made == file else 0o755)
        return f"Wrote {path}"

    def list_files(self, path: str = ".") -> str:
        names = list(islice(self._walk(path), MOST_LISTED + 1))
        if len(names) > MOST_LISTED:
            names[-1] = "[there are more: list one folder]"
        return "\n".join(names).encode(errors="replace").decode() or "[no files]"

    def _walk(self, path: str) -> Iterator[str]:
        """Nearest first, so that one deep folder cannot crowd out the rest."""
        folders = [self.locate(path)]
        for folder in folders:
            for entry in sorted(folder.iterdir()):
                name = entry.relative_to(self._root).as_posix()
                if entry.is_symlink() or not entry.is_dir():
                    yield name
                    continue
                yield f"{name}/"
                if not entry.name.startswith("."):
                    folders.append(entry)


class ContainerFiles(Files):
    """Anywhere in a container that the agent has to itself."""

    def __init__(self, box: Box, output_size: int) -> None:
        super().__init__(box, output_size)
        self._box = box

    def _read(self, path: str, offset: int, size: int) -> bytes:
        part = f"tail -c +{max(offset, 0) + 1} < $file | head -c {size} | base64"
        check = "[ -f $file ] && [ -r $file ] || { echo There is no such file to read; exit 1; }"
        return base64.b64decode(self._run(path, f"{check}; {part}"))

    def write_file(self, path: str, content: str) -> str:
        encoded = base64.b64encode(content.encode()).decode()
        self._run(path, f'mkdir -p -- "$(dirname -- $file)" && base64 -d > $file <<< "{encoded}"')
        return f"Wrote {path}"

    def _walk(self, path: str) -> Iterator[str]:
        listing = f"ls -Ap -- $file | head -n {MOST_LISTED + 1}"
        names = self._run(path, f"ls -d -- $file/ > /dev/null && {listing}").splitlines()
        return (os.path.normpath(f"{path}/{name}") + "/" * name.endswith("/") for name in names)

    def _run(self, path: str, command: str) -> str:
        given = f"set -f; IFS=; file={shlex.quote(path or '.')}"
        result = self._box.run_command(f"{given}; {command}", COMMAND_SECONDS)
        if result.exit_code != 0:
            raise ValueError(result.output.strip() or "The tool failed")
        return result.output


class InstalledSkill(Record, frozen=True):
    name: str
    description: str
    instructions: str
    loads_by_itself: bool


def find_skills(box: Box) -> tuple[list[InstalledSkill], list[str]]:
    """The skills, and why any other was rejected."""
    skills, complaints = [], []
    for file in sorted((box.workspace / FOLDER).glob("*/SKILL.md")):
        name = file.parent.name
        if not (file.is_file() and file.resolve().is_relative_to(box.workspace.resolve())):
            complaints.append(f"{name}: SKILL.md is not a file in the workspace")
            continue
        try:
            page = read_page(file)
        except InputError as error:
            complaints.append(error.message.replace(str(file), f"{name}/SKILL.md"))
            continue
        if page.fault and not page.fields:
            complaints.append(f"{name}: {page.fault}")
            continue
        instructions = page.body.strip()
        description = page.fields.get("description")
        if not (isinstance(description, str) and description.strip()):
            description = instructions.partition("\n\n")[0]
        if any(other != file for other in file.parent.iterdir()):
            instructions += "\n\n" + wording.SKILL_FOLDER.format(folder=f"{FOLDER}/{name}")
        automatic = loads_by_itself(page.fields)
        skills.append(InstalledSkill(name, description.strip(), instructions, automatic))
    return skills, complaints


def loads_by_itself(frontmatter: Mapping[str, Any]) -> bool:
    return str(frontmatter.get("disable-model-invocation")).lower() != "true"


def tool_names(skills: Sequence[InstalledSkill]) -> dict[str, InstalledSkill]:
    named: dict[str, InstalledSkill] = {}
    for skill in skills:
        plain = re.sub(r"\W", "_", skill.name, flags=re.ASCII)
        name = stem = wording.SKILL_TOOL.format(name=plain)[:LONGEST_TOOL_NAME]
        numbers = count(2)
        while name in named:
            name = f"{stem}_{next(numbers)}"
        named[name] = skill
    return named


def invoked_skill(
    prompt: str, skills: Sequence[InstalledSkill]
) -> tuple[InstalledSkill, str] | None:
    """The skill that `/name …` calls for, and the prompt with its instructions put in."""
    for skill in skills:
        if found := re.match(rf"/{re.escape(skill.name)}(\s+|\Z)", prompt):
            return skill, wording.INVOKED.format(
                name=skill.name, instructions=skill.instructions, prompt=prompt[found.end() :]
            )
    return None


class Outcome(Record, frozen=True):
    output: str
    failed: bool = False
    denied: bool = False
    exit_code: int | None = None


class Tools:
    def __init__(
        self, box: Box, skills: list[InstalledSkill], output_size: int, user: Respondent | None
    ) -> None:
        self._box, self._output_size, self._user = box, output_size, user
        self._files = (Files if box.shares_workspace else ContainerFiles)(box, output_size)
        self.skills = tool_names([skill for skill in skills if skill.loads_by_itself])
        own = [*wording.FILE_TOOLS, *([wording.SHELL_TOOL] if box.confined else [])]
        own += [wording.ASK_TOOL] if user else []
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
            if self._user and name == "ask_user":
                return Outcome(self._user.answer([arguments["question"]])[0])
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
            head = output[:half].rpartition("\n")[0] or shortening.head(output, half)
            tail = output[-half:].partition("\n")[2] or shortening.tail(output, half)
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
