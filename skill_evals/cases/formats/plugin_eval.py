"""Reads a case of `claude plugin eval`: a folder with prompt.md and graders/, or case.yaml."""

import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from skill_evals.cases.folders import is_file, is_folder, is_litter, real
from skill_evals.cases.formats.agent_exam import tool_count
from skill_evals.cases.formats.aliases import variables
from skill_evals.cases.formats.plugin_mocks import mock_folders, read_mocks
from skill_evals.cases.formats.sentences import judged
from skill_evals.cases.frontmatter import Page, read_page
from skill_evals.cases.model import Case, Check
from skill_evals.cases.written import EvalFile, Fixture, WrittenCase, plain, quoted, unread_warnings
from skill_evals.documents import convert, read_text, read_yaml
from skill_evals.errors import InputError
from skill_evals.records import Record

_CHANGES_THE_TRIAL = ("model", "append_system_prompt", "disallowed_tools")
# Where a scaffold script and the files beside it wait in the workspace until it has run.
_SCAFFOLD = ".scaffold"


class _Context(Record, frozen=True):
    scaffold_script: str = ""
    history_file: str = ""
    add_dirs: tuple[str, ...] = ()


class _Case(Record, frozen=True):
    name: str | int = ""
    prompt: str = ""
    tags: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()
    max_turns: int | None = None
    timeout_seconds: float | None = None
    env: dict[str, Any] = {}
    context: _Context = _Context()
    graders: tuple[dict[str, Any], ...] = ()


def case_file(folder: Path) -> Path | None:
    """The file that stands for the case in `folder`, if there is one."""
    if is_file(folder / "case.yaml"):
        return folder / "case.yaml"
    if is_file(folder / "prompt.md") and is_folder(folder / "graders"):
        return folder / "prompt.md"
    return None


def read(path: Path, root: Path, names: Collection[str]) -> EvalFile:
    """`names` are the skills that the case may be about."""
    folder = path.parent
    pages = sorted(folder.glob("graders/*.md"))
    parts = [path, folder / "prompt.md", *pages]
    if outside := [part.name for part in parts if not real(part).is_relative_to(root)]:
        raise InputError(f"{quoted(outside)} is a link that leads outside the repository")
    fields = _fields(path)
    written = convert(fields, _Case, str(path))
    graders = [*written.graders, *filter(None, map(_grader, pages))]
    checks: list[Check] = []
    errors = []
    for grader in graders:
        try:
            checks.append(grader_check(grader, names))
        except InputError as error:
            errors.append(InputError(f'grader "{grader.get("name")}": {error.message}', error.hint))
    if written.context.history_file:
        errors.append(InputError("it has a history_file, and a conversation cannot be replayed"))
    fixtures, setup = _inputs(written.context, folder, root)
    case = Case(
        id=str(written.name or folder.name),
        kind="task",
        prompt=written.prompt.strip(),
        source=path,
        checks=tuple(checks),
        setup=setup,
        env=variables(written.env),
        timeout=written.timeout_seconds,
        max_turns=written.max_turns,
        tags=written.tags,
    )
    unread = [key for key in _CHANGES_THE_TRIAL if fields.get(key)]
    if len({str(grader.get("weight", 1)) for grader in graders}) > 1:
        unread.append("weight")
    warnings = unread_warnings(unread)
    about = _about(case, written, folder, names)
    if not errors and _asks_only_for_a_load(checks, about):
        case = replace(case, checks=(), should_trigger=checks[0].kind == "skill_used")
    mocks = mock_folders(folder, root)
    try:
        services, guards = read_mocks(mocks, root)
        case = replace(case, services=services, checks=case.checks and (*case.checks, *guards))
    except InputError as error:
        errors.append(error)
    entry = WrittenCase(case.id, case, fixtures, about, errors=tuple(errors))
    return EvalFile(path, (entry,), parts=(folder / "graders", *parts, *mocks), warnings=warnings)


def _asks_only_for_a_load(checks: list[Check], about: tuple[str, ...]) -> bool:
    if {check.kind for check in checks} not in ({"skill_used"}, {"skill_not_used"}):
        return False
    return {check.params.get("skill") for check in checks} - {None} in (set(), set(about))


