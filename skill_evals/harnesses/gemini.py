"""Gemini CLI: its output, its login and how it is started."""

import json
import os
import posixpath
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import convert

from skill_evals.cases.model import Skill
from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Box, Identity, Instructions, Login, Process, Reader
from skill_evals.harnesses.lines import LONGEST_LINE, GrowingFiles, as_line, is_plain_file, own_line
from skill_evals.harnesses.logins import (
    GOOGLE_FILE,
    google_login,
    read_settings,
    require_unexpired,
    secrets_in_urls,
    without_credentials,
)
from skill_evals.harnesses.program_harness import (
    RETRYING,
    SECONDS_TO_EXIT,
    Launch,
    Session,
    SessionHarness,
    hiding,
    write_at_home,
)
from skill_evals.harnesses.program_reader import (
    SKILLS,
    Exit,
    Registered,
    SessionReader,
    skills_in,
    tokens_from_total,
)
from skill_evals.harnesses.programs import Maker
from skill_evals.records import Record
from skill_evals.traces.events import (
    Damage,
    Event,
    Refused,
    Tokens,
    ToolKind,
    ToolResult,
    Truncated,
)

REPLY = "skill_evals.reply"
SUBAGENT_CALL = "skill_evals.subagent_call"
KINDS: dict[str, ToolKind] = {
    "run_shell_command": "shell",
    "activate_skill": "skill",
    "invoke_agent": "agent",
    "ask_user": "question",
    **dict.fromkeys(("read_file", "read_many_files"), "read"),
    **dict.fromkeys(("write_file", "replace"), "write"),
    **dict.fromkeys(("grep_search", "glob", "list_directory"), "search"),
    **dict.fromkeys(("web_fetch", "google_web_search"), "web"),
}
REFUSAL = "The model response was blocked due to"
CUT_SHORT = "Model response was truncated"
WRAPPER = re.compile(r"^<untrusted_context>\n|\n</untrusted_context>$")
COMMAND_OUTPUT = re.compile(
    r"Output: (.*?)(?:\nExit Code: (\d+))?(\nSignal: \w+)?(?:\nBackground PIDs: [\d, ]+)?"
    r"\nProcess Group PGID: \d+",
    re.DOTALL,
)

VERTEX = "GOOGLE_GENAI_USE_VERTEXAI"
PROJECT = r"GOOGLE_CLOUD_(PROJECT(_ID)?|LOCATION)"
# By the name that Gemini CLI has for each way to log in.
VARIABLES = {
    "vertex-ai": rf"{VERTEX}|{PROJECT}|GOOGLE_(API_KEY|APPLICATION_CREDENTIALS|VERTEX_BASE_URL)",
    "gemini-api-key": r"GEMINI_API_KEY|GOOGLE_(GEMINI_BASE_URL|GENAI_API_VERSION)",
    "oauth-personal": PROJECT,
}

SYSTEM_PROMPT = ".gemini/sent.md"

ENV = {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true", "NO_BROWSER": "true"}
SETTINGS: dict[str, Any] = {
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    # Its first retry waits 5 s, and its second 10 s.
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 3},
}
NO_TOOLS: dict[str, Any] = {
    "tools": {"core": []},
    "skills": {"enabled": False},
    "experimental": {"enableAgents": False},
    "context": {"includeDirectoryTree": False},
}


class Started(Record, frozen=True):
    tool_id: str
    tool_name: str
    parameters: dict[str, Any]


class Ended(Record, frozen=True):
    """`response` is what the model got, and `output` what a terminal would show."""

    tool_id: str
    status: str
    response: dict[str, Any] | None = None
    output: str = ""
    error: dict[str, str] = {}


class Counts(Record, frozen=True):
    input: int = 0
    cached: int = 0
    total: int = 0


class Reply(Record, frozen=True):
    id: str
    subagent: bool
    model: str | None
    tokens: Counts


class Totals(Record, frozen=True):
    input_tokens: int
    cached: int
    total_tokens: int
    tool_calls: int


