"""Reads a case's `environment` into the files that it is built from.

Lists and files end up in one layout: REQUIREMENTS and CONSTRAINTS, PACKAGE_JSON and PACKAGE_LOCK,
or DOCKERFILE, each with the local files that it names.
"""

import json
import os
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from skill_evals.cases.folders import (
    GitIgnore,
    Listing,
    input_file,
    is_file,
    is_folder,
    matching,
    real,
)
from skill_evals.cases.model import Environment, InputFile
from skill_evals.cases.skills import is_credential
from skill_evals.documents import read_json, read_text
from skill_evals.errors import InputError
from skill_evals.patterns import lazy
from skill_evals.records import Record, encode

REQUIREMENTS, CONSTRAINTS = "python/requirements.in", "python/constraints.in"
PACKAGE_JSON, PACKAGE_LOCK = "node/package.json", "node/package-lock.json"
DOCKERFILE, CONTEXT = "docker/Dockerfile", "docker/context"
# Beside a Dockerfile: the `Container` that its trials work in.
CONTAINER = "docker/container.json"
# In the home folder of the with-skill arm: the archive that `Container.skills` unpacks.
SKILLS_ARCHIVE = ".task-skills.tar"

_ARCHIVE = r"\.(?:whl|zip|tgz|tar(?:\.gz)?)"
_OPTION = lazy(r"(-[rcfe]|--(?:requirement|constraint|find-links|editable))[ =]*(.+)")
_LOCAL_REQUIREMENT = lazy(
    rf"(?:[\w.\[\],-]+\s*@\s*)?(?:file:)?(?P<path>[^:@;]*{_ARCHIVE}|[./~][^;\[]*?)"
    r"(?P<rest>(?:\[.*\])?\s*(?:;.*)?)"
)
_LOCAL_PACKAGE = lazy(rf"(?:file|link):(.*)|([./~]*/.*|\.+|[^:@]*{_ARCHIVE})")
_PACKAGE = lazy(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:@(.+))?")
_PASSWORD = lazy(r"://[^/\s:@]*:(?!\$\{)[^/\s@]+@")
_DEPENDENCIES = ("dependencies", "devDependencies", "optionalDependencies")

Program = Annotated[str, Meta(pattern=r"^[\w+][\w.+-]*$")]


class WrittenEnvironment(Record, frozen=True, forbid_unknown_fields=True):
    """Built once, and the same for setup, the agent and every check. `python` is a list of
    requirements or a requirements file, and `node` a list of packages or a package.json."""

    python: tuple[str, ...] | str = ()
    node: tuple[str, ...] | str = ()
    programs: tuple[Program, ...] | Program = ()
    dockerfile: str = ""


class Container(Record, frozen=True):
    """The agent works anywhere in one container, and the checks get all that it left there.
    What is empty here is the image's own."""

    workdir: str = ""
    user: str = ""
    checks_user: str = ""
    memory_mb: int = 0
    # Each path in the folder of skills that the Dockerfile copies, and where to. The image is
    # built without them, so that the control can share it.
    skills: tuple[tuple[str, str], ...] = ()


