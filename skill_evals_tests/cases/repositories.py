"""Writes a repository of skills and reads it as `list` does."""

import json

from skill_evals.planning.suites import load_suites
from skill_evals.settings import open_project

TASK = {"id": 1, "prompt": "Greet Ada", "assertions": ["Ada is greeted"]}


def skill_page(name="greeter", body="Say ahoy.", more=""):
    return f"---\nname: {name}\ndescription: Greets people.\n{more}---\n{body}\n"


def write(root, files):
    (root / ".git").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def suites(root, files=None):
    write(root, files or {})
    return {suite.skill.name: suite for suite in load_suites([root], open_project(root))}


def greeter(root, files):
    """The suite of skills/greeter, with `files` written in its folder."""
    files = {"SKILL.md": skill_page(), **files}
    return suites(root, {f"skills/greeter/{name}": text for name, text in files.items()})["greeter"]


def evals(root, *cases, files=None):
    return greeter(root, {"evals/evals.json": {"evals": cases}, **(files or {})})


def said(suite, severity="error"):
    found = [one for one in suite.problems if one.severity == severity]
    return "\n".join(f"{one.file} [{one.case}] {one.message} / {one.hint}" for one in found)


def checks(case):
    return [(check.kind, check.params) for check in case.checks]


def paths(holder):
    return sorted(file.path for file in holder.files)
