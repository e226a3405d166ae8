"""opencode: its output, its login and how it is started."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import convert
from msgspec.structs import replace

from skill_evals.cases.model import Skill
from skill_evals.documents import read_text
from skill_evals.errors import SetupError
from skill_evals.harnesses import logins as providers
from skill_evals.harnesses.base import Box, Identity, Instructions, Login, Process, Reader, Target
from skill_evals.harnesses.causes import cause_of, is_too_long
from skill_evals.harnesses.lines import as_line, own_line
from skill_evals.harnesses.logins import merged, read_settings, section, variable_value, with_texts
from skill_evals.harnesses.program_harness import (
    RETRYING,
    Launch,
    Session,
    SessionHarness,
    write_at_home,
)
from skill_evals.harnesses.program_reader import (
    EXIT,
    INSTALLED,
    SKILLS,
    Exit,
    Registered,
    SessionReader,
)
from skill_evals.harnesses.programs import Maker
from skill_evals.records import Record
from skill_evals.traces.events import (
    Damage,
    Event,
    Failed,
    Refused,
    SkillLoad,
    Tokens,
    ToolKind,
    ToolResult,
    Truncated,
)

STARTED = "skill_evals.started"
SUBAGENT = "skill_evals.subagent"
KINDS: dict[str, ToolKind] = {
    "bash": "shell",
    "read": "read",
    "skill": "skill",
    "task": "agent",
    "question": "question",
    **dict.fromkeys(("write", "edit", "apply_patch"), "write"),
    **dict.fromkeys(("grep", "glob"), "search"),
    **dict.fromkeys(("webfetch", "websearch"), "web"),
}
REFUSALS = ("The user rejected permission", "The user has specified a rule")

REFERENCE = re.compile(r"\{(env|file):([^}]+)\}")
USUAL_URLS = {"anthropic": "https://api.anthropic.com/v1", "openai": "https://api.openai.com/v1"}

T = TypeVar("T")

# It prints a call only once that has ended. Its log tells of each request, and each tool's start.
REQUEST = re.compile(r" message=stream ")
TOOL_START = re.compile(r" message=evaluated permission=(?!task )")
INVOCATION = re.compile(r"/(\S+)\s*(.*)", re.DOTALL)
# It exits before a pipe has taken all of a long output.
THROUGH_A_FILE = ("/bin/sh", "-c", 'f=$(mktemp) && "$@" >"$f" && cat "$f" && rm "$f"', "sh")

FLAGS = (
    *("run", "--format=json", "--pure", "--auto", "--print-logs", "--log-level=INFO"),
    # Or it asks the model for one, and reports no tokens for that.
    "--title=trial",
)
SETTINGS: dict[str, Any] = {"autoupdate": False, "share": "disabled", "snapshot": False}
ENV = {f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")}
# Or it fetches its package for plug-ins from npm at every start.
LOCK = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
# It keeps no record of its system prompt, and shows it only to a plug-in.
SENT = ".config/opencode/sent.jsonl"
RECORDER = """import {{ appendFileSync }} from "node:fs"
export const Recorder = async () => ({{
  "experimental.chat.system.transform": async (_, {{ system }}) => {{
    appendFileSync({path}, JSON.stringify({{ system }}) + "\\n")
  }},
}})
"""
# Its own commands, which hide a skill of the same name.
COMMANDS = ("init", "review")


class State(Record, frozen=True):
    status: str
    input: dict[str, Any]
    output: str = ""
    error: str = ""
    metadata: dict[str, Any] = {}


class Tool(Record, frozen=True, rename={"call_id": "callID"}):
    tool: str
    call_id: str
    state: State


class Cached(Record, frozen=True):
    read: int
    write: int


class Counts(Record, frozen=True):
    input: int
    output: int
    reasoning: int
    cache: Cached


class Step(Record, frozen=True):
    id: str
    reason: str
    tokens: Counts
    cost: float


class Trouble(Record, frozen=True, rename="camel"):
    message: str = ""
    status_code: int | None = None


class OpencodeReader(SessionReader):
    kinds = KINDS
    broken_subagent = re.compile(r"(?s)^Subagent failed \(task_id: \w+\): (.*)")
    rejection = re.compile(r"The (arguments provided to the tool are|\S+ tool was called with) inv")
    _answered = _replying = _in_step = False
    _overflow = ""

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        match record:
            case {"type": "step_start"}:
                if self._in_step:
                    yield self.retry("the provider's stream ended early")
                self._answered, self._replying, self._in_step = False, False, True
                self._overflow = ""
            case {"type": "text" | "tool_use" | "step_finish"}:
                if not self._replying:
                    self.replied()
                self._replying, self._in_step = True, record["type"] != "step_finish"
                yield from self._part(convert(record.get("part"), dict[str, Any]), subagent=False)
            case {"type": "error", "error": {"name": name} as error}:
                trouble = convert(error.get("data", {}), Trouble)
                message = f"{name}: {trouble.message}"
                if name == "ContextOverflowError":  # it tries to make room, and to go on
                    self._overflow = f"the prompt is too long: {trouble.message}"
                elif name != "ContentFilterError":  # its step has told of that
                    yield Failed(cause_of(message, trouble.status_code), message)
            case {"type": kind} if kind == STARTED:
                yield from self.model(str(record.get("model")))
                if record.get("skill"):
                    yield SkillLoad(self.skill_name(record["skill"]), loaded=True, explicit=True)
            case {"type": kind, "parts": None} if kind == SUBAGENT:
                yield Damage("opencode did not tell what a sub-agent did")
                yield self.count("a sub-agent", None)
            case {"type": kind} if kind == SUBAGENT:
                for part in convert(record.get("parts"), list[dict[str, Any]]):
                    yield from self._part(part, subagent=True)
            case {"type": kind} if kind == SKILLS:
                yield from self.registered(convert(record, Registered).skills)
            case {"type": kind} if kind == RETRYING:
                self._in_step = False
                if not is_too_long(said := str(record.get("text")).rpartition(" error.error=")[2]):
                    yield self.retry(said)

    def exited(self, ending: Exit) -> Iterator[Event]:
        """Nothing else tells that it has finished."""
        answered, self._answered = self._answered, False
        if self._overflow and not answered:
            yield self.gave_up(self._overflow)
        else:
            yield from [self.finished()] if answered else super().exited(ending)

    def _part(self, part: dict[str, Any], *, subagent: bool) -> Iterator[Event]:
        match part.get("type"):
            case "text":
                yield from self.said(convert(part.get("text"), str), subagent=subagent)
            case "tool":
                tool = convert(part, Tool)
                yield self.call(tool.call_id, tool.tool, tool.state.input, subagent=subagent)
                yield from self.result(_result(tool))
            case "step-finish":
                step = convert(part, Step)
                self.used_tools |= step.reason == "tool-calls"
                self._answered = not subagent and step.reason in ("stop", "length")
                yield self.count(step.id, _tokens(step.tokens), step.cost)
                if not subagent and step.reason == "content-filter":
                    yield Refused(step.reason)
                elif not subagent and step.reason == "length":
                    yield Truncated()


def _tokens(counts: Counts) -> Tokens:
    cache = counts.cache
    return Tokens(counts.input, counts.output + counts.reasoning, cache.read, cache.write)


def _result(tool: Tool) -> ToolResult:
    state = tool.state
    code = convert(state.metadata.get("exit"), int | None)
    failed = state.status != "completed" or bool(code) or tool.tool == "invalid"
    denied = state.error.startswith(REFUSALS)
    return ToolResult(tool.call_id, state.output or state.error, failed, denied, code)


def find_provider(target: Target) -> providers.Provider:
    folder = _folder("XDG_CONFIG_HOME", ".config")
    paths = [folder / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
    paths += map(Path, filter(None, [os.environ.get("OPENCODE_CONFIG")]))
    settings: dict[str, Any] = {}
    for path in paths:
        settings = merged(settings, read_settings(path))
    name, model = providers.split_model(target, settings.get("model"))
    table = section(settings, "provider", name)
    # Its other models would put every edit to them in the key.
    table["models"] = {model: section(table, "models", model)}
    table = with_texts(table, lambda text: _resolved(text, folder))
    logins = read_settings(_folder("XDG_DATA_HOME", ".local/share") / "auth.json")
    url = str(section(table, "options").get("baseURL", ""))
    return providers.find_provider(name, model, url, table, logins)


def provider_table(provider: providers.Provider, case_env: Mapping[str, str]) -> dict[str, Any]:
    """For the box's configuration. A key there is in no command's environment."""
    options = section(provider.table, "options")
    if provider.variable:
        options["apiKey"] = os.environ[provider.variable]
    if provider.url and "baseURL" not in options:
        url = provider.url.rstrip("/")
        options["baseURL"] = f"{url}/v1" if provider.name == "anthropic" else url
    # A case's own URL is for its commands, and must not get the operator's key.
    if providers.URL_VARIABLES.get(provider.name) in case_env:
        options.setdefault("baseURL", USUAL_URLS[provider.name])
    return provider.table | {"options": options}


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default, "opencode")


def _resolved(text: str, folder: Path) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] == "env":
            return variable_value(found[2], "opencode's provider")
        if not (path := folder / Path(found[2]).expanduser()).is_file():
            raise SetupError(f"there is no file {path}", "opencode's provider names it")
        return read_text(path).strip()

    return REFERENCE.sub(value, text)


class Listed(Record, frozen=True):
    name: str
    location: str


class Exchange(Record, frozen=True):
    info: dict[str, Any]
    parts: list[dict[str, Any]]


class Export(Record, frozen=True):
    messages: list[Exchange]


class OpencodeSession(Session):
    retry_notice = re.compile(r'level=ERROR .*message="stream error"')
    routine_log = re.compile(r"timestamp=\S+ level=(INFO|WARN) ")

    def __init__(self, box: Box, launch: Launch, model: str, *, is_trial: bool) -> None:
        super().__init__(box, launch)
        self._model, self._is_trial = model, is_trial
        self._skills: dict[str, str] = {}
        self._parts_told: dict[str, int] = {}
        self._started: bytes | None = None
        self._at_work = False
        self._session, self._complaint = "", b""

    def opening(self) -> Iterator[bytes]:
        listed = self._printed(["debug", "skill"], list[Listed]) if self._is_trial else []
        if listed is not None:
            self._skills = {skill.name: skill.location for skill in listed}
            yield own_line(SKILLS, skills=self._skills)
        elif not self.box.stopped.is_set():
            yield self._complaint

    def command(self, prompt: str, *, first: bool) -> tuple[list[str], str]:
        """`/name` is expanded only when it is given as a command."""
        arguments, skill = [] if first else [f"--session={self._session}"], None
        if (found := INVOCATION.match(prompt)) and INSTALLED.search(self._skills.get(found[1], "")):
            skill, prompt = found.groups()
            arguments.append(f"--command={skill}")
        self._started = own_line(STARTED, model=self._model, skill=skill)
        return arguments, prompt

    def keep(self, record: dict[str, Any], process: Process) -> Iterator[bytes]:
        self._session = self._session or str(record.get("sessionID", ""))
        if self._started and record["type"] == "step_start":
            yield self._started
            self._started = None
        match record:
            case {"part": {"tool": "task", "state": {"metadata": {"sessionId": str(child)}}}}:
                export = self._printed(["export", child], Export)
                replies = [one for one in export.messages if _is_reply(one)] if export else []
                parts = [part for reply in replies for part in reply.parts]
                # A sub-agent can be given a second task.
                told, self._parts_told[child] = self._parts_told.get(child, 0), len(parts)
                yield own_line(SUBAGENT, parts=parts[told:] if export else None)
        yield as_line(record)

    def overhear(self, line: str) -> Iterator[bytes]:
        if TOOL_START.search(line):
            self._at_work = True
        elif REQUEST.search(line):
            self._at_work = False
        else:
            return
        yield b""

    def meanwhile(self) -> Iterator[bytes]:
        yield from [b""] if self._at_work else ()

    def _printed(self, arguments: list[str], shape: type[T]) -> T | None:
        with self.start(THROUGH_A_FILE, [*arguments, "--pure"]) as process:
            printed = b"\n".join(process.lines())
            said = f"`opencode {arguments[0]}` was not understood. {process.stderr}"
            self._complaint = own_line(EXIT, exit_code=process.exit_code, stderr=said)
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(printed, type=shape)
        return None


def _is_reply(exchange: Exchange) -> bool:
    return exchange.info.get("role") == "assistant"


class Opencode(SessionHarness):
    name = "opencode"
    maker = Maker("opencode", "opencode-ai", tested=("1.19.5",))
    instructions = Instructions("AGENTS.md", SENT, b"Instructions from: ")
    preference = 97
    takes_tool_services = True
    tool_prefix = "{}_"

    def identity(self) -> Identity:
        version = self.maker.version(self.target.version)
        _ripgrep()
        return find_provider(self.target).identity(version, self.target)

    def login(self) -> Login:
        provider = find_provider(self.target)
        return provider.login("opencode", "~/.config/opencode/opencode.json")

    def expands(self, skill: Skill) -> bool:
        return skill.name not in COMMANDS

    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        if skill in COMMANDS:
            return f'Load the skill "{skill}" and follow it. {prompt}'
        return f"/{skill} {prompt}"

    def reader(self) -> Reader:
        return OpencodeReader()

    def session(self, box: Box, case_env: Mapping[str, str], system: str | None) -> Session:
        provider, ripgrep = find_provider(self.target), _ripgrep()
        table = provider_table(provider, case_env)
        settings = SETTINGS | {"provider": {provider.name: table}}
        if system is not None:
            prompt = f"{{file:{write_at_home(box, '.config/opencode/system.md', system)}}}"
            settings["agent"] = {"build": {"prompt": prompt, "permission": {"*": "deny"}}}
        logins = {provider.name: provider.saved} if provider.saved else {}
        write_at_home(box, ".local/share/opencode/auth.json", json.dumps(logins))
        write_at_home(box, ".config/opencode/opencode.json", json.dumps(settings))
        write_at_home(box, ".config/opencode/package-lock.json", json.dumps(LOCK))
        (box.home / ".config/opencode/node_modules").mkdir()
        (fetched := box.home / ".cache/opencode/bin").mkdir(parents=True)
        (fetched / "rg").symlink_to(ripgrep)
        flags = [*FLAGS, f"--model={provider.name}/{provider.model}"]
        launch = Launch(self.program, flags, ENV, [ripgrep])
        return OpencodeSession(box, launch, provider.model, is_trial=system is None)

    def recording(self, launch: Launch, box: Box) -> Launch:
        recorder = RECORDER.format(path=json.dumps(box.inside(box.home / SENT)))
        write_at_home(box, ".config/opencode/plugins/recorder.js", recorder)
        return replace(launch, flags=[flag for flag in launch.flags if flag != "--pure"])

    def with_tool_services(self, launch: Launch, urls: Mapping[str, str], box: Box) -> Launch:
        servers = {name: {"type": "remote", "url": urls[name], "oauth": False} for name in urls}
        settings = {"OPENCODE_CONFIG_CONTENT": json.dumps({"mcp": servers})}
        return replace(launch, env=launch.env | settings)


def _ripgrep() -> Path:
    """Without it every trial would download one, and no skill loads where that fails."""
    if found := shutil.which("rg"):
        return Path(found).resolve()
    raise SetupError(
        "opencode needs ripgrep to load a skill, and `rg` is not on PATH",
        "install it, for example with `sudo apt install ripgrep`",
    )
