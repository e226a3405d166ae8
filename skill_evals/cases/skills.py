"""Reads a skill's folder into what an agent gets of it."""

import re
from collections.abc import Collection
from pathlib import Path

from skill_evals.cases.folders import GitIgnore, Listing, children, exists, real
from skill_evals.cases.frontmatter import read_page
from skill_evals.cases.model import InputFile, Skill
from skill_evals.documents import DocumentError, read_bytes
from skill_evals.errors import InputError

# Inside a skill, these hold its own material, whatever the files are called.
RESOURCE_FOLDERS = ("assets", "references", "scripts", "templates", "examples")

_USABLE_NAME = re.compile(r"[^\W_][\w.-]{0,63}")
_CREDENTIALS = re.compile(
    r"\.env(rc|\.(?!example|sample|template|dist).*)?|.+\.env|\.(netrc|npmrc|pypirc|ssh|aws)"
    r"|id_(rsa|ed25519|ecdsa)|\.?credentials\.json|\.git-credentials|settings\.local\.json"
)
_ANSWER_KEY = re.compile(
    r"\.?evals|evaluations|__baselines__|__snapshots__|(.*\.)?evals?\.(jsonl?|ya?ml)"
    r"|.*\.prompts\.csv|(trigger[_-]evals?|eval[_-]queries)\.json"
    r"|skill-evals[.-].*\w",
    re.IGNORECASE,
)
_RESULTS = re.compile(
    r"(feedback|grading|timing|eval_metadata)\.json|benchmark\.(json|md)|evals?|iteration-\d+"
    r"|evals?[_-](results?|runs|reports?|outputs?)(\..*)?",
    re.IGNORECASE,
)


def skill_file(folder: Path) -> Path | None:
    found = [entry for entry in children(folder) if entry.name.lower() == "skill.md"]
    return folder / found[0].name if found else None


def skill_name(folder: Path, written: object) -> str:
    if isinstance(written, str) and _USABLE_NAME.fullmatch(written.strip()):
        return written.strip()
    return re.sub(r"[^\w.-]+", "-", folder.name).strip(".-")[:64] or "skill"


def read_skill(folder: Path, root: Path | None = None, hidden: Collection[Path] = ()) -> Skill:
    """The skill in `folder`, without the paths in `hidden`. Links may lead anywhere in `root`."""
    folder = real(folder)
    root = real(root) if root else folder
    source = skill_file(folder)
    if source is None:
        raise InputError(f"{folder}: no SKILL.md")
    if not (real(source).is_relative_to(root) and exists(source)):
        raise DocumentError(source, "a link that is broken or leads outside the repository")
    page = read_page(source)
    name = skill_name(folder, page.fields.get("name"))
    listing = installable(folder, root, set(hidden))
    others = [file for file in listing.files if file.path.lower() != "skill.md"]
    description = page.fields.get("description")
    return Skill(
        name=name,
        folder=folder,
        description=description.strip() if isinstance(description, str) else "",
        frontmatter=page.fields,
        frontmatter_text=page.frontmatter,
        files=(InputFile("SKILL.md", read_bytes(source)), *others),
        left_out=tuple(listing.left_out),
    )


def is_results_folder(path: Path) -> bool:
    """`<skill>-workspace`, where other tools keep their runs. A skill may have such a name too."""
    return path.name.endswith("-workspace") and path.is_dir() and not skill_file(path)


def _is_answer_key(path: Path, folder: Path) -> bool:
    """By its name alone: evals, and the results and feedback of earlier runs."""
    if _RESULTS.fullmatch(path.name):
        return not set(path.parts[len(folder.parts) :]) & set(RESOURCE_FOLDERS)
    return _ANSWER_KEY.fullmatch(path.name) is not None or is_results_folder(path)


def is_credential(path: Path) -> bool:
    return _CREDENTIALS.fullmatch(path.name) is not None


def installable(folder: Path, root: Path, hidden: set[Path]) -> Listing:
    """What is in `folder`, less evals, results, credentials and what git ignores."""
    ignored = GitIgnore(folder, root)

    def is_unwanted(path: Path) -> bool:
        return (
            path in hidden or _is_answer_key(path, folder) or is_credential(path) or ignored(path)
        )

    return Listing(folder, root, is_unwanted)
