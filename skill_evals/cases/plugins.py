"""The Claude Code plugin that a skill ships in."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path, PurePosixPath

from skill_evals.cases.folders import children, is_file
from skill_evals.cases.model import InputFile, Plugin, Skill
from skill_evals.cases.skills import installable, skill_name
from skill_evals.documents import read_json

_MANIFEST = ".claude-plugin/plugin.json"
_HOOKS = "hooks/hooks.json"
_LARGEST_SCRIPT = 1 << 20
# What a plugin at a repository's root would otherwise bring along: notes that repeat the skill.
_ABOUT_THE_PLUGIN = re.compile(
    r"(README|CHANGELOG|CONTRIBUTING|CLAUDE|AGENTS).*|docs|tests?|testing|\.github"
)


class Plugins:
    """Lists each plugin of a repository once, however many skills it has."""

    def __init__(self, root: Path, state: Path) -> None:
        self._root, self._state = root, state
        self._files = cache(self._list)

    def around(self, skill: Skill, hidden: Collection[Path]) -> Plugin | None:
        """The plugin whose `skills/` holds the skill, without it and the paths in `hidden`."""
        above = (one for one in skill.folder.parents if one.is_relative_to(self._root))
        home = next((one for one in above if is_file(one / _MANIFEST)), None)
        if home is None or not skill.folder.is_relative_to(home / "skills"):
            return None
        manifest, files = read_json(home / _MANIFEST), self._files(home)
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
    manifest = _text(waiting.pop(_MANIFEST, None))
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
