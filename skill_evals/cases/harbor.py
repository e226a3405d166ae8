"""Reads a Harbor task as a suite of one case, whose subject is the task's skills taken whole."""

import json
import os
import posixpath
import re
import shlex
import tomllib
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from io import BytesIO
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from msgspec import Meta, field
from msgspec.structs import replace

from skill_evals.cases.discovery import EVAL_FOLDER, MAX_DEPTH, find_skills
from skill_evals.cases.environment import (
    CONTAINER,
    CONTEXT,
    DOCKERFILE,
    SKILLS_ARCHIVE,
    Container,
    copied_by,
)
from skill_evals.cases.folders import Listing, children, is_file, is_folder, is_litter, real
from skill_evals.cases.model import (
    Case,
    Check,
    CheckFile,
    Environment,
    InputFile,
    Skill,
    Solution,
    Suite,
)
from skill_evals.cases.skills import read_skill, skill_name
from skill_evals.cases.written import problem, quoted, unreadable
from skill_evals.documents import DocumentError, convert, read_text
from skill_evals.errors import InputError
from skill_evals.patterns import lazy
from skill_evals.records import Record, encode
from skill_evals.shipped import manual

_CANARY = lazy(r"(?i)\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)*(?:[ \t]*\n)*")
_VARIABLE = lazy(r"\$\{(\w+)(?::-(.*))?\}")
_COPYING = lazy(r"(?:^|[;&]|\bthen)\s*(?:cp|mv)\s+([^;&|<>]+?)\s*(?=$|[;&|]|\d?>)")
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}

Seconds = Annotated[float, Meta(gt=0, le=86_400)]


class _Phase(Record, frozen=True):
    timeout_sec: Seconds | None = None
    user: str | int = ""
    env: dict[str, str] = {}
    network_mode: str = ""
    environment_mode: str = ""
    environment: dict[str, Any] | None = None
    collect: list[Any] = []


class _Environment(Record, frozen=True):
    docker_image: str = ""
    os: str = "linux"
    workdir: str = ""
    env: dict[str, str] = {}
    memory_mb: int = 0
    memory: Annotated[str, Meta(pattern=r"^\s*\d+(\.\d+)?[GMKgmk]\s*$")] = "0M"
    network_mode: str = ""
    allow_internet: bool = True
    skills_dir: str = ""
    gpus: int = 0
    tpu: Any = None
    mcp_servers: list[Any] = []
    healthcheck: Any = None


class _Config(Record, frozen=True):
    """What of task.toml bears on a trial. Like Harbor, it lets other keys pass."""

    agent: _Phase = field(default_factory=_Phase)
    verifier: _Phase = field(default_factory=_Phase)
    solution: _Phase = field(default_factory=_Phase)
    environment: _Environment = field(default_factory=_Environment)
    metadata: dict[str, Any] = {}
    steps: list[Any] = []

    @property
    def networks(self) -> set[str]:
        own = self.environment
        usual = own.network_mode or ("public" if own.allow_internet else "no-network")
        return {phase.network_mode or usual for phase in (self.agent, self.verifier)}


def is_task(folder: Path) -> bool:
    parts = ("instruction.md", "environment", "steps")
    return is_file(folder / "task.toml") and any(os.path.lexists(folder / one) for one in parts)


def find_tasks(path: Path) -> list[Path]:
    """At or under `path`. Those in a skill, or among its evals, are not about their own skills."""
    return list(_walk(real(path.parent if path.name == "task.toml" else path), 0))


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    entries = children(folder)
    names = {entry.name.lower() for entry in entries}
    if "task.toml" in names and is_task(folder):
        yield folder
    elif depth < MAX_DEPTH and "skill.md" not in names:
        for entry in entries:
            is_aside = entry.name[0] == "." or is_litter(entry.name)
            if entry.is_dir(follow_symlinks=False) and not is_aside:
                inner = _walk(folder / entry.name, depth + 1)
                is_evals = EVAL_FOLDER.fullmatch(entry.name)
                yield from (t for t in inner if not is_evals or is_folder(t / "environment/skills"))


