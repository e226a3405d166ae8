"""Checks a case's services against the rest of it, and finds the source of their programs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.folders import Listing, input_file, is_file, is_folder, real, texts
from skill_evals.cases.model import Case, Check, InputFile
from skill_evals.cases.services import (
    NEVER_REPLACED,
    Arguments,
    Response,
    Route,
    ServedTool,
    Service,
    ToolReply,
    json_in,
    named,
    variable_stem,
)
from skill_evals.cases.skills import RESOURCE_FOLDERS
from skill_evals.documents import suggest
from skill_evals.errors import InputError
from skill_evals.patterns import lazy

_KINDS = ("routes", "start", "command", "tools")
_SCRIPT = lazy(r"\.(py|[cm]?js|ts|sh|rb)$")
_TEXT = lazy(r"""<<-?\s*['"]?(\w+)['"]?.*?\n\s*\1\b|'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.S)
_IN_BACKGROUND = lazy(
    r"(?<![&|<>])&(?![&>])|\b(?:setsid|pm2 start|pg_ctl\b.*\bstart)\b|--(?:daemon(?:ize)?|fork)\b"
)


def with_services(case: Case, skill: Path, root: Path) -> Case:
    """With the files of its programs. Raises InputError for a service that cannot work."""
    files: dict[str, InputFile] = {}
    for name, service in case.services.items():
        try:
            _require_sound(name, service, case)
            files |= {file.path: file for file in _source(service, case, skill, root)}
        except InputError as error:
            raise InputError(f'the service "{name}": {error.message}', error.hint) from None
    for check in case.checks:
        if check.kind == "service_called":
            _require_served(check, case)
    return replace(case, service_files=tuple(files.values())) if files else case


def setup_warnings(case: Case) -> Iterator[str]:
    for command in case.setup:
        code = _TEXT.sub("''", command)
        if _IN_BACKGROUND.search(code) and not re.search(r"\b(wait|p?kill|stop)\b", code):
            yield (
                "whatever `setup` leaves running is ended before the agent begins; "
                'start a server under `services`, as NAME: {start: "COMMAND"}'
            )
            return


def _require_sound(name: str, service: Service, case: Case) -> None:
    kinds = [kind for kind in _KINDS if getattr(service, kind)]
    if len(kinds) != 1:
        has = " and ".join(kinds) or "none"
        raise InputError(f"it needs one of routes, start, command and tools, and has {has}")
    if (service.ready or service.files) and not service.start:
        raise InputError("`ready` and `files` go with `start`")
    if service.ready and not re.fullmatch(r"/[!-~]*", service.ready):
        raise InputError(f'`ready` is "{service.ready}"', "give a path, such as /health")
    if service.kind == "http":
        _require_variable(name, case)
    if service.command and name in NEVER_REPLACED:
        raise InputError(f"the trial itself needs the real {name}", "wrap it under `stand_ins`")
    for kind, key in (("command", "stand_ins"), ("tool", "mcp_servers")):
        if service.kind == kind and name in getattr(case, key):
            raise InputError(f"it is also under `{key}`", "keep one of the two")
    if service.tools and not all(re.fullmatch(r"[\w.-]+", one, re.A) for one in service.tools):
        raise InputError("a tool's name may have only letters, digits, `_`, `-` and `.`")
    for key, replies in (*service.routes.items(), *service.command.items()):
        _require_readable(key, name, service)
        if replies == ():
            raise InputError(f'"{key}" has no reply', "for an empty JSON list, write {json: []}")
        for reply in replies if isinstance(replies, tuple) else (replies,):
            if isinstance(reply, Response):
                _require_sendable(key, reply)
    for tool, served in service.tools.items():
        if served.parameters and served.parameters.get("type") != "object":
            hint = "write {type: object, properties: {...}}"
            raise InputError(f'the parameters of "{tool}" are no JSON Schema of an object', hint)
        answers: list[ServedTool | ToolReply] = [served, *served.replies]
        if any(one.error and one.returns is not None for one in answers):
            raise InputError(f'a reply of "{tool}" has both `returns` and `error`')


def _require_variable(name: str, case: Case) -> None:
    stem = variable_stem(name)
    if stem[0].isdigit():
        raise InputError(f"{stem}_URL cannot be a variable", "start its name with a letter")
    others = [f"{variable_stem(one)}_URL" for one in named(case.services, "http") if one != name]
    if f"{stem}_URL" in (*others, *case.env, *case.secrets, *case.decoys):
        raise InputError(f"its address goes in {stem}_URL, which the case sets already")


def _require_sendable(key: str, reply: Response) -> None:
    if reply.json is not None and reply.text:
        raise InputError(f'"{key}" has both `json` and `text`')
    for header, value in reply.headers.items():
        if not (re.fullmatch(r"[\w-]+", header, re.A) and re.fullmatch(r"[ -~]*", value)):
            raise InputError(f'"{key}" has the header "{header}", which HTTP cannot carry')


def _require_readable(key: str, name: str, service: Service) -> None:
    try:
        if service.kind == "command":
            Arguments.read(key, name)
            return
        body = Route.read(key).body if service.kind == "http" else key.strip().partition(" ")[2]
    except ValueError as error:
        raise InputError(f'cannot read "{key}": {str(error)[:1].lower()}{str(error)[1:]}') from None
    if (body.startswith("{") or (body and service.tools)) and json_in(body) is None:
        raise InputError(f'"{key}" does not end in valid JSON', "put its keys in double quotes")


def _require_served(check: Check, case: Case) -> None:
    """A misspelt name would pass every check that a call is not made."""
    params = check.params if isinstance(check.params, dict) else {"name": check.params}
    name, matches = str(params.get("name") or ""), str(params.get("matches") or "")
    if not case.services or (name and name not in case.services):
        hint = suggest(name, case.services) or "declare it under `services`"
        which = f' "{name}"' if name else ""
        raise InputError(f'check "service_called": the case has no service{which}', hint)
    if name and matches.strip():
        service, tool = case.services[name], matches.split()[0]
        _require_readable(matches, name, service)
        if service.tools and "*" not in tool and tool not in service.tools:
            message = f'check "service_called": "{name}" has no tool "{tool}"'
            raise InputError(message, suggest(tool, service.tools))


def _source(service: Service, case: Case, skill: Path, root: Path) -> list[InputFile]:
    """What `start` and `files` name, and the files beside a script that it names in turn."""
    found: list[InputFile] = []
    for word in dict.fromkeys((*re.findall(r"[\w./@+-]+", service.start), *service.files)):
        path = os.path.normpath(word)
        is_inside = path != "." and not path.startswith(("/", "../"))
        places = [real(base / path) for base in (skill, case.source.parent, root) if is_inside]
        source = next((one for one in places if is_file(one) or is_folder(one)), None)
        if source and source.is_relative_to(root):
            found += _under(path, source, case, root)
        elif any(file.path.endswith(f"/{path}") for file in found):
            continue  # a script's name after `cd`
        elif word in service.files or (is_inside and _SCRIPT.search(word)):
            hint = "give its path from the skill's folder, the eval file or the repository"
            raise InputError(f'no file "{word}"', hint)
    for file in found:
        found += [one for one in _named_by(file, case, root) if one not in found]
    for file in found:
        if any(Path(str(file.source)).is_relative_to(skill / top) for top in RESOURCE_FOLDERS):
            raise InputError(f"{file.path} is part of the skill", "keep a copy in evals/")
    return found


def _under(path: str, source: Path, case: Case, root: Path) -> list[InputFile]:
    if not is_folder(source):
        return [input_file(path, source)]
    inside = Listing(source, root, real(case.source).__eq__).files
    return [replace(file, path=f"{path}/{file.path}") for file in inside]


def _named_by(file: InputFile, case: Case, root: Path) -> Iterator[InputFile]:
    script = Path(str(file.source))
    if not _SCRIPT.search(script.name):
        return
    text = "".join(text for _, text in texts([file]))
    for beside in sorted(script.parent.iterdir()):
        name, stem = re.escape(beside.name), re.escape(beside.stem)
        is_code = beside.suffix in (script.suffix, "")
        imported = rf"|\b(?:import|from) (?:[\w, ]+, ?|\.)?{stem}\b|\./{stem}\b" if is_code else ""
        is_named = re.search(rf"""["'/]{name}["'/\s]{imported}""", text)
        source = real(beside)
        is_usable = source.is_relative_to(root) and (is_file(source) or is_folder(source))
        if is_named and is_usable and source != real(case.source):
            yield from _under(str(Path(file.path).with_name(beside.name)), source, case, root)
