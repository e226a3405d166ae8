"""Names the eval files and graders that are not read, and no other file."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from skill_evals.cases import discovery
from skill_evals.cases.folders import children, is_folder, is_litter, real
from skill_evals.cases.formats.detection import UNKNOWN
from skill_evals.cases.model import Problem
from skill_evals.cases.ownership import Repository
from skill_evals.cases.skills import skill_file
from skill_evals.cases.written import EvalFile, problem, quoted
from skill_evals.documents import read_text
from skill_evals.errors import InputError
from skill_evals.patterns import lazy
from skill_evals.settings import CONFIG_NAME
from skill_evals.shipped import manual

_FORMATS = f"{manual('formats')} lists what is read"

_GRADER = lazy(
    r"(^|[_.-])(grade(rs?)?|judges?|scorers?|rubrics?|criteria|assertions|verifier)($|[_.-])",
    re.IGNORECASE,
)
_GRADERS = lazy(r"graders?\.(jsonl?|ya?ml)", re.IGNORECASE)
_CASE_AS_CODE = lazy(r"(.+\.)?eval\.([cm]?[jt]sx?|py)", re.IGNORECASE)
_CASE_AS_TEXT = lazy(
    r"((tasks|cases|scenarios|prompts)/.+|.+/(task|scenario|(case|task|scenario)[_-]?\d.*))"
    r"\.(md|txt)",
    re.IGNORECASE,
)
_BY_PRODUCT = lazy(r"readme.*|.*(results?|reports?|outputs?|schema)|test_.*", re.IGNORECASE)
_MORE_EVALS = lazy(r"evals[_. -].+|.+[_. -]evals", re.IGNORECASE)


def passed_over(
    skill: Path, repository: Repository, files: Sequence[EvalFile], used: Collection[object]
) -> Iterator[Problem]:
    """What lies beside the skill's `files`, and is neither one of them nor `used` by a case."""
    known = {real(file.path) for file in files}
    more = [
        path
        for path in _in_more_evals(skill, repository)
        if real(path) not in known and real(path) not in used
    ]
    if more:
        hint = f"move it into evals/, or name it under `evals` in {CONFIG_NAME}"
        yield _together(skill, more, "not run, since evals are not sought here", hint)
    read = [file for file in files if file.cases]
    homes = {_home(file.path, skill, repository) for file in read}
    left = [path for home in sorted(filter(None, homes)) for path in _evals_and_graders(home, 0)]
    for folder in dict.fromkeys((skill, *(file.path.parent for file in read))):
        left += [Path(entry) for entry in children(folder) if _GRADERS.fullmatch(entry.name)]
    left = [path for path in left if real(path) not in known and real(path) not in used]
    written = "\n".join(map(_text, read)) if left else ""
    if left := [path for path in dict.fromkeys(left) if path.name not in written]:
        yield _together(skill, left, "cases or graders that skill-evals does not read", _FORMATS)


def _in_more_evals(skill: Path, repository: Repository) -> Iterator[Path]:
    """Files of cases in a folder such as evals-extra/, other than another skill's."""
    for scope in (one for one in (skill, *skill.parents) if one.is_relative_to(repository.root)):
        for folder in repository.collections_in(scope):
            if not _MORE_EVALS.fullmatch(folder.name) or _BY_PRODUCT.fullmatch(folder.name):
                continue
            if scope == skill or not folder.name.endswith("-evals"):  # those are sought
                for path in discovery.files_under(folder, in_evals=True):
                    file = repository.read(path, scope)
                    is_evals = file.cases or file.unread not in ("", UNKNOWN)
                    if is_evals and not repository.is_taken(path, scope):
                        yield path


def _home(path: Path, skill: Path, repository: Repository) -> Path | None:
    """The folder around an eval file that holds this skill's evals alone."""
    for above in path.parents:
        if above == skill or not above.is_relative_to(repository.root):
            return None
        is_named = repository.names(skill) & set(discovery.names_in(Path(above.name)))
        if is_named and not skill.is_relative_to(above):
            return above
        if discovery.EVAL_FOLDER.fullmatch(above.name):
            others = set(repository.skills_under(above.parent)) - {skill}
            return above if above.is_relative_to(skill) or not others else None
    return None


def _evals_and_graders(folder: Path, depth: int) -> Iterator[Path]:
    for entry in children(folder):
        path = folder / entry.name
        if is_litter(entry.name) or entry.name.startswith(".") or _BY_PRODUCT.fullmatch(path.stem):
            continue
        if is_folder(entry):
            is_input = discovery.NOT_CASES.fullmatch(entry.name) or skill_file(path)
            if depth < discovery.MAX_DEPTH and not (is_input or entry.is_symlink()):
                yield from _evals_and_graders(path, depth + 1)
        elif (
            _GRADER.search(path.stem)
            or folder.name == "graders"
            or _CASE_AS_CODE.fullmatch(path.name)
            or _CASE_AS_TEXT.fullmatch(f"{folder.name}/{path.name}")
        ):
            yield path


def _text(file: EvalFile) -> str:
    try:
        return read_text(file.path)
    except InputError:
        return ""


def _together(skill: Path, paths: Sequence[Path], message: str, hint: str) -> Problem:
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    names = quoted((path.relative_to(folder) for path in paths), most=len(paths))
    return problem("warning", skill, folder, f"{message}: {names}", hint)
