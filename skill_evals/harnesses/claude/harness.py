"""Starts Claude Code: one process for each prompt, each resuming the one before."""

import json
import os
import sys
import uuid
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from msgspec.structs import replace

from skill_evals.cases.model import McpServer, Skill
from skill_evals.documents import read_json
from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.api.harness import MODELS
from skill_evals.harnesses.asking import QuestionHook
from skill_evals.harnesses.base import (
    Answer,
    Box,
    Identity,
    Instructions,
    Job,
    Login,
    Question,
    Reader,
)
from skill_evals.harnesses.claude import context, login
from skill_evals.harnesses.claude.login import (
    EFFORT_VARIABLE,
    carried_settings,
    configured_effort,
    is_on,
)
from skill_evals.harnesses.claude.reader import (
    BUILT_INS,
    UNDESCRIBED,
    ClaudeReader,
    gave_up,
    was_refused,
)
from skill_evals.harnesses.lines import own_line, parse
from skill_evals.harnesses.logins import without_credentials
from skill_evals.harnesses.program_harness import (
    ProgramHarness,
    early_exit,
    hiding,
    let_exit,
    write_at_home,
)
from skill_evals.harnesses.programs import Maker
from skill_evals.harnesses.questions import content_of
from skill_evals.traces.events import Failed

FLAGS = (
    *("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    "--strict-mcp-config",
)
TRIAL_FLAGS = (
    *("--setting-sources", "project"),
    # The only sign of an explicit invocation.
    "--replay-user-messages",
    # The only count of output tokens before the end, which a stopped trial never reaches.
    "--include-partial-messages",
)
ENV = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    # Work left in the background would go on after the answer.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_MAX_RETRIES": "4",
    # A refusal is an outcome. Otherwise another model answers, or this one is told to steer clear.
    "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_REFUSAL_RETRY": "1",
}
QUESTION_ENV = {
    # Otherwise an @path in the text being judged is replaced by that file.
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    # Its own cache mark follows the question, so it pays for a write that nothing reads. One of
    # ours is still sent, and alone cannot break the API's rules on the number and order of marks.
    "DISABLE_PROMPT_CACHING": "1",
}
# The command fails on purpose, which ends the prompt before any model is asked.
PROBE = "---\ndescription: Tries the sandbox.\n---\n!`echo works > proof; exit 3`\n"
INITIALIZE = {"type": "control_request", "request_id": "1", "request": {"subtype": "initialize"}}

WEB_TOOLS = ("WebFetch", "WebSearch")
# These come with the question tool, and plan mode cannot be left without an approval.
PLAN_TOOLS = ("EnterPlanMode", "ExitPlanMode")
# macOS's mktemp ignores TMPDIR, and makes NAME.XXXXXXXX in the user's own temporary folder.
MADE_BY_MKTEMP = f"/private/var/folders/*/*/T/*.{'[A-Za-z0-9]' * 8}*"


