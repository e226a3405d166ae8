"""What a check type provides, and the evidence that it is given."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

from skill_evals.grading.viewing import Viewer
from skill_evals.harnesses.base import Box
from skill_evals.records import Record
from skill_evals.store.store import Store
from skill_evals.store.trees import Tree, get_tree
from skill_evals.traces.events import Event, Message
from skill_evals.traces.faults import Fault, Need
from skill_evals.traces.trace import Trace

# In an undecided finding's details, where the fault is in this trial's output and not the check.
NEEDS_NEW_TRIAL = "needs_new_trial"
# Likewise, the missing Python modules that another trial may yet show to be the agent's to write.
UNDECLARED_MODULES = "undeclared_modules"


class Finding(Record, frozen=True):
    """`passed` is None where the check could not be decided; `evidence` then says why."""

    passed: bool | None
    evidence: str
    details: dict[str, Any] = {}
    # Why there is no result: what the sandbox lacks, else whose fault it is if not the check's.
    missing: tuple[Need, ...] = ()
    fault: Fault | None = None
    # It failed by running out of time. `faults.timeout_is_the_checks` has the last word.
    timed_out: bool = False
    # The judge refused to answer. That is stored, and it is not asked again.
    refused: bool = False
    # The model that answered as the judge.
    model: str | None = None


@dataclass(frozen=True)
class Evidence:
    """One finished trial. It does not say which arm."""

    store: Store
    skill: str
    trace: Trace
    cost: float | None
    tree_before: str
    tree_after: str
    # A box that holds a fresh copy of the finished workspace.
    restore: Callable[[], AbstractContextManager[Box]]
    # The tree of the check's own `files`, if it has any.
    check_files: str = ""
    # The tree of the skills that the agent had, whose text is not its doing.
    installed: str = ""
    given_viewer: Viewer | None = None
    # Of a plugin or folder that is the subject: its skills and commands. `skill` is then the one
    # whose case it is, if any.
    members: tuple[str, ...] = ()

    @property
    def own_skills(self) -> tuple[str, ...]:
        """What a check that names no skill is about."""
        return self.members if self.members and self.skill not in self.members else (self.skill,)

    def is_about_subject(self, depends_on_arm: Callable[[str], bool]) -> bool:
        return any(map(depends_on_arm, (self.skill, *self.members)))

    @property
    def viewer(self) -> Viewer:
        """For the text and pictures of documents. Where none was given, only those stored."""
        return self.given_viewer or Viewer(self.store)

    def events(self) -> Iterator[Event]:
        return self.trace.read_events(self.store)

    @cached_property
    def prompts(self) -> str:
        """All that the user said."""
        said = (event for event in self.events() if isinstance(event, Message))
        return "\n".join(one.text for one in said if one.role == "user" and not one.subagent)

    @cached_property
    def before(self) -> Tree:
        """The workspace after setup."""
        return get_tree(self.store, self.tree_before)

    @cached_property
    def after(self) -> Tree:
        """The workspace as the agent left it, without the installed skills."""
        return get_tree(self.store, self.tree_after)


class CheckType(Record, frozen=True, forbid_unknown_fields=True):
    """A subclass's fields are the check's parameters; `__post_init__` may raise ValueError."""

    kind: ClassVar[str]
    # The field that the short form `kind: value` fills.
    short_form: ClassVar[str | None] = None
    # Whether `grade` calls `Evidence.restore`, and so needs a sandbox.
    runs_commands: ClassVar[bool] = False
    # Whether that box has a loopback interface of its own, and no other network.
    private_network: ClassVar[bool] = False

    def describe(self) -> str:
        """What must hold, in a few words."""
        raise NotImplementedError

    def with_files(self, folder: Path, root: Path) -> Self:
        """This check with the files that it names, from `folder` and within `root`, read in.
        The result is stored and hashed, so editing such a file grades again."""
        return self

    def depends_on_arm(self, skill: str) -> bool:
        """Whether having the skill decides it by construction, which keeps it out of the lift."""
        return False

    def mentions(self) -> str:
        """The command or pattern that it looks for in the trace, which may name a skill's file."""
        return ""

    def grade(self, evidence: Evidence) -> Finding:
        raise NotImplementedError


class JudgedCheck(CheckType, frozen=True):
    """A check that is put to the judge."""

    answer_tokens: ClassVar[int] = 1024

    def question(self) -> str:
        raise NotImplementedError

    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the judge's answer."""
        raise NotImplementedError

    def finding(self, answer: dict[str, Any]) -> Finding:
        raise NotImplementedError


def no_box() -> NoReturn:
    """`Evidence.restore` for a trial that is only shown to a model."""
    raise AssertionError("showing a trial to a model runs no command")


def object_schema(**properties: dict[str, Any]) -> dict[str, Any]:
    """Closed, with every key required, as strict structured output wants."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


class UndecidedError(Exception):
    """The evidence supports neither a pass nor a failure."""


class UnmetError(Exception):
    """What the check looks at is not there, so it fails whichever way it is put."""


class Examining(CheckType, frozen=True):
    """A check whose `examine` may raise either error in place of returning a finding."""

    def examine(self, evidence: Evidence) -> Finding:
        raise NotImplementedError

    def grade(self, evidence: Evidence) -> Finding:
        try:
            return self.examine(evidence)
        except UndecidedError as reason:
            return Finding(None, str(reason))
        except UnmetError as reason:
            return Finding(False, str(reason))