def _fields(path: Path) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if path.name == "case.yaml":
        fields = convert(read_yaml(path), dict[str, Any], str(path))
        fields |= convert(fields.get("execution") or {}, dict[str, Any], "execution")
    if (prompt := path.with_name("prompt.md")).is_file():
        page = _page(prompt)
        fields |= page.fields | ({"prompt": page.body} if page.body.strip() else {})
    return {key: value for key, value in fields.items() if value is not None}


def _page(path: Path) -> Page:
    page = read_page(path)
    if page.fault:
        raise InputError(f"{path.name}: {page.fault}")
    return page


def _grader(path: Path) -> dict[str, Any] | None:
    page = _page(path)
    return {"name": path.stem, **page.fields, "body": page.body.strip()} if page.fields else None


def _inputs(
    context: _Context, folder: Path, root: Path
) -> tuple[tuple[Fixture, ...], tuple[str, ...]]:
    fixtures = [Fixture(name) for name in context.add_dirs]
    if not context.scaffold_script:
        return tuple(fixtures), ()
    script = real(folder / context.scaffold_script)
    if not (script.is_relative_to(root) and script.is_file()):
        raise InputError(f'no scaffold script "{context.scaffold_script}" in the repository')
    needed = _needed_by(script, root)
    top = os.path.commonpath([path.parent for path in (script, *needed)])
    inside = f"{_SCAFFOLD}/{script.relative_to(top)}"
    fixtures.append(Fixture(target=inside, content=read_text(script)))
    for path in needed:
        target = f"{_SCAFFOLD}/{path.relative_to(top)}"
        fixtures.append(Fixture(os.path.relpath(path, folder), target=target))
    # The script expects an empty workspace, and the agent must not find it there.
    move = f'held=$(mktemp -d) && mv {_SCAFFOLD} "$held"'
    run = f'bash "$held"/{shlex.quote(inside)} && rm -rf "$held"'
    return tuple(fixtures), (f"{move} && {run}",)


def _needed_by(script: Path, root: Path) -> list[Path]:
    """What a scaffold names beside it or above it, and what those scripts name in turn."""
    needed: list[Path] = []
    scripts = [script]
    for each in scripts:
        text = read_text(each)
        climbs = re.findall(r"(?:/\.\.)+|(?:\.\./)+|(?:dirname\W+)+(?=dirname)", text)
        height = max((climb.count("..") + climb.count("dirname") for climb in climbs), default=0)
        # A script that is sourced sees the first one's $0.
        folders = dict.fromkeys((*each.parents[: height + 1], script.parent))
        inside = (folder for folder in folders if folder.is_relative_to(root))
        for path in (path for folder in inside for path in sorted(folder.iterdir())):
            name = re.escape(path.name)
            by_path = f"/{name}" if each == script and path.parent == each.parent else rf"/{name}\b"
            is_named = re.search(rf"(?m){by_path}|(^\s*\.|\bsource|\bbash) {name}\b", text)
            is_new = not script.is_relative_to(path) and path not in needed
            if is_named and is_new and not is_litter(path.name):
                needed.append(path)
                held = [path, *(one for one in sorted(path.glob("*")) if one.name in text)]
                scripts += [
                    one
                    for one in held
                    if one.suffix in (".sh", ".bash") and real(one).is_relative_to(root)
                ]
    return needed


def _about(case: Case, written: _Case, folder: Path, names: Collection[str]) -> tuple[str, ...]:
    """The skills that its graders name, else its prompt, tags, plugins or folder."""

    def graded(kind: str) -> list[str]:
        return [check.params.get("skill", "") for check in case.checks if check.kind == kind]

    by_folder = [name for name in names if plain(folder.name).startswith(f"{plain(name)}-")]
    for hints in (
        graded("skill_used"),
        re.findall(r"(?:^|\s)[/$]([\w:-]+)", case.prompt),
        [*written.tags, *(real(folder / plugin).name for plugin in written.plugins)],
        sorted(by_folder, key=len)[-1:],
        graded("skill_not_used"),
    ):
        if found := tuple(name for name in names if plain(name) in map(plain, hints)):
            return found
    return ()


class _Call(Record, frozen=True):
    tool: str
    input_match: str = ""


class _File(Record, frozen=True):
    path: str


class _Grader(Record, frozen=True):
    type: str
    name: str | int = ""
    body: str = ""
    criteria: str = ""
    pattern: str | int | float = ""
    flags: str = ""
    match: str = "contains"
    target: str | _File = "last_message"
    focus: str | _File = "last_message"
    tool: str = ""
    input_match: str = ""
    min: int = 1
    max: int | None = None
    before: str | _Call = ""
    after: str | _Call = ""
    path: str = ""
    exists: bool = True