class ClaudeCode(ProgramHarness):
    name = "claude"
    maker = Maker(
        "claude", "@anthropic-ai/claude-code", "claude_agent_sdk/_bundled/claude", ("2.1.358",)
    )
    skills_folder = ".claude/skills"
    instructions = Instructions(
        "CLAUDE.md", ".claude/projects/*/*.jsonl", b'"type":"instructions"', import_depth=4
    )
    default_model: ClassVar[str] = "sonnet"
    judge_model = "haiku"
    efforts = ("low", "medium", "high", "xhigh", "max")
    takes_plugins = True
    takes_mcp_servers = True
    takes_user = True
    confines_commands = True
    preference = 1

    def identity(self) -> Identity:
        given = login.provider_variables()
        urls = [without_credentials(given[name]) for name in sorted(given) if name.endswith("_URL")]
        carried = carried_settings()
        chosen = self._behaviour() | {name: json.dumps(carried[name]) for name in carried}
        chosen |= {"effort": self._effort} if self._effort else {}
        return Identity(self.maker.version(self.target.version), " ".join(urls), chosen)

    def _behaviour(self) -> dict[str, str]:
        given = self._unless_overridden(login.provider_variables())
        return {name: given[name] for name in given if login.CHANGES_BEHAVIOUR.fullmatch(name)}

    def _unless_overridden(self, env: dict[str, str]) -> dict[str, str]:
        """The variable would win over the flag that gives the target's effort."""
        overridden = EFFORT_VARIABLE if self.target.effort else None
        return {name: value for name, value in env.items() if name != overridden}

    @cached_property
    def _effort(self) -> str | None:
        """Decided once, so that it is the same in the key and in every trial."""
        behaviour = self._behaviour()
        if self.target.effort or EFFORT_VARIABLE in behaviour:
            return self.target.effort
        return configured_effort(lambda: self.program, self._model, ENV | behaviour)

    @property
    def _model(self) -> str:
        return self.target.model or self.default_model

    def likely_model(self) -> str:
        alias = self._model.lower().removesuffix("[1m]")
        chosen = self._behaviour().get(f"ANTHROPIC_DEFAULT_{alias.upper()}_MODEL")
        return chosen or MODELS.get(alias, alias)

    def login(self) -> Login:
        return login.find_access().login

    def loads_by_itself(self, skill: Skill) -> bool:
        return not is_on(skill.frontmatter.get("disable-model-invocation"))

    def lists(self, skill: Skill) -> bool:
        written = skill.frontmatter
        for_users = is_on(written.get("user-invocable", True))
        return for_users and bool(written.get("description")) and not written.get("paths")

    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        return f"/{plugin}:{skill} {prompt}" if plugin else f"/{skill} {prompt}"

    def reader(self) -> Reader:
        return ClaudeReader()

    def run(self, job: Job, box: Box) -> Iterator[bytes]:
        servers = {name: _mcp_server(server) for name, server in job.mcp_servers.items()}
        for name, how in plugin_servers(job.plugin, box).items():
            short = name.rpartition(":")[2]
            servers[name] = servers.pop(short, how) if short in job.replacing else how
        access = login.find_access()
        readable = [*self.program.needs, *login.files_named(access.network)]
        flags = [*TRIAL_FLAGS, *permission_flags(job, box, servers)]
        hook = QuestionHook(job.user, box, _answered) if job.user else None
        flags += _settings_flags(sandbox=sandbox_settings(box, readable), **_hook_settings(hook))
        config = write_at_home(box, ".claude/mcp.json", json.dumps({"mcpServers": servers}))
        flags += ["--mcp-config", config]
        if job.plugin:
            flags += ["--plugin-dir", box.inside(job.plugin), "--include-hook-events"]
        # A case's own key or URL is for its commands, and must not change who is asked or pays.
        own = {name: "" for name in job.env if name.startswith("ANTHROPIC_")}
        own |= self._unless_overridden(access.env)
        env = own | access.network | permission_env(box)
        env["CLAUDE_ENV_FILE"] = write_at_home(box, ".claude/env.sh", hiding(own, job.env))
        session, listed = str(uuid.uuid4()), None
        for line in self._conversation(job, session, flags, env, box, hook):
            # The transcript lags the output by a tenth of a second, and is whole at a result.
            if line and listed is None:
                listed = context.recorded_undescribed(box.home, session)
                if listed is not None:
                    yield own_line(UNDESCRIBED, names=listed)
            yield line
        _remove_litter(box)

    def _conversation(
        self,
        job: Job,
        session: str,
        flags: list[str],
        env: dict[str, str],
        box: Box,
        hook: QuestionHook | None,
    ) -> Iterator[bytes]:
        for number, prompt in enumerate(job.turns(), 1):
            which = ["--session-id" if number == 1 else "--resume", session]
            more = job.may_go_on(number)
            if not (yield from self._prompt(prompt, [*flags, *which], env, box, hook, more=more)):
                return

    def try_own_sandbox(self, box: Box) -> None:
        """Raises SetupError unless a command runs in it. Needs no login, and asks no model."""
        page = box.workspace / self.skills_folder / "probe" / "SKILL.md"
        page.parent.mkdir(parents=True)
        page.write_text(PROBE)
        flags = [*TRIAL_FLAGS, *permission_flags(Job(()), box, ())]
        flags += _settings_flags(sandbox=sandbox_settings(box, self.program.needs))
        lines = self._prompt("/probe", flags, permission_env(box), box, more=False)
        reader = self.reader()
        events = [event for line in lines for event in reader.read(parse(line))]
        failures = [event for event in events if isinstance(event, Failed)]
        if forbidden := [failure for failure in failures if failure.cause == "policy"]:
            raise SetupError(forbidden[0].message)
        if not (box.workspace / "proof").exists():
            said = " ".join(failures[0].message.split()) if failures else "it gave no reason"
            raise SetupError(
                f"no command runs in its own sandbox: {said}",
                "on Linux it needs bubblewrap and socat",
            )

    def ask(self, question: Question, box: Box) -> Answer:
        flags = ["--tools", "", "--disable-slash-commands", "--setting-sources", ""]
        # Claude Code refuses a schema that names any draft but the seventh.
        schema = {key: value for key, value in question.schema.items() if key != "$schema"}
        flags += ["--system-prompt", question.system, "--json-schema", json.dumps(schema)]
        flags += ["--no-session-persistence", "--max-turns", "3"]
        flags += _settings_flags()
        access = login.find_access()
        if is_on(self._behaviour().get("DISABLE_PROMPT_CACHING")):
            question = replace(question, shared=0)
        env = self._unless_overridden(access.env) | access.network | QUESTION_ENV
        return self.answer_in(self._prompt(content_of(question), flags, env, box, more=False), box)

    def _prompt(
        self,
        content: object,
        flags: list[str],
        env: dict[str, str],
        box: Box,
        hook: QuestionHook | None = None,
        *,
        more: bool,
    ) -> Generator[bytes, None, bool]:
        """Returns whether the prompt was answered."""
        message = {"type": "user", "message": {"role": "user", "content": content}}
        stdin = f"{json.dumps(INITIALIZE)}\n{json.dumps(message)}\n".encode()
        program = self.program
        argv = [*program.argv, *FLAGS, f"--model={self._model}", *flags]
        argv += [f"--effort={self._effort}"] if self._effort else []
        needs = [*program.needs, *login.files_named(env)]
        with box.start_agent(argv, ENV | env, stdin, needs) as process:
            for line in process.lines(pauses=hook is not None):
                if hook and not line:
                    yield from hook.answer_waiting()
                    continue
                record = parse(line)
                yield from _worth_keeping(line, record)
                if record.get("type") == "result":
                    if more or box.own_sandbox:
                        let_exit(process, box)
                    answered = not record.get("is_error") or gave_up(record)
                    return answered and not was_refused(record) and not box.stopped.is_set()
                if record.get("subtype") == "api_retry" and record.get("error_status") == 401:
                    return False
            yield from early_exit(process, box)
        return False