class GeminiReader(SessionReader):
    kinds = KINDS
    broken_subagent = re.compile(r"(?s)^Subagent '[^']*' failed\. Error: (.*)")
    _error = ""
    _replying = False

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        match record:
            case {"type": "message"}:
                self._reply()
                yield from self.said(convert(record.get("content"), str))
            case {"type": "tool_use"}:
                self._reply()
                call = convert(record, Started)
                yield self.call(call.tool_id, call.tool_name, call.parameters)
            case {"type": "tool_result"}:
                self._replying = False
                yield from self._result(convert(record, Ended))
            case {"type": "error", "severity": "error", "message": message}:
                self._error = str(message)
            case {"type": "result", "status": "success"}:
                self._replying = False
                yield self._settle(convert(record.get("stats"), Totals))
                yield self.finished()
            case {"type": "result"} if self._error.startswith(REFUSAL):
                yield self._settle(convert(record.get("stats"), Totals))
                yield Refused(self._error)
            case {"type": "result"} if self._error.startswith(CUT_SHORT):
                self._reply()
                self._error, self._replying = "", False
                yield self._settle(convert(record.get("stats"), Totals))
                yield from (Truncated(), self.finished())
            case {"type": "result", "error": {"message": message}}:
                self._error = str(message)
            case {"type": kind} if kind == REPLY:
                reply = convert(record, Reply)
                yield from self.model("" if reply.subagent else reply.model or "")
                yield self.count(f"reply {reply.id}", _tokens(reply.tokens))
            case {"type": kind} if kind == SUBAGENT_CALL:
                call = convert(record, Started)
                yield self.call(call.tool_id, call.tool_name, call.parameters, subagent=True)
                yield from self._result(convert(record, Ended))
            case {"type": kind} if kind == SKILLS:
                yield from self.registered(convert(record, Registered).skills)
            case {"type": kind} if kind == RETRYING:
                yield self.retry(str(record.get("text")))

    def exited(self, ending: Exit) -> Iterator[Event]:
        """It exits with the HTTP status, of which only the last byte is left."""
        if not self._error:
            yield from super().exited(ending)
            return
        status = 256 + (ending.exit_code or 0)
        error, self._error, self._replying = self._error, "", False
        yield self.gave_up(error, status if status >= 400 else None)

    def _reply(self) -> None:
        if not self._replying:
            self.replied()
        self._replying = True

    def _settle(self, totals: Totals) -> Event:
        """A prompt's totals take in its replies, and requests that were saved nowhere."""
        self.used_tools |= totals.tool_calls > 0
        self.spent = {key: part for key, part in self.spent.items() if key.startswith("prompt")}
        counts = Counts(totals.input_tokens, totals.cached, totals.total_tokens)
        return self.count(f"prompt {len(self.spent)}", _tokens(counts))

    def _result(self, ended: Ended) -> Iterator[Event]:
        if ended.response is None:
            yield Damage("Gemini CLI did not save what a tool returned")
        given = ended.response or {}
        output = WRAPPER.sub("", str(given.get("output") or given.get("error") or ended.output))
        code = None
        if self.kind_of(ended.tool_id) == "shell" and (ran := COMMAND_OUTPUT.fullmatch(output)):
            output = "" if ran[1] == "(empty)" else ran[1]
            code = None if ran[3] else int(ran[2] or 0)
        denied = ended.error.get("type") in ("policy_violation", "path_not_in_workspace")
        failed = ended.status != "success" or bool(code)
        rejected = ended.error.get("type") in ("tool_not_registered", "invalid_tool_params")
        yield from self.result(ToolResult(ended.tool_id, output, failed, denied, code, rejected))


def _tokens(counts: Counts) -> Tokens:
    """Its own count of output leaves out thinking, which is paid for as output."""
    return tokens_from_total(counts.input, max(counts.total - counts.input, 0), counts.cached)


class Access(Record, frozen=True):
    kind: str
    login: Login
    env: dict[str, str]


