"""GitHub Copilot CLI: its output, its login and how it is started."""

import json
import os
import re
import subprocess
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import convert
from msgspec.structs import replace

from skill_evals.cases.model import Skill
from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Box, Identity, Instructions, Login, Process, Reader
from skill_evals.harnesses.cache import cached
from skill_evals.harnesses.causes import cause_of, is_too_long, subagent_failure
from skill_evals.harnesses.lines import GrowingFiles, as_line, own_line
from skill_evals.harnesses.logins import (
    read_settings,
    secrets_in,
    section,
    url_secrets,
    without_credentials,
)
from skill_evals.harnesses.program_harness import Launch, Session, SessionHarness, let_exit
from skill_evals.harnesses.program_reader import Exit, SessionReader, tokens_from_total
from skill_evals.harnesses.programs import Maker
from skill_evals.records import Record
from skill_evals.traces.events import (
    Damage,
    Event,
    Failed,
    Refused,
    Tokens,
    ToolKind,
    ToolResult,
    Truncated,
)

USAGE = "skill_evals.usage"
READ = (
    *("session.skills_loaded", "session.error", "model.call_failure", "assistant.turn_retry"),
    *("assistant.message", "tool.execution_start", "tool.execution_complete", "result"),
)
KINDS: dict[str, ToolKind] = {
    "bash": "shell",
    "view": "read",
    "skill": "skill",
    "task": "agent",
    "ask_user": "question",
    **dict.fromkeys(("create", "edit", "apply_patch"), "write"),
    **dict.fromkeys(("grep", "rg", "glob"), "search"),
    **dict.fromkeys(("web_fetch", "web_search"), "web"),
}
EXIT_NOTICE = re.compile(r"\n?<shellId: \S+ completed with exit code \d+>$")
REFUSED_LOGIN = re.compile(r"Error: (No a|A)uthentication .*(\s+.*)?")
# In place of whatever it takes for a credential, in commands and answers too.
MASK = re.compile(r"(?<!\*)\*{6}(?!\*)")

URL = "COPILOT_PROVIDER_BASE_URL"
KEYS = ("COPILOT_PROVIDER_BEARER_TOKEN", "COPILOT_PROVIDER_API_KEY")
HEADERS = "COPILOT_PROVIDER_HEADERS"
TOKENS = ("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN")

FLAGS = (
    *("--output-format", "json", "--no-auto-update", "--disable-client-telemetry"),
    *("--disable-builtin-mcps", "--no-ask-user", "--no-remote-export"),
)
NO_TOOLS = ("--available-tools=none", "--no-custom-instructions")


class Data(Record, frozen=True, rename="camel"):
    pass


class Listed(Data, frozen=True):
    name: str
    path: str = ""
    enabled: bool = True


class Reply(Data, frozen=True):
    content: str
    model: str = ""
    tool_requests: list[Any] = []


class Started(Data, frozen=True):
    tool_call_id: str
    tool_name: str
    arguments: Any = None


class Text(Data, frozen=True):
    content: str = ""
    message: str = ""
    code: str = ""


class Execution(Data, frozen=True):
    exit_code: int | None = None


class Ended(Data, frozen=True):
    tool_call_id: str
    success: bool
    result: Text = Text()
    error: Text = Text()
    shell_execution: Execution = Execution()


