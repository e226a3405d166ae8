"""Reads EVAL.yaml, our own format. Its JSON Schema is generated from these records."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from skill_evals.cases.each import MAX_CASES, Item, expand
from skill_evals.cases.environment import WrittenEnvironment
from skill_evals.cases.formats.aliases import as_list, is_truth, truth, variables
from skill_evals.cases.formats.sentences import sentence_check
from skill_evals.cases.model import Case, Check, McpServer, Solution, User
from skill_evals.cases.repository import GitRepository, written_repository
from skill_evals.cases.services import Service
from skill_evals.cases.written import EvalFile, Fixture, WrittenCase, quoted
from skill_evals.documents import check_repeated, convert
from skill_evals.errors import InputError
from skill_evals.records import Record

Variable = Annotated[str, Meta(pattern="^[A-Za-z_][A-Za-z0-9_]*$")]
Command = Annotated[str, Meta(pattern=r"^\w[\w.+-]*$")]


class _Strict(Record, frozen=True, forbid_unknown_fields=True):
    pass


class File(_Strict, frozen=True):
    """A file at `path` in the workspace, copied from `source` or holding `content`."""

    path: str
    source: str = ""
    content: str | None = None


class Setup(_Strict, frozen=True):
    """Files to write, by path, and then commands to run."""

    files: dict[str, str] = {}
    commands: tuple[str, ...] = ()


class WrittenSolution(_Strict, frozen=True):
    """What passes the task with no agent: files to write, then commands, then the last message."""

    fixture: str = ""
    files: tuple[str | File, ...] | dict[str, str] = ()
    commands: tuple[str, ...] = ()
    answer: str = ""


class Validator(_Strict, frozen=True):
    """A command that is run on the finished workspace."""

    cmd: str
    expect_exit_code: int = 0
    label: str = ""


class CheckOptions(_Strict, frozen=True):
    """What may stand beside a check."""

    required: bool = False
    known_issue: str = ""
    label: str = ""


class Defaults(_Strict, frozen=True, kw_only=True):
    """For every case. A case adds to the checks and mappings, and replaces anything else."""

    should_trigger: bool | None = None
    expectations: tuple[str, ...] = ()
    checks: tuple[str | dict[str, Any], ...] = ()
    validators: tuple[Validator, ...] = ()
    may_edit: tuple[str, ...] = ()
    solution: WrittenSolution | str | tuple[str, ...] | None = None
    repository: GitRepository | bool = False
    fixture: str = ""
    files: tuple[str | File, ...] = ()
    environment: WrittenEnvironment | None = None
    setup: tuple[str, ...] | Setup = ()
    env: dict[Variable, str | int | float | bool] = {}
    secrets: tuple[Variable, ...] = ()
    decoys: tuple[Variable, ...] = ()
    stand_ins: dict[Command, str] = {}
    mcp_servers: dict[str, McpServer] = {}
    services: dict[Command, Service] = {}
    follow_ups: tuple[str, ...] = ()
    user: User | None = None
    invoke_skill: bool = False
    network: bool | None = None
    timeout: Annotated[float, Meta(gt=0, le=86_400)] | None = None
    max_turns: Annotated[int, Meta(ge=1)] | None = None
    tags: tuple[str, ...] = ()
    known_issue: str = ""
    draft: bool = False


class EvalCase(Defaults, frozen=True, kw_only=True):
    """A task if it has checks, and a trigger if it has only `should_trigger`."""

    prompt: str
    name: str | int | float = ""
    id: str | int | float = ""
    description: str = ""
    each: str = ""


class EvalDocument(_Strict, frozen=True):
    """`skill` says whose cases these are, for a file outside the skill's folder."""

    cases: tuple[Any, ...]
    defaults: dict[str, Any] = {}
    skill: str = ""


_CHECK_LISTS = ("expectations", "checks", "validators")
_LISTS = (*_CHECK_LISTS, "files", "setup", "secrets", "decoys", "follow_ups", "tags", "may_edit")
_FLAGS = ("should_trigger", "invoke_skill", "network", "draft", "repository")


