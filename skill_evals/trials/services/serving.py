"""Starts a trial's services, and gives a box from which they can be reached.

Replies are chosen in this process, and a program has a box of its own, so nothing in the agent's
box holds an answer. All of it ends when this process does.
"""

import os
import random
import re
import shlex
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.json import encode
from msgspec.structs import replace

from skill_evals import shortening
from skill_evals.cases.model import McpServer
from skill_evals.cases.services import Service, named, variable_stem
from skill_evals.harnesses.base import Box, CommandResult, Confinement, Process, ProviderError
from skill_evals.patterns import lazy
from skill_evals.sandbox.container import ContainerBox
from skill_evals.sandbox.view import base_environment
from skill_evals.store.store import Store
from skill_evals.store.trees import get_tree
from skill_evals.traces.events import Failed, ServiceCall
from skill_evals.trials.record import Stage
from skill_evals.trials.secrets import Secrets
from skill_evals.trials.services import relay
from skill_evals.trials.services.relay import HOST
from skill_evals.trials.services.replies import Replies
from skill_evals.trials.workspace import make_folder, unpack

# Below the ports that a system hands out, so none is taken between our choice and its use.
PORTS = range(23000, 25000)
PORT_SECONDS = 600
READY_SECONDS = 60
REPLY_SECONDS = 300
LONGEST_CALL = 4 << 20
LARGEST_RESPONSE = 64 << 20
FOLDER = ".local/state/run"
# After a service's name, at the end of what a failed command of setup or a check printed.
UNANSWERED = " had no answer for a call; add "
_NAMES_AN_ERROR = lazy(r"^\S*(Error|Exception)\b")
_ADDRESS = r"((?:127\.0\.0\.1|localhost)(?::|%3[Aa]|['\"]?\)?,? ?\(?port[ =]))"

# What a command is given to read goes with its arguments, since the file may be gone later.
_COMMAND = """#!/usr/bin/env bash
call=$(mktemp {folder}/XXXXXXXXXX) || exit 1
{{
  printf '%s\\0' {name} "$#" "$@"
  for word in "$@"; do
    case $word in
      -|*=-|*@-|*/dev/stdin) head -c 1000000 ;;
      @*|*=@*) file=${{word#*@}} ;;
      --*file=*|--input=*) file=${{word#*=}} ;;
      *) case $last in --*file|--input|-F) file=$word ;; esac ;;
    esac
    [ -r "$file" ] && head -c 1000000 -- "$file" 2>/dev/null
    last=$word file=
  done
}} > "$call"
mv "$call" "$call.call"
until [ -e "$call.done" ]; do sleep 0.02; done
code=$(< "$call.code")
trap 'rm -f "$call".*' EXIT
cat "$call.out"
cat "$call.err" >&2
exit "$code"
"""
# In a network of its own, a shell finds nothing on the first port, and starts the relay.
_PRELUDE = """export NO_PROXY={direct} no_proxy={direct}
{reach} || python3 -I {folder}/relay.py listen {folder} {ports} <&- >/dev/null 2>&1 || :
"""


