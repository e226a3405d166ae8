"""Resolves each case's `environment` once for a store, and builds it once for a machine.

The store keeps what it resolved to, under a name that goes into the keys of the case's trials. So
a plan needs nothing built, a new release changes nothing, and any machine can build the same.
"""

import hashlib
import logging
import os
import re
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from pathlib import Path

from msgspec.json import decode
from msgspec.structs import replace

from skill_evals.cases.environment import (
    CONSTRAINTS,
    CONTAINER,
    DOCKERFILE,
    PACKAGE_JSON,
    PACKAGE_LOCK,
    REQUIREMENTS,
    Container,
)
from skill_evals.cases.model import Environment
from skill_evals.errors import SetupError
from skill_evals.harnesses.cache import cached
from skill_evals.records import Record, digest
from skill_evals.sandbox import docker, images, scratch
from skill_evals.sandbox.indexes import Indexes
from skill_evals.sandbox.installing import (
    PINS,
    GoneError,
    Installer,
    Opener,
    installer,
    interpreter,
    node_versions,
)
from skill_evals.sandbox.machine import ABSENT, Machine, whole
from skill_evals.sandbox.packages import Interpreter, Packages
from skill_evals.sandbox.sandbox import Sandbox
from skill_evals.settings import DockerRules, Project
from skill_evals.store.store import Store, sharded
from skill_evals.store.trees import Entry, Tree
from skill_evals.traces.faults import Need

log = logging.getLogger("skill_evals")

# The name of one that only `plan` has seen. No trial runs under it.
UNRESOLVED = "unresolved"
# The fingerprint of whatever an environment brings: its version is in the key already.
PROVIDED = "environment"
# In a built folder: the names of all its files.
_INSTALLED = "installed"


class Resolved(Record, frozen=True):
    """All that a machine needs to build it. `locks` are uv's and npm's lock files, `python` is the
    kind of interpreter that they are for, and `image` a hash of what a Dockerfile installed."""

    files: Tree
    locks: dict[str, str] = {}
    python: str = ""
    image: str = ""
    docker: DockerRules | None = None
    # Each `Need` by its text.
    provides: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        """The same however the same versions were asked for."""
        pins = self.locks.get(PINS, "")
        asking = (REQUIREMENTS, CONSTRAINTS, PACKAGE_JSON, PACKAGE_LOCK)
        local = {
            path: entry
            for path, entry in self.files.items()
            if path not in asking
            and (not path.startswith("python/links/") or _is_pinned(path, pins))
        }
        node = node_versions(self.locks.get(PACKAGE_LOCK, "{}").encode())
        return digest(self.python, pins, node, local, self.image, self.docker)[:32]


