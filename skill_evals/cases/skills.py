"""Reads a skill's folder, and the plugin that it ships in, into what an agent gets of them."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path, PurePosixPath

from skill_evals.cases.folders import GitIgnore, Listing, children, exists, is_file, real
from skill_evals.cases.frontmatter import read_page
from skill_evals.cases.model import InputFile, Plugin, Skill
from skill_evals.documents import DocumentError, read_bytes, read_json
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

PLUGIN_MANIFEST = ".claude-plugin/plugin.json"
_HOOKS = "hooks/hooks.json"
_LARGEST_SCRIPT = 1 << 20
# What a plugin at a repository's root would otherwise bring along: notes that repeat the skill.
_ABOUT_THE_PLUGIN = re.compile(
    r"(README|CHANGELOG|CONTRIBUTING|CLAUDE|AGENTS).*|docs|tests?|testing|\.github"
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


class Plugins:
    """Lists each plugin of a repository once, however many skills it has."""

    def __init__(self, root: Path, state: Path) -> None:
        self._root, self._state = root, state
        self.files = cache(self._list)

    def around(self, skill: Skill, hidden: Collection[Path]) -> Plugin | None:
        """The plugin whose `skills/` holds the skill, without it and the paths in `hidden`."""
        above = (one for one in skill.folder.parents if one.is_relative_to(self._root))
        home = next((one for one in above if is_file(one / PLUGIN_MANIFEST)), None)
        if home is None or not skill.folder.is_relative_to(home / "skills"):
            return None
        manifest, files = read_json(home / PLUGIN_MANIFEST), self.files(home)
        # Copies of the skill, kept for other harnesses, would put it in the baseline.
        pages = (f"/{skill.name}/SKILL.md", f"/{skill.folder.name}/SKILL.md")
        copies = tuple(f.path.removesuffix("SKILL.md") for f in files if f.path.endswith(pages))
        unwanted = tuple(f"{path}/" for path in (skill.folder, *hidden))
        return Plugin(
            name=skill_name(home, manifest.get("name") if isinstance(manifest, dict) else None),
            files=tuple(
                file
                for file in files
                if not (file.path.startswith(copies) or f"{file.source!s}/".startswith(unwanted))
            ),
            skill_path=(skill.folder.parent / skill.name).relative_to(home).as_posix(),
        )

    def _list(self, home: Path) -> list[InputFile]:
        about = [Path(one) for one in children(home) if _ABOUT_THE_PLUGIN.fullmatch(one.name)]
        return installable(home, self._root, {self._state, *about}).files


def hook_source(plugin: Plugin) -> str:
    """The text of a plugin's hooks and of the scripts that they name. Empty if it has no hooks."""
    waiting = {file.path: file for file in plugin.files if not file.path.endswith(".md")}
    manifest = _text(waiting.pop(PLUGIN_MANIFEST, None))
    declared = manifest if re.search(r'"hooks"\s*:', manifest) else ""
    found = list(filter(None, (_text(waiting.pop(_HOOKS, None)), declared)))
    for text in found:  # it grows as scripts are found
        words = set(re.findall(r"[\w.-]+", text))
        for path in list(waiting):
            script = PurePosixPath(path)
            if script.name in words or (script.parts[0] == "hooks" and script.stem in words):
                found.append(_text(waiting.pop(path)))
    return "\n".join(found)


def _text(file: InputFile | None) -> str:
    source = file.source if file else b""
    if isinstance(source, bytes):
        return source.decode(errors="replace")
    try:
        with source.open("rb") as script:
            return script.read(_LARGEST_SCRIPT).decode(errors="replace")
    except OSError:  # reported when the plugin is installed
        return ""


def read_by_hooks(source: str, skill: str, path: str) -> bool:
    """Whether hooks with this source seem to read the file at `path` in a skill's folder."""

    def named(name: str) -> bool:
        return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", source))

    return named(skill) and named(PurePosixPath(path).name)