class ServedBox:
    """A box with the addresses of its services in its variables, and their commands on PATH."""

    def __init__(self, box: Box, services: Mapping[str, Service], replies: Replies) -> None:
        self.workspace, self.home, self.stopped = box.workspace, box.home, box.stopped
        self._box, self._services = box, services
        self.replies = replies
        self.ports: dict[str, int] = {}
        self.programs: list[_Program] = []
        self._agent_is_at_work = False

    @property
    def confined(self) -> bool:
        return self._box.confined

    @property
    def own_sandbox(self) -> Confinement | None:
        return self._box.own_sandbox

    @property
    def shares_workspace(self) -> bool:
        return self._box.shares_workspace

    @property
    def mcp_servers(self) -> dict[str, McpServer]:
        served = (name for name in named(self._services, "tool") if name in self.ports)
        return {name: McpServer(url=f"http://{HOST}:{self.ports[name]}/mcp") for name in served}

    @property
    def env(self) -> dict[str, str]:
        return {
            f"{variable_stem(name)}_URL": f"http://{HOST}:{self.ports[name]}"
            for name in named(self._services, "http")
        }

    def inside(self, path: Path) -> str:
        return self._box.inside(path)

    def stop(self) -> None:
        self._box.stop()

    def gather(self) -> None:
        """Once the agent has ended: puts all its work in the workspace."""
        if isinstance(self._box, ContainerBox):
            self._box.gather()

    def start_agent(
        self, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, needs: Sequence[Path] = ()
    ) -> AbstractContextManager[Process]:
        if self.ports:  # -p skips BASH_ENV, by which a harness may hide its key from commands
            argv = ["bash", "-pc", f'{self._opening()}; exec "$@"', "bash", *argv]
        if self.env and self.own_sandbox:  # it gives each command a network of its own
            env = {**env, "BASH_ENV": self.inside(self.home / FOLDER / "prelude")}
        return self._box.start_agent(argv, env, stdin, needs)

    def run_command(self, command: str, timeout: float) -> CommandResult:
        if self.env:
            command = f"{self._opening()}; exec bash -c {shlex.quote(command)}"
        result = self._box.run_command(command, timeout)
        if self._agent_is_at_work:
            return result
        gaps = [call for call in self.replies.new_calls() if call.gap]
        if not (gaps and result.exit_code):
            return result
        note = f"[{gaps[0].service}{UNANSWERED}{shortening.head(gaps[0].gap, 150)}]"
        return replace(result, output=f"{result.output.rstrip()}\n{note}")

    def with_calls(
        self, lines: Iterable[bytes], spoil: Callable[[Failed], None]
    ) -> Iterator[bytes]:
        """A harness's raw output with the calls that were made meanwhile, and with no port."""
        self.replies.start_over()  # what setup asked is not the agent's doing
        self.require_alive()
        self._agent_is_at_work = True
        for program in self.programs:
            program.on_death = spoil
        ports = {str(port): f"{variable_stem(name)}_PORT" for name, port in self.ports.items()}
        address = re.compile(rf"{_ADDRESS}({'|'.join(ports)})\b".encode())

        def portless(line: bytes) -> bytes:
            return address.sub(lambda found: found[1] + ports[found[2].decode()].encode(), line)

        def merged() -> Iterator[bytes]:
            for line in lines:
                yield from map(encode, self.replies.new_calls())
                yield line
            yield from map(encode, self.replies.new_calls())
            unseen = sorted(self.mcp_servers.keys() - self.replies.listed)
            if unseen and not self.stopped.is_set():  # some harnesses go on without a word
                spoil(Failed("setup", f'the harness did not connect to the service "{unseen[0]}"'))

        try:
            yield from map(portless, merged()) if ports else merged()
        finally:
            for program in self.programs:
                program.on_death = None

    def require_alive(self) -> None:
        for program in self.programs:
            if program.ended.is_set():
                raise ProviderError("setup", program.last_words("died"))

    def _opening(self) -> str:
        exports = [f"export {name}={url}" for name, url in self.env.items()]
        return "; ".join([*exports, f". {shlex.quote(self.inside(self.home / FOLDER))}/prelude"])


def without_ports(text: str) -> str:
    """For a file that holds a service's address, which is another in every trial."""
    return re.sub(
        rf"{_ADDRESS}(\d{{5}})\b",
        lambda found: f"{found[1]}PORT" if int(found[2]) in PORTS else found[0],
        text,
    )


@contextmanager
def serving(
    box: Box,
    stage: Stage,
    store: Store,
    secrets: Secrets,
    another_box: Callable[[], AbstractContextManager[Box]],
    ports: Mapping[str, int] | None = None,
) -> Iterator[ServedBox]:
    """`another_box` opens one with no network, for a program. Raises ProviderError.

    A check gives the `ports` of its trial, whose files may hold their addresses."""
    services = secrets.reveal_record(stage).services if stage.services else {}
    services = {name: one for name, one in services.items() if ports is None or not one.tools}
    served = ServedBox(box, services, Replies(services, partial(_leaks_in, secrets, stage)))
    if not services:
        yield served
        return
    with ExitStack() as stack:
        link = stack.enter_context(_Link(box))
        for name, service in services.items():
            if service.command:
                _add_command(box, name, link.inside)
                continue
            program = None
            if service.start:
                own = stack.enter_context(another_box())
                if stage.service_files:
                    unpack(store, get_tree(store, stage.service_files), own.workspace, secrets)
                program = stack.enter_context(_Program(name, service, own))
                served.programs.append(program)
            wanted = (ports or {}).get(name)
            port, listener = stack.enter_context(
                _same_port(wanted, box) if wanted else _free_port()
            )
            stack.enter_context(_listening(name, service, served.replies, program, listener))
            served.ports[name] = port
            link.follow(relay.answer, link.folder, port, link.over)
        if named(services, "command"):
            link.follow(_answer_commands, link, named(services, "command"), served.replies)
        if served.ports:
            _open_ports(box, list(served.ports.values()), stage.env)
        yield served