def _settings_flags(**ours: object) -> list[str]:
    return ["--settings", json.dumps(carried_settings() | ours)]


def _hook_settings(hook: QuestionHook | None) -> dict[str, Any]:
    if hook is None:
        return {}
    return {"hooks": {"PreToolUse": [{"matcher": "AskUserQuestion", "hooks": [hook.handler]}]}}


def _answered(arguments: dict[str, Any], answers: list[str]) -> dict[str, Any]:
    given = {}
    match arguments:
        case {"questions": list(asked)} if all(isinstance(one, dict) for one in asked):
            given = dict(zip((str(one.get("question")) for one in asked), answers, strict=True))
    decision = {"permissionDecision": "allow", "updatedInput": arguments | {"answers": given}}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


def _worth_keeping(line: bytes, record: dict[str, Any]) -> Iterator[bytes]:
    match record:
        case {"type": "control_response", "response": {"response": {"commands": list(commands)}}}:
            # The rest of it describes the operator's account.
            names = [command["name"] for command in commands if command.get("builtin")]
            yield own_line(BUILT_INS, names=names)
        case {"type": "stream_event", "event": {"type": kind}} if kind != "message_delta":
            yield b""  # a secret that is split over pieces of text could not be redacted
        case _:
            yield line


def _mcp_server(server: McpServer) -> dict[str, Any]:
    if server.url:
        return {"type": "http", "url": server.url}
    return {"command": server.command, "args": server.args, "env": server.env}


def _remove_litter(box: Box) -> None:
    """Its sandbox leaves an empty folder wherever a command ran, which is not the agent's work."""
    if box.workspace.is_symlink():
        return
    for folder, inside, _ in os.walk(box.workspace):
        if ".cc-writes" in inside and Path(folder).name == ".claude":
            with suppress(OSError):
                Path(folder, ".cc-writes").rmdir()
                Path(folder).rmdir()


