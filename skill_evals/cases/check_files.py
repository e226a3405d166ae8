"""Finds the author's own scripts and data that a check names, with what those need beside them."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from skill_evals.cases.discovery import EVAL_FOLDER, has_eval_name
from skill_evals.cases.folders import Listing, exists, is_file, is_folder, real
from skill_evals.cases.model import Case, Check, CheckFile, InputFile, Skill
from skill_evals.cases.skills import RESOURCE_FOLDERS, is_credential, is_results_folder
from skill_evals.documents import make_room
from skill_evals.errors import InputError, SetupError
from skill_evals.git import git
from skill_evals.patterns import lazy
from skill_evals.records import Record
from skill_evals.shell import SCRIPT, read_command

# Files by their paths from the skill's folder or, for those outside it, from the repository's root.
Pool = Mapping[str, InputFile]

# The checks that run something, with the parameter that says what.
RUNNING = {"verify": "command", "smoke_test": "start", "python": "function"}
CHECKER = lazy(
    r"(?i)(?<![a-z])(check(s|er)?|verif(y|ier)|validat(e|or|ion)|grader?|lint|asserts?|scorer?)"
    r"(?![a-z])"
)
MOST_BYTES = 100_000_000
_LARGEST_SCRIPT = 1 << 20
_PATH = lazy(r"(?<![\w.$}~/-])(?:\$\{?\w+\}?|[\w.~@+-]*)(?:/[\w.@+-]+)+")
_WRITTEN_OR_TESTED = lazy(r"""(?:>|(?:test|\[|!) -[efsdx])\s*["']?$""")
_FOR_COMPARING = lazy(r"(?i)^references/|schema")
# Found even where it is not installed with the skill.
EXPECTED = lazy(r"(?i)expected|golden")
# What an agent may write or build without being told its name.
_USUAL = lazy(
    r"(.*/)?(main|app|index|server|manage|setup|cli|run|gradlew|mvnw|configure|a\.out|test\w*)"
    r"(\.\w+)?|(.*/)?(dist|build|target|out|bin|src|tests?|node_modules|\.?venv)/.*"
)
_LOADED_UNASKED = ("__init__.py", "conftest.py", "package.json")
_WRITE = r"writ|creat|implement|add|build|make|sav|generat|produc|put|renam|mov|extract|cop[yi]"
_NOT_ITS_OBJECT = (
    r"run|us(?:e|ing)|with|via|by|sure|pass(?:es)?|until|so|against|that|check|for|then|which"
    r"|from|following|according|like"
)


class Named(Record, frozen=True):
    # Each path as the check writes it, with its path among `files`.
    supplied: dict[str, str] = {}
    files: tuple[InputFile, ...] = ()
    # Paths that are not in the repository or the fixture, and that nothing asks the agent for.
    nowhere: tuple[str, ...] = ()


class CheckFiles:
    """Looks for the files of one skill's checks."""

    def __init__(self, skill: Skill, root: Path) -> None:
        self._skill, self._root = skill, root
        self._own = {file.path: file for file in skill.files}
        self._page = skill.files[0].read().decode(errors="replace") if skill.files else ""
        self._listed, self._read = cache(self._list), cache(_check_file)
        self._tracked = cache(self._tracked_at)
        names = "|".join(map(re.escape, (skill.name, skill.folder.name)))
        self._installed = lazy(rf"(?:(?:.*/)?skills/(?:{names})|\$\{{?\w*SKILL_DIR\}}?)(/|$)")

    def bound(self, check: Check, case: Case) -> Check:
        """A validated check with its files, and with what grading must know of its case."""
        named = self.named(check, case)
        if sum(map(_size, named.files)) > MOST_BYTES:
            raise InputError(f"the files of a check pass the limit of {MOST_BYTES // 10**6} MB")
        told = {
            "may_edit": [*check.params.get("may_edit", ()), *case.may_edit],
            "supplied": named.supplied,
            "nowhere": list(named.nowhere),
            "to_write": self._to_write(case),
        }
        params = check.params | {key: value for key, value in told.items() if value}
        return replace(check, params=params, files=tuple(map(self._read, named.files)))

    def sources(self, cases: Iterable[Case]) -> Iterator[Path | bytes]:
        """The scripts that serve the checks, unless they lie among the skill's own material."""
        for case in cases:
            for check in case.checks:
                for file in self.named(check, case).files:
                    if _is_script(file) and file.path.split("/")[0] not in RESOURCE_FOLDERS:
                        yield file.source

    def named(self, check: Check, case: Case) -> Named:
        if check.kind not in RUNNING:
            return Named()
        given = check.params
        text = given.get(RUNNING[check.kind]) if isinstance(given, dict) else given
        if not isinstance(text, str):
            return Named()
        found: dict[str, Path] = {}
        nowhere = []
        if check.kind == "python":
            written = text.rpartition(":")[0].rstrip(":")
            if is_file(source := real(case.source.parent / written)):
                found[written] = source
        else:
            for written, path, is_run in _paths(text):
                if self._is_the_workspaces(path, case):
                    continue
                if located := self._locate(path, case, is_run=is_run):
                    found[written] = located
                elif self._is_nowhere(path, case, is_run=is_run):
                    nowhere += [] if written in read_command(text).written else [path]
        found = {name: path for name, path in found.items() if path.is_relative_to(self._root)}
        files = self._gathered(found, case)
        # A script of the evals' may run one of the skill's, by a path from the workspace.
        for file in [file for file in files if file.path not in self._own]:
            for path in _PATH.findall(_text(file)):
                if SCRIPT.fullmatch(path) and not self._is_the_workspaces(path, case):
                    located = self._locate(posixpath.normpath(path), case, is_run=True)
                    found |= {path: located} if located else {}
        files = self._gathered(found, case)
        supplied = {written: self._held(source) for written, source in found.items()}
        return Named(supplied, files, tuple(dict.fromkeys(nowhere)))

    def _is_the_workspaces(self, path: str, case: Case) -> bool:
        path = posixpath.normpath(path)
        if any(f"{file.path}/".startswith(f"{path}/") for file in case.files):
            return True
        if self._installed.match(path):
            return False
        others = (each.params for each in case.checks if each.kind.startswith(("file_", "json_")))
        looked_for = (one.get("path") if isinstance(one, dict) else one for one in others)
        if path in looked_for or self._is_checked_out(path, case):
            return True
        return asks_to_write(_prompts(case), re.escape(path))

    def _is_checked_out(self, path: str, case: Case) -> bool:
        """Then the author's own copy is a later one, and may be the solution."""
        if case.repository is None or case.repository.path or is_in_evals(path):
            return False
        return path in self._tracked(case.repository.ref.strip())

    def _tracked_at(self, ref: str) -> set[str]:
        """The files that a checkout has, which is without skills."""
        for name in (ref, f"origin/{ref}"):
            with suppress(SetupError):  # planning says what is wrong with it
                listing = ("ls-tree", "-rz", "--name-only", "--full-tree", "--end-of-options", name)
                paths = git(self._root, *listing).split("\0")
                pages = (path for path in paths if path.lower().endswith("/skill.md"))
                skills = tuple(page[: -len("skill.md")] for page in pages)
                return {path for path in paths if not path.startswith(skills)}
        return set()

    def _locate(self, path: str, case: Case, *, is_run: bool) -> Path | None:
        skill, here = self._skill.folder, case.source.parent
        if installed := self._installed.match(path):
            places = [skill / path[installed.end() :]]
        elif path.startswith(("/", "~", "$")):
            return None
        elif is_in_evals(path):
            is_output = not is_run and "/" in path and path in f"{self._page} {_prompts(case)}"
            bases = () if is_output else (skill, here.parent, here, self._root)
            places = [base / path for base in bases]
        elif not is_run:
            is_held = path in self._own or (
                self._skill.subject == "skill" and is_file(skill / path)
            )
            is_for_comparing = path in self._own and _FOR_COMPARING.search(path)
            places = (
                [skill / path] if is_for_comparing or (is_held and EXPECTED.search(path)) else []
            )
        elif CHECKER.search(posixpath.basename(path)):
            places = [base / path for base in (here, skill, here.parent, self._root)]
        else:
            # By any other name, a file of the author's may be the solution that the agent owes.
            places = [skill / path] if path.startswith(("scripts/", "tests/")) else []
        usable = (place for place in map(real, places) if place.is_relative_to(self._root))
        return next((place for place in usable if exists(place) and not is_credential(place)), None)

    def _is_nowhere(self, path: str, case: Case, *, is_run: bool) -> bool:
        if self._installed.match(path):
            return True
        if path.startswith(("/", "~", "..")) or re.search(r"[$*?`]", path):
            return False
        name = PurePosixPath(path)
        told = f"{_prompts(case)} {self._page}"
        if is_in_evals(path):
            return path not in told
        is_told = name.name in told or (name.stem in told and not CHECKER.search(name.stem))
        return is_run and bool(SCRIPT.fullmatch(path)) and not (is_told or _USUAL.fullmatch(path))

    def _to_write(self, case: Case) -> list[str]:
        """The Python modules that the skill or another check names as files, and nobody gives."""
        others = (str(each.params) for each in case.checks if each.kind not in RUNNING)
        text = " ".join((self._page, *others))
        names = re.findall(r"(?<!\w)(\w+)(?:/\w+)?\.py\b", text) + re.findall(r"(\w+)\.py\b", text)
        given = {part for path in self._own for part in path.removesuffix(".py").split("/")}
        return sorted(set(names) - given)

    def _held(self, source: Path) -> str:
        inside = source.is_relative_to(self._skill.folder)
        return source.relative_to(self._skill.folder if inside else self._root).as_posix()

    def _gathered(self, found: Mapping[str, Path], case: Case) -> tuple[InputFile, ...]:
        pool = dict(self._own) if found else {}
        for source in found.values():
            if self._held(source) not in self._own:
                pool = self._listed(self._home(source)) | pool
        named = list(map(self._held, found.values()))

        def is_the_workspaces(path: str) -> bool:
            """A model answer beside the check must not be imported in place of the agent's."""
            name, source = posixpath.basename(path), pool[path].source
            if source == self._root / path and self._is_checked_out(path, case):
                return True
            if path in self._own or not SCRIPT.fullmatch(name):
                return False
            given = any(file.path == name for file in case.files)
            return given or asks_to_write(_prompts(case), re.escape(name))

        return gathered(named, pool, is_the_workspaces)

    def _home(self, source: Path) -> Path:
        """The evals that hold a file, or else its own folder."""
        base = self._skill.folder if source.is_relative_to(self._skill.folder) else self._root
        above = (path for path in source.parents if path != base and path.is_relative_to(base))
        evals = (path for path in above if EVAL_FOLDER.fullmatch(path.name))
        return next(evals, source if is_folder(source) else source.parent)

    def _list(self, folder: Path) -> dict[str, InputFile]:
        def is_unwanted(path: Path) -> bool:
            is_beyond = folder == self._root != self._skill.path and path.is_dir()
            return is_beyond or is_credential(path) or is_results_folder(path)

        files = Listing(folder, self._root, is_unwanted, whole=False).files
        held = (replace(file, path=self._held(folder / file.path)) for file in files)
        return {file.path: file for file in held}


def with_scripts_of(check: Check, skill: Skill, earlier: Skill) -> Check:
    """The check with an earlier version's copy of the skill's files. One that is new stays."""
    own = {file.path for file in skill.files}
    if own.isdisjoint(file.path for file in check.files):
        return check
    pool = {file.path: InputFile(file.path, file.content, file.executable) for file in check.files}
    pool |= {file.path: file for file in earlier.files}
    named = [*check.params["supplied"].values()]
    named += [file.path for file in check.files if file.path not in own]
    return replace(check, files=tuple(map(_check_file, gathered(named, pool))))


def gathered(
    named: Iterable[str], pool: Pool, left_out: Callable[[str], bool] = lambda path: False
) -> tuple[InputFile, ...]:
    """The named files and folders, and whatever their scripts name in turn."""
    taken = {
        path
        for name in named
        for path in pool
        if path == name or (path.startswith(f"{name}/") and not has_eval_name(Path(path)))
    }
    waiting = list(taken)
    while waiting:
        script = pool[waiting.pop()]
        needed = _beside(script.path, _text(script), pool) if _is_script(script) else ()
        new = [path for path in needed if path not in taken and not left_out(path)]
        taken.update(new)
        waiting += new
    return tuple(pool[path] for path in sorted(taken))


def asks_to_write(text: str, name: str, verbs: str = _WRITE) -> bool:
    """Whether a sentence asks for what the pattern `name` matches to be written. English only."""
    between = rf"(?:(?!\b(?:{_NOT_ITS_OBJECT})\b|[.!?]\s)[^\n]){{0,80}}?"
    verb = rf"\b(?:{verbs})(?:e|es|s|ed|ing)?\b"
    placed = rf"{verb}(?:(?![.!?]\s)[^\n]){{0,200}}?\b(?:as|into|called|named) \W?"
    return bool(re.search(rf"(?i)(?:{verb}{between}|{placed})(?<![\w-])(?:{name})(?![\w-])", text))


def is_in_evals(path: str) -> bool:
    return any(map(EVAL_FOLDER.fullmatch, path.split("/")[:-1] or [path]))


def _paths(command: str) -> Iterator[tuple[str, str, bool]]:
    """Each path as it is written and as it is from the workspace, and whether it is run."""
    folder, seen = "", set()
    for step in read_command(command).steps:
        module = f"{step.module.replace('.', '/')}.py" if "." in step.module else ""
        run = [step.script] if step.script else []
        if step.program in ("pytest", "bats") or step.module in ("pytest", "unittest"):
            run += [word.partition("::")[0] for word in step.words[1:] if ".py" in word]
        seen.update(run)
        for written in run:
            yield written, _from_workspace(folder, written), True
        if module.startswith("scripts/") or is_in_evals(module):
            yield module, _from_workspace(folder, module), True
        if step.program in ("cd", "pytest") or step.module in ("pytest", "unittest"):
            whole = (word.rstrip("/") for word in step.words[1:])
            yield from ((word, word, False) for word in whole if EVAL_FOLDER.fullmatch(word))
        if step.program == "cd" and step.words[1:]:
            folder = _from_workspace(folder, step.words[-1])
    for found in _PATH.finditer(command):
        is_input = not _WRITTEN_OR_TESTED.search(command[: found.start()])
        is_whole = command[found.end() :][:1] not in ("*", "?", "$", "{")
        written = found[0] if is_whole else posixpath.dirname(found[0])
        if is_input and found[0] not in seen:
            yield written, _from_workspace(folder if written[:2] == ".." else "", written), False
    for name in re.findall(r"(?<![\w./-])([\w.-]+)/[*$]", command):
        yield name, name, False


def _from_workspace(folder: str, written: str) -> str:
    plain = re.sub(r"^(/workspace|\$\{?PWD\}?|\$\(pwd\))/", "", written)
    return posixpath.normpath(posixpath.join(folder if plain == written else "", plain))


def _beside(script: str, text: str, pool: Pool) -> Iterator[str]:
    """The files that a script may import, source or read. One too many costs only a new grade."""
    words = {*re.findall(r"[\w.-]+", text), *re.findall(r"[\w-]+", text)}
    # As in *.json, f"{name}.json" and name + ".json".
    suffixes = set(re.findall(r"""(?:[*}"']|\$\w+)(\.\w+)\b""", text))
    lists = bool(re.search(r"listdir|iterdir|scandir|readdir|/\*(?![.*])", text))
    folders = set(re.findall(r"""(?:["'/]|\bimport |\bfrom )([\w.-]+)(?=["'/\s])""", text))
    here = script.split("/")[:-1]
    by_folder: dict[str, list[str]] = {}
    for path in pool:
        *above, name = path.split("/")
        shared = len(posixpath.commonprefix([here, above]))
        below = above[shared:]
        stem, suffix = posixpath.splitext(name)
        is_code = bool(SCRIPT.fullmatch(name))
        if not above and here and is_in_evals(script) and not is_code:
            continue  # from the evals, ../README.md is the workspace's
        is_near = bool(below) or (above == here != [])
        if words.issuperset(below) and (
            name in words
            or name in _LOADED_UNASKED
            or (is_code and stem in words)
            or (is_near and (suffix in suffixes or lists) and not has_eval_name(Path(path)))
        ):
            yield path
        elif below and below[0] in folders:
            by_folder.setdefault("/".join(above[: shared + 1]), []).append(path)
    # A folder that is named, with none of its files, is needed whole.
    for folder, rest in by_folder.items():
        inside = (path for path in pool if path.startswith(f"{folder}/"))
        if words.isdisjoint(map(posixpath.basename, inside)):
            yield from (path for path in rest if not has_eval_name(Path(path)))


def _prompts(case: Case) -> str:
    return "\n".join((case.prompt, *case.follow_ups))


def _size(file: InputFile) -> int:
    return len(file.source) if isinstance(file.source, bytes) else file.source.stat().st_size


def _is_script(file: InputFile) -> bool:
    is_named_so = SCRIPT.fullmatch(file.path) or "." not in posixpath.basename(file.path)
    return bool(is_named_so) and _size(file) <= _LARGEST_SCRIPT


def _text(file: InputFile) -> str:
    return file.read().decode(errors="replace") if _is_script(file) else ""


def _check_file(file: InputFile) -> CheckFile:
    make_room(_size(file), file.path)
    content = file.read()
    return CheckFile(file.path, content, file.executable or content.startswith(b"#!"))