def read_task(folder: Path) -> Suite:
    """Never raises for what is in the task. One that cannot run here has no case, and says why."""
    name = f"{skill_name(folder, None)}+whole"
    subject = Skill(name, folder, "", {}, "", (), subject="whole")
    try:
        return _read(subject)
    except (InputError, OSError) as error:
        fault = unreadable(error, folder, folder)
    return Suite(subject, (), (fault,))


def _read(subject: Skill) -> Suite:
    folder, source = subject.folder, subject.folder / "task.toml"
    try:
        config = convert(tomllib.loads(read_text(source)), _Config, str(source))
    except tomllib.TOMLDecodeError as error:
        raise DocumentError(source, f"not valid TOML: {error}") from error
    subject = _with_skills(subject)
    key = (folder / "tests", folder / "solution")
    dockerfile = _dockerfile(folder, config)
    if unmet := list(_unmet(subject, config, dockerfile)):
        message = f"this Harbor task is not run, since it {' and '.join(unmet)}"
        warning = problem("warning", folder, source, message, f"see {manual('formats')}")
        return Suite(subject, (), (warning,), key)
    prompt = _CANARY.sub("", read_text(folder / "instruction.md").replace("\r\n", "\n")).strip()
    if not prompt:
        raise DocumentError(folder / "instruction.md", "it is empty")
    tests = _scripts(folder, "tests", "test.sh")
    if not tests:
        raise InputError("it has no tests/test.sh", "a Harbor task is graded by that script")
    given = config.environment.env
    verifier = {
        "timeout": config.verifier.timeout_sec or 600,
        "env": {n: _value(v) for n, v in config.verifier.env.items() if given.get(n) != v},
    }
    files = tuple(CheckFile(file.path, file.read(), file.executable) for file in tests)
    tags = config.metadata.get("tags")
    case = Case(
        skill_name(folder, None),
        "task",
        prompt,
        source,
        checks=(Check("reward", verifier, files=files),),
        environment=_environment(subject, config, dockerfile),
        env={name: _value(value) for name, value in given.items()},
        secrets=tuple(sorted(_secrets(given))),
        network=None if config.networks == {"public"} else False,
        timeout=config.agent.timeout_sec,
        tags=tuple(map(str, tags)) if isinstance(tags, list) else (),
        solution=_solution(folder, config.solution.env),
    )
    return Suite(subject, (case,), (), key)


def _with_skills(subject: Skill) -> Skill:
    import tarfile

    shelf = subject.folder / "environment/skills"
    if not is_folder(shelf):
        return subject
    found = find_skills(shelf)
    members = [read_skill(one, subject.folder) for one in found if {*one.parents}.isdisjoint(found)]
    names = [member.name for member in members]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"two of its skills are called {quoted(twice)}", "rename one of them")
    # Scripts know a skill by its folder, which need not be its name, and use the files beside it.
    with tarfile.open(fileobj=(packed := BytesIO()), mode="w") as archive:
        for file in _files(shelf, subject.folder / "environment"):
            header, content = tarfile.TarInfo(file.path), _runnable(file).read()
            header.size, header.mode = len(content), 0o755 if file.executable else 0o644
            archive.addfile(header, BytesIO(content))
    files = [replace(f, path=f"skills/{one.name}/{f.path}") for one in members for f in one.files]
    files.append(InputFile(SKILLS_ARCHIVE, packed.getvalue()))
    return replace(subject, files=tuple(files), members=tuple(members))


def _dockerfile(folder: Path, config: _Config) -> str:
    file, image = folder / "environment/Dockerfile", config.environment.docker_image
    if not is_file(file):
        return f"FROM {image}\n" if re.fullmatch(r"\S+", image) else ""
    return read_text(file).replace("\r\n", "\n")


