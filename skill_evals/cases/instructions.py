"""An instruction file as the subject: finds it, and reads it with its imports and its evals."""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases import discovery
from skill_evals.cases.folders import children, exists, is_file, is_folder, real
from skill_evals.cases.formats.detection import read_eval_file
from skill_evals.cases.model import Case, InputFile, Problem, Skill, Suite
from skill_evals.cases.ownership import Repository
from skill_evals.cases.skills import is_credential
from skill_evals.cases.suite import Assembly, files_of_checks
from skill_evals.cases.written import EvalFile, problem, quoted, unreadable
from skill_evals.documents import DocumentError, read_bytes, read_text
from skill_evals.errors import InputError
from skill_evals.settings import Project

# Of those in a folder that are one file, the first names it.
NAMES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
MOST_IMPORTS = 200

# Every name under which some harness takes a file as the project's instructions, and those of
# their drafts and backups. A manual's page, such as docs/agents.md, is the project's.
INSTRUCTIONS = re.compile(
    r"^(?!(?:.*/)?(?:docs?|documentation|content|website)/(?:[^.]*/)?(?-i:[A-Z]?[a-z]+)\.md$)"
    r"(?:.*/)?(?:(?:AGENTS?|CLAUDE|GEMINI)(?:\.local|\.override)?\.md"
    r"|(?-i:AGENTS|CLAUDE|GEMINI)(?:\.[\w-]+|[ _-](?:old|new|draft|backup|copy|v?\d+))?\.md"
    r"(?:\.(?:bak|backup|old|orig))?"
    r"|(?-i:QWEN|WARP|CRUSH)\.md|\.(?:cursor|windsurf|cline|roo)rules(?:/.+)?|\.goosehints"
    r"|\.github/(?:copilot-instructions\.md|instructions/.+)|\.junie/guidelines\.md"
    r"|\.(?:claude|cursor|windsurf|roo|continue|amazonq|augment)/rules/.+|\.kiro/steering/.+)$",
    re.IGNORECASE,
)
_PROSE = re.compile(r"\.(md[cx]?|markdown)$", re.IGNORECASE)
_ABOUT_THE_PROJECT = re.compile(
    r"(^|/)((README|CONTRIBUTING|CHANGELOG)[^/]*"
    r"|(.*(requirements|constraints).*|CMakeLists|LICEN[SC]E|VERSION|runtime|robots)\.txt)$",
    re.IGNORECASE,
)
COMMENT = r"<!--(?s:.*?)(?:-->|\Z)"
_IMPORT = re.compile(
    rf"^[ \t]*(?P<fence>```|~~~)(?s:.*?)(?:^[ \t]*(?P=fence)|\Z)|`[^`\n]*`|{COMMENT}"
    r"|(?<![\w@])@(?P<path>(?:\\ |[^\s`*\"'()<>\[\]#])*[\w-])",
    re.MULTILINE,
)
_ONLY_AN_IMPORT = re.compile(r"(?i)(?:(?:see|read|follow):?\s+)?@(\S+\.md)\.?")
_NO_TRIGGERS = "an instruction file is in every conversation, so there is no load to test"


def find_instructions(path: Path) -> list[Path]:
    """The instruction file at `path`, or those under it that have evals; each one once."""
    if is_folder(path):
        pages = map(_page_of, discovery.instruction_evals(real(path)))
    elif discovery.is_instruction_evals(path):
        pages = map(_page_of, [real(path.parent) / path.name])
    else:
        return [_original(real(path.parent) / path.name)] if _rank(path) < len(NAMES) else []
    return list(dict.fromkeys(map(_original, pages)))


def evals_path(page: Path) -> Path:
    return page.with_name(f"{page.stem}.EVAL.yaml")


def is_own(path: str) -> bool:
    """Whether an imported file is part of the instructions. A README or a package.json is the
    project's, and both arms have it."""
    is_text = bool(_PROSE.search(path)) or path.lower().endswith((".txt", ".rst"))
    return is_text and not _ABOUT_THE_PROJECT.search(path)


def is_name_of_instructions(name: str) -> bool:
    """Of the name that results are kept under."""
    return name.endswith(NAMES)


def imports(text: str, path: str) -> Iterator[str]:
    """What the file at `path` names as `@path` outside code, from the same root as `path`."""
    return (_target(found, path) for found in _IMPORT.finditer(text) if found["path"])


def with_imports(text: str, path: str, written: Callable[[str], str | None]) -> str:
    """With each import as `written` gives it. None leaves it as it is."""

    def rewritten(found: re.Match[str]) -> str:
        new = written(_target(found, path)) if found["path"] else None
        return found[0] if new is None else new

    return _IMPORT.sub(rewritten, text)


def reachable(files: Mapping[str, bytes], start: str) -> dict[str, int]:
    """The files that `start` leads to, itself first, with the number of imports on the way."""
    hops, waiting = {start: 0}, [start]
    for path in waiting:
        for target in _imports_of(path, files[path], is_page=path == start):
            if target in files and target not in hops:
                hops[target] = hops[path] + 1
                waiting.append(target)
    return hops