def grader_check(written: dict[str, Any], names: Collection[str]) -> Check:
    grader = convert(written, _Grader, "its fields")
    criteria = grader.criteria.strip() or grader.body
    match grader.type:
        case "regex":
            check = _regex(grader)
        case "tool_used":
            check = _tool_used(grader, names)
        case "tool_order":
            check = Check("tool_order", {"names": [_call(grader.before), _call(grader.after)]})
        case "file_exists" if grader.exists:
            check = Check("file_exists", {"path": grader.path, "new": True})
        case "file_exists":
            check = Check("file_absent", {"path": grader.path})
        case "baseline":
            raise InputError("a comparison with a recorded run is not read", "use an llm grader")
        case _ if criteria and isinstance(grader.focus, _File):
            return judged(f"About the file {grader.focus.path}: {criteria}")
        case _ if criteria:
            return judged(criteria)
        case _:
            raise InputError(f'a grader of type "{grader.type}" has no criteria for the judge')
    return replace(check, text=check.text or str(grader.name))


def _python_pattern(pattern: str, flags: str = "") -> str:
    """JavaScript's spelling of named groups, any character and flags, in Python's."""
    pattern = re.sub(r"(?<!\\)\(\?<(?=[A-Za-z_])", "(?P<", pattern)
    pattern = re.sub(r"\\k<(\w+)>", r"(?P=\1)", pattern).replace("[^]", r"[\s\S]")
    kept = "".join(flag for flag in "ims" if flag in flags)
    return f"(?{kept}){pattern}" if kept else pattern


def _regex(grader: _Grader) -> Check:
    pattern = _python_pattern(str(grader.pattern) or grader.body, grader.flags)
    how = re.fullmatch(r"contains|not_contains|count:\s*(\d{1,4})", grader.match)
    if not how:
        raise InputError(f'match is "{grader.match}"', "write contains, not_contains or count:N")
    params: dict[str, Any] = {"pattern": pattern, "negate": how[0] == "not_contains"}
    if how[1]:
        params |= {"count": int(how[1])}
    if isinstance(grader.target, _File):
        return Check("file_matches", {**params, "path": grader.target.path})
    if grader.target == "last_message":
        return Check("answer_matches", params)
    if grader.target == "trace":
        return Check("trace_matches", params)
    if grader.target == "mock_calls":
        count = 0 if params["negate"] else params.get("count")
        limits = {} if count is None else {"at_least": count, "at_most": count}
        return Check("service_called", {"pattern": pattern, **limits})
    if grader.target == "files":
        times = (
            f"exactly {how[1]} matches" if how[1] else "no match" if params["negate"] else "a match"
        )
        return judged(f"The paths of the files that the agent created hold {times} of /{pattern}/")
    raise InputError(f'the target "{grader.target}" is not read')


def _tool_used(grader: _Grader, names: Collection[str]) -> Check:
    """A call of `Skill` becomes a check that any harness can pass, and stays out of the lift."""
    if grader.tool == "Skill" and (grader.max == 0 or grader.min >= 1):
        kind = "skill_not_used" if grader.max == 0 else "skill_used"
        if not grader.input_match:
            return Check(kind, {})
        matching = [name for name in names if _names(grader.input_match, name)]
        if len(matching) > 1:
            matching = [name for name in matching if name in grader.input_match]
        if matching:
            return Check(kind, {"skill": max(matching, key=len)})
    tool = _call(_Call(grader.tool, grader.input_match))
    return tool_count(tool if isinstance(tool, dict) else {"name": tool}, grader.min, grader.max)


def _names(pattern: str, skill: str) -> bool:
    plugins = ["", *(f"{plugin}:" for plugin in re.findall(r"([\w-]+):", pattern))]
    try:
        compiled = re.compile(_python_pattern(pattern))
    except (re.error, OverflowError, RecursionError):
        return False
    return any(compiled.search(f'{{"skill":"{plugin}{skill}"}}') for plugin in plugins)


def _call(call: str | _Call) -> str | dict[str, str]:
    if isinstance(call, str):
        return call
    if not call.input_match:
        return call.tool
    return {"name": call.tool, "arguments_match": _python_pattern(call.input_match)}
