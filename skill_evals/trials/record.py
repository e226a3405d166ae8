"""What a trial is asked to do, how a finished one is stored, and when that is reused."""

from collections.abc import Iterable
from itertools import count
from typing import Literal

import msgspec

from skill_evals.cases.model import CaseKind, McpServer, User
from skill_evals.cases.services import Service
from skill_evals.records import Record, digest
from skill_evals.store.store import Store, sharded
from skill_evals.store.trees import tree_is_whole
from skill_evals.traces.events import Failed, Tokens
from skill_evals.traces.faults import provider_hung

Limit = Literal["time", "turns", "output"]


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
    # The id of a git history, which the fixtures are laid over.
    repository: str = ""
    # The name of what its packages or Dockerfile resolved to (see `sandbox.environments`).
    environment: str = ""
    # Its `model` is spelled in full.
    user: User | None = None
    services: dict[str, Service] = {}
    # A tree: the source of the services that are programs.
    service_files: str = ""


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
    # Of a plugin or folder: the skills that the listing must show, or in the control must not.
    members: tuple[str, ...] = ()
    # Where the subject is an instruction file, the name that the harness reads. In both arms.
    instructions: str = ""
    # A library's trigger ends when all of these have loaded, and not on `skill`.
    awaited: tuple[str, ...] = ()
    # Those of them that should load.
    owners: tuple[str, ...] = ()

    def key(self, sample: str, repeat: int) -> str:
        return digest(self.identity, sample, repeat)


class Trial(Record, frozen=True):
    """`raw` is the harness's output; `before`, `after` and `installed` are trees."""

    skill: str
    has_skill: bool
    target: str
    started: str
    prompts: tuple[str, ...]
    limits: Limits
    raw: str
    before: str
    after: str
    installed: str
    id: str = ""
    # Without the time spent waiting on the provider's retries, or on a request that hung.
    seconds: float = 0.0
    # The longest wait for a silent provider that `seconds` includes.
    silence: float = 0.0
    turns: int = 0
    limit: Limit | None = None
    error: Failed | None = None
    model: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    leaked_to_files: tuple[str, ...] = ()
    # What of the workspace could not be kept.
    left_out: tuple[str, ...] = ()
    # The same for all trials that one command ran. Empty up to 0.2.0.
    batch: str = ""
    # A task's fingerprints of the mounts, and of each program and module that it needed.
    conditions: dict[str, str] = {}
    # A tree of what setup put in the home folder, such as packages. Checks get it too.
    home: str = ""
    # The model that played the case's user, how often it replied, and what that cost beside `cost`.
    user_model: str | None = None
    user_replies: int = 0
    user_cost: float | None = None
    # Where its services listened. A check finds them there again.
    ports: dict[str, int] = {}
    # A tree of what the agent saved under /tmp and named. Empty where it did not speak of /tmp.
    outside: str = ""
    # The blob of what it opened among the installed files. Empty where that is not known.
    opened: str = ""
    awaited: tuple[str, ...] = ()


class Lookup(Record, frozen=True):
    """The trial to reuse; else the id that the next one takes, and why the last will not do."""

    id: str
    trial: Trial | None = None
    passed_over: str = ""


class LastError(Record, frozen=True):
    message: str
    # None where the agent was never started.
    trial: str | None = None


def look_up(store: Store, key: str, spec: TrialSpec) -> Lookup:
    """What ends a trial is not in the key, so it may hold several. The first that fits is used."""
    passed_over = ""
    for position in count():
        trial_id = digest(key, position)
        trial = load_trial(store, trial_id)
        if lost := store.get(f"lost/{trial_id}", str):
            passed_over = lost
        elif trial is None:
            # A damaged record must not hide the one behind it.
            if load_trial(store, digest(key, position + 1)) is None:
                break
        elif _would_have_gone_on(trial, spec.limits):
            passed_over = f"it used up a lower limit on {trial.limit}"
        # Also one that ran to its end, or only the hits would get a second chance to miss.
        elif not set(spec.awaited) <= set(trial.awaited):
            passed_over = "another skill now lists the prompt"
        else:
            return Lookup(trial_id, _under_limits(trial, spec))
    return Lookup(trial_id, passed_over=passed_over)


def load_trial(store: Store, trial_id: str) -> Trial | None:
    return store.get(sharded("trials", trial_id), Trial)


def save_trial(store: Store, key: str, spec: TrialSpec, trial: Trial) -> Trial:
    """An error, or a spare, is kept under an id that `look_up` never finds."""
    place = look_up(store, key, spec)
    trial_id = digest(key, trial.started) if trial.error or place.trial else place.id
    trial = msgspec.structs.replace(trial, id=trial_id)
    store.put(sharded("trials", trial_id), trial)
    return trial


def note_error(store: Store, key: str, error: LastError) -> None:
    store.put(sharded("errors", key), error)


def last_error(store: Store, key: str) -> LastError | None:
    return store.get(sharded("errors", key), LastError)


def note_leaks(store: Store, key: str, names: Iterable[str]) -> None:
    """Of an attempt that may not be the one to be scored. Call it under the key's lock."""
    if leaks := sorted({*names, *earlier_leaks(store, key)}):
        store.put(sharded("leaks", key), leaks)


def earlier_leaks(store: Store, key: str) -> list[str]:
    return store.get(sharded("leaks", key), list[str]) or []


def is_whole(store: Store, trial: Trial) -> bool:
    """Whether all that a new grade might need is still in the store."""
    trees = filter(None, (trial.before, trial.after, trial.installed, trial.home, trial.outside))
    return store.has_blob(trial.raw) and all(tree_is_whole(store, tree) for tree in trees)


def give_up(store: Store, trial: Trial, reason: str) -> None:
    """Stop reusing a trial whose output is gone."""
    store.put(f"lost/{trial.id}", reason)


def _would_have_gone_on(trial: Trial, limits: Limits) -> bool:
    if trial.limit == "time":
        return limits.seconds > trial.limits.seconds and trial.turns <= limits.turns
    if trial.limit == "turns":
        return limits.turns > trial.limits.turns
    return False


def _under_limits(trial: Trial, spec: TrialSpec) -> Trial:
    """A trial that a lower limit would have stopped counts as stopped. Running only those
    again would give the slow ones a second chance."""
    if trial.limit is None and trial.turns > spec.limits.turns:
        return msgspec.structs.replace(trial, limit="turns")
    hung = provider_hung(trial.silence, spec.limits.seconds)
    lowered = spec.limits.seconds < min(trial.seconds - hung * trial.silence, trial.limits.seconds)
    if trial.limit is None and spec.kind == "task" and lowered:
        return msgspec.structs.replace(trial, limit="time")
    return trial
