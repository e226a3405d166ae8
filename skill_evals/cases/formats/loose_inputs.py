"""Reads the files, setup commands and variables of a case of the evals.json family."""

import json
import re

from skill_evals.cases.formats import aliases
from skill_evals.cases.formats.aliases import Fields, as_list
from skill_evals.cases.written import Fixture
from skill_evals.errors import InputError

_SHELL_VARIABLES = {"HOME", "PATH", "PWD", "TMPDIR", "USER", "RANDOM", "SHELL"}


def read(
    fields: Fields, errors: list[InputError]
) -> tuple[tuple[Fixture, ...], tuple[str, ...], dict[str, str]]:
    fixtures = [Fixture(name, target=".")] if (name := fields.take(aliases.FIXTURE, str)) else []
    written = fields.take_all(aliases.FILES)
    steps = fields.take(("setup", "setup_commands"), (list, dict)) or []
    env = variables(fields.take(("env",), dict) or {})
    if isinstance(steps, dict):
        setup = Fields(steps)
        written += setup.take_all(("files",))
        steps = setup.take_all(("commands",))
        fields.left |= {f"setup.{key}": value for key, value in setup.left.items()}
    for entry in written:
        fixtures += _fixtures(entry)
    commands = tuple(map(_command, as_list(steps)))
    script = "\n".join(commands)
    for variable in dict.fromkeys(re.findall(r"\$\{?([A-Z][A-Z_]+)\b", script)):
        if variable not in {*env, *_SHELL_VARIABLES} and f"{variable}=" not in script:
            errors.append(
                InputError(f"its setup needs ${variable}, which is not set", 'give it under "env"')
            )
    return tuple(fixtures), commands, env


def variables(written: dict[str, object]) -> dict[str, str]:
    for name in written:
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", str(name)):
            raise InputError(f'env: "{name}" is not the name of a variable')
    return {
        str(name): value if isinstance(value, str) else json.dumps(value)
        for name, value in written.items()
        if value is not None
    }


def _fixtures(entry: object) -> list[Fixture]:
    if isinstance(entry, str):
        return [Fixture(entry.strip())]
    if isinstance(entry, dict):
        fields = Fields(entry)
        source = fields.take(("source", "src", "from"), str)
        path = fields.take(("dest", "destination", "target", "to"), str)
        named = fields.take(("path", "file", "filename", "name"), str)
        content = fields.all.get("content", fields.all.get("contents"))
        if content is not None and (path or named):
            text = content if isinstance(content, str) else json.dumps(content, indent=2)
            return [Fixture(target=path or named, content=text)]
        if source or named:
            return [Fixture(source or named, target=path or (named if source else None))]
        if all(isinstance(text, str) for text in entry.values()):
            return [Fixture(target=str(name), content=text) for name, text in entry.items()]
    raise InputError(
        f"{json.dumps(entry)[:80]} is not a file", 'give a path, or "path" and "content"'
    )


def _command(step: object) -> str:
    command = Fields(step).take(("command", "cmd", "run"), str) if isinstance(step, dict) else step
    if not isinstance(command, str):
        raise InputError(f"the setup step {json.dumps(step)[:80]} is not a command")
    return command