def _unmet(subject: Skill, config: _Config, dockerfile: str) -> Iterator[str]:
    own, verifier = config.environment, config.verifier
    names = [entry.name for entry in children(subject.folder / "environment")]
    secrets = sorted(_secrets({n: v for n, v in verifier.env.items() if own.env.get(n) != v}))
    is_apart = verifier.environment is not None or verifier.environment_mode == "separate"
    for applies, what in (
        (
            any(re.fullmatch(r"docker-compose\.ya?ml", name) for name in names),
            "needs Docker Compose",
        ),
        (own.gpus or own.tpu, "needs a GPU or TPU"),
        (own.os.lower() != "linux", f"needs {own.os}"),
        (config.steps, "has several steps"),
        (own.mcp_servers, "needs MCP servers"),
        (
            own.healthcheck or re.search(r"(?im)^\s*ENTRYPOINT\s+(?!\[\s*\])", dockerfile),
            "starts a service, by an entrypoint or for a health check",
        ),
        (is_apart or verifier.collect, "has a separate environment or hooks for its verifier"),
        (
            config.networks not in ({"public"}, {"no-network"}),
            "limits the network by host or phase",
        ),
        (secrets, f"gives {quoted(secrets)} to its verifier alone"),
        (not dockerfile, "has no Dockerfile"),
        (own.skills_dir and "Dockerfile" not in names, "has skills in its image, for both arms"),
        (not subject.members, "has no skill in environment/skills to measure"),
    ):
        if applies:
            yield what


def _environment(subject: Skill, config: _Config, dockerfile: str) -> Environment:
    """The image is built from an empty skills folder, and from no other copy of a skill."""
    own, folder = config.environment, subject.folder / "environment"
    dockerfile, skills = _without_skills(dockerfile)
    found = _files(folder, folder, folder / "skills")
    pages = {member.files[0].read() for member in subject.members}
    copies = tuple(
        file.path.removesuffix("SKILL.md")
        for file in found
        if file.path.endswith("/SKILL.md") and file.read() in pages
    )
    wanted = [posixpath.normpath(glob) for glob in (*copied_by(dockerfile), ".dockerignore")]
    context = [
        replace(file, path=f"{CONTEXT}/{file.path}")
        for file in found
        if any(_is_copied(file.path, glob) for glob in wanted) and not file.path.startswith(copies)
    ]
    memory = own.memory.strip().upper()
    container = Container(
        workdir=own.workdir,
        user=str(config.agent.user),
        checks_user=str(config.verifier.user),
        memory_mb=own.memory_mb or int(float(memory[:-1]) * _MEGABYTES[memory[-1]]),
        skills=skills,
    )
    recipe = InputFile(DOCKERFILE, dockerfile.encode()), InputFile(CONTAINER, encode(container))
    return Environment((*recipe, *context))


def _is_copied(path: str, glob: str) -> bool:
    return glob == "." or fnmatchcase(path, glob) or fnmatchcase(path, f"{glob}/*")


