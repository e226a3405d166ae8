"""A box that is one container for a whole trial, in which the agent may change any file.

No process sees its workspace, which stands for the container's root: a file put there is copied
to the same path inside, and `gather` brings back what has changed. So the work is stored, searched
for secrets and restored as any workspace is.
"""

import json
import os
import posixpath
import re
import shlex
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any

from msgspec.structs import replace

from skill_evals.cases.environment import SKILLS_ARCHIVE, Container
from skill_evals.errors import SetupError
from skill_evals.harnesses.base import CommandResult
from skill_evals.patterns import lazy
from skill_evals.records import digest
from skill_evals.sandbox import confine, docker
from skill_evals.sandbox.box import HOME, Child, FolderBox
from skill_evals.sandbox.docker import START
from skill_evals.sandbox.view import CERTIFICATES, PROXIES, View
from skill_evals.settings import DockerRules
from skill_evals.shipped import manual

if TYPE_CHECKING:
    from tarfile import TarFile, TarInfo

# In the workspace: owners, links, deletions and whatever else a plain file does not say.
INDEX = ".git/container.json"
# In the workspace, and in no list of changes: the files that would only bury the agent's work.
_ASIDE = ".git/container"
_BY_THE_WAY = lazy(r"/(var/(cache|lib|log)|\.[^/]*)/|.*/(__pycache__|\.cache)/")
MOST_GATHERED = 4 << 30
_LONGEST_PATH = 190
# Root keeps Docker's other capabilities, without which no package installs.
_HELD = ("--cap-drop", "NET_RAW", "--cap-drop", "MKNOD")
# Not at their own places, where they would keep a package from updating the image's.
_CERTIFICATES = "/run/certificates"
# An agent's own reward, or its conftest.py among the tests, must decide nothing.
_NOT_THE_AGENTS = ("/tests", "/logs/verifier", "/dev", "/sbin/docker-init", "/usr/sbin/docker-init")
# Commands write their process ids here. What we write for them, they can only read.
_STARTED = "/run/started"
_LOGS = ("logs", "logs/agent", "logs/verifier", "logs/artifacts")
_HEADER = ("mode", "uid", "gid", "mtime", "linkname")
_IDLE = "sleep 2147483647"
# Reads paths, each after what it is to be: a folder (d), anything else (f), or gone (x).
# Docker copies no folder over a file, and no file over a folder.
_MAKE_WAY = """while IFS= read -rd '' line; do
    path=${line:1} is=f; [[ -d $path && ! -L $path ]] && is=d
    if [[ ${line::1} != $is && ( -e $path || -L $path ) ]]; then printf '%s\\0' "$path"; fi
done"""