def read(path: Path, document: object, root: Path | None = None) -> EvalFile:
    """`each` may read files within `root`."""
    whole = document if isinstance(document, dict) else {"cases": document}
    given = {key: value for key, value in whole.items() if value is not None}
    top = convert({"cases": [], **given}, EvalDocument, str(path))
    defaults = _tidied(top.defaults)
    convert(defaults, Defaults, "defaults")
    check_repeated(defaults, len(top.cases), path)
    cases: list[WrittenCase] = []
    tables: list[Path] = []
    for number, row in enumerate(top.cases, 1):
        if root and isinstance(row, dict) and row.get("each") is not None:
            room = max(0, MAX_CASES - len(cases))
            items, table = expand(_merged(_tidied(row), defaults), path, root, room)
            cases += (_case_of_each(item, path) for item in items)
            tables += [table] if table else []
        elif row:
            cases.append(_case(row, number, defaults, path))
    return EvalFile(path, tuple(cases), (top.skill,) if top.skill else (), tuple(tables))


def written_check(written: str | dict[str, Any]) -> Check:
    """`kind`, or `kind: parameters` with the keys of CheckOptions beside it."""
    if isinstance(written, str):
        if " " in written:
            raise InputError(f'"{written}" is not a check', "a sentence goes under expectations")
        return Check(written)
    beside = {key: written[key] for key in CheckOptions.__struct_fields__ if key in written}
    kinds = [key for key in written if key not in beside]
    if len(kinds) != 1:
        raise InputError(
            f"a check has one kind, and this has {quoted(kinds) or 'none'}",
            'indent its parameters, or start each check with "- "',
        )
    options = convert(beside, CheckOptions, f'check "{kinds[0]}"')
    return Check(kinds[0], written[kinds[0]], options.label, options.required, options.known_issue)


def _tidied(row: dict[str, Any]) -> dict[str, Any]:
    """As people type it: an empty key, one item for a list, `yes`, a colon in a sentence."""
    tidy = {key: value for key, value in row.items() if value is not None}
    for key, value in tidy.items():
        if key in _LISTS and not (key == "setup" and isinstance(value, dict)):
            tidy[key] = as_list(value)
        elif key in _FLAGS and is_truth(value):
            tidy[key] = truth(value, key)
    if "expectations" in tidy:
        tidy["expectations"] = [_sentence(item) for item in tidy["expectations"]]
    if isinstance(given := tidy.get("environment"), dict):
        tidy["environment"] = {key: value for key, value in given.items() if value is not None}
    if "user" in tidy:
        tidy["user"] = _user(tidy["user"])
    if "solution" in tidy:
        tidy["solution"] = _solution(tidy["solution"])
    return tidy


def _solution(written: object) -> dict[str, Any]:
    """Text or a list is short for `commands`, but for `nothing`."""
    if not isinstance(written, dict):
        is_nothing = str(written).strip().lower() == "nothing"
        return {} if is_nothing else {"commands": as_list(written)}
    tidy = {key: value for key, value in written.items() if value is not None}
    tidy |= {key: [tidy[key]] for key in ("commands", "files") if isinstance(tidy.get(key), str)}
    if type(tidy.get("answer")) in (int, float):
        tidy["answer"] = str(tidy["answer"])
    return tidy


def _user(written: object) -> object:
    """`user: TEXT` is short for `knows`, which may also be a list or a mapping of facts."""
    if is_truth(written):
        return {} if truth(written, "user") else None
    user = written if isinstance(written, dict) else {"knows": written}
    return user | {"knows": "\n".join(_facts(user["knows"]))} if "knows" in user else user


def _facts(known: object) -> list[str]:
    if isinstance(known, dict):
        return [f"{name}: {', '.join(_facts(value))}" for name, value in known.items()]
    if isinstance(known, list):
        return [fact for item in known for fact in _facts(item)]
    return [] if known is None else [str(known).strip()]


