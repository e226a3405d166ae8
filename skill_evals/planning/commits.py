"""Finds the commit that holds a set-up, and the settings of an earlier commit."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.answer_key import is_instruction
from skill_evals.cases.folders import exists
from skill_evals.documents import convert, parse_yaml
from skill_evals.errors import InputError, SetupError
from skill_evals.git import git, git_root
from skill_evals.settings import CONFIG_NAME, Project, Settings


def committed_as(
    project: Project, folder: Path, files: Collection[Path], folders: Collection[Path]
) -> str | None:
    """The commit that is checked out around `folder`, if it holds the whole set-up: `files` as
    they are, `folder` with no edit, nothing more in `folders`, and the `siblings` setting."""
    flags = ("--porcelain=v2", "--branch", "--untracked-files=no", "--no-renames", "-z")
    try:
        root = git_root(folder if folder.is_dir() else folder.parent)
        entries = git(root, "status", "--ignore-submodules", *flags).split("\0")[:-1]
        head = entries[0].removeprefix("# branch.oid ")
        tracked = _files_at(root, head)
    except SetupError:
        return None
    # An unmerged entry has two more fields before its path.
    edited = {root / e.split(" ", 10 if e[0] == "u" else 8)[-1] for e in entries if e[0] != "#"}
    if not (edited.isdisjoint(files) and all(str(file) in tracked for file in files)):
        return None
    siblings = project.settings.siblings
    if (siblings or project.root / CONFIG_NAME in edited) and (
        siblings != settings_at(root, head, project).siblings
    ):
        return None
    for path in edited:
        # What is gone, or is a link, is no longer among the files that were read.
        unread = path.is_symlink() or not exists(path)
        inside = any(map(path.is_relative_to, folders))
        by_name = is_instruction(str(path.relative_to(root))) or (siblings and is_page(path.name))
        if path.is_relative_to(folder) or (unread and (inside or by_name)):
            return None
    return head


def settings_at(root: Path, commit: str, project: Project) -> Settings:
    """Today's settings with the `siblings` and `evals` of that commit."""
    config, now = project.root / CONFIG_NAME, project.settings
    try:
        written = parse_yaml(git(project.root, "show", f"{commit}:./{CONFIG_NAME}"), config)
        given = written if isinstance(written, dict) else {}
        wanted = {key: given[key] for key in ("siblings", "evals") if key in given}
        then = convert(wanted, Settings, str(config))
    except (SetupError, InputError):
        then = Settings() if is_versioned(root, config) else now
    return replace(now, siblings=then.siblings, evals=then.evals)


def is_versioned(root: Path, path: Path) -> bool:
    """Whether a commit of `root` could hold it: it is neither ignored nor in another repository."""
    inside = [above for above in (path, *path.parents) if above.is_relative_to(root)]
    if not inside or any(exists(above / ".git") for above in inside[:-1]):
        return False
    try:
        git(root, "check-ignore", "--quiet", "--", str(path))
    except SetupError:
        return True
    return False


def is_page(path: str) -> bool:
    return path.rpartition("/")[2].lower() == "skill.md"


@lru_cache(maxsize=4)
def _files_at(root: Path, commit: str) -> frozenset[str]:
    names = git(root, "ls-tree", "-r", "--name-only", "-z", commit).split("\0")
    return frozenset(f"{root}/{name}" for name in names)
