"""Links from a skill's pages to files that an agent will not find."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from skill_evals.cases.folders import exists, texts
from skill_evals.cases.frontmatter import Page
from skill_evals.cases.model import Problem, Skill

_CODE_BLOCK = re.compile(r"^[ \t]*(```+|~~~+).*?(^[ \t]*\1|\Z)", re.DOTALL | re.MULTILINE)
_CODE = re.compile(r"`[^`\n]*`")
_LINK = re.compile(r"\]\((?:<([^>\n]+)>|([^()\s]+))(?:\s+\"[^\"\n]*\")?\)")
_NAMED_REFERENCE = re.compile(r"(?<![\w/.\[(-])(?:\./)?(references/[\w./-]+\.\w+)(?![\w*{<])")
_NOT_A_FILE = re.compile(r"^([A-Za-z][\w+.-]*:|[#/~])|[{}$*<>…]|\.\.\.|^[^./]*$")


def problems(skill: Skill, file: str, page: Page) -> Iterator[Problem]:
    installed = {one.path for one in skill.files}
    if skill.plugin:
        installed |= {os.path.relpath(f.path, skill.plugin.skill_path) for f in skill.plugin.files}
    installed |= {path[: end.start()] for path in installed for end in re.finditer("/", path)}
    for name, text in {file: page.body, **_references(skill)}.items():
        prose = _CODE_BLOCK.sub("", text)
        linked = [unquote(a or b) for a, b in _LINK.findall(_CODE.sub("", prose))]
        named = _NAMED_REFERENCE.findall(prose) if name == file else []
        for target in dict.fromkeys(link.partition("#")[0] for link in (*linked, *named)):
            paths = [os.path.normpath(Path(base, target)) for base in (_folder(name), "")]
            if _NOT_A_FILE.search(target) or {".", *installed} & set(paths):
                continue
            if exists(skill.folder / paths[0]):
                message = f'it points to "{target}", which is not installed with the skill'
                yield Problem("warning", name, message)
            else:
                is_certain = name == file and target in linked and not target.startswith("..")
                message = f'it points to "{target}", which does not exist'
                yield Problem("error" if is_certain else "warning", name, message)


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _references(skill: Skill) -> dict[str, str]:
    pages = (file for file in skill.files if re.fullmatch(r"references?/.*\.md", file.path))
    return dict(sorted(texts(pages)))
