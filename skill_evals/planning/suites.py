"""Finds skills and reads their evals, with every check validated."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

import msgspec
from msgspec.structs import replace

from skill_evals.cases.check_files import RUNNING, CheckFiles, is_in_evals
from skill_evals.cases.discovery import find_skills, repository_root
from skill_evals.cases.folders import children, exists, is_file, is_folder, matching, real
from skill_evals.cases.harbor import find_tasks, is_task, read_task
from skill_evals.cases.instructions import find_instructions, read_instruction_suite
from skill_evals.cases.model import Case, Check, InputFile, Problem, Skill, Suite, Taken
from skill_evals.cases.ownership import Repository
from skill_evals.cases.skills import read_skill, skill_file
from skill_evals.cases.suite import read_suite
from skill_evals.cases.whole import Whole, WholeCheckFiles, is_plugin
from skill_evals.cases.written import Severity, problem, quoted
from skill_evals.documents import reading_together
from skill_evals.errors import InputError
from skill_evals.grading.registry import build_check
from skill_evals.harnesses.registry import open_harness
from skill_evals.records import encode
from skill_evals.settings import CONFIG_NAME, Project
from skill_evals.shell import SCRIPT

# Claude Code cuts a description and its `when_to_use` here.
LONGEST_LISTING = 1536


def load_suites(paths: Sequence[Path], project: Project, taken: Taken | None = None) -> list[Suite]:
    """The skills under `paths`, or each path `taken` as one subject. A broken one has error
    problems, and stops no other."""
    if taken:
        given = paths or configured_folders(project, taken) or [Path()]
        if taken == "whole":  # a folder that has nothing but Harbor tasks stands for each
            given = [one for path in given for one in _only_tasks(path) or [path]]
        return [load_whole(path, project, taken) for path in {real(p): p for p in given}.values()]
    roots: dict[Path, Path] = {}
    pages: dict[Path, Path] = {}
    tasks: dict[Path, None] = {}
    for path in paths or [Path()]:
        if not exists(path):
            shelves = (project.root / "skills", *project.root.glob("*/skills"))
            named = (os.path.relpath(shelf / path) for shelf in shelves if exists(shelf / path))
            hint = next((f"did you mean {folder}?" for folder in named), "")
            raise InputError(f"{path}: no such file or folder", hint)
        folders, found = find_skills(path), find_instructions(path)
        tasks |= dict.fromkeys(own := find_tasks(path))
        if not (folders or found or own):
            raise InputError(f"no SKILL.md in or under {path}", _where_to_look(path))
        pages |= {page: repository_root(page.parent, path, project.root) for page in found}
        for folder in folders:
            roots.setdefault(folder, repository_root(folder, path, project.root))
    repository = cache(lambda root: Repository(root, project))
    suites = [_validated(read_suite(one, repository(root)), root) for one, root in roots.items()]
    read = (_validated(read_instruction_suite(p, repository(at)), at) for p, at in pages.items())
    # A Harbor task's skills are measured by the task, unless they have cases of their own.
    suites = [s for s in suites if s.cases or tasks.keys().isdisjoint(s.skill.folder.parents)]
    return [*_without_copies(suites), *read, *(_validated(read_task(one), one) for one in tasks)]


def _only_tasks(path: Path) -> list[Path]:
    tasks = find_tasks(path)
    others = (skill for skill in find_skills(path) if {*tasks}.isdisjoint(skill.parents))
    return tasks if tasks and not any(others) else []


def load_whole(path: Path, project: Project, taken: Taken = "whole") -> Suite:
    """The plugin or folder of skills at `path`, as one subject."""
    folder = real(path)
    if is_task(folder):
        return _validated(read_task(folder), folder)
    if is_file(folder):
        raise InputError(f"{path} is a file, and --{taken} takes a plugin or a folder of skills")
    has_only_parts = is_plugin(folder) and not find_skills(folder)
    found = [] if has_only_parts else load_suites([path], project)
    root = repository_root(folder, path, project.root)
    skills = [suite for suite in found if suite.skill.subject == "skill"]
    whole = Whole(folder, Repository(root, project), skills, taken)
    return whole.joined(_validated(whole.own_suite(), root))


def configured_folders(project: Project, taken: Taken) -> list[Path]:
    folders: list[Path] = []
    for pattern in project.settings.whole if taken == "whole" else project.settings.routing:
        found = [project.root / match for match in matching(pattern, project.root)]
        if not any(map(is_folder, found)):
            raise InputError(f'{CONFIG_NAME}: {taken}: no folder matches "{pattern}"')
        folders += map(real, filter(is_folder, found))
    return list(dict.fromkeys(folders))


def configured_suites(paths: Sequence[Path], project: Project) -> list[Suite]:
    """The folders at or under `paths` that the settings `whole` and `routing` name."""
    kinds: tuple[Taken, ...] = ("whole", "routing")
    return [
        load_whole(folder, project, taken)
        for taken in kinds
        for folder in configured_folders(project, taken)
        if any(folder.is_relative_to(real(path)) for path in paths)
    ]


def require_sound(suite: Suite) -> None:
    for found in suite.problems:
        if found.severity == "error":
            where = os.path.relpath(suite.skill.folder / found.file)
            case = f", case {found.case}" if found.case else ""
            raise InputError(f"{where}{case}: {found.message}", found.hint)


def require_skill(skill: Skill, command: str) -> None:
    if skill.subject == "instructions":
        raise InputError(
            f"`{command}` is for skills, and {os.path.relpath(skill.path)} is an instruction file",
            "`run`, `lint` and `ablate` work on it",
        )


def siblings_of(suite: Suite, project: Project) -> tuple[Skill, ...]:
    """The skills that the `siblings` setting installs beside this one, in both arms."""
    wanted, own = project.settings.siblings, suite.skill
    folders: list[Path] = []
    if wanted is True and own.subject == "skill" and not (own.folder / ".git").exists():
        folders = [Path(entry) for entry in children(own.folder.parent) if skill_file(Path(entry))]
    for pattern in () if isinstance(wanted, bool) else wanted:
        matches = matching(pattern, project.root)
        found = [folder for match in matches for folder in find_skills(project.root / match)]
        if not found:
            raise InputError(f'{CONFIG_NAME}: siblings: no skill matches "{pattern}"')
        folders += found
    repository = cache(lambda root: Repository(root, project))
    siblings: dict[str, Skill] = {}
    for folder in dict.fromkeys(map(real, folders)):
        # A skill that holds this one would bring it into the baseline.
        if own.page or not own.folder.is_relative_to(folder):
            other = read_suite(folder, repository(repository_root(folder, folder, project.root)))
            skill = other.skill
            if not skill.files and "the limit of" in other.problems[0].message:
                require_sound(other)  # it is a skill, so trials without it would mislead
            if skill.files and skill.name not in (one.name for one in (own, *own.members)):
                siblings.setdefault(skill.name, skill)
    return tuple(siblings.values())


def _where_to_look(path: Path) -> str:
    if is_plugin(real(path)):
        return "to evaluate a plugin's commands, agents and hooks, add --whole"
    if pages := [page for one in children(path) for page in find_instructions(Path(one))]:
        return f"to measure its instruction file, give {os.path.relpath(pages[0])} as the path"
    for above in real(path).parents:
        if skill_file(above):
            return f"did you mean {os.path.relpath(above)}?"
    return "give a skill's folder, or a folder of skills"


@reading_together()
def _validated(suite: Suite, root: Path) -> Suite:
    problems = list(suite.problems)
    kind = WholeCheckFiles if suite.skill.is_several else CheckFiles
    folder, files = suite.skill.folder, kind(suite.skill, root)
    cases = tuple(_with_checks(case, folder, root, files, problems) for case in suite.cases)
    return replace(suite, cases=cases, problems=tuple(problems))


def _with_checks(
    case: Case, skill: Path, root: Path, files: CheckFiles, problems: list[Problem]
) -> Case:
    checks: dict[bytes, Check] = {}
    for written in case.checks:
        try:
            built = build_check(written).with_files(case.source.parent, root)
            params = msgspec.to_builtins(built, str_keys=True)
            check = replace(written, params=params, text=written.text or built.describe())
            if check.kind == "prefer" and check.required:
                raise InputError(
                    "a `prefer` check cannot be `required`, since it is in no trial's score",
                    f"to gate on it, set `gate: {{preferred: true}}` in {CONFIG_NAME}",
                )
            if check.kind in RUNNING:
                check = files.bound(check, case)
                build_check(check)  # for the case's `may_edit`
                problems += _nowhere_problems(check, case, skill)
        except InputError as error:
            problems.append(
                problem("error", skill, case.source, error.message, error.hint, case.id)
            )
            continue
        key = encode([check.kind, check.params])
        first = checks.setdefault(key, check)
        checks[key] = replace(first, required=first.required or check.required)
    return replace(case, checks=tuple(checks.values()))


def _nowhere_problems(check: Check, case: Case, skill: Path) -> Iterator[Problem]:
    for path in check.params.get("nowhere", ()):
        if case.repository and case.repository.path and not is_in_evals(path):
            continue  # the other repository may have it; if not, grading says so
        if not any(PurePosixPath(path).name in command for command in case.setup):
            is_certain = is_in_evals(path) and SCRIPT.fullmatch(path) and not case.setup
            severity: Severity = "error" if is_certain else "warning"
            message = (
                f'{check.kind} needs "{path}", which is not in the skill, its evals or the case'
            )
            hint = "correct the path, or ask for the file in the prompt"
            yield problem(severity, skill, case.source, message, hint, case.id)


def _without_copies(suites: list[Suite]) -> list[Suite]:
    """Repositories often keep a copy of a skill for each harness. It is evaluated once."""
    counts = Counter(suite.skill.name for suite in suites)
    kept: dict[Path, Suite] = {}
    for suite in sorted(
        suites, key=lambda one: (-len(one.cases), str(one.skill.folder).count("/."))
    ):
        is_shared = counts[suite.skill.name] > 1
        if not (is_shared and any(_is_copy(suite, other) for other in kept.values())):
            kept[suite.skill.folder] = suite
    left = [suite for suite in suites if suite.skill.folder in kept]
    return [_less_outer_cases(one, left) if counts[one.skill.name] > 1 else one for one in left]


def _less_outer_cases(suite: Suite, suites: Sequence[Suite]) -> Suite:
    """A skill at a repository's root keeps its evals from a copy that is packaged inside it."""
    own = suite.skill
    outer = (s for s in suites if s.skill.name == own.name and s.skill.folder in own.folder.parents)
    taken = {case.source for one in outer for case in one.cases}
    return replace(suite, cases=tuple(case for case in suite.cases if case.source not in taken))