def _sentence(item: object) -> object:
    if isinstance(item, dict) and len(item) == 1:
        ((head, rest),) = item.items()
        is_typed_check = "_" in str(head) and " " not in str(head)
        if is_typed_check and head not in ("file_exists", "contains_text", "matches_text"):
            raise InputError(f'"{head}" is not a sentence', "a typed check goes under checks")
        if isinstance(rest, str | int | float):
            return f"{head}: {rest}"
    return item


def _case(row: object, number: int, defaults: dict[str, Any], path: Path) -> WrittenCase:
    own = row if isinstance(row, dict) else {}
    name = str(next((own[key] for key in ("id", "name") if own.get(key) is not None), ""))
    try:
        if not own:
            raise InputError(f"item {number} of the list is not a case", 'start it "- prompt:"')
        return _built(name, convert(_merged(_tidied(own), defaults), EvalCase, ""), path)
    except InputError as error:
        place = "" if name or not own else f"item {number} of the list: "
        return WrittenCase(name, None, errors=(InputError(place + error.message, error.hint),))


def _case_of_each(item: Item, path: Path) -> WrittenCase:
    case = _case(item.row, 0, {}, path)
    errors = tuple(InputError(f"{item.place}: {one.message}", one.hint) for one in case.errors)
    case = replace(case, case=case.case and replace(case.case, from_each=True))
    return replace(case, errors=errors, warnings=(item.warning,) if item.warning else ())


def _merged(own: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    is_trigger = "should_trigger" in own and not any(own.get(key) for key in _CHECK_LISTS)
    merged = dict(own)
    for key, value in defaults.items():
        if key in _CHECK_LISTS:
            merged[key] = [] if is_trigger else [*own.get(key, ()), *value]
        elif (
            key not in ("setup", "solution")
            and isinstance(value, dict)
            and isinstance(own.get(key), dict)
        ):
            merged[key] = value | own[key]
        else:
            merged.setdefault(key, value)
    return merged


def _built(name: str, row: EvalCase, path: Path) -> WrittenCase:
    if row.each:
        raise InputError("`each` is for eval files", "in a test, use pytest.mark.parametrize")
    setup = row.setup if isinstance(row.setup, Setup) else Setup(commands=row.setup)
    fixtures = [Fixture(row.fixture, target=".")] if row.fixture else []
    fixtures += map(_fixture, row.files)
    fixtures += [Fixture(target=target, content=text) for target, text in setup.files.items()]
    checks = [*map(sentence_check, row.expectations), *map(written_check, row.checks)]
    checks += [
        Check("verify", {"command": one.cmd, "exit_code": one.expect_exit_code}, one.label)
        for one in row.validators
    ]
    for server, how in row.mcp_servers.items():
        if bool(how.command) == bool(how.url):
            raise InputError(f'the MCP server "{server}" needs a command or a url, and not both')
    alike = set(Case.__struct_fields__) & set(Defaults.__struct_fields__)
    alike.remove("solution")
    copied = {
        key: getattr(row, key) for key in alike - {"checks", "files", "setup", "env", "environment"}
    }
    case = Case(name, "task", row.prompt.strip(), path, **copied)
    case = replace(case, checks=tuple(checks), setup=setup.commands, env=variables({**row.env}))
    case = replace(case, repository=written_repository(row.repository))
    written = WrittenCase(name, case, tuple(fixtures), environment=row.environment)
    if not isinstance(solution := row.solution, WrittenSolution):
        return written
    files = [Fixture(solution.fixture, target=".")] if solution.fixture else []
    if isinstance(solution.files, dict):
        files += [Fixture(target=path, content=text) for path, text in solution.files.items()]
    else:
        files += map(_fixture, solution.files)
    case = replace(case, solution=Solution(solution.commands, answer=solution.answer))
    return replace(written, case=case, solution_files=tuple(files))


def _fixture(file: str | File) -> Fixture:
    if isinstance(file, str):
        return Fixture(file)
    if file.content is not None and file.source:
        raise InputError(f'the file "{file.path}" has both a source and content')
    return Fixture(file.source or file.path, file.path, file.content)