class ContainerBox(FolderBox):
    confined = True
    own_sandbox = None
    shares_workspace = False

    def __init__(
        self,
        rules: DockerRules,
        wanted: Container,
        view: View,
        folder: Path,
        env: Mapping[str, str],
        network: bool,
    ) -> None:
        certificates = {name: os.environ[name] for name in CERTIFICATES if os.environ.get(name)}
        files = {Path(path) for path in certificates.values()}.intersection(view.shown)
        super().__init__(folder, replace(view, shown=tuple({*view.shown} - files)))
        self._placed |= {f"{_CERTIFICATES}{path}": path for path in files}
        self._env = {n: _CERTIFICATES + p for n, p in certificates.items() if Path(p) in files}
        self._env |= {name: os.environ[name] for name in PROXIES if name in os.environ} | dict(env)
        megabytes = int(rules.memory[:-1]) << 10 * (rules.memory[-1] == "g")
        rules = replace(rules, memory=f"{max(megabytes, wanted.memory_mb)}m")
        self._rules = rules if network else replace(rules, network="none")
        self._wanted, self._user, self._workdir = wanted, wanted.user, "/"
        self._name, self._stack = "", ExitStack()
        for name, mode in (("start", 0o755), ("started", 0o777)):
            (folder / name).mkdir()
            (folder / name).chmod(mode)
        self._placed[START] = folder / "start"
        self._mounted: list[str] = []
        self._volumes: list[str] = []
        self._in_volumes: set[str] = set()  # at first, since Docker lists no changes there
        # The workspace's files that the container has, and the hashes of the skills' by path.
        self._copied: set[tuple[Path, int]] = set()
        self._skills: dict[str, int] = {}

    @contextmanager
    def start_agent(
        self, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, needs: Sequence[Path] = ()
    ) -> Iterator[Child]:
        # A harness keeps its login and records in a home of ours. Its commands get the image's.
        start = self._new_start()
        own = f". {shlex.quote(env['BASH_ENV'])}" if "BASH_ENV" in env else ""
        (start / "home").write_text(f'[ "$HOME" != {HOME} ] || HOME=$IMAGE_HOME\n{own}\n')
        env = {"SHELL": "/bin/bash", **env, "BASH_ENV": f"{START}/{start.name}/home"}
        # A first-level shell whose input is a socket would skip BASH_ENV.
        line = f"IMAGE_HOME=$HOME HOME={HOME} SHLVL=3 exec {shlex.join(argv)}"
        with self._exec(start, line, env, stdin, needs) as child:
            yield child
        self._take_back()

    def run_command(self, command: str, timeout: float) -> CommandResult:
        start = self._new_start()
        (start / "command").write_bytes(os.fsencode(command))
        line = f"""exec bash -c 'eval "$(< {START}/{start.name}/command)"' 2>&1"""
        with self._exec(start, line, {}, b"", ()) as child:
            return self._result(child, timeout)

    def gather(self) -> None:
        """Ends the container, and writes to the workspace how it differs from its image."""
        if not self._name:
            self._open(())
        running = self._running()
        self._take_back()
        with suppress(SetupError):  # the agent may have ended it
            docker.ask("kill", self._name)
        docker.ask("wait", self._name)
        changes, unspelt = _changes(docker.ask("diff", self._name))
        whole = {*self._volumes, *unspelt}
        ours, in_whole = _within([*self._mounted, *_NOT_THE_AGENTS]), _within(whole)
        leading = {str(above) for path in self._mounted for above in PurePosixPath(path).parents}
        changes = {p: how for p, how in changes.items() if not (ours.match(p) or p in leading)}
        entries, room = [], MOST_GATHERED
        gone = {path for path in self._in_volumes if not ours.match(path)}
        tops = _tops(changes | dict.fromkeys(whole, "A"))
        # Of a folder further up, only the owner and mode are needed.
        for path in sorted(
            {str(p) for top in tops for p in PurePosixPath(top).parents} & {*changes}
        ):
            entries += [self._keep(*first) for first in islice(self._read(path), 1)]
        for top in tops:
            for path, member, content in self._read(top):
                gone.discard(path)
                if path in changes or (in_whole.match(path) and not ours.match(path)):
                    room -= member.size
                    if room >= 0:
                        entries.append(self._keep(path, member, content))
        deleted = [path for path, how in changes.items() if how == "D"] + sorted(gone)
        index = {"entries": entries, "deleted": deleted, "running": running, "cut": room < 0}
        (self.workspace / INDEX).parent.mkdir(exist_ok=True)
        (self.workspace / INDEX).write_text(json.dumps(index))
        self._stack.close()
        self._name = ""

    def close(self) -> None:
        if self._name:
            self._take_back()
        self._stack.close()

    def _new_start(self) -> Path:
        start = Path(tempfile.mkdtemp(dir=self._folder / "start"))
        start.chmod(0o755)
        return start

    @contextmanager
    def _exec(
        self, start: Path, line: str, env: Mapping[str, str], stdin: bytes, needs: Sequence[Path]
    ) -> Iterator[Child]:
        if self._name:
            self._copy_in(())
        else:
            self._open(needs)
        inside, path = f"{START}/{start.name}", ":".join(map(self.inside, self._first_on_path))
        started = f"{_STARTED}/{start.name}"
        script = docker.script(line, self._env | dict(env), path, inside, started)
        (start / "script").write_bytes(script)
        (start / "input").write_bytes(stdin)
        for file in start.iterdir():
            file.chmod(0o644)
        argv = [docker.client(), "exec", f"--user={self._user}", f"--workdir={self._workdir}"]
        argv += [self._name, "bash", f"{inside}/script"]
        with self._child(argv, os.environ, b"", merge_streams=False) as child:
            try:
                yield child
            finally:
                if child.exit_code is None or child.exit_code < 0:  # only the client has ended
                    self._as_root(f'kill -9 -- "-$(< {started})"')
                elif not os.path.lexists(self._folder / "started" / start.name):
                    said = child.stderr.strip()[:500] or f"exit {child.exit_code}"
                    raise SetupError(
                        f"a command did not start in its container: {said}",
                        f"the image needs bash; see {manual('sandboxes')}",
                    )

    def _open(self, needs: Sequence[Path]) -> None:
        asked = ("image", "inspect", "--format={{json .Config}}", self._rules.image)
        image = json.loads(docker.ask(*asked))
        self._workdir = self._wanted.workdir or image.get("WorkingDir") or "/"
        self._volumes = [posixpath.normpath(path) for path in image.get("Volumes") or ()]
        layers = list(confine.layers(self._view, needs, self._placed))
        writable = {HOME: self.home, _STARTED: self._folder / "started"}
        self._mounted = [*writable, *(inside for inside, _, _ in layers)]
        flags = [docker.mount("type=bind", f"src={s}", f"dst={d}") for d, s in writable.items()]
        flags += [f"--workdir={self._workdir}", *(docker.layer(*one) for one in layers)]
        # Whoever the image's user is, it must be able to write here. No other user can reach it.
        subprocess.run(["chmod", "-R", "a+rwX", self.home], check=False)
        opened = docker.container(
            self._rules, flags, ["bash", "-c", f"while :; do {_IDLE}; done"], _HELD
        )
        self._name = self._stack.enter_context(opened)
        docker.ask("start", self._name)
        if not (self.workspace / INDEX).exists():
            self._in_volumes = {path for top in self._volumes for path, _, _ in self._read(top)}
            self._copy_in([*_logs(), *self._installed_skills()])
            return
        index = json.loads((self.workspace / INDEX).read_bytes())
        self._user = self._wanted.checks_user
        kept = [self._restored(one) for one in index["entries"] if one["path"][1:] not in _LOGS]
        lines = [f"{'d' if header.isdir() else 'f'}/{header.name}\0" for header, _ in kept]
        lines += [f"x{path}\0" for path in index["deleted"]]
        listed = self._new_start() / "paths"
        listed.write_bytes(os.fsencode("".join(lines)))
        clear = f"{_MAKE_WAY} < {START}/{listed.parent.name}/paths | xargs -0 rm -rf --"
        docker.ask("exec", "--user=0", "--workdir=/", self._name, "bash", "-c", clear)
        self._copy_in([*_logs(), *kept])

    def _installed_skills(self) -> Iterator[tuple["TarInfo", Path | bytes]]:
        """Where the Dockerfile would have had them, and where the harness looks."""
        import tarfile

        files: dict[str, tuple[bytes, int]] = {}
        if (self.home / SKILLS_ARCHIVE).exists():
            with tarfile.open(self.home / SKILLS_ARCHIVE) as archive:
                for member in archive:
                    content = archive.extractfile(member)
                    assert content
                    given = content.read(), member.mode
                    files |= dict.fromkeys(_places(member.name, self._wanted.skills), given)
        for file in filter(Path.is_file, self.workspace.glob(".*/skills/**/*")):
            place = posixpath.join(self._workdir, file.relative_to(self.workspace))
            files[place] = file.read_bytes(), file.stat().st_mode & 0o777
        for place, (held, mode) in files.items():
            self._skills[place] = hash(held)
            yield _header(place, mode=mode), held

    def _restored(self, entry: dict[str, Any]) -> tuple["TarInfo", Path | bytes]:
        header = _header(entry["path"], type=entry["type"].encode(), **entry["header"])
        if not entry["held"]:
            return header, b""
        file = self.workspace / entry["held"]
        self._copied.add((file, file.stat().st_mtime_ns))
        return header, file

    def _copy_in(self, first: Collection[tuple["TarInfo", Path | bytes]]) -> None:
        """These, and then the files that have been put in the workspace since the last time."""
        import tarfile

        tops = (top for top in self.workspace.iterdir() if not top.name.startswith("."))
        files = [file for top in tops for file in (top, *top.rglob("*")) if file.is_file()]
        new = {(file, file.stat().st_mtime_ns) for file in files} - self._copied
        self._copied |= new
        put = [
            (_header(str(file.relative_to(self.workspace)), mode=file.stat().st_mode & 0o777), file)
            for file, _ in sorted(new)
        ]
        if not (first or put):
            return
        with tempfile.TemporaryFile() as packed:
            with tarfile.open(fileobj=packed, mode="w") as archive:
                for header, source in (*first, *put):
                    _add(archive, header, source)
            packed.seek(0)
            docker.ask("cp", "-", f"{self._name}:/", given=packed)

    def _read(self, top: str) -> Iterator[tuple[str, "TarInfo", IO[bytes] | None]]:
        """The engine reads them, so it does not matter what the agent did to the programs."""
        import tarfile

        argv, above = [docker.client(), "cp", f"{self._name}:{top}", "-"], posixpath.dirname(top)
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as copy:
            try:
                with tarfile.open(fileobj=copy.stdout, mode="r|") as archive:
                    for member in archive:
                        if member.islnk():
                            member.linkname = posixpath.join(above, member.linkname).lstrip("/")
                        content = archive.extractfile(member) if member.isfile() else None
                        yield (
                            posixpath.normpath(f"{above.rstrip('/')}/{member.name}"),
                            member,
                            content,
                        )
            except tarfile.TarError as error:
                raise SetupError(f"Docker did not give back {top}: {error}") from error
            copy.communicate()
        if copy.returncode:
            raise SetupError(f"Docker did not give back {top}", "see `skill-evals doctor`")

    def _keep(self, path: str, member: "TarInfo", content: IO[bytes] | None) -> dict[str, Any]:
        """Only plain files are written on this machine, so nothing leads out of the workspace."""
        held = ""
        if content:
            if path in self._skills:
                content = BytesIO(content.read())
            is_given = (
                isinstance(content, BytesIO) and hash(content.getvalue()) == self._skills[path]
            )
            held = _ASIDE + path if is_given or _BY_THE_WAY.match(path) else path[1:]
            if len(os.fsencode(held)) > _LONGEST_PATH or not held.isprintable():
                held = f"{_ASIDE}/{digest(ascii(path))}"
            file = self.workspace / held
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as copy:
                shutil.copyfileobj(content, copy)
            file.chmod(0o755 if member.mode & 0o100 else 0o644)
        header = {name: getattr(member, name) for name in _HEADER}
        return {"path": path, "type": member.type.decode(), "held": held, "header": header}

    def _running(self) -> list[str]:
        """The commands that the agent has left running."""
        with suppress(SetupError):
            rows = docker.ask("top", self._name, "-o", "pid,stat,args").splitlines()[1:]
            found = (row.split(None, 2) for row in rows)
            return [c for _, state, c in found if state[0] != "Z" and _IDLE not in c]
        return []

    def _take_back(self) -> None:
        """What the container's users wrote in our folders must be ours to read and remove."""
        if os.getuid():
            self._as_root(f"chown -hR {os.getuid()} {HOME}; chmod -R a+rwX {HOME}")

    def _as_root(self, command: str) -> None:
        with suppress(SetupError):
            docker.ask("exec", "--user=0", "--workdir=/", self._name, "bash", "-c", command)