def provider_variables() -> tuple[str, dict[str, str]]:
    """The way to log in, and the operator's variables for it."""
    kind = "gemini-api-key" if os.environ.get("GEMINI_API_KEY") else "oauth-personal"
    kind = "vertex-ai" if os.environ.get(VERTEX) == "true" else kind
    return kind, {n: v for n, v in os.environ.items() if v and re.fullmatch(VARIABLES[kind], n)}


def find_access() -> Access:
    kind, env = provider_variables()
    secrets = {name: value for name, value in env.items() if name.endswith("_KEY")}
    secrets |= secrets_in_urls(env)
    if kind == "gemini-api-key":
        return Access(kind, Login("GEMINI_API_KEY", secrets), env)
    if kind == "vertex-ai":
        secrets |= {} if "GOOGLE_API_KEY" in env else google_login(env)
        return Access(kind, Login("Google Vertex AI", secrets), env)
    home = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())
    saved = read_settings(home / ".gemini/oauth_creds.json")
    if not saved.get("access_token"):
        raise SetupError(
            "Gemini CLI is not logged in, or keeps its login in the system's keyring",
            "set GEMINI_API_KEY",
        )
    require_unexpired(saved.get("expiry_date"), "gemini")
    token = {"GOOGLE_CLOUD_ACCESS_TOKEN": str(saved["access_token"])}
    env |= token | {"GOOGLE_GENAI_USE_GCA": "true"}
    return Access(kind, Login("your Google login", token), env)


class GeminiSession(Session):
    retry_notice = re.compile(r"^Attempt \d+ failed.*Retrying")

    def __init__(self, box: Box, launch: Launch) -> None:
        super().__init__(box, launch)
        self._home = box.home.resolve()
        self._files = GrowingFiles()
        self._listed = False
        self._pieces: list[str] = []
        self._passed_on: set[str] = set()
        self._responses: dict[str, Any] = {}
        # Sub-agents' calls that have no result yet. They are passed on once they have one.
        self._running: set[str] = set()

    def command(self, prompt: str, *, first: bool) -> tuple[list[str], str]:
        return [] if first else ["--resume=latest"], prompt

    def keep(self, record: dict[str, Any], process: Process) -> Iterator[bytes]:
        yield from self._listing()
        match record:
            case {"type": "message", "role": "assistant", "content": str(piece)}:
                self._pieces.append(piece)
                return
            case {"type": "init" | "message"}:
                return
        # A reply that broke off may end in half a secret.
        if self._pieces and "error" not in (record["type"], record.get("status")):
            yield own_line("message", content="".join(self._pieces))
        self._pieces.clear()
        yield from self._saved()
        if record["type"] == "tool_result":
            call, deadline = str(record.get("tool_id")), time.monotonic() + SECONDS_TO_EXIT
            while call not in self._responses and time.monotonic() < deadline:
                if self.box.stopped.wait(0.01):
                    deadline = 0
                yield from self._saved()
            record = record | {"response": self._responses.pop(call, None)}
        yield as_line(record)

    def meanwhile(self) -> Iterator[bytes]:
        yield from self._saved()
        yield from [b""] if self._running else ()

    def _listing(self) -> Iterator[bytes]:
        path = self._home / SYSTEM_PROMPT
        if not self._listed and is_plain_file(path):
            with path.open(encoding="utf-8", errors="replace") as file:
                sent = file.read(LONGEST_LINE)
            if sent:
                self._listed = True
                yield own_line(SKILLS, skills=skills_in(sent))

    def _saved(self) -> Iterator[bytes]:
        """A reply is saved again at each change to it."""
        for path in sorted(self._home.glob(".gemini/tmp/*/chats/**/*.jsonl")):
            subagent = path.parent.name != "chats"
            for saved in self._files.new_records(path):
                if saved.get("tokens") and self._is_new(saved.get("id")):
                    fields = {name: saved.get(name) for name in ("id", "model", "tokens")}
                    yield own_line(REPLY, subagent=subagent, **fields)
                calls = saved.get("toolCalls")
                for call in calls if isinstance(calls, list) else ():
                    yield from self._saved_call(call, subagent)

    def _saved_call(self, call: Any, subagent: bool) -> Iterator[bytes]:
        match call:
            case {"id": str(key), "result": [{"functionResponse": {"response": response}}, *_]}:
                self._running.discard(key)
                if not subagent:
                    self._responses[key] = response
                elif self._is_new(key):
                    fields = {"tool_name": call.get("name"), "parameters": call.get("args")}
                    status = call.get("status")
                    yield own_line(
                        SUBAGENT_CALL, tool_id=key, status=status, response=response, **fields
                    )
            case {"id": str(key)} if subagent and key not in self._passed_on:
                self._running.add(key)

    def _is_new(self, key: object) -> bool:
        known = str(key) in self._passed_on
        self._passed_on.add(str(key))
        return not known