class Environments:
    """Those of one command. `in_project` adds to a sandbox what the project hides and mounts."""

    def __init__(
        self,
        project: Project,
        store: Store,
        machine: Machine,
        open_box: Opener,
        in_project: Callable[[Sandbox], Sandbox],
    ) -> None:
        self._project, self._store, self._machine = project, store, machine
        self._open_box, self._in_project = open_box, in_project
        self._building = threading.Lock()
        self._names: dict[str, str] = {}
        self._whole: set[Path] = set()
        self._records: dict[str, Resolved] = {}
        self._pythons: dict[tuple[str, DockerRules | None], Interpreter] = {}
        self._tree, self._image = cache(_tree), cache(docker.pinned)
        self._indexes = cache(partial(Indexes.read, project.root))

    def name(self, environment: Environment, sandbox: Sandbox) -> str:
        """For a trial's key; empty where nothing is to be installed. Builds and writes nothing."""
        if not environment.files:
            return ""
        try:
            recipe = self._recipe(environment, sandbox)
        except SetupError:  # `resolve` says so, if the case is to run
            return UNRESOLVED
        if recipe not in self._names:
            known = self._known(recipe)
            # Machines that cannot build the same each keep to their own.
            here = [one for one in known if len(known) > 1 and self._is_built(one, sandbox)]
            self._names[recipe] = (here or known)[-1].name if known else UNRESOLVED
        return self._names[recipe]

    def resolve(self, environment: Environment, sandbox: Sandbox) -> None:
        """Unless the store has it resolved."""
        if self.name(environment, sandbox) == UNRESOLVED:
            self._resolve(environment, sandbox, None)

    def build(self, environment: Environment, sandbox: Sandbox) -> bool:
        """Whether it had to be resolved again, and so has another name."""
        resolved = self._record(self.name(environment, sandbox))
        self._keep_files(environment)  # for other machines, also after a prune
        try:
            self._built(resolved, sandbox)
        except GoneError:
            self._resolve(environment, sandbox, resolved)
        if renamed := self.name(environment, sandbox) != resolved.name:
            log.warning(
                "an environment can no longer be built with the versions that it had, so its cases "
                "start again in both arms"
            )
        return renamed

    def added(self, sandbox: Sandbox, name: str) -> Sandbox:
        """The sandbox with an environment in it, which is built if this machine lacks it."""
        if not name:
            return sandbox
        try:
            return self._built(self._record(name), sandbox)
        except SetupError as error:
            hint = error.hint or "`skill-evals run` on this machine resolves it again if it must"
            raise SetupError(f"cannot build a case's environment: {error.message}", hint) from error

    def fingerprints(
        self,
        name: str,
        sandbox: Sandbox,
        env: dict[str, str],
        needs: Collection[Need],
        again: Collection[Need] = (),
    ) -> dict[Need, str]:
        """As in a box that has the environment, which need not be built for that."""
        if not name:
            return self._machine.fingerprints(sandbox, env, needs, again)
        resolved = None if name == UNRESOLVED else self._record(name)
        found = {}
        for need in (need for need in needs if need.kind != "path"):
            if resolved is None or str(whole(need)) in resolved.provides:
                found[need] = PROVIDED
            elif resolved.image:
                found[need] = ABSENT
        rest = [need for need in needs if need not in found]
        own_python = bool(resolved and resolved.python)
        return found | self._machine.fingerprints(sandbox, env, rest, again, site=not own_python)

    def _recipe(self, environment: Environment, sandbox: Sandbox) -> str:
        files = self._tree(environment)
        if DOCKERFILE in files:
            return digest(files, self._rules())
        return digest(files, REQUIREMENTS in files and self._python(sandbox).kind)

    def _known(self, recipe: str) -> list[Resolved]:
        """The oldest first."""
        names = self._store.get(sharded("recipes", recipe), list[str]) or ()
        found = (self._store.get(sharded("environments", name), Resolved) for name in names)
        return list(filter(None, found))

    def _record(self, name: str) -> Resolved:
        if name not in self._records:
            found = self._store.get(sharded("environments", name), Resolved)
            if found is None:
                raise SetupError("the store does not say what it holds", "use `skill-evals run`")
            self._records[name] = found
        return self._records[name]

    def _resolve(self, environment: Environment, sandbox: Sandbox, gone: Resolved | None) -> None:
        store, recipe = self._store, self._recipe(environment, sandbox)
        store.create()
        self._keep_files(environment)
        with store.lock(digest("recipe", recipe)):  # so that two machines come to one answer
            known = self._known(recipe)
            if gone or not known:
                files = self._tree(environment)
                resolved = (
                    self._new_image(files, sandbox)
                    if DOCKERFILE in files
                    else self._new_packages(files, sandbox, gone)
                )
                known = [*(one for one in known if one.name != resolved.name), resolved]
                store.put(sharded("environments", resolved.name), resolved)
                store.put(sharded("recipes", recipe), [one.name for one in known])
        self._names[recipe] = known[-1].name

    def _new_packages(self, files: Tree, sandbox: Sandbox, gone: Resolved | None) -> Resolved:
        log.info("resolving an environment's packages")
        python = self._python(sandbox) if REQUIREMENTS in files else None
        kept = {PINS: gone.locks[PINS]} if gone and python else {}
        resolved = Resolved(files, kept, python.kind if python else "")
        with self._installer(resolved, sandbox) as box:
            locks = {name: content.decode() for name, content in box.resolve().items()}
        resolved = replace(resolved, locks=locks)
        packages = self._built(resolved, sandbox).packages
        assert packages
        return replace(resolved, provides=frozenset(map(str, packages.provides())))

    def _new_image(self, files: Tree, sandbox: Sandbox) -> Resolved:
        image = self._build_image(files, self._rules())
        resolved = Resolved(files, image=images.contents(image), docker=self._rules())
        images.tag(image, resolved.name)
        with self._open_box(self._built(resolved, self._in_project(sandbox)), network=False) as box:
            return replace(resolved, provides=frozenset(map(str, images.provides(box))))

    def _built(self, resolved: Resolved, sandbox: Sandbox) -> Sandbox:
        with self._building:
            if resolved.docker:
                rules = self._built_image(resolved, resolved.docker)
                own = resolved.files.get(CONTAINER)
                container = decode(self._store.read_blob(own.blob), type=Container) if own else None
                return replace(sandbox, kind="docker", docker=rules, container=container)
            python = self._python(sandbox) if resolved.python else None
            if python and python.kind != resolved.python:
                raise SetupError(f"this machine's Python {python.release} is of another kind")

            def install(folder: Path) -> None:
                log.info("installing an environment's packages")
                with self._installer(resolved, sandbox) as box:
                    box.install(folder)
                _note_files(folder)

            folder = cached(name := self._folder(resolved, sandbox), install)
            if folder not in self._whole and _has_lost_files(folder):
                scratch.remove(folder)
                cached(name, install)
            self._whole.add(folder)
            return replace(sandbox, packages=Packages(folder, python))

    def _built_image(self, resolved: Resolved, rules: DockerRules) -> DockerRules:
        rules = replace(rules, image=images.named(resolved.name))
        with suppress(SetupError):
            return self._image(rules)
        image = self._build_image(resolved.files, rules)
        if images.contents(image) != resolved.image:
            raise GoneError("its Dockerfile now installs other versions")
        images.tag(image, resolved.name)
        return self._image(rules)

    def _build_image(self, files: Tree, rules: DockerRules) -> str:
        return images.build(self._store, files, rules, self._indexes("", True))

    def _is_built(self, resolved: Resolved, sandbox: Sandbox) -> bool:
        from platformdirs import user_cache_path

        if resolved.docker:
            with suppress(SetupError):
                return bool(
                    self._image(replace(resolved.docker, image=images.named(resolved.name)))
                )
            return False
        return (user_cache_path("skill-evals") / self._folder(resolved, sandbox)).exists()

    def _folder(self, resolved: Resolved, sandbox: Sandbox) -> str:
        """What was compiled serves one image, and one release of Node."""
        asked = [Need("program", "node")] if PACKAGE_JSON in resolved.files else []
        node = self._machine.fingerprints(self._in_project(sandbox), {}, asked).values()
        image = sandbox.docker.image if sandbox.docker else ""
        return f"environments/{digest(resolved.name, image, *node)[:32]}"

    def _installer(self, resolved: Resolved, sandbox: Sandbox) -> AbstractContextManager[Installer]:
        files = {path: self._store.read_blob(entry.blob) for path, entry in resolved.files.items()}
        files |= {path: text.encode() for path, text in resolved.locks.items()}
        python = self._python(sandbox) if resolved.python else None
        plain = self._in_project(sandbox)
        indexes = self._indexes(
            files[REQUIREMENTS].decode() if python else None, PACKAGE_JSON in files
        )
        return installer(self._open_box, plain, indexes, files, python)

    def _python(self, sandbox: Sandbox) -> Interpreter:
        if (place := (sandbox.kind, sandbox.docker)) not in self._pythons:
            self._pythons[place] = interpreter(self._open_box, self._in_project(sandbox))
        return self._pythons[place]

    def _rules(self) -> DockerRules:
        return replace(self._project.settings.docker, image=DockerRules().image)

    def _keep_files(self, environment: Environment) -> None:
        for file in environment.files:
            if self._store.put_blob(file.read()) != self._tree(environment)[file.path].blob:
                raise SetupError(f"{file.path} changed while it was being read", "run it again")


def _tree(environment: Environment) -> Tree:
    def entries() -> Iterator[tuple[str, Entry]]:
        for file in environment.files:
            name = hashlib.sha256(content := file.read()).hexdigest()
            yield file.path, Entry(name, len(content), executable=file.executable)

    return dict(entries())


def _note_files(folder: Path) -> None:
    kept = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    (folder / _INSTALLED).write_bytes(b"\0".join(bytes(path.relative_to(folder)) for path in kept))


def _has_lost_files(folder: Path) -> bool:
    """A cache's cleaner may take some and leave the rest, and only one arm might run on those."""
    try:
        names = (folder / _INSTALLED).read_bytes().split(b"\0")
    except FileNotFoundError:
        return True
    return not all(os.path.lexists(b"%s/%s" % (bytes(folder), name)) for name in names)


def _is_pinned(path: str, pins: str) -> bool:
    """Whether a file in a folder of wheels is of a version that was chosen."""
    name = re.sub(r"[-_.]+", "-", path.rpartition("/")[2].lower())
    chosen = (re.sub(r"[-_.=]+", "-", pin.lower()) for pin in re.findall(r"\S+==\S+", pins))
    return name.startswith(tuple(f"{pin}-" for pin in chosen))
