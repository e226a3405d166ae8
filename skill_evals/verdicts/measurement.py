"""Every trial and grade of one evaluation: all that a verdict is reached from."""

import posixpath
from typing import Any, Literal

from msgspec.structs import replace

from skill_evals.cases.model import CaseKind, Subject
from skill_evals.records import Arm, Record
from skill_evals.traces.events import SkillLoad, Tokens
from skill_evals.traces.faults import Fault, Need

# In the details of a grade that is open because a service had no answer for a call.
GAP = "gap"

# `open` has no result and is not tried again, as with a refusal.
PairOutcome = Literal["win", "tie", "loss", "open", "missing"]


class Grade(Record, frozen=True):
    """`passed` is None where the judge failed or the check could not be decided."""

    # The check's content hash, which survives renaming and reordering.
    check: str
    kind: str
    text: str
    passed: bool | None
    evidence: str
    required: bool = False
    # Shown, and left out of the score.
    depends_on_arm: bool = False
    known_issue: str = ""
    judge: str | None = None
    details: dict[str, Any] = {}
    # Whose fault it is that there is no result.
    fault: Fault | None = None
    # It has no result and is not tried again, as when the judge refuses to answer.
    refused: bool = False


class TrialResult(Record, frozen=True):
    """`missing` means not run, for example because a cap was reached."""

    arm: Arm
    repeat: int
    status: Literal["done", "error", "missing"]
    id: str | None = None
    error: str = ""
    # The limit that the agent used up. A task then scores 0; a trigger did not load.
    limit: Literal["time", "turns", "output"] | None = None
    grades: tuple[Grade, ...] = ()
    loaded: bool = False
    skill_loads: tuple[SkillLoad, ...] = ()
    # Files of the skill under test that were read, relative to its folder.
    references: tuple[str, ...] = ()
    leaks: tuple[str, ...] = ()
    # The harness hid what it took for a secret, or a file was not searched, so there may be more.
    masked: bool = False
    model: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    seconds: float | None = None
    damage: tuple[str, ...] = ()
    # The blob of this trial's events.
    events: str | None = None
    # Whose fault an error is.
    fault: Fault | None = None
    # The provider's reason for refusing to go on. Such a trial is done, and has no grades.
    refusal: str = ""
    # What it or its checks looked for, and the sandbox lacks.
    missing: tuple[Need, ...] = ()
    # The same repeat in the other arm ran at another time, so their times cannot be compared.
    drawn_apart: bool = False
    # Where a task ended on a question that nobody answered: the question, and what to do.
    unanswered: str = ""
    # Whether its refusals are taken to pass, while a conclusion is tried both ways. Never stored.
    assumed: bool | None = None


class CaseResult(Record, frozen=True):
    """Triggers, and tasks whose checks all depend on the arm, have no control."""

    id: str
    kind: CaseKind
    prompt: str
    # The hash of the prompt and fixtures, which survives renaming and edits to the skill.
    key: str
    trials: tuple[TrialResult, ...]
    should_trigger: bool | None = None
    explicit: bool = False
    tags: tuple[str, ...] = ()
    known_issue: str = ""
    draft: bool = False
    # Differs between trials that had other mounts or programs.
    conditions: str = ""
    # It has a control for its `prefer` checks alone.
    unscored: bool = False
    # Where the subject has members: the one whose case this is, if any.
    member: str = ""
    # Those of its checks that only look for words which the subject has, and the task lacks.
    dictated: tuple[str, ...] = ()

    def arm(self, arm: Arm) -> tuple[TrialResult, ...]:
        return tuple(trial for trial in self.trials if trial.arm == arm)


class Pair(Record, frozen=True):
    """One `prefer` check on two trials. The outcome is that of `ours`, which has the skill."""

    case: str
    repeat: int
    check: str
    text: str
    outcome: PairOutcome
    evidence: str = ""
    ours: str | None = None
    theirs: str | None = None
    # The judge chose the same place in both orders.
    by_position: bool = False
    known_issue: str = ""
    judge: str | None = None


class Listed(Record, frozen=True):
    """A skill of a library whose routing is measured. `version` leaves out its body."""

    name: str
    version: str
    offered: bool = True
    description_bytes: int = 0
    page_bytes: int = 0
    # From the trials: the harness dropped or cut its description; a hook gave it to every one.
    dropped: bool = False
    injected: bool = False


class Measurement(Record, frozen=True):
    skill: str
    # From the project's root.
    path: str
    version: str
    target: str
    harness_version: str
    sample: str
    runs: int
    plan: str
    cases: tuple[CaseResult, ...]
    commit: str | None = None
    skill_bytes: int = 0
    siblings: tuple[str, ...] = ()
    descriptions_hidden: bool = False
    # Only some of the suite's cases were asked for.
    partial: bool = False
    notes: tuple[str, ...] = ()
    # Set where `runs` is a round of `--runs auto`.
    max_runs: int | None = None
    # The hash of the skill with its plugin, siblings and instruction files. Empty up to 0.2.0.
    setup: str = ""
    # Cases that the baseline was gated on, and that this change to the set-up deletes or excuses.
    dropped: tuple[str, ...] = ()
    # The reasoning effort, from the target or the harness's own configuration.
    effort: str = ""
    # With the control. Those of a baseline are with the version that it is a baseline for.
    pairs: tuple[Pair, ...] = ()
    # After `--fresh --case`: by a case's key the sample that renewed it, and that of the others.
    renewed: dict[str, str] = {}
    rest: str = ""
    subject: Subject = "skill"
    # Of a plugin or folder: the file of each skill and command by its name, from `path`.
    members: dict[str, str] = {}
    # Of a baseline that is another candidate: its path, as it was given.
    candidate: str = ""
    # The hash of its plugin and siblings, the same on every harness. Empty where it has neither.
    company: str = ""
    # Empty unless its routing is measured.
    listing: tuple[Listed, ...] = ()
    # The subject's files that no trial of a task opened, from `path`. None where it is not known.
    unopened: tuple[str, ...] | None = None

    @property
    def flags(self) -> tuple[str, ...]:
        """What `run` needs beside `path` to take the same subject."""
        return (f"--{self.subject}",) if self.subject in ("whole", "routing") else ()

    def skills_for(self, case: CaseResult) -> tuple[str, ...]:
        """Those of which one should load in this case."""
        return (case.member,) if case.member else (*self.members,) or (self.skill,)

    def pages_to_fix(self, case: CaseResult, trial: TrialResult) -> list[str]:
        """From the project's root: the file of the member whose case it is, and of those loaded."""
        loaded = (load.name for load in trial.skill_loads if load.loaded)
        names = (name for name in dict.fromkeys((case.member, *loaded)) if name in self.members)
        return [posixpath.normpath(f"{self.path}/{self.members[name]}") for name in names]

    def origin(self, case: CaseResult) -> tuple[str, str]:
        """The same in two samples of a version where they share that case's trials."""
        return case.id, self.renewed.get(case.key, self.rest or self.sample)

    @property
    def origins(self) -> set[tuple[str, str]]:
        return set(map(self.origin, self.cases))

    def first(self, runs: int) -> "Measurement":
        """As it was when it had this many repeats."""
        cases = (
            replace(case, trials=tuple(trial for trial in case.trials if trial.repeat <= runs))
            for case in self.cases
        )
        pairs = tuple(pair for pair in self.pairs if pair.repeat <= runs)
        return replace(self, cases=tuple(cases), runs=runs, pairs=pairs)