def read_instructions(path: Path, project: Project) -> Skill:
    """Any file as the instructions, or a folder's own. Raises InputError."""
    if is_folder(path):
        path = next(iter(_pages_in(path)), path / NAMES[0])
    page = _original(real(path.parent) / path.name)
    root = discovery.repository_root(page.parent, page.parent, project.root)
    return _read(page, _bare(page, root, project), {project.state})


def read_instruction_suite(page: Path, repository: Repository) -> Suite:
    """As `read_suite`, for a file that `find_instructions` gave."""
    bare = _bare(page, repository.root, repository.project)
    try:
        return _read_suite(page, bare, repository)
    except (InputError, OSError) as error:
        fault = unreadable(error, bare.folder, page)
    return Suite(bare, (), (fault,))


def _bare(page: Path, root: Path, project: Project) -> Skill:
    """Named by its place in the project, so that each in a monorepo has a history of its own."""
    inside = page.is_relative_to(project.root)
    folders = page.parent.relative_to(project.root).parts if inside else page.parent.parts[-1:]
    usual = NAMES[_rank(page)] if _rank(page) < len(NAMES) else page.name
    name = ".".join(re.sub(r"[^\w.-]+", "-", part).strip(".") for part in (*folders, usual))
    place = page.relative_to(root).as_posix()
    return Skill(name, root, "", {}, "", (), subject="instructions", page=place)


def _read(page: Path, bare: Skill, hidden: Collection[Path]) -> Skill:
    """Its text comes first among its files. A link's imports lead from what it links to."""
    root, source = bare.folder, real(page)
    if not os.path.lexists(page):
        raise DocumentError(page, "no such file", "restore it, or delete its evals too")
    if not (source.is_relative_to(root) and exists(source)):
        raise DocumentError(page, "a link that is broken or leads outside the repository")
    if not read_text(source).strip():
        raise DocumentError(page, "it is empty, so there is nothing to measure")
    start = source.relative_to(root).as_posix()
    files, waiting = {start: read_bytes(source)}, [start]
    left_out: dict[str, None] = {}
    for path in waiting:
        for target in _imports_of(path, files[path], is_page=path == start):
            if target in files or target in left_out:
                continue
            if not _may_install(target, root, hidden):
                left_out[target] = None
            elif len(files) > MOST_IMPORTS:
                raise DocumentError(page, f"it imports more than the limit of {MOST_IMPORTS} files")
            else:
                files[target] = read_bytes(root / target)
                waiting.append(target)
    installed = tuple(InputFile(path, content) for path, content in files.items())
    return replace(bare, files=installed, left_out=tuple(filter(_looks_like_a_file, left_out)))


def _may_install(target: str, root: Path, hidden: Collection[Path]) -> bool:
    if target.startswith(("/", "~", "../")) or ".git" in target.split("/"):
        return False
    source = real(root / target)
    is_private = is_credential(source) or discovery.is_instruction_evals(source)
    is_private = is_private or any(map(source.is_relative_to, hidden))
    return is_file(source) and source.is_relative_to(root) and not is_private


def _looks_like_a_file(target: str) -> bool:
    """And not like `@alice` or `@types/node`."""
    return "." in posixpath.basename(target)


def _imports_of(path: str, content: bytes, *, is_page: bool) -> Iterator[str]:
    text = content.decode("utf-8-sig", "replace") if is_page or _PROSE.search(path) else ""
    return imports(text, path)


def _target(found: re.Match[str], path: str) -> str:
    named = found["path"].replace("\\ ", " ")
    if named.startswith("~"):
        return named
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), named))


def _rank(page: Path) -> int:
    lower = [name.lower() for name in NAMES]
    return lower.index(page.name.lower()) if page.name.lower() in lower else len(NAMES)


def _pages_in(folder: Path) -> list[Path]:
    """Claude Code reads .claude/CLAUDE.md as the CLAUDE.md of the folder above."""
    home = folder.parent if folder.name == ".claude" else folder
    found = (Path(entry) for place in (home, home / ".claude") for entry in children(place))
    return sorted((path for path in found if _rank(path) < len(NAMES)), key=_rank)


def _page_of(evals: Path) -> Path:
    name = f"{evals.name.partition('.')[0]}.md"
    beside = (Path(one) for one in children(evals.parent) if one.name.lower() == name.lower())
    return next(beside, evals.with_name(name))


def _original(page: Path) -> Path:
    """The file beside it that it is a link to or only imports, else itself."""
    source, pages = _source(page), _pages_in(page.parent)
    same = [one for one in pages if _source(one) == source] if page in pages else []
    return source if source in same else next(iter(same), page)


def _source(page: Path) -> Path:
    seen = [real(page)]
    with suppress(InputError):
        while True:
            text = re.sub(rf"(?m){COMMENT}|^#+ .*", "", read_text(seen[-1])).strip()
            found = _ONLY_AN_IMPORT.fullmatch(text)
            target = seen[-1].parent / found[1] if found else None
            if target is None or _rank(target) == len(NAMES) or real(target) in seen:
                break
            seen.append(real(target))
    return seen[-1]