class EnvironmentReader:
    """For the cases of one eval file. No image gets what is `hidden`, or the skill's page."""

    def __init__(self, eval_file: Path, skill: Path, root: Path, hidden: Collection[Path]) -> None:
        self._skill, self._root, self._hidden = skill, root, hidden
        self._bases = tuple(dict.fromkeys((eval_file.parent, skill, eval_file.parents[1], root)))
        self.read = cache(self._read)

    def _read(self, written: WrittenEnvironment | None) -> Environment:
        if written is None:
            return Environment()
        if written.dockerfile and (written.python or written.node):
            raise InputError(
                "environment: it has both a dockerfile and packages",
                "install the packages in the Dockerfile",
            )
        programs = (written.programs,) if isinstance(written.programs, str) else written.programs
        try:
            files = [*self._python(_listed(written.python)), *self._node(_listed(written.node))]
            files += self._docker(written.dockerfile) if written.dockerfile else ()
        except InputError as error:
            raise InputError(f"environment: {error.message}", error.hint) from error
        return Environment(tuple({f.path: f for f in files}.values()), programs)

    def _python(self, items: tuple[str, ...]) -> Iterator[InputFile]:
        lines: dict[str, list[str]] = {REQUIREMENTS: [], CONSTRAINTS: []}
        files: list[InputFile] = []

        def add(line: str, into: str, bases: tuple[Path, ...], within: tuple[Path, ...]) -> None:
            _refuse_password(line)
            option, value = found.groups() if (found := _OPTION.fullmatch(line)) else ("", "")
            if option in ("-r", "--requirement", "-c", "--constraint"):
                file = self._file(value, bases)
                if file in within:
                    raise InputError(f'"{value}" includes itself')
                into = CONSTRAINTS if option in ("-c", "--constraint") else into
                for inner in _requirement_lines(read_text(file)):
                    add(inner, into, (file.parent,), (*within, file))
            elif option in ("-f", "--find-links") and "://" not in value:
                listing = Listing(self._find(value, bases), self._root, lambda _: False)
                wheels = (file for file in listing.files if re.search(f"{_ARCHIVE}$", file.path))
                files.extend(InputFile(f"python/links/{w.path}", w.source) for w in wheels)
                lines[REQUIREMENTS].append("--find-links links")
            elif option in ("-e", "--editable"):
                add(value, into, bases, within)
            elif not option and (local := _LOCAL_REQUIREMENT.fullmatch(line)):
                archive = self._archive(local["path"], bases, "pip wheel")
                files.append(InputFile(f"python/files/{archive.name}", archive))
                lines[into].append(f"./files/{archive.name}{local['rest']}")
            else:
                lines[into].append(line)

        for item in items:
            if re.fullmatch(r"(.*/)?(pyproject\.toml|.*\.lock|Pipfile)", item):
                raise InputError(
                    f'"{item}" is not a requirements file', "make one, as with `uv export`"
                )
            is_list = re.fullmatch(r"[^-][^:]*\.(txt|in)", item, re.IGNORECASE)
            for line in _requirement_lines(f"-r {item}" if is_list else item):
                add(line, REQUIREMENTS, self._bases, ())
        if items:
            yield from (InputFile(name, "\n".join(of).encode()) for name, of in lines.items())
            yield from files

    def _node(self, items: tuple[str, ...]) -> Iterator[InputFile]:
        manifest: dict[str, dict[str, Any]] = {}
        for item in items:
            bases = self._bases
            if item.lower().endswith(".json"):
                file = self._file(item, bases)
                given, bases = _manifest(file), (file.parent,)
                if len(items) == 1 and is_file(lock := file.with_name("package-lock.json")):
                    yield InputFile(PACKAGE_LOCK, _without_registry(read_json(lock)))
            elif _LOCAL_PACKAGE.fullmatch(item):
                archive = self._archive(item.removeprefix("file:"), bases, "npm pack")
                given = {"dependencies": {_packed_name(archive): item}}
            elif found := _PACKAGE.fullmatch(item):
                given = {"dependencies": {found[1]: found[2] or "*"}}
            else:
                raise InputError(f'"{item}" is not a Node package', "write NAME or NAME@VERSION")
            for section, packages in given.items():
                for name, wanted in packages.items():
                    _refuse_password(str(wanted))
                    if local := _LOCAL_PACKAGE.fullmatch(str(wanted)):
                        archive = self._archive(local[1] or local[2] or ".", bases, "npm pack")
                        yield InputFile(f"node/files/{archive.name}", archive)
                        packages[name] = f"file:files/{archive.name}"
                manifest.setdefault(section, {}).update(packages)
        if items:
            yield InputFile(PACKAGE_JSON, encode({"name": "environment", **manifest}))

    def _docker(self, written: str) -> Iterator[InputFile]:
        """Only what it copies is its context, so that an edit beside it builds nothing."""
        file = self._file(written, self._bases)
        text, folder = read_text(file), file.parent
        yield InputFile(DOCKERFILE, text.encode())
        page = real(self._skill / "SKILL.md")
        copied = dict.fromkeys(map(os.path.normpath, copied_by(text)))
        names = {
            name for pattern in (*copied, ".dockerignore") for name in matching(pattern, folder)
        }
        for name in sorted(name for name in names if not name.startswith("..")):
            source = self._find(name, (folder,))
            found = [input_file("", source)]
            if is_folder(source):
                found = Listing(source, self._root, self._hidden.__contains__).files
            for one in found:
                if one.source == page:
                    raise InputError(
                        f'"{written}" copies the skill, so the control would have it too',
                        "copy only what the programs need",
                    )
                path = os.path.normpath(f"{CONTEXT}/{name}/{one.path}")
                assert isinstance(one.source, Path)
                if is_credential(one.source) and GitIgnore(folder, self._root)(one.source):
                    raise InputError(
                        f'"{written}" copies {one.source.name}, which looks like real credentials',
                        "copy only what the programs need, and name variables under secrets",
                    )
                yield InputFile(path, one.source, one.executable)

    def _find(self, written: str, bases: tuple[Path, ...]) -> Path:
        name = written.strip("\"'").replace("\\", "/")
        found = [real(base / name) for base in bases if os.path.exists(base / name)]  # noqa: PTH110
        inside = [path for path in found if path.is_relative_to(self._root)]
        if inside:
            return inside[0]
        if found:
            raise InputError(f'"{name}" is outside the repository', "copy it into the evals")
        places = ", ".join(f"{os.path.relpath(base, self._skill)}/" for base in bases[:2])
        raise InputError(f'no file "{name}"', f"looked in {places} from the skill's folder")

    def _file(self, written: str, bases: tuple[Path, ...]) -> Path:
        if not is_file(path := self._find(written, bases)):
            raise InputError(f'"{written}" is not a file')
        return path

    def _archive(self, written: str, bases: tuple[Path, ...], packer: str) -> Path:
        """A folder would be built again each time, and may hold the skill and its evals."""
        if not is_file(path := self._find(written.strip(), bases)):
            raise InputError(
                f'"{written}" is a folder, which is not installed',
                f"name the file that `{packer}` makes of it",
            )
        return path


