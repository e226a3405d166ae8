"""The harnesses of one command, each opened, identified and prepared once."""

import threading
from functools import cache, cached_property

from skill_evals.harnesses.base import Harness, Identity, Target
from skill_evals.harnesses.registry import default_harness, open_harness
from skill_evals.sandbox.docker import pinned
from skill_evals.sandbox.sandbox import Sandbox, choose_sandbox
from skill_evals.settings import DockerRules, Settings


class Targets:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        if settings.judge:
            open_harness(settings.judge)  # a misspelt judge is reported whether or not it is needed
        self._prepared: set[str] = set()
        self._preparing = threading.Lock()
        self.harness = cache(open_harness)
        self.identity = cache(self._identity)

    @cached_property
    def names(self) -> list[str]:
        """The targets asked for, spelled in full; else the first harness that is logged in."""
        asked = [name for names in self._settings.targets for name in names.split(",") if name]
        harnesses = [self.harness(name) for name in asked] or [default_harness()]
        return list(dict.fromkeys(str(harness.target) for harness in harnesses))

    @cached_property
    def judge(self) -> Harness:
        """By default on the first target's login, so that no transcript goes anywhere else."""
        if self._settings.judge:
            return self.harness(str(self.harness(self._settings.judge).target))
        return self.harness(self.own_judge(self.names[0]))

    def own_judge(self, target: str) -> str:
        """A small model on this target's login. One judge serves all efforts."""
        own = self.harness(target)
        return str(Target(own.name, own.judge_model or own.target.model, own.target.version))

    def sandbox(self, target: str) -> Sandbox:
        kind = choose_sandbox(self._settings.sandbox, self.harness(target))
        return Sandbox(kind, docker=self.docker)

    @cached_property
    def docker(self) -> DockerRules | None:
        return pinned(self._settings.docker) if self._settings.sandbox == "docker" else None

    def prepare(self, target: str) -> None:
        with self._preparing:
            if target not in self._prepared:
                self.harness(target).login()
                self.harness(target).prepare()
                self._prepared.add(target)

    def _identity(self, target: str) -> Identity:
        return self.harness(target).identity()