def _read_suite(page: Path, bare: Skill, repository: Repository) -> Suite:
    root, state = repository.root, repository.project.state
    places = dict.fromkeys(one.parent for one in (page, *_pages_in(page.parent)))
    beside = [Path(entry) for place in places for entry in children(place)]
    paths = [p for p in beside if discovery.is_instruction_evals(p)]
    paths = [p for p in paths if _original(_page_of(p)) == page]
    files = [read_eval_file(path, root, tuple) for path in paths]
    # An application's own evals/ is the project's, unless the cases keep their material there.
    written = "\n".join(read_text(file.path) for file in files if not file.error)
    folders = (p for p in beside if discovery.EVAL_FOLDER.fullmatch(p.name) and is_folder(p))
    key = {*map(real, paths), *(real(p) for p in folders if f"{p.name}/" in written)}
    tables = {part for file in files for part in file.parts}
    key |= tables

    assembly = Assembly(page.parent, repository, {state, *key})
    for file in files:
        assembly.add(file)
    of_checks = set(files_of_checks(assembly.cases))
    key |= of_checks
    key |= {Path(str(file.source)) for case in assembly.cases for file in case.service_files}
    skill = _read(page, bare, {state, *key})

    problems = [found for file in files for found in file_problems(file, root)]
    problems += (
        replace(found, file=os.path.relpath(page.parent / found.file, root))
        for found in assembly.problems
    )
    problems += _import_problems(skill)
    cases = []
    for whole in assembly.cases:
        if _is_about_loading(whole):
            hint = "remove should_trigger, invoke_skill and skill_used, and check the work"
            problems.append(problem("error", root, whole.source, _NO_TRIGGERS, hint, whole.id))
            continue
        case, dropped = _without_instructions(whole, skill, of_checks | tables)
        cases.append(_with_project_files(case, skill))
        if dropped:
            message = f"no workspace gets {quoted(dropped)}: the control has no instruction file"
            problems.append(problem("warning", root, case.source, message, case=case.id))
    # With the evals, so that every version of the file gets a repository without the same paths.
    key |= {root / file.path for file in skill.files if is_own(file.path)}
    outermost = [path for path in key if key.isdisjoint(path.parents)]
    return Suite(skill, tuple(cases), tuple(problems), tuple(sorted(outermost)))


def file_problems(file: EvalFile, root: Path) -> Iterator[Problem]:
    if file.error:
        yield problem("error", root, file.path, file.error.message, file.error.hint)
    elif file.unread:
        yield problem("error", root, file.path, f"it is in {file.unread}", "write it as EVAL.yaml")
    yield from (problem("warning", root, file.path, text) for text in file.warnings)


def _import_problems(skill: Skill) -> Iterator[Problem]:
    for target in skill.left_out:
        if target.startswith(("/", "~", "../")):
            why = "is outside the repository"
        elif exists(skill.folder / target):
            why = "holds evals or credentials, or leads outside the repository"
        else:
            why = "does not exist"
        message = f'it imports "{target}", which {why}, so that is not installed'
        yield Problem("warning", skill.page, message)


def _is_about_loading(case: Case) -> bool:
    """A check that names a skill is about a sibling."""
    loads = (c for c in case.checks if c.kind in ("skill_used", "skill_not_used"))
    named = (c.params.get("skill") if isinstance(c.params, dict) else c.params for c in loads)
    is_unnamed = not all(isinstance(name, str) and name for name in named)
    return case.kind == "trigger" or case.invoke_skill or is_unnamed


def _without_instructions(
    case: Case, skill: Skill, evals: Collection[Path]
) -> tuple[Case, list[str]]:
    own = {file.path: file.read() for file in skill.files if is_own(file.path)}
    unfair = {*evals, *(real(skill.folder / path) for path in own)}
    texts = set(filter(bytes.strip, own.values()))

    def is_dropped(file: InputFile) -> bool:
        is_named = INSTRUCTIONS.search(file.path) or discovery.is_instruction_evals(Path(file.path))
        if is_named or file.path in own or file.source in unfair:
            return True
        return is_own(file.path) and _size(file) in map(len, texts) and file.read() in texts

    dropped = {file.path for file in case.files if is_dropped(file)}
    files = tuple(file for file in case.files if file.path not in dropped)
    announced = tuple(path for path in case.announced_files if path not in dropped)
    return replace(case, files=files, announced_files=announced), sorted(dropped)


def _with_project_files(case: Case, skill: Skill) -> Case:
    """Or the file would win by bringing in the code that the task needs."""
    there = {file.path for file in case.files}
    imported = (f for f in skill.files[1:] if not (is_own(f.path) or INSTRUCTIONS.search(f.path)))
    lacking = tuple(file for file in imported if file.path not in there)
    return case if case.repository else replace(case, files=case.files + lacking)


def _size(file: InputFile) -> int:
    return len(file.source) if isinstance(file.source, bytes) else file.source.stat().st_size