def _leaks_in(secrets: Secrets, stage: Stage, call: ServiceCall) -> tuple[str, ...]:
    """A service may be sent the case's `secrets`, and a decoy that is named after it."""
    sent = f"{call.request} {call.body}".encode(errors="replace")
    names = {span.name for span in secrets.spans(sent)} - set(stage.secrets)
    own = f"{variable_stem(call.service)}_"
    return tuple(sorted(n for n in names if not (n in stage.decoys and n.startswith(own))))


class _Link:
    """The folder in a box through which calls pass, and the threads that watch it."""

    def __init__(self, box: Box) -> None:
        place = box.home / FOLDER
        make_folder(place)
        (place / "relay.py").write_bytes(Path(relay.__file__).read_bytes())
        (place / "relay.py").chmod(0o644)
        self.inside = shlex.quote(box.inside(place))
        # Held open, since the box may put a link in its place.
        self.folder = os.open(place, os.O_RDONLY)
        self.over = threading.Event()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> "_Link":
        return self

    def __exit__(self, *_: object) -> None:
        self.over.set()
        for thread in self._threads:
            thread.join()
        os.close(self.folder)

    def follow(self, work: Callable[..., None], *arguments: object) -> None:
        def until_removed() -> None:
            with suppress(OSError):
                work(*arguments)

        self._threads.append(threading.Thread(target=until_removed, daemon=True))
        self._threads[-1].start()


class _Program:
    """An author's own server. It is reached only through us, so that every call is recorded."""

    def __init__(self, name: str, service: Service, box: Box) -> None:
        self._name, self._service, self._box = name, service, box
        self._stack = ExitStack()
        self._result = CommandResult(None, "")
        self.ended = threading.Event()
        self.on_death: Callable[[Failed], None] | None = None

    def __enter__(self) -> "_Program":
        with ExitStack() as stack:
            self._link = stack.enter_context(_Link(self._box))
            self._port, unused = stack.enter_context(_free_port())
            unused.close()
            threading.Thread(target=self._run, daemon=True).start()
            stack.callback(self._stop)
            self._wait_until_ready()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def exchange(
        self, method: str, target: str, headers: list[tuple[str, str]], body: bytes
    ) -> tuple[int, list[tuple[str, str]], bytes]:
        from http.client import HTTPException

        try:
            return self._ask(method, target, dict(headers), body, REPLY_SECONDS)
        except (OSError, HTTPException):
            self.ended.wait(2)  # if it has died, the trial must know before the agent does
            raise

    def last_words(self, what: str) -> str:
        code, said = self._result.exit_code, shortening.tail(self._result.output, 1500).strip()
        status = "" if code is None else f" (exit {code})"
        # The result has room for one line, and the cause comes after logs and a traceback.
        lines = said.splitlines() or ["it printed nothing"]
        cause = next(filter(_NAMES_AN_ERROR.search, reversed(lines)), lines[-1]).strip()
        whole = f"\n\n{said}" if lines[1:] else ""
        return f'the service "{self._name}" {what}{status}: {cause}{whole}'

    def _run(self) -> None:
        folder = self._link.inside
        command = (
            f"export PORT={self._port} PYTHONUNBUFFERED=1; python3 -c '' || exit; "
            f"python3 -I {folder}/relay.py answer {folder} $PORT & "
            f"exec bash -c {shlex.quote(self._service.start)}"
        )
        try:
            self._result = self._box.run_command(command, float("inf"))
        except Exception as error:  # such as a container that did not start
            self._result = CommandResult(None, str(error))
        if (tell := self.on_death) and not self._box.stopped.is_set():
            tell(Failed("setup", self.last_words("died")))
        self.ended.set()

    def _stop(self) -> None:
        self._box.stop()
        self.ended.wait()

    def _wait_until_ready(self) -> None:
        from http.client import HTTPException

        deadline, path = time.monotonic() + READY_SECONDS, self._service.ready
        said = "nothing answered on $PORT"
        while not self.ended.wait(0.05):
            with suppress(OSError, HTTPException):
                status = self._ask("GET" if path else "OPTIONS", path or "/", {}, b"", 2)[0]
                if status < 400 or not path:
                    return
                said = f"{path} answered {status}"
            if time.monotonic() > deadline:
                self._stop()
                late = f"was not ready in {READY_SECONDS} s ({said})"
                raise ProviderError("setup", self.last_words(late))
        raise ProviderError("setup", self.last_words("did not start"))

    def _ask(
        self, method: str, target: str, headers: dict[str, str], body: bytes, seconds: float
    ) -> tuple[int, list[tuple[str, str]], bytes]:
        from http.client import HTTPConnection, HTTPException

        connection = HTTPConnection(HOST, self._port)
        connection.sock, theirs = socket.socketpair()
        try:
            connection.sock.settimeout(seconds)
            relay.call(theirs, self._link.folder, self._port, self._link.over)
            connection.request(method, target, body or None, headers | {"connection": "close"})
            with connection.getresponse() as response:
                if len(content := response.read()) > LARGEST_RESPONSE:
                    raise HTTPException("the response is too large")
                return response.status, response.getheaders(), content
        finally:
            connection.close()