class GeminiCli(SessionHarness):
    name = "gemini"
    maker = Maker("gemini", "@google/gemini-cli", tested=("0.72.0",))
    # Its own default picks a model for each prompt, so the arms could differ in that.
    default_model = "flash"
    instructions = Instructions(
        "GEMINI.md", ".gemini/tmp/*/chats/*.jsonl", b"<loaded_context>", import_depth=5
    )
    preference = 96
    takes_tool_services = True
    tool_prefix = "mcp_{}_"

    def identity(self) -> Identity:
        given = provider_variables()[1]
        urls = [without_credentials(url) for name, url in given.items() if name.endswith("_URL")]
        settings = {name: given[name] for name in given if name.startswith("GOOGLE_GENAI_")}
        settings["unignored"] = self.skills_folder
        return Identity(self.maker.version(self.target.version), " ".join(urls), settings)

    def login(self) -> Login:
        return find_access().login

    def expands(self, skill: Skill) -> bool:
        return False  # only at a terminal

    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        return f'Activate the skill "{skill}" and follow it. {prompt}'

    def reader(self) -> Reader:
        return GeminiReader()

    def session(self, box: Box, case_env: Mapping[str, str], system: str | None) -> Session:
        access = find_access()
        # A case's own key or URL is for its commands, and must not change who is asked or pays.
        env = {name: "" for name in case_env if name.startswith(("GEMINI_", "GOOGLE_"))}
        env |= access.env
        env["BASH_ENV"] = write_at_home(box, ".gemini/env.sh", hiding(env, case_env))
        env["GEMINI_WRITE_SYSTEM_MD"] = box.inside(box.home / SYSTEM_PROMPT)
        settings = SETTINGS | {"security": {"auth": {"selectedType": access.kind}}}
        flags = [
            "--output-format=stream-json",
            f"--model={self.target.model or self.default_model}",
        ]
        if system is None:
            flags.append("--approval-mode=yolo")
            settings["context"] = {
                "fileFiltering": {"customIgnoreFilePaths": [self._unignore(box)]}
            }
        else:
            settings |= NO_TOOLS
            env["GEMINI_SYSTEM_MD"] = write_at_home(box, ".gemini/system.md", system)
            # Otherwise an @path in the text being judged is replaced by that file.
            (box.workspace / ".geminiignore").write_text("*\n")
        write_at_home(box, ".gemini/settings.json", json.dumps(settings))
        needs = [Path(access.env[name]) for name in (GOOGLE_FILE,) if name in access.env]
        return GeminiSession(box, Launch(self.program, flags, ENV | env, needs))

    def with_tool_services(self, launch: Launch, urls: Mapping[str, str], box: Box) -> Launch:
        settings = read_settings(box.home / ".gemini/settings.json")
        settings["mcpServers"] = {name: {"httpUrl": url} for name, url in urls.items()}
        write_at_home(box, ".gemini/settings.json", json.dumps(settings))
        return launch

    def _unignore(self, box: Box) -> str:
        """Git is told to ignore the skills, and Gemini CLI reads no file that git ignores."""
        rule = write_at_home(box, ".gemini/ignore", f"!/{self.skills_folder}/\n")
        return posixpath.relpath(rule, box.inside(box.workspace))
