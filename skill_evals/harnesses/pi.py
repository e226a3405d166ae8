"""pi: its output, its login and how it is started."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import convert

from skill_evals.cases.model import Skill
from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses import logins
from skill_evals.harnesses.base import Box, Identity, Instructions, Login, Process, Reader, Target
from skill_evals.harnesses.lines import as_line, own_line
from skill_evals.harnesses.logins import read_settings, section, variable_value, with_texts
from skill_evals.harnesses.program_harness import Launch, Session, SessionHarness, write_at_home
from skill_evals.harnesses.program_reader import (
    MOST_RETRIES,
    SKILLS,
    Registered,
    SessionReader,
    skills_in,
)
from skill_evals.harnesses.programs import Maker
from skill_evals.records import Record
from skill_evals.traces.events import (
    Event,
    Failed,
    Refused,
    SkillLoad,
    Tokens,
    ToolKind,
    ToolResult,
    Truncated,
    Usage,
)

KINDS: dict[str, ToolKind] = {
    "bash": "shell",
    "read": "read",
    "write": "write",
    "edit": "write",
    **dict.fromkeys(("grep", "find", "ls"), "search"),
}
INJECTED = re.compile(r'<skill name=".*" location=".*?([^/\n]+)/SKILL\.md">')
UNEXPANDED = re.compile(r"/skill:(\S+)")
# The stop reasons of Anthropic, OpenAI, Bedrock and Google.
REFUSAL = re.compile(
    "refusal|sensitive|content_filter|guardrail|SAFETY|PROHIBITED|BLOCKLIST|SPII|RECITATION"
)
EXIT_NOTICE = re.compile(r"\n\nCommand exited with code \d+$")

REFERENCE = re.compile(r"\$(?:([$!])|\{(\w+)\}|([A-Za-z_]\w*))")

FLAGS = ("--mode", "json", "--offline", "--session-id", "trial")
NO_TOOLS = ("--no-approve", "--no-tools", "--no-skills", "--no-context-files", "--no-extensions")
SETTINGS = {"retry": {"maxRetries": MOST_RETRIES, "baseDelayMs": 1000}, "cacheWarming": "off"}
READ = ("tool_execution_end", "auto_retry_start", "compaction_end", "agent_settled")


class Block(Record, frozen=True):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    arguments: dict[str, Any] = {}


class Price(Record, frozen=True):
    total: float


class Counts(Record, frozen=True, rename="camel"):
    input: int
    output: int
    cache_read: int
    cache_write: int
    cost: Price


class Reply(Record, frozen=True, rename="camel"):
    content: list[Block]
    model: str
    stop_reason: str
    usage: Counts
    response_model: str = ""
    error_message: str = ""
    raw_stop_reason: str = ""


class Output(Record, frozen=True, rename="camel"):
    content: list[Block]
    structured_content: Any = None


class Ended(Record, frozen=True, rename="camel"):
    tool_call_id: str
    result: Output
    is_error: bool


class PiReader(SessionReader):
    kinds = KINDS
    rejection = re.compile(r'Tool \S+ not found|Validation failed for tool "')
    _error = ""

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        match record:
            case {"type": "message_end", "message": {"role": "assistant"} as reply}:
                yield from self._reply(convert(reply, Reply))
            case {"type": "message_end", "message": {"content": [{"text": str(prompt)}, *_]}}:
                if injected := INJECTED.match(prompt):
                    yield SkillLoad(injected[1], loaded=True, explicit=True)
                elif unknown := UNEXPANDED.match(prompt):
                    yield Failed("not_registered", f'pi did not register "{unknown[1]}"')
            case {"type": "tool_execution_end"}:
                yield from self.result(_result(convert(record, Ended)))
            case {"type": "auto_retry_start"}:
                yield self.retry(self._error)
            case {"type": "compaction_end", "result": {"usage": counts}}:
                yield self._count(convert(counts, Counts))
            case {"type": "agent_settled"}:
                yield self.gave_up(self._error) if self._error else self.finished()
            case {"type": kind} if kind == SKILLS:
                yield from self.registered(convert(record, Registered).skills)

    def _reply(self, reply: Reply) -> Iterator[Event]:
        failed = reply.stop_reason in ("error", "aborted")
        self._error = (reply.error_message or reply.stop_reason) if failed else ""
        if not failed or reply.usage.input:
            yield self._count(reply.usage)
        if REFUSAL.search(reply.raw_stop_reason):
            yield from self.model(reply.response_model or reply.model)
            yield Refused(reply.raw_stop_reason)
            return
        if failed:
            return
        self.replied()
        self.used_tools |= reply.stop_reason == "toolUse"
        yield from self.model(reply.response_model or reply.model)
        yield from self.said("\n".join(block.text for block in reply.content if block.text))
        for block in reply.content:
            if block.type == "toolCall":
                yield self.call(block.id, block.name, block.arguments)
        if reply.stop_reason == "length":
            yield Truncated()

    def _count(self, counts: Counts) -> Usage:
        tokens = Tokens(counts.input, counts.output, counts.cache_read, counts.cache_write)
        return self.count(str(len(self.spent)), tokens, counts.cost.total)


def _result(ended: Ended) -> ToolResult:
    output = "\n".join(block.text or f"[{block.type}]" for block in ended.result.content)
    match ended.result.structured_content:
        case {"exit_code": int(code)}:
            output = EXIT_NOTICE.sub("", output) if code else output
            return ToolResult(ended.tool_call_id, output, ended.is_error, exit_code=code)
    return ToolResult(ended.tool_call_id, output, ended.is_error)


def find_provider(target: Target) -> logins.Provider:
    folder = Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser()
    settings = read_settings(folder / "settings.json")
    default = f"{settings.get('defaultProvider', '')}/{settings.get('defaultModel', '')}"
    name, model = logins.split_model(target, default)
    table = section(read_settings(folder / "models.json"), "providers", name)
    if isinstance(listed := table.get("models"), list):
        # Its other models would put every edit to them in the key.
        table["models"] = [one for one in listed if _is_model(one, model)] or listed
        thinks = any(isinstance(one, dict) and one.get("reasoning") for one in table["models"])
        if target.effort and not thinks and any(_is_model(one, model) for one in listed):
            raise InputError(
                f'target "{target}": pi sends no effort to a model that is not marked as reasoning',
                f'add "reasoning": true to it in {folder / "models.json"}',
            )
    saved = section(read_settings(folder / "auth.json"), name)
    table, saved = with_texts([table, saved], _resolved)
    return logins.find_provider(name, model, str(table.get("baseUrl", "")), table, {name: saved})


def files(provider: logins.Provider) -> dict[str, Any]:
    """The box's models.json and auth.json. A key there is in no command's environment."""
    table = provider.table | ({"baseUrl": provider.url} if provider.url else {})
    saved = provider.saved
    if provider.variable:
        saved = {"type": "api_key", "key": os.environ[provider.variable]}
    written = {
        "models.json": {"providers": {provider.name: table} if table else {}},
        "auth.json": {provider.name: saved} if saved else {},
    }
    return dict(with_texts(written, lambda text: re.sub(r"\$|^!", r"$\g<0>", text)))


def _is_model(entry: object, model: str) -> bool:
    """A model's name may end in a thinking level."""
    return isinstance(entry, dict) and entry.get("id") in (model, model.rpartition(":")[0])