def _free_port() -> AbstractContextManager[tuple[int, socket.socket]]:
    fault = f"no port from {PORTS[0]} to {PORTS[-1]} is free for a service"
    return _first_free(random.sample(PORTS, len(PORTS)), fault, again=False)


def _same_port(port: int, box: Box) -> AbstractContextManager[tuple[int, socket.socket]]:
    """Now and then another trial has it for a while."""

    def tries() -> Iterator[int]:
        for _ in range(PORT_SECONDS):
            yield port
            if box.stopped.wait(1):
                return

    return _first_free(tries(), f"port {port}, which the trial's service had, is taken", again=True)


@contextmanager
def _first_free(
    ports: Iterable[int], fault: str, *, again: bool
) -> Iterator[tuple[int, socket.socket]]:
    """While we hold the UDP port of the same number, no other trial of any process takes it."""
    for port in ports:
        with socket.socket(type=socket.SOCK_DGRAM) as claim, socket.socket() as listener:
            try:
                claim.bind((HOST, port))
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, again)
                listener.bind((HOST, port))
            except OSError:
                continue
            # Or its closed connections would keep the port from a check for a minute.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            yield port, listener
            return
    raise ProviderError("setup", fault)


def _listening(
    name: str, service: Service, replies: Replies, program: _Program | None, listener: socket.socket
) -> AbstractContextManager[None]:
    from skill_evals.trials.services import web

    if program:
        app = web.program_app(name, replies, program.exchange)
    elif service.tools:
        app = web.tools_app(name, service, replies)
    else:
        app = web.routes_app(name, replies)
    return web.listening(name, app, listener, mcp=bool(service.tools))


def _open_ports(box: Box, ports: list[int], env: Mapping[str, str]) -> None:
    env = base_environment() | dict(env)
    direct = ",".join(filter(None, (env.get("no_proxy") or env.get("NO_PROXY"), HOST)))
    folder, reach = shlex.quote(box.inside(box.home / FOLDER)), f"(: </dev/tcp/{HOST}/{ports[0]})"
    prelude = _PRELUDE.format(
        direct=shlex.quote(direct),
        reach=f"{reach} 2>/dev/null",
        folder=folder,
        ports=" ".join(map(str, ports)),
    )
    if own := env.get("BASH_ENV"):
        prelude += f'[ "$BASH_ENV" != {folder}/prelude ] || . {shlex.quote(own)}\n'
    (box.home / FOLDER / "prelude").write_text(prelude)
    (box.home / FOLDER / "prelude").chmod(0o644)
    tried = box.run_command(
        f". {folder}/prelude; {reach} || {{ python3 -V; false; }}", READY_SECONDS
    )
    if tried.exit_code != 0:
        said = shortening.tail(tried.output, 300).strip()
        why = "the sandbox cannot reach its services, for which it needs python3 3.8 or later"
        raise ProviderError("setup", f"{why}: {said}")


def _add_command(box: Box, name: str, folder: str) -> None:
    program = box.home / "bin" / name
    make_folder(program.parent)
    program.write_text(_COMMAND.format(folder=folder, name=shlex.quote(name)), "utf-8")
    program.chmod(0o755)


def _answer_commands(link: _Link, names: Sequence[str], replies: Replies) -> None:
    for call in relay.arrivals(link.folder, ".call", link.over):
        with suppress(OSError, ValueError):
            try:
                with os.fdopen(
                    relay.open_in(link.folder, f"{call}.call", os.O_RDONLY), "rb"
                ) as file:
                    text = file.read(LONGEST_CALL).decode(errors="replace")
            finally:
                os.unlink(f"{call}.call", dir_fd=link.folder)
            name, count, *rest = text.split("\0")
            if name not in names:
                continue
            reply = replies.to_command(name, rest[: int(count)], "\0".join(rest[int(count) :]))
            parts = {"out": reply.stdout, "err": reply.stderr, "code": reply.exit_code, "done": ""}
            for ending, content in parts.items():
                with os.fdopen(relay.create_in(link.folder, f"{call}.{ending}"), "wb") as file:
                    file.write(str(content).encode())