def permission_flags(job: Job, box: Box, servers: Iterable[str]) -> list[str]:
    own = box.own_sandbox
    withheld = [*WEB_TOOLS] if not job.network or (own and not own.network) else []
    withheld += PLAN_TOOLS if job.user else ()
    flags = ["--disallowedTools", ",".join(withheld)] if withheld else []
    # Only this offers the question tool. An approval is still never given, as stdin is closed.
    flags += ["--permission-prompt-tool", "stdio"] if job.user else []
    if _has_free_hand(box):
        return [*flags, "--permission-mode", "bypassPermissions"]
    # A rule that denies the boxes' folder would deny this box too, so file tools are held by
    # what they are not allowed: anything outside the working folders needs an approval.
    mcp = [f"mcp__{name.replace(':', '_')}" for name in servers]
    anywhere = ("Read", "Edit") if own and not own.denied else ()
    allowed = ",".join(("Bash", "Skill", "Agent", *WEB_TOOLS, *mcp, *anywhere))
    flags += ["--add-dir", box.inside(box.home), "--allowedTools", allowed]
    return [*flags, "--permission-mode", "acceptEdits"]


def permission_env(box: Box) -> dict[str, str]:
    if box.own_sandbox and box.own_sandbox.denied:
        # Its sandbox reaches the network by a socket in TMPDIR, which must not be denied.
        (temporary := box.home / "tmp").mkdir(exist_ok=True)
        return {"TMPDIR": box.inside(temporary)}
    # Without this, root may not bypass permissions.
    return {"IS_SANDBOX": "1"} if _has_free_hand(box) else {}


def _has_free_hand(box: Box) -> bool:
    """Nobody is there to approve anything, and our sandbox makes approval needless."""
    return box.confined and box.own_sandbox is None


def sandbox_settings(box: Box, readable: Iterable[Path]) -> dict[str, Any]:
    if (own := box.own_sandbox) is None:
        return {"enabled": False}
    on_macos = sys.platform == "darwin"
    ours = [box.inside(box.workspace), box.inside(box.home)]
    files = {
        "denyRead": _paths(own.denied),
        "allowRead": [*ours, *_paths((*own.shown, *readable))],
        "allowWrite": [*ours, *((MADE_BY_MKTEMP, f"{MADE_BY_MKTEMP}/**/*") if on_macos else ())],
    }
    return {
        "enabled": True,
        "failIfUnavailable": True,
        "allowUnsandboxedCommands": False,
        # With nothing denied it is inside our own sandbox, where it may not mount a new /proc.
        "enableWeakerNestedSandbox": not own.denied,
        # Go programs such as gh ask a system service to verify a certificate.
        "enableWeakerNetworkIsolation": on_macos and own.network,
        "filesystem": files if own.denied else {"disabled": True},
        "network": {
            "allowedDomains": ["*"] if own.network else [],
            "strictAllowlist": True,
            "allowLocalBinding": True,
        },
    }


def _paths(paths: tuple[Path, ...]) -> list[str]:
    return [str(path.resolve()) for path in paths]


def plugin_servers(plugin: Path | None, box: Box) -> dict[str, Any]:
    """Under the names that Claude Code gives them."""
    if plugin is None:
        return {}
    declared = _read(plugin, ".claude-plugin/plugin.json").get("mcpServers")
    servers: dict[str, Any] = {}
    for source in (".mcp.json", *(declared if isinstance(declared, list) else [declared])):
        found = _read(plugin, source) if isinstance(source, str) else source
        if isinstance(found, dict) and isinstance(inner := found.get("mcpServers", found), dict):
            servers |= {f"plugin:{plugin.name}:{name}": how for name, how in inner.items()}
    root = json.dumps(box.inside(plugin))[1:-1]
    return dict(json.loads(json.dumps(servers).replace("${CLAUDE_PLUGIN_ROOT}", root)))


def _read(plugin: Path, name: str) -> dict[str, Any]:
    path = (plugin / name.removeprefix("${CLAUDE_PLUGIN_ROOT}/")).resolve()
    with suppress(InputError):
        if path.is_relative_to(plugin.resolve()) and isinstance(found := read_json(path), dict):
            return found
    return {}
