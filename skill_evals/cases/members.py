"""The parts of a plugin or folder that is one subject: its skills, commands and agents."""

import os
import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from msgspec.structs import replace

from skill_evals.cases.frontmatter import parse_page
from skill_evals.cases.model import Case, InputFile, Plugin, Skill, Taken
from skill_evals.cases.skills import PLUGIN_MANIFEST


def taken_as(name: str) -> Taken | None:
    """From a subject's name, such as `toolkit+whole`. No skill's name has a plus sign."""
    kinds: dict[str, Taken] = {"whole": "whole", "routing": "routing"}
    return kinds.get(name.partition("+")[2])


def owner_of(case: Case, subject: Skill) -> Skill:
    """The member whose case it is, else the subject itself."""
    return next((one for one in subject.members if one.name == case.member), subject)


def place_of(member: Skill, folder: Path, *, in_plugin: bool) -> str:
    """What the paths of a member's files start with, among those of the whole in `folder`."""
    if in_plugin and member.folder == folder:
        return ""
    if in_plugin and member.folder.is_relative_to(folder):
        place = member.folder.relative_to(folder)
        # Outside skills/, it is the manifest that names its folder.
        return f"{place.with_name(member.name) if place.parts[0] == 'skills' else place}/"
    return f"skills/{member.name}/"


def manifest_of(plugin: Plugin) -> dict[str, Any]:
    for file in plugin.files:
        if file.path == PLUGIN_MANIFEST:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(_text(file), type=dict[str, Any])
    return {}


def pages(whole: Skill, kind: str) -> dict[str, InputFile]:
    """A plugin's `commands` or `agents`, by name. Its manifest may name other places for them."""
    if whole.plugin is None:
        return {}
    declared = manifest_of(whole.plugin).get(kind, [])
    written = (kind, *(declared if isinstance(declared, list) else [declared]))
    places = tuple(f"{posixpath.normpath(one)}/" for one in written if isinstance(one, str))
    found = (f for f in whole.plugin.files if f"{f.path}/".startswith(places))
    return {PurePosixPath(file.path).stem: file for file in found if file.path.endswith(".md")}


def frontmatter_of(page: InputFile) -> dict[str, Any]:
    return parse_page(_text(page), Path(page.path)).fields


def member_pages(whole: Skill) -> dict[str, str]:
    """By the name under which it loads, the file of each skill and command, from the folder."""
    commands = {name: file.path for name, file in pages(whole, "commands").items()}
    skills = {m.name: os.path.relpath(m.folder / "SKILL.md", whole.folder) for m in whole.members}
    return commands | skills


def without_files(whole: Skill, is_unwanted: Callable[[InputFile], bool]) -> Skill:
    """In all the places that list them."""

    def kept(files: Sequence[InputFile]) -> tuple[InputFile, ...]:
        return tuple(file for file in files if not is_unwanted(file))

    plugin = whole.plugin and replace(whole.plugin, files=kept(whole.plugin.files))
    members = tuple(without_files(one, is_unwanted) for one in whole.members)
    return replace(whole, files=kept(whole.files), plugin=plugin, members=members)


def _text(file: InputFile) -> str:
    return file.read().decode("utf-8-sig", "replace")