def _header(path: str, **fields: Any) -> "TarInfo":
    from tarfile import TarInfo

    header = TarInfo(path.lstrip("/"))
    for name, value in fields.items():
        setattr(header, name, value)
    return header


def _add(archive: "TarFile", header: "TarInfo", source: Path | bytes) -> None:
    with BytesIO(source) if isinstance(source, bytes) else source.open("rb") as content:
        header.size = content.seek(0, os.SEEK_END)
        content.seek(0)
        archive.addfile(header, content)


def _logs() -> Iterator[tuple["TarInfo", bytes]]:
    from tarfile import DIRTYPE

    return ((_header(path, type=DIRTYPE, mode=0o777), b"") for path in _LOGS)


def _places(name: str, copies: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Where COPY would have put one file of the skills."""
    for source, place in copies:
        if name == source:
            yield place + posixpath.basename(name) if place.endswith("/") else place
        elif PurePosixPath(name).is_relative_to(source):
            yield posixpath.join(place, posixpath.relpath(name, source))


def _within(folders: Collection[str]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, folders)) or '(?!)'})(/|$)")


def _changes(diff: str) -> tuple[dict[str, str], set[str]]:
    """Each path with A, C or D; and the folders that hold a name which the list cannot spell."""
    changes, unspelt = {}, set()
    for how, path in re.findall(r"(?ms)^([ACD]) (/.*?)(?=\n[ACD] /|\Z)", diff):
        if "\ufffd" in path:
            unspelt.add(posixpath.dirname(path.partition("\ufffd")[0]))
        else:
            changes[path] = how
    return changes, unspelt


def _tops(changes: Mapping[str, str]) -> list[str]:
    """A few folders that hold all that is new, so that not the whole image is read."""
    above = {posixpath.dirname(path) for path in changes}
    groups: dict[str, list[str]] = defaultdict(list)
    for path, how in sorted(changes.items()):
        if how == "A" or path not in above:
            is_at_the_top = path.count("/") == 1
            if not (is_at_the_top and how == "D"):
                groups[path.split("/")[1]] += [path if is_at_the_top else posixpath.dirname(path)]
    return [posixpath.commonpath(group) for group in groups.values()]
