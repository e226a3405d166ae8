"""A snapshot as it is kept beside a skill's evals. It holds no id, date or path."""

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import yaml

from skill_evals.cases.model import CaseKind
from skill_evals.documents import convert, read_yaml
from skill_evals.errors import InputError
from skill_evals.records import Record

FOLDER = "__snapshots__"
KEY_LENGTH = 12
HEADER = "# Written by `skill-evals snapshot`. Lists of results have one entry a repeat.\n"

Amounts = tuple[Annotated[float, msgspec.Meta(ge=0)], ...]


class CheckSnapshot(Record, frozen=True):
    text: str
    key: str
    results: tuple[Literal["pass", "fail", "refused"], ...]
    required: bool = False


class CaseSnapshot(Record, frozen=True):
    """The with-skill arm. `tokens` and `seconds` are empty unless every repeat's is known."""

    kind: CaseKind
    key: str
    loaded: tuple[bool, ...]
    score: float | None = None
    skills: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    tokens: tuple[Annotated[int, msgspec.Meta(ge=0)], ...] = ()
    seconds: Amounts = ()
    checks: tuple[CheckSnapshot, ...] = ()
    # Every repeat that was not refused used up a limit, so none was graded.
    used_up: bool = False
    # The repeats, from 1, that the provider refused.
    refused: tuple[int, ...] = ()
    summary: str = ""

    def __post_init__(self) -> None:
        if any(len(check.results) != len(self.loaded) for check in self.checks):
            raise ValueError("each check needs one result for each entry of `loaded`")


class SkillSnapshot(Record, frozen=True, kw_only=True):
    skill: str
    target: str
    version: str
    models: tuple[str, ...] = ()
    # The model that graded its judged checks.
    judge: str | None = None
    verdict: str | None = None
    score: dict[str, float] = {}
    cases: dict[str, CaseSnapshot]


def snapshot_path(skill_folder: Path, target: str) -> Path:
    """Where it is, else in the skill's evals/ if there is one. A pinned harness shares the file."""
    harness, colon, model = target.partition(":")
    name = re.sub(r"[^\w.-]+", "-", re.sub(r"@[^+]*", "", harness) + colon + model)[-100:]
    in_evals, beside = (skill_folder / under / FOLDER / f"{name}.yaml" for under in ("evals", ""))
    evals = skill_folder / "evals"
    is_own = evals.is_dir() and not evals.is_symlink()  # a linked one may serve other skills too
    return in_evals if is_own and not beside.exists() else beside


def read_snapshot(skill_folder: Path, target: str) -> SkillSnapshot:
    path = snapshot_path(skill_folder, target)
    if not path.exists():
        raise InputError(f"{path}: no snapshot yet", "write it with `skill-evals snapshot`")
    try:
        return convert(read_yaml(path), SkillSnapshot, str(path))
    except InputError as error:
        hint = "restore it from git, or write it again with `skill-evals snapshot`"
        raise InputError(error.message, hint) from error


def write_snapshot(skill_folder: Path, snapshot: SkillSnapshot) -> Path:
    path = snapshot_path(skill_folder, snapshot.target)
    text = yaml.safe_dump(
        msgspec.json.decode(msgspec.json.encode(snapshot)),
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=100,
    )
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_text(HEADER + text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    return path
