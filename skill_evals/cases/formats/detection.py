"""Tells an eval file's format by its content, and reads it or names it."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.folders import is_file, real
from skill_evals.cases.formats import agent_exam, eval_yaml, evals_json, plugin_eval
from skill_evals.cases.formats.aliases import Fields, as_list
from skill_evals.cases.formats.evals_json import read_prompts
from skill_evals.cases.formats.labels import Names
from skill_evals.cases.formats.loose_case import skill_names
from skill_evals.cases.written import EvalFile
from skill_evals.documents import (
    DocumentError,
    read_json,
    read_json_lines,
    read_yaml,
    reading_together,
)
from skill_evals.errors import InputError
from skill_evals.patterns import lazy

UNKNOWN = "an unknown format"

_PARSERS = {".json": read_json, ".jsonl": read_json_lines, ".yaml": read_yaml, ".yml": read_yaml}
_TABLES = (".csv", ".tsv")
DATA_SUFFIXES = (*_PARSERS, *_TABLES)
OTHER_FORMATS = {
    ".md": "Markdown",
    ".txt": "plain text",
    ".toml": "TOML",
    ".xml": "XML",
    ".xlsx": "Excel",
    ".jsonc": "JSON with comments",
    ".json5": "JSON5",
}
# A grader's `prompt` is for its judge, and is no case.
_GRADERS = lazy("graders?", re.IGNORECASE)

# Other tools' formats, by keys that they have together. `a.b` is a key of `a` or of its items.
_SIGNATURES = (
    ("waza", {"config", "tasks"}),
    ("waza", {"metrics", "tasks"}),
    ("waza", {"executor", "tasks"}),
    ("waza", {"inputs.prompt"}),
    ("skillgrade", {"tasks.instruction", "tasks.graders"}),
    ("skill-up", {"engine", "cases"}),
    ("skill-up", {"input.prompt"}),
    ("promptfoo or AgentV", {"tests.assert"}),
    ("promptfoo or AgentV", {"tests.vars"}),
    ("promptfoo or AgentV", {"prompts", "tests"}),
    (".NET skill-validator", {"scenarios.rubric", "scenarios.assertions"}),
    ("Tessl", {"checklist.max_score"}),
)


def read_eval_file(path: Path, root: Path, names: Names, anywhere: Names | None = None) -> EvalFile:
    """Never raises. `names` gives the skills that the file may be about, and `anywhere` all that
    it may mention."""
    try:
        if not real(path).is_relative_to(root):
            raise InputError("it lies outside the repository, or is a link that leads there")
        with reading_together():
            return _read(path, root, names, anywhere or names) or EvalFile(path, unread=UNKNOWN)
    except DocumentError as error:
        cause = error.cause if str(error.where) == str(path) else error.message
        return EvalFile(path, error=InputError(cause, error.hint))
    except InputError as error:
        return EvalFile(path, error=error)


def _read(path: Path, root: Path, names: Names, anywhere: Names) -> EvalFile | None:
    suffix = path.suffix.lower()
    if path == plugin_eval.case_file(path.parent):
        return plugin_eval.read(path, root, names())
    if agent_exam.is_settings(path):
        return EvalFile(path)
    if is_vercel_eval(path):
        return EvalFile(path, unread="the format of Vercel's agent-eval")
    if _GRADERS.fullmatch(path.stem) and path.stem not in names():
        return EvalFile(path, unread="another tool's format for graders")
    if suffix in _TABLES:
        return _noting_none(read_prompts(path, root, names, anywhere))
    if suffix not in _PARSERS:
        return EvalFile(path, unread=OTHER_FORMATS.get(suffix, UNKNOWN))
    document = _PARSERS[suffix](path)
    if agent_exam.is_task(path):
        return agent_exam.read(path, document)
    keys = set(_keys(document))
    for tool, signature in _SIGNATURES:
        if signature <= keys and (suffix.startswith(".y") or tool == "Tessl"):
            skills = skill_names(Fields(document)) if isinstance(document, dict) else ()
            parts = tuple(_named_files(document, path.parent))
            return EvalFile(path, skills=skills, parts=parts, unread=f"the format of {tool}")
    if suffix.startswith(".y") and _is_ours(path, document):
        return _noting_none(eval_yaml.read(path, document, root))
    return evals_json.read(path, document, root, names, anywhere) or _if_empty(path, document)


def is_vercel_eval(path: Path) -> bool:
    tests = (path.with_name(f"EVAL.{suffix}") for suffix in ("ts", "tsx", "js"))
    return path.name == "PROMPT.md" and any(map(is_file, tests))


def _keys(document: object) -> Iterator[str]:
    for key, value in document.items() if isinstance(document, dict) else ():
        yield str(key)
        for item in as_list(value):
            if isinstance(item, dict):
                yield from (f"{key}.{inner}" for inner in item)


def _is_ours(path: Path, document: object) -> bool:
    """Several formats are called eval.yaml, so only the capitals settle it by name."""
    if path.stem == "EVAL":
        return True
    if isinstance(document, dict) and not document.keys() <= {"cases", "defaults", "skill"}:
        return False
    rows = as_list(document.get("cases") if isinstance(document, dict) else document)
    keys = {str(key) for row in rows if isinstance(row, dict) for key in row}
    return "prompt" in keys and not any(re.match("assert|expected|should_act", key) for key in keys)


def _if_empty(path: Path, document: object) -> EvalFile | None:
    listed = document.get("evals") if isinstance(document, dict) else document
    return _noting_none(EvalFile(path)) if listed == [] else None


def _noting_none(file: EvalFile | None) -> EvalFile | None:
    return replace(file, warnings=("it holds no cases",)) if file and not file.cases else file


def _named_files(value: object, folder: Path) -> Iterator[Path]:
    """The tasks, graders and fixtures that another tool's file points to."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _named_files(inner, folder)
    elif isinstance(value, str) and re.fullmatch(r"(\w[\w.-]{0,99}/)+\*?[\w.-]{1,99}", value):
        yield from folder.glob(value)