def _listed(written: tuple[str, ...] | str) -> tuple[str, ...]:
    items = (written,) if isinstance(written, str) else written
    for item in items:
        if "\0" in item or re.fullmatch(r"[\d. ]*\d", item):
            raise InputError(
                f"{item!r} is not a package", "for another Python or Node, give a dockerfile"
            )
    return tuple(filter(None, map(str.strip, items)))


def _requirement_lines(text: str) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line) for line in text.replace("\\\n", " ").splitlines())
    return [" ".join(line.split()) for line in lines if line.strip()]


def _refuse_password(line: str) -> None:
    if _PASSWORD.search(line):
        raise InputError(
            "an address holds a password, which would be stored",
            "put it in your pip or npm settings; a requirement can also take ${VARIABLE}",
        )


def _manifest(file: Path) -> dict[str, dict[str, Any]]:
    """Its packages alone: its scripts are the project's, and its version changes nothing."""
    document = read_json(file)
    sections = (*_DEPENDENCIES, "overrides")
    if not isinstance(document, dict) or not all(
        isinstance(document.get(section, {}), dict) for section in sections
    ):
        raise InputError(f'"{file.name}" is not a package.json', "it maps packages to versions")
    return {section: document[section] for section in sections if section in document}


def _without_registry(lock: Any) -> bytes:
    """The operator's registry serves its packages, whichever one it was made with."""
    packages = lock.get("packages") if isinstance(lock, dict) else None
    for package in packages.values() if isinstance(packages, dict) else ():
        if isinstance(package, dict) and re.match("http.*/-/", str(package.get("resolved"))):
            del package["resolved"]
    _refuse_password(text := json.dumps(lock))
    return text.encode()


def _packed_name(archive: Path) -> str:
    import tarfile

    with suppress(tarfile.TarError, OSError, EOFError, ValueError, KeyError, TypeError):  # noqa: SIM117
        with tarfile.open(archive) as packed:
            for member in packed:
                is_manifest = re.fullmatch(r"[^/]+/package\.json", member.name)
                if is_manifest and (content := packed.extractfile(member)):
                    return str(json.load(content)["name"])
    raise InputError(f'"{archive.name}" is not a Node package', "make it with `npm pack`")


def copied_by(dockerfile: str) -> Iterator[str]:
    """Globs of what it takes from its folder. A variable stands for any name."""
    text = re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^[ \t]*#.*\n", "", dockerfile))
    sources: list[object] = []
    for flags, rest in re.findall(r"(?im)^[ \t]*(?:COPY|ADD)\s+((?:--\S+\s+)*)(.*)", text):
        if "--from" not in flags:
            with suppress(ValueError):  # Docker says what is wrong with it
                sources += (json.loads(rest) if rest[:2] == '["' else shlex.split(rest))[:-1]
    for mount in re.findall(r"--mount=(\S+)", text):
        fields = dict(field.partition("=")[::2] for field in mount.split(","))
        if fields.get("type", "bind") == "bind" and "from" not in fields:
            sources.append(fields.get("source") or fields.get("src") or ".")
    for source in map(str, sources):
        yield re.sub(r"\$\{[^}]*\}|\$\w+", "*", source).lstrip("/") or "."
