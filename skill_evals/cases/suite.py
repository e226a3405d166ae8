"""Reads one skill and its evals."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases import answer_key, locations
from skill_evals.cases.assembly import Assembly
from skill_evals.cases.check_files import CheckFiles
from skill_evals.cases.folders import children, exists, is_file, real
from skill_evals.cases.formats.detection import UNKNOWN
from skill_evals.cases.model import Case, Problem, Skill, Suite
from skill_evals.cases.ownership import Evals, Repository, has_whole_cases
from skill_evals.cases.skills import is_results_folder, read_skill
from skill_evals.cases.written import EvalFile, Severity, plain, problem, quoted
from skill_evals.documents import DocumentError
from skill_evals.errors import InputError
from skill_evals.settings import CONFIG_NAME
from skill_evals.shipped import manual

_FORMATS = f"{manual('formats')} lists what is read"


def read_suite(folder: Path, repository: Repository) -> Suite:
    """Never raises for what is in the skill. Its checks are as written, and not yet validated."""
    try:
        return _read(folder, repository)
    except DocumentError as error:
        fault = problem("error", folder, Path(str(error.where)), error.cause, error.hint)
    except InputError as error:
        fault = problem("error", folder, folder, error.message, error.hint)
    except OSError as error:
        fault = problem("error", folder, Path(error.filename or folder), str(error.strerror))
    return Suite(Skill(repository.name(folder), folder, "", {}, "", ()), (), (fault,))


def _read(folder: Path, repository: Repository) -> Suite:
    root, state = repository.root, repository.project.state
    evals = repository.evals_of(folder)
    files = sorted(evals.files, key=_main_file_first)
    # A file that a case takes as its input is no eval file, whatever it holds.
    named = {Path(one.source).name for file in files for c in file.cases for one in c.fixtures}
    files = [file for file in files if file.path.name not in named or _is_surely_evals(file)]
    sources = {
        real(file.path) for file in files if file.unread != UNKNOWN or _is_surely_evals(file)
    }
    sources |= {real(part) for file in files if not file.unread for part in file.parts}

    inside = [Path(entry) for entry in children(folder) if _is_for_evals(Path(entry))]
    key = {*sources, *map(real, (*inside, *evals.places))}

    assembly = Assembly(folder, repository, {state, *key})
    for file in files:
        assembly.add(file)
    of_checks = {path for case in assembly.cases for path in _files_of_checks(case)}
    used = {file.source for case in assembly.cases for file in case.files} | of_checks
    used |= {real(part) for file in files for part in file.parts}

    key |= of_checks
    skill = read_skill(folder, root, {state, *key})
    used |= set(CheckFiles(skill, root).sources(assembly.cases))
    if spare := answer_key.only_for_evals(skill, used):
        key |= set(spare)
        skill = read_skill(folder, root, {state, *key})
    skill = replace(skill, plugin=repository.plugins.around(skill, key))

    cases, problems = [], [*_file_problems(folder, files, evals, used), *assembly.problems]
    for written in assembly.cases:
        case, dropped = answer_key.without_the_skill(written, skill, sources | of_checks)
        cases.append(case)
        if dropped and not (case.kind == "trigger" and case.id.endswith("-trigger")):
            message = f"{quoted(dropped)} is the skill's or its evals', so no workspace gets it"
            hint = "the with-skill arm has the skill installed; keep inputs in evals/files/"
            problems.append(problem("warning", folder, case.source, message, hint, case.id))
    problems += _link_problems(skill, root)
    if not (cases or problems):
        problems += _folder_problems(folder, [*inside, *repository.unread_beside(folder)])
    outermost = [path for path in key if key.isdisjoint(path.parents)]
    return Suite(skill, tuple(cases), tuple(problems), tuple(sorted(outermost)))


def _main_file_first(file: EvalFile) -> tuple[bool, Path]:
    """Where ids clash, the cases of the main file keep theirs."""
    return file.path.stem.lower() not in ("eval", "evals"), file.path


def _is_surely_evals(file: EvalFile) -> bool:
    is_at_the_top = locations.EVAL_FOLDER.fullmatch(file.path.parent.name) and has_whole_cases(file)
    return locations.has_eval_name(file.path) or bool(file.parts or file.skills or is_at_the_top)


def _is_for_evals(path: Path) -> bool:
    return bool(locations.EVAL_FOLDER.fullmatch(path.name)) or is_results_folder(path)


def _files_of_checks(case: Case) -> Iterator[Path]:
    """The Python functions and schemas that its checks are graded by."""
    for check in case.checks:
        if check.kind in ("python", "json_schema", "rubric"):
            given = check.params if isinstance(check.params, dict) else {"schema": check.params}
            name = str(given.get("function") or given.get("schema")).partition(":")[0]
            if is_file(path := case.source.parent / name):
                yield real(path)


def _file_problems(
    folder: Path, files: Sequence[EvalFile], evals: Evals, used: set[Path | bytes]
) -> Iterator[Problem]:
    unread = defaultdict(list)
    for file in files:
        is_input = real(file.path) in used and not _is_surely_evals(file)
        if file.unread and not (is_input and file.unread == UNKNOWN):
            unread[file.unread].append(file.path)
        if file.error and not is_input:
            # Deeper down, it may well be a fixture that is broken on purpose.
            is_error = locations.must_hold_cases(file.path) or file.path in evals.places
            severity: Severity = "error" if is_error else "warning"
            yield problem(severity, folder, file.path, file.error.message, file.error.hint)
        yield from (problem("warning", folder, file.path, text) for text in file.warnings)
        name = file.skills[0] if len(file.skills) == 1 else ""
        if name and file.cases and plain(name) not in evals.names:
            message = f'it is read as this skill\'s, but names the skill "{name}"'
            yield problem("warning", folder, file.path, message)
    for kind, paths in unread.items():
        for path in paths:
            message = f"in {kind}, which skill-evals does not read, so none of it is run"
            yield problem("warning", folder, path, message, _FORMATS)
    if evals.unclaimed:
        first, *others = evals.unclaimed
        also = f" (nor do {len(others)} more files)" if others else ""
        message = f"not run: it does not say that it is for this skill{also}"
        hint = f'add "skill_name" to it, or name it under `evals` in {CONFIG_NAME}'
        yield problem("warning", folder, first, message, hint)


def _folder_problems(folder: Path, places: Sequence[Path]) -> Iterator[Problem]:
    for place in places:
        if names := [entry.name for entry in children(place) if not entry.name.startswith(".")]:
            message = f"nothing here is in a format that skill-evals reads: {quoted(names)}"
            yield problem("warning", folder, place, message, _FORMATS)


def _link_problems(skill: Skill, root: Path) -> Iterator[Problem]:
    for name in skill.left_out:
        path = skill.folder / name
        if path.is_symlink() and not (real(path).is_relative_to(root) and exists(path)):
            message = "a link that is broken or leads outside the repository, so it is left out"
            yield problem("warning", skill.folder, path, message)