def _resolved(text: str) -> str:
    if text.startswith("!"):
        raise SetupError(
            "pi gets this provider's key from a command, which cannot run in a trial",
            'put the key in a variable, and write "$NAME" in its place',
        )
    return REFERENCE.sub(
        lambda found: found[1] or variable_value(found[2] or found[3], "pi's provider"),
        text,
    )


class Pi(SessionHarness):
    name = "pi"
    maker = Maker("pi", "@earendil-works/pi-coding-agent", tested=("1.11.0",))
    instructions = Instructions("AGENTS.md", ".pi/agent/sessions/*/*.jsonl", b'"project_context":')
    preference = 94
    efforts = ("off", "minimal", "low", "medium", "high", "xhigh", "max")

    def identity(self) -> Identity:
        version = self.maker.version(self.target.version)
        return find_provider(self.target).identity(version, self.target)

    def login(self) -> Login:
        return find_provider(self.target).login("pi", "~/.pi/agent/models.json")

    def loads_by_itself(self, skill: Skill) -> bool:
        return skill.frontmatter.get("disable-model-invocation") is not True

    def lists(self, skill: Skill) -> bool:
        return self.loads_by_itself(skill)

    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        return f"/skill:{skill} {prompt}"

    def reader(self) -> Reader:
        return PiReader()

    def session(self, box: Box, case_env: Mapping[str, str], system: str | None) -> Session:
        provider = find_provider(self.target)
        for name, content in (files(provider) | {"settings.json": SETTINGS}).items():
            write_at_home(box, f".pi/agent/{name}", json.dumps(content))
        flags = [*FLAGS, "--provider", provider.name, "--model", provider.model]
        flags += ["--thinking", self.target.effort] if self.target.effort else []
        if system is None:
            flags.append("--approve")  # or it leaves out the workspace's skills
        else:
            flags += [*NO_TOOLS, "--system-prompt", write_at_home(box, ".pi/system.md", system)]
        env = {"PI_TELEMETRY": "0", "PI_CODING_AGENT_DIR": box.inside(box.home / ".pi/agent")}
        return PiSession(box, Launch(self.program, flags, env))


class PiSession(Session):
    def keep(self, record: dict[str, Any], process: Process) -> Iterator[bytes]:
        match record:
            case {"type": "message_end", "message": {"role": "system", "sections": dict(parts)}}:
                yield own_line(SKILLS, skills=skills_in(str(parts.get("skills"))))
            case {"type": "message_end", "message": {"role": "toolResult"}}:
                pass
            case {"type": kind} if kind == "message_end" or kind in READ:
                yield as_line(record)