def _is_copy(suite: Suite, of: Suite) -> bool:
    def same(one: InputFile, other: InputFile) -> bool:
        return one.path == other.path and one.read() == other.read()

    def cases(one: Suite) -> list[tuple[str, tuple[Check, ...]]]:
        return [(case.prompt, case.checks) for case in one.cases]

    return (
        suite.skill.name == of.skill.name
        and suite.skill.files[:1] == of.skill.files[:1] != ()
        and cases(suite) in ([], cases(of))
        and len(suite.skill.files) == len(of.skill.files)
        and all(map(same, suite.skill.files, of.skill.files))
    )


def one_suite(path: Path, project: Project) -> Suite:
    """The skill at `path`, else the only one under it. Its SKILL.md can be read."""
    suites = load_suites([path], project)
    folder = path.resolve().parent if path.is_file() else path.resolve()
    here = [suite for suite in suites if suite.skill.path == folder]
    here = here or [suite for suite in suites if not suite.skill.page]
    if len(here or suites) > 1:
        folders = quoted(os.path.relpath(suite.skill.path) for suite in suites)
        raise InputError(f"there are {len(suites)} skills under {path}", f"name one: {folders}")
    [suite] = here or suites
    if not suite.skill.files:
        fault = suite.problems[0]
        where = os.path.relpath(suite.skill.folder / fault.file)
        raise InputError(f"{where}: {fault.message}", fault.hint)
    return suite


def loads_by_itself(skill: Skill) -> bool:
    """Claude Code and Codex each have a setting that hides a skill from the model."""
    return all(open_harness(name).loads_by_itself(skill) for name in ("claude", "codex"))


def offered(suite: Suite, project: Project) -> dict[str, str]:
    """Descriptions by name, sorted: the skill, its siblings and the rest of its plugin."""
    own = suite.skill
    beside = [own.folder.parent / entry.name for entry in children(own.folder.parent)]
    in_plugin = [read_skill(folder) for folder in beside if own.plugin and skill_file(folder)]
    others = filter(loads_by_itself, (*in_plugin, *siblings_of(suite, project)))
    return dict(sorted({skill.name: listed_description(skill) for skill in (*others, own)}.items()))


def listed_description(skill: Skill) -> str:
    whole = f"{skill.description} {skill.frontmatter.get('when_to_use') or ''}"
    return " ".join(whole.split())[:LONGEST_LISTING]