def _without_skills(dockerfile: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    """The Dockerfile without its copies of single skills, whose names the control must not see;
    and what of the skills its last stage would hold, with the place."""
    copies: list[tuple[str, str]] = []
    stages: dict[str, list[tuple[str, str]]] = {}
    numbers = map(str, count())
    workdir, variables = "/", dict[str, str]()

    def placed(path: str) -> str:
        path = re.sub(r"\$\{?(\w+)\}?", lambda name: variables.get(name[1], name[0]), path)
        is_folder = path.endswith(("/", "."))
        return posixpath.normpath(posixpath.join(workdir, path)).rstrip("/") + "/" * is_folder

    def rewritten(found: re.Match[str]) -> str:
        nonlocal workdir, copies
        verb, flags, words = found[1].upper(), found[2], _words(found[3])
        if verb == "FROM" and words:
            workdir, copies = "/", [*stages.get(words[0].lower(), ())]
            stages.update(dict.fromkeys((next(numbers), *map(str.lower, words[2:])), copies))
        elif verb == "COPY" and (stage := re.search(r"--from=(\S+)", flags)):
            for word in words[:-1]:
                source = posixpath.join("/", word)
                copies += _copied_on(stages.get(stage[1].lower(), ()), source, placed(words[-1]))
        elif verb == "RUN":
            for arguments in _COPYING.findall(re.sub(r"\\[ \t]*\n", " ", found[3])):
                paths = [placed(word) for word in _words(arguments) if word[:1] != "-"]
                for source in paths[:-1]:
                    # Into a folder, a source goes under its own name, unless it means its contents.
                    is_named = paths[-1].endswith("/") and not source.endswith(("/", "/*"))
                    target = paths[-1] + posixpath.basename(source) * is_named
                    copies += _copied_on(copies, source, target)
        elif verb == "WORKDIR" and words:
            workdir = placed(words[0]) or "/"
        elif verb in ("ENV", "ARG"):
            variables.update(word.partition("=")[::2] for word in words if "=" in word)
        elif verb in ("COPY", "ADD") and "--from" not in flags and len(words) > 1:
            kept = []
            for word in words[:-1]:
                top, _, inner = posixpath.normpath(word.lstrip("/") or ".").partition("/")
                is_skills = fnmatchcase("skills", top)
                if top == ".":
                    copies.append((".", f"{placed(words[-1]).rstrip('/')}/skills"))
                elif is_skills:
                    copies.append((inner or ".", placed(words[-1])))
                kept += [] if is_skills and inner else [word]
            if kept != words[:-1]:
                return f"{verb} {flags}{json.dumps([*kept, words[-1]])}" if kept else ""
        return found[0]

    instruction = r"(?m)^[ \t]*([A-Za-z]+)[ \t]+((?:--\S+[ \t]+)*)((?:.*\\[ \t]*\n)*.*)"
    return re.sub(instruction, rewritten, dockerfile), tuple(copies)


def _copied_on(copies: Sequence[tuple[str, str]], source: str, to: str) -> list[tuple[str, str]]:
    """Where the skills also are, once what `source` holds is copied to `to`."""
    origin, found = PurePosixPath(source.removesuffix("*")), []
    for inner, place in copies:
        if PurePosixPath(place).is_relative_to(origin):
            below = PurePosixPath(place).relative_to(origin)
            found.append((inner, str(to / below) + "/" * place.endswith("/")))
        elif origin.is_relative_to(place):
            found.append((str(inner / origin.relative_to(place)), to))
    return found


def _words(arguments: str) -> list[str]:
    text = re.sub(r"\\[ \t]*\n", " ", arguments)
    with suppress(ValueError):  # Docker says what is wrong with it
        return list(map(str, json.loads(text))) if re.match(r'\[\s*"', text) else shlex.split(text)
    return []


def _files(folder: Path, root: Path, *unwanted: Path) -> list[InputFile]:
    listing = Listing(folder, root, unwanted.__contains__)
    if listing.bad_links:
        raise InputError(
            f"{folder.name}/{listing.bad_links[0]} is a link that cannot be followed",
            f"it must lead to a file of {root.name}/ that is no skill's; put a copy in its place",
        )
    return listing.files


def _scripts(task: Path, name: str, main: str) -> Sequence[InputFile]:
    """The folder, by paths from the container's root. Empty if it lacks its script."""
    if not is_file(task / name / main):
        return ()
    script = InputFile(main, read_text(task / name / main).replace("\r\n", "\n").encode(), True)
    others = (_runnable(file) for file in _files(task / name, task) if file.path != main)
    return [replace(file, path=f"{name}/{file.path}") for file in (script, *others)]


def _runnable(file: InputFile) -> InputFile:
    """A script saved on Windows fails in a shell. Data keeps its line ends."""
    content = file.read().removeprefix(BOM_UTF8)
    if not (file.path.endswith((".sh", ".bash")) or content.startswith(b"#!")) or b"\0" in content:
        return file
    return InputFile(file.path, content.replace(b"\r\n", b"\n"), file.executable)


def _solution(task: Path, env: dict[str, str]) -> Solution | None:
    given = {"DEBIAN_FRONTEND": "noninteractive"} | env
    values = (f'"{v}"' if _VARIABLE.fullmatch(v) else shlex.quote(v) for v in given.values())
    exports = " ".join(f"{name}={value}" for name, value in zip(given, values, strict=True))
    files = tuple(_scripts(task, "solution", "solve.sh"))
    return Solution((f"{exports} /solution/solve.sh",), files) if files else None


def _secrets(env: dict[str, str]) -> set[str]:
    """The operator's variables that it cannot do without."""
    found = filter(None, map(_VARIABLE.fullmatch, env.values()))
    return {variable[1] for variable in found if variable[2] is None}


def _value(written: str) -> str:
    if found := _VARIABLE.fullmatch(written):
        return f"[secret:{found[1]}]" if found[2] is None else found[2]
    return written
