"""What one trial is asked to do."""

from skill_evals.cases.model import CaseKind, McpServer
from skill_evals.records import Record, digest


class Limits(Record, frozen=True):
    """A task's `turns` are model replies that call tools; a trigger's are tool calls."""

    seconds: float
    turns: int


class Stage(Record, frozen=True):
    """What both arms are given. `fixtures` is a tree; secrets are named, never held."""

    fixtures: str
    setup: tuple[str, ...] = ()
    env: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    decoys: tuple[str, ...] = ()
    stand_ins: dict[str, str] = {}
    mcp_servers: dict[str, McpServer] = {}
    network: bool = True


class TrialSpec(Record, frozen=True):
    """One case in one arm. `identity` hashes all that the agent can see or is changed by."""

    identity: str
    kind: CaseKind
    prompts: tuple[str, ...]
    stage: Stage
    limits: Limits
    skill: str
    has_skill: bool
    # A tree whose paths start with "workspace/" or "home/".
    installed: str
    plugin: str | None = None
    # Whether the harness's listing can show that the skill was registered.
    listed: bool = True
    # A task's prompt tells the harness to load the skill.
    invoked: bool = False
    # The skill names a model of its own, so the one that answers says nothing of the target's.
    sets_model: bool = False

    def key(self, sample: str, repeat: int) -> str:
        return digest(self.identity, sample, repeat)
