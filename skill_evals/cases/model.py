"""A skill and its cases, whichever format they were written in."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from skill_evals.cases.repository import GitRepository
from skill_evals.cases.services import Service
from skill_evals.records import Record

CaseKind = Literal["task", "trigger"]
# A plugin or folder of skills is taken `whole`, or asked which skill each prompt is `routing` to.
Taken = Literal["whole", "routing"]
Subject = Literal["skill", "instructions", "whole", "routing"]


class InputFile(Record, frozen=True):
    """A file for the agent: `path` is where it goes, `source` its bytes or where they are."""

    path: str
    source: Path | bytes
    executable: bool = False

    def read(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()


class Environment(Record, frozen=True):
    """`files` are what it is built from, laid out as `cases.environment` describes."""

    files: tuple[InputFile, ...] = ()
    programs: tuple[str, ...] = ()


class Plugin(Record, frozen=True):
    """The plugin that a skill ships in. `files` leaves out that skill and every eval."""

    name: str
    files: tuple[InputFile, ...]
    skill_path: str


class Skill(Record, frozen=True):
    """The subject of an evaluation, which is most often one skill. `name` is safe as a folder
    name. `files` is what an agent gets, SKILL.md as bytes."""

    name: str
    folder: Path
    description: str
    frontmatter: dict[str, Any]
    frontmatter_text: str
    files: tuple[InputFile, ...]
    left_out: tuple[str, ...] = ()
    plugin: Plugin | None = None
    subject: Subject = "skill"
    # The skills of a plugin or folder that is the subject.
    members: tuple["Skill", ...] = ()
    # An instruction file's path from `folder`, which is then the root of its repository.
    page: str = ""

    @property
    def path(self) -> Path:
        """What a command is given to name it."""
        return self.folder / self.page

    @property
    def is_several(self) -> bool:
        """Whether it is a plugin or folder, which may have no members at all."""
        return self.subject in ("whole", "routing")


class CheckFile(Record, frozen=True):
    """A script or data that grading needs, and that the workspace does not hold."""

    path: str
    content: bytes
    executable: bool = False


class Check(Record, frozen=True):
    """`kind` names a check type; `params` is its mapping, or the one value of its short form."""

    kind: str
    params: Any = None
    text: str = ""
    required: bool = False
    known_issue: str = ""
    # A plan holds these as a tree instead.
    files: tuple[CheckFile, ...] = ()


class McpServer(Record, frozen=True, forbid_unknown_fields=True):
    """Started with `command` in the workspace, or reached at `url`."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str = ""


class User(Record, frozen=True, forbid_unknown_fields=True):
    """Answers the agent's questions from what it `knows`. `model` is the target that plays it."""

    knows: Annotated[str, Meta(pattern=r"\S")]
    max_replies: Annotated[int, Meta(ge=1, le=50)] = 6
    model: str = ""


class Solution(Record, frozen=True):
    """What passes a task with no agent: `files` are written, `commands` run in turn, and `answer`
    is the last message. No agent gets it, and it is in no trial's key."""

    commands: tuple[str, ...] = ()
    files: tuple[InputFile, ...] = ()
    answer: str = ""
    # The author's files that the commands name, which are there only while they run.
    borrowed: tuple[InputFile, ...] = ()


class Case(Record, frozen=True):
    id: str
    kind: CaseKind
    prompt: str
    source: Path
    should_trigger: bool | None = None
    checks: tuple[Check, ...] = ()
    follow_ups: tuple[str, ...] = ()
    user: User | None = None
    files: tuple[InputFile, ...] = ()
    # Workspace paths that the prompt does not name, and that both arms are told about.
    announced_files: tuple[str, ...] = ()
    environment: Environment = Environment()
    setup: tuple[str, ...] = ()
    env: dict[str, str] = {}
    # Names of variables: real credentials from the operator's environment, and made-up ones.
    secrets: tuple[str, ...] = ()
    decoys: tuple[str, ...] = ()
    # Command name to the script that takes its place on PATH.
    stand_ins: dict[str, str] = {}
    mcp_servers: dict[str, McpServer] = {}
    services: dict[str, Service] = {}
    # The source of those that are programs, which no agent gets.
    service_files: tuple[InputFile, ...] = ()
    invoke_skill: bool = False
    network: bool | None = None
    timeout: float | None = None
    max_turns: int | None = None
    tags: tuple[str, ...] = ()
    known_issue: str = ""
    draft: bool = False
    # Globs of the given tests that the agent may change. Loading folds them into the checks.
    may_edit: tuple[str, ...] = ()
    repository: GitRepository | None = None
    # Where the subject has members: the one whose case this is, if any.
    member: str = ""
    solution: Solution | None = None
    from_each: bool = False


class Problem(Record, frozen=True):
    """`file` is relative to the skill. An error keeps the skill from running."""

    severity: Literal["error", "warning"]
    file: str
    message: str
    hint: str = ""
    case: str | None = None


class Suite(Record, frozen=True):
    """`eval_paths` are the files and folders of the answer key, which no agent may see."""

    skill: Skill
    cases: tuple[Case, ...]
    problems: tuple[Problem, ...] = ()
    eval_paths: tuple[Path, ...] = ()

    @property
    def has_error(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)