class Counts(Data, frozen=True):
    """`input_tokens` includes both kinds of cached tokens."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    finish_reason: str | None = None
    interaction_type: str | None = None


class Trouble(Data, frozen=True):
    message: str = ""
    error_message: str = ""
    error_type: str = ""
    status_code: int | None = None

    @property
    def text(self) -> str:
        return self.message or self.error_message or f"HTTP {self.status_code}"


class CopilotReader(SessionReader):
    kinds = KINDS
    skill_field = "skill"
    rejection = re.compile(
        r"""Tool '.*' does not exist|"[\w.]+": (Required|Expected|Invalid)|Multiple validation"""
    )
    _trouble = Trouble()
    # Why the main agent's last reply ended.
    _stop = ""

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        data, subagent = record.get("data"), bool(record.get("agentId"))
        if str(record.get("type")).startswith(("assistant.", "tool.")) and MASK.search(str(data)):
            yield Damage("Copilot CLI masked text that it took for a secret", masked=True)
        match record:
            case {"type": "session.skills_loaded", "data": {"skills": skills}}:
                listed = convert(skills, list[Listed])
                yield from self.registered({one.name: one.path for one in listed if one.enabled})
            case {"type": "assistant.message"}:
                reply = convert(data, Reply)
                self.used_tools |= bool(reply.tool_requests)
                if not subagent:
                    self.replied()
                    yield from self.model(reply.model)
                yield from self.said(reply.content, subagent=subagent)
            case {"type": "tool.execution_start"}:
                call = convert(data, Started)
                given = call.arguments
                arguments = given if isinstance(given, dict) else {"input": given}
                yield self.call(call.tool_call_id, call.tool_name, arguments, subagent=subagent)
            case {"type": "tool.execution_complete"}:
                yield from self.result(_result(convert(data, Ended)))
            case {"type": "model.call_failure"}:
                self._trouble = convert(data, Trouble)
            case {"type": "assistant.turn_retry"}:
                yield self.retry(self._trouble.text, self._trouble.status_code)
            case {"type": "session.error"} if not subagent:
                error = convert(data, Trouble)
                words = f"{error.text} {self._trouble.error_message}"
                cause = cause_of(words, error.status_code)
                cause = "usage_limit" if error.error_type == "quota" else cause
                overflowed = is_too_long(error.text) and cause == "crash"
                yield self.gave_up(error.text) if overflowed else Failed(cause, error.text)
            case {"type": "session.error"}:
                error = convert(data, Trouble)
                yield from subagent_failure(error.text, error.status_code)
            case {"type": "result"} if self._stop in ("content_filter", "refusal"):
                yield Refused(self._stop)
            case {"type": "result", "exitCode": 0}:
                yield from [Truncated()] if self._stop == "length" else ()
                yield self.finished()
            case {"type": kind, "data": {"usage": usage}} if kind == USAGE:
                counts = convert(usage, Counts)
                if counts.interaction_type == "conversation-agent":
                    self._stop = counts.finish_reason or ""
                yield self.count(str(len(self.spent)), _tokens(counts))

    def exited(self, ending: Exit) -> Iterator[Event]:
        if refused := REFUSED_LOGIN.search(ending.stderr):
            yield Failed("login", " ".join(refused[0].split()))
        else:
            yield from super().exited(ending)


def _tokens(counts: Counts) -> Tokens:
    read, written = counts.cache_read_tokens, counts.cache_write_tokens
    return tokens_from_total(counts.input_tokens, counts.output_tokens, read, written)


def _result(ended: Ended) -> ToolResult:
    code = ended.shell_execution.exit_code
    output = EXIT_NOTICE.sub("", ended.result.content) or ended.error.message
    failed = not ended.success or bool(code)
    return ToolResult(ended.tool_call_id, output, failed, ended.error.code == "denied", code)


def provider_variables() -> dict[str, str]:
    """Empty unless the operator brings a provider of their own."""
    given = {n: v for n, v in os.environ.items() if v and n.startswith("COPILOT_PROVIDER_")}
    return given if URL in given else {}


def github_host() -> str:
    return os.environ.get("COPILOT_GH_HOST") or os.environ.get("GH_HOST") or "github.com"


def configured_model() -> str:
    saved = read_settings(_folder() / "settings.json").get("model")
    return os.environ.get("COPILOT_MODEL") or str(saved or "")


def find_access() -> tuple[Login, dict[str, str]]:
    env = provider_variables()
    if not env:
        payer, token = _github_token()
        env = {TOKENS[0]: token, "COPILOT_GH_HOST": github_host()}
        return Login(payer, {TOKENS[0]: token}), env
    if "COPILOT_PROVIDER_API_KEY_COMMAND" in env:
        raise SetupError(
            "COPILOT_PROVIDER_API_KEY_COMMAND cannot run in a trial", f"set {KEYS[1]} in its place"
        )
    keys = {name: env[name] for name in KEYS if name in env}
    headers = dict(re.findall(r"([\w-]+): *(.*)", env.get(HEADERS, "").replace("\\n", "\n")))
    secrets = keys | dict(secrets_in(headers, "copilot")) | url_secrets(URL, env[URL])
    payer = next(iter(keys), f"the provider at {URL}")
    return Login(payer, secrets), env | {"COPILOT_OFFLINE": "true"}


def _github_token() -> tuple[str, str]:
    for name in TOKENS:
        if os.environ.get(name):
            return f"the Copilot plan of {name}", os.environ[name]
    match list(section(read_settings(_folder() / "config.json"), "copilotTokens").values()):
        case [str(token)]:
            return "your Copilot plan", token
    raise SetupError(
        "Copilot CLI is not logged in, or keeps its login in the system's keyring",
        f"set {TOKENS[0]}, for example to `gh auth token`, or set {URL}",
    )


def _folder() -> Path:
    return Path(os.environ.get("COPILOT_HOME") or Path.home() / ".copilot")


class CopilotCli(SessionHarness):
    name = "copilot"
    maker = Maker("copilot", "@github/copilot", tested=("1.0.102",))
    # It was seen to follow seven imports, and may follow more.
    instructions = Instructions(
        "AGENTS.md", ".copilot/session-state/*/events.jsonl", b'"system.message"', import_depth=7
    )
    preference = 95
    takes_tool_services = True
    tool_prefix = "{}-"
    efforts = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

    def identity(self) -> Identity:
        settings = provider_variables()
        endpoint = without_credentials(settings.pop(URL, github_host()))
        for name in (*KEYS, HEADERS, "COPILOT_PROVIDER_API_KEY_COMMAND"):
            settings.pop(name, None)
        if not self.target.model and (model := configured_model()):
            settings["model"] = model
        if self.target.effort:
            settings["effort"] = self.target.effort
        return Identity(self.maker.version(self.target.version), endpoint, settings)

    def login(self) -> Login:
        return find_access()[0]

    def prepare(self) -> None:
        self._unpacked()

    def loads_by_itself(self, skill: Skill) -> bool:
        return skill.frontmatter.get("disable-model-invocation") is not True

    def expands(self, skill: Skill) -> bool:
        return False  # only at a terminal

    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        """The path serves where its tool refuses."""
        return f"Use the /{skill} skill ({self.skills_folder}/{skill}/SKILL.md). {prompt}"

    def reader(self) -> Reader:
        return CopilotReader()

    def session(self, box: Box, case_env: Mapping[str, str], system: str | None) -> Session:
        access = find_access()[1]
        # A case's variables must not change who is asked or pays.
        env = {name: "" for name in case_env if name.startswith("COPILOT_")} | access
        unpacked = self._unpacked()
        if unpacked:
            env["COPILOT_CLI_DIST_DIR"] = str(unpacked[0])
        model = self.target.model or configured_model()
        flags = [*FLAGS, f"--model={model}"] if model else [*FLAGS]
        flags += [f"--reasoning-effort={self.target.effort}"] if self.target.effort else []
        flags.append(f"--secret-env-vars={TOKENS[0]},{HEADERS}")
        flags += ["--allow-all"] if system is None else NO_TOOLS
        return CopilotSession(box, Launch(self.program, flags, env, unpacked), system)

    def with_tool_services(self, launch: Launch, urls: Mapping[str, str], box: Box) -> Launch:
        servers = {name: {"type": "http", "url": urls[name], "tools": ["*"]} for name in urls}
        flag = f"--additional-mcp-config={json.dumps({'mcpServers': servers})}"
        return replace(launch, flags=[*launch.flags, flag])

    def _unpacked(self) -> list[Path]:
        """Or it would unpack 235 MB into every trial's home folder."""
        program = self.program

        def unpack(folder: Path) -> None:
            folder.mkdir()
            env = {"HOME": str(folder), "PATH": os.pathsep.join(os.get_exec_path())}
            argv = [*program.argv, "--no-auto-update", "--help"]
            done = subprocess.run(argv, env=env, input=b"", capture_output=True, check=False)
            if done.returncode:
                said = done.stderr.decode(errors="replace").strip()[:300]
                raise SetupError(f"Copilot CLI does not start: {said}", "install it again")

        home = cached(f"programs/copilot-{program.version}-unpacked", unpack)
        return [file.parent for file in home.glob(f".cache/*/pkg/*/{program.version}/index.js")]


class CopilotSession(Session):
    def __init__(self, box: Box, launch: Launch, system: str | None) -> None:
        super().__init__(box, launch)
        self._id, self._system = str(uuid.uuid4()), system
        self._saved = box.home.resolve() / ".copilot/session-state" / self._id / "events.jsonl"
        self._files = GrowingFiles()

    def command(self, prompt: str, *, first: bool) -> tuple[list[str], str]:
        """Its system prompt cannot be replaced."""
        return ["--session-id", self._id], f"{self._system}\n{prompt}" if self._system else prompt

    def keep(self, record: dict[str, Any], process: Process) -> Iterator[bytes]:
        if record["type"] not in READ:
            return
        if record["type"] == "result":
            let_exit(process, self.box)
        # Tokens are in the saved conversation alone.
        for saved in self._files.new_records(self._saved):
            if saved.get("type") == "session.usage_record":
                yield own_line(USAGE, data=saved.get("data"))
        yield as_line(record)
