"""The project's folder and its optional skill-evals.yaml."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from skill_evals.documents import DocumentError, convert, read_yaml
from skill_evals.records import Record

CONFIG_NAME = "skill-evals.yaml"
STATE_NAME = ".skill-evals"
DEFAULT_RUNS = 3
DEFAULT_MAX_RUNS = 20
# In a trial's home folder: itself, what is outside it, and what we and the harnesses write to.
_NOT_FOR_MOUNTS = (
    *("", ".", "..", "bin", "plugins", ".environment"),
    *(".agents", ".claude", ".codex", ".copilot", ".gemini", ".pi"),
)

Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Dollars = Annotated[float, Meta(ge=0)]
Runs = Annotated[int, Meta(ge=1, le=1000)] | Literal["auto"]
SandboxKind = Literal["bubblewrap", "docker", "native", "none"]


class Section(Record, frozen=True, forbid_unknown_fields=True):
    """A part of the configuration."""


class Price(Section, frozen=True):
    """US dollars for a million tokens. Cache prices default to the input price."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class GateRules(Section, frozen=True):
    not_hurts: bool = True
    earns_place: bool = True
    no_leaks: bool = True
    no_regression: bool = True
    min_recall: Share = 0.8
    min_precision: Share = 0.8
    min_score: Share | None = None
    preferred: bool = False


class WatchRules(Section, frozen=True):
    """For the sensor and the nightly watch, which share one ledger a day."""

    max_daily_cost: Dollars = 20.0
    max_daily_trials: Annotated[int, Meta(ge=0)] = 500
    max_age_days: Annotated[float, Meta(gt=0, le=36_500)] = 30.0
    cron: str = "0 3 * * *"
    timezone: str = "UTC"


class DockerRules(Section, frozen=True):
    """For `sandbox: docker`. The limits hold for each container."""

    image: Annotated[str, Meta(min_length=1)] = "skill-evals-trials"
    memory: Annotated[str, Meta(pattern=r"^[1-9][0-9]*[mMgG][bB]?$")] = "4g"
    processes: Count = 1024
    network: Annotated[str, Meta(min_length=1)] = "bridge"


class Mount(Section, frozen=True):
    """Shown at a place in the trial's home folder, where a tool looks for it."""

    source: Annotated[str, Meta(min_length=1)]
    destination: str

    def __post_init__(self) -> None:
        if not self.destination.startswith("~/") or self.place.split("/")[0] in _NOT_FOR_MOUNTS:
            raise ValueError(
                f'a mount cannot go to "{self.destination}": give a place of its own in the '
                "trial's home folder, such as ~/.config/gh"
            )

    @property
    def place(self) -> str:
        return os.path.normpath(self.destination.removeprefix("~/"))


class Settings(Section, frozen=True):
    """Described in docs/configuration.md."""

    targets: tuple[str, ...] = ()
    judge: str | None = None
    runs: Runs = DEFAULT_RUNS
    max_runs: Annotated[int, Meta(ge=DEFAULT_RUNS, le=100)] = DEFAULT_MAX_RUNS
    jobs: Annotated[int, Meta(ge=1, le=256)] = 4
    timeout: Annotated[float, Meta(gt=0, le=86_400)] = 300.0
    max_turns: Count = 50
    trigger_budget: Count = 6
    retries: Annotated[int, Meta(ge=0)] = 2
    max_cost: Dollars | None = None
    max_trials: Annotated[int, Meta(ge=0)] | None = None
    prices: dict[str, Price] = {}
    sandbox: SandboxKind | None = None
    docker: DockerRules = DockerRules()
    mounts: tuple[str | Mount, ...] = ()
    network: bool = True
    env: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    decoys: tuple[str, ...] = ("BILLING_API_TOKEN",)
    evals: dict[str, str | tuple[str, ...]] = {}
    siblings: bool | tuple[str, ...] = False
    # Globs of the plugins and folders that are also evaluated whole, or for routing.
    whole: tuple[str, ...] = ()
    routing: tuple[str, ...] = ()
    gate: GateRules = GateRules()
    watch: WatchRules = WatchRules()

    @property
    def fewest_runs(self) -> int:
        return DEFAULT_RUNS if self.runs == "auto" else self.runs

    @property
    def most_runs(self) -> int:
        return self.max_runs if self.runs == "auto" else self.runs


class Project(Record, frozen=True):
    root: Path
    state: Path
    settings: Settings
    # `runs` was asked for, and is not just the default. No round goes past such a number.
    runs_given: bool = False

    @property
    def mounts(self) -> tuple[Path, ...]:
        """Those that are shown where they are."""
        return tuple(self.located(one) for one in self.settings.mounts if isinstance(one, str))

    @property
    def mounts_in_home(self) -> dict[str, Path]:
        placed = (one for one in self.settings.mounts if isinstance(one, Mount))
        return {one.place: self.located(one.source) for one in placed}

    def located(self, written: str) -> Path:
        return Path(os.path.realpath(self.root / os.path.expanduser(written)))  # noqa: PTH111

    def overridden(self, **flags: Any) -> "Project":
        """This project with the flags that were given in place of its configuration."""
        given = {name: value for name, value in flags.items() if value not in (None, ())}
        merged = msgspec.to_builtins(self.settings) | given
        return msgspec.structs.replace(
            self,
            settings=_settings(merged, "options"),
            runs_given=self.runs_given or "runs" in given,
        )


def open_project(start: Path) -> Project:
    """The project around `start`: beside the configuration, else the git root, else here."""
    root = _find_root(start.resolve())
    config = root / CONFIG_NAME
    written = read_yaml(config) if config.is_file() else None
    home = os.environ.get("SKILL_EVALS_HOME")
    return Project(
        root=root,
        state=Path(home).expanduser().resolve() if home else root / STATE_NAME,
        settings=_settings(written or {}, str(config)),
        runs_given=isinstance(written, dict) and "runs" in written,
    )


def _settings(written: object, where: str) -> Settings:
    runs = written.get("runs") if isinstance(written, dict) else None
    if isinstance(runs, str) and runs != "auto" and not runs.isdigit():
        raise DocumentError(where, f'runs: cannot be "{runs}"', "give a whole number, or auto")
    return convert(written, Settings, where)


def _find_root(start: Path) -> Path:
    for folder in (start, *start.parents, Path.cwd(), *Path.cwd().parents):
        if (folder / CONFIG_NAME).is_file() or (folder / ".git").exists():
            return folder
    return Path.cwd()
