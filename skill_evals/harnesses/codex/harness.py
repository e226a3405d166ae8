"""Starts Codex: one process for each prompt, each resuming the one before."""

import hashlib
import json
import mimetypes
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from skill_evals.cases.frontmatter import read_page
from skill_evals.cases.model import McpServer, Skill
from skill_evals.errors import InputError
from skill_evals.harnesses.asking import QuestionHook
from skill_evals.harnesses.base import (
    Answer,
    Box,
    Confinement,
    Identity,
    Instructions,
    Job,
    Login,
    Process,
    Question,
    Reader,
)
from skill_evals.harnesses.codex import login
from skill_evals.harnesses.codex.login import HIDDEN_PREFIX, Access, Config
from skill_evals.harnesses.codex.reader import (
    ANSWERED,
    HAS_USER,
    OVERRULED,
    QUESTION,
    REFUSAL,
    CodexReader,
    refusal_in,
    refuses_login,
)
from skill_evals.harnesses.codex.rollout import LOG_FILTER, LOG_VARIABLE, Log, Rollouts
from skill_evals.harnesses.lines import own_line, parse
from skill_evals.harnesses.logins import merged, without_credentials
from skill_evals.harnesses.program_harness import (
    SECONDS_TO_EXIT,
    ProgramHarness,
    let_exit,
    write_at_home,
)
from skill_evals.harnesses.program_reader import EXIT
from skill_evals.harnesses.programs import Maker, Program
from skill_evals.harnesses.questions import is_strict, with_schema_in_words
from skill_evals.records import encode

# Codex asks again five times by itself, and each request would be tried five times too.
RETRIES = {"request_max_retries": 0}
ALWAYS: dict[str, Any] = {
    "approval_policy": "never",
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "check_for_update_on_startup": False,
    "cli_auth_credentials_store": "file",
    "features": {
        "unbounded_connection_retries": False,
        "enable_request_compression": False,
        # The account's connectors and plugins are the operator's own.
        "apps": False,
        "plugins": False,
        # A snapshot of the shell would hold the key.
        "shell_snapshot": False,
    },
    # Codex lists a built-in skill beside one of the same name, and then invokes neither.
    "skills": {"bundled": {"enabled": False}},
    # A login shell would reset PATH.
    "allow_login_shell": False,
    "shell_environment_policy": {
        "ignore_default_excludes": True,
        "exclude": [f"{HIDDEN_PREFIX}*", LOG_VARIABLE],
    },
}
NO_TOOLS: dict[str, Any] = {
    "sandbox_mode": "read-only",
    "web_search": "disabled",
    "skills": {"include_instructions": False},
    "project_doc_max_bytes": 0,
    "include_permissions_instructions": False,
    "include_environment_context": False,
    "agents": {"enabled": False},
    "features": dict.fromkeys(
        ("shell_tool", "multi_agent", "goals", "view_image", "image_generation", "sleep_tool"),
        False,
    ),
}
# What the tested version asks when no model is named. Only forecasts go by it.
USUAL_MODEL = "gpt-6.2-sol"


class Codex(ProgramHarness):
    name = "codex"
    maker = Maker("codex", "@openai/codex", "codex_cli_bin/bin/codex", ("0.173.0",))
    skills_folder = ".agents/skills"
    instructions = Instructions(
        "AGENTS.md",
        ".codex/sessions/*/*/*/rollout-*.jsonl",
        b'"text":"# AGENTS.md instructions',
        most_bytes=32 << 10,
    )
    efforts = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra")
    takes_mcp_servers = True
    takes_user = True
    confines_commands = True
    keeps_loopback = False
    preference = 2

    def identity(self) -> Identity:
        operator = login.operator_config()
        url = (login.provider_table(operator) or {}).get("base_url", "")
        settings = {}
        if operator.model and not self.target.model:
            settings["model"] = operator.model
        if operator.model_provider != "openai":
            settings["model_provider"] = operator.model_provider
        if effort := self.target.effort or operator.model_reasoning_effort:
            settings["effort"] = effort
        return Identity(self.maker.version(self.target.version), without_credentials(url), settings)

    def login(self) -> Login:
        return login.find_access(login.operator_config()).login

    def loads_by_itself(self, skill: Skill) -> bool:
        for file in skill.files:
            if file.path == "agents/openai.yaml":
                with suppress(yaml.YAMLError):
                    match yaml.safe_load(file.read()):
                        case {"policy": {"allow_implicit_invocation": False}}:
                            return False
        return True

    def lists(self, skill: Skill) -> bool:
        return self.loads_by_itself(skill)

    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        return f"${skill} {prompt}"

    def reader(self) -> Reader:
        return CodexReader()

    def run(self, job: Job, box: Box) -> Iterator[bytes]:
        return self._converse(job, trial_settings(job, box, self.program), [], box)

    def likely_model(self) -> str:
        return self.target.model or login.operator_config().model or USUAL_MODEL

    def ask(self, question: Question, box: Box) -> Answer:
        if is_strict(question.schema):  # Codex sends a schema as strict, and no other is accepted
            schema = write_at_home(box, ".codex/schema.json", json.dumps(question.schema))
            flags = ["--output-schema", schema]
        else:
            question, flags = with_schema_in_words(question), []
        for number, image in enumerate(question.images):
            name = f".codex/image-{number}{mimetypes.guess_extension(image.media_type) or ''}"
            flags.append(f"--image={write_at_home(box, name, image.content)}")
        system = write_at_home(box, ".codex/instructions.md", question.system or "Answer.")
        settings = NO_TOOLS | {"model_instructions_file": system}
        lines = self._converse(Job((question.text,)), settings, flags, box)
        return self.answer_in(chain([own_line(QUESTION)], lines), box)

    def _converse(
        self, job: Job, settings: dict[str, Any], flags: list[str], box: Box
    ) -> Iterator[bytes]:
        hook = QuestionHook(job.user, box, _answered) if job.user else None
        settings = merged(settings, _hook_settings(hook, box)) if hook else settings
        program, env = self.program, self._configure(settings, box)
        yield from [own_line(HAS_USER)] if hook else ()
        rollouts = Rollouts(box.home / ".codex", _descriptions(box.workspace / self.skills_folder))
        for number, prompt in enumerate(job.turns(), 1):
            resume = ["resume", rollouts.main_thread] if number > 1 else []
            argv = [*program.argv, "exec", *flags, "--json", "--skip-git-repo-check", *resume, "-"]
            log = Log(box, f"prompt-{number}.log")
            with box.start_agent(log.recording(argv), env, prompt.encode(), program.needs) as codex:
                ending = None
                for line in _output(codex, rollouts, log, box, hook):
                    yield line
                    ending = parse(line).get("type")
                    if reason := overruled(settings, rollouts.sandbox_mode):
                        yield own_line(OVERRULED, text=reason)
                        return
                if ending != "turn.completed" or box.stopped.is_set():
                    return
                if job.may_go_on(number) or box.own_sandbox:
                    let_exit(codex, box)

    def _configure(self, settings: dict[str, Any], box: Box) -> dict[str, str]:
        """Fills the box's ~/.codex, and returns the variables that go with it."""
        import tomli_w

        operator = login.operator_config()
        access = login.find_access(operator)
        provider = provider_settings(access, operator, self.program.version)
        settings = merged(ALWAYS | provider, settings)
        if model := self.target.model or operator.model:
            settings["model"] = model
        if effort := self.target.effort or operator.model_reasoning_effort:
            settings["model_reasoning_effort"] = effort
        write_at_home(box, ".codex/config.toml", tomli_w.dumps(settings))
        if access.auth_file:
            write_at_home(box, ".codex/auth.json", json.dumps(access.auth_file))
        return access.env | {
            "CODEX_HOME": box.inside(box.home / ".codex"),
            LOG_VARIABLE: LOG_FILTER,
        }


def _hook_settings(hook: QuestionHook, box: Box) -> dict[str, Any]:
    """`codex exec` answers its question tools with nothing, and a hook may replace that. Codex
    runs a hook whose hash it is given, so no other becomes trusted with ours."""
    group = {"matcher": "^request_user_input", "hooks": [hook.handler | {"async": False}]}
    identity = hashlib.sha256(encode(group | {"event_name": "post_tool_use"})).hexdigest()
    place = f"{box.inside(box.home / '.codex/config.toml')}:post_tool_use:0:0"
    return {
        "features": {"default_mode_request_user_input": True},
        "suppress_unstable_features_warning": True,
        "hooks": {"PostToolUse": [group], "state": {place: {"trusted_hash": f"sha256:{identity}"}}},
    }


def _answered(arguments: dict[str, Any], answers: list[str]) -> dict[str, Any]:
    numbered = (f"{number}. {answer}" for number, answer in enumerate(answers, 1))
    return {"decision": "block", "reason": "\n".join([ANSWERED, *numbered])}


def _descriptions(skills_folder: Path) -> dict[str, str]:
    """By folder, and on one line as Codex lists them."""
    found = {}
    for path in skills_folder.glob("*/SKILL.md"):
        with suppress(InputError):
            described = read_page(path).fields.get("description", "")
            found[path.parent.name] = " ".join(str(described).split())
    return found


def _output(
    process: Process, rollouts: Rollouts, log: Log, box: Box, hook: QuestionHook | None
) -> Iterator[bytes]:
    """One prompt's output, with each line after what Codex had logged and saved by then."""
    ended_before = rollouts.prompts_ended

    def recorded() -> Iterator[bytes]:
        # What is saved was logged first, so it is read first and told second.
        saved = list(rollouts.new_lines())
        yield from log.new_lines()
        yield from saved

    for line in process.lines(pauses=True):
        record = parse(line)
        if record.get("type") == "thread.started":
            rollouts.main_thread = rollouts.main_thread or str(record.get("thread_id"))
        yield from recorded()
        if not line:
            yield from hook.answer_waiting() if hook else ()
            if rollouts.tool_is_running and not log.streaming:
                yield b""
            continue
        is_last = record.get("type") in ("turn.completed", "turn.failed")
        deadline = time.monotonic() + SECONDS_TO_EXIT
        while is_last and rollouts.prompts_ended == ended_before:
            gone = process.exit_code is not None or box.stopped.wait(0.01)
            yield from recorded()
            if gone or time.monotonic() > deadline:
                break
        if log.refusal and (is_last or record.get("type") == "error"):
            yield own_line(REFUSAL, reason=log.refusal)
            return
        yield line
        if is_last or refuses_login(record) or refusal_in(record):
            return
    yield from recorded()
    if not box.stopped.is_set():
        yield own_line(EXIT, exit_code=process.exit_code, stderr=process.stderr + log.errors)


def provider_settings(access: Access, config: Config, version: str) -> dict[str, Any]:
    """Codex's own OpenAI provider cannot be told to fail quickly, so ours stands in for it."""
    settings: dict[str, Any] = {"model_provider": config.model_provider}
    if access.provider is not None:
        table = RETRIES | access.provider
        if config.model_provider == "openai":
            table["http_headers"] = {"version": version}
        settings = {"model_provider": "ours", "model_providers": {"ours": table}}
    if config.chatgpt_base_url:
        settings["chatgpt_base_url"] = config.chatgpt_base_url
    return settings


def trial_settings(job: Job, box: Box, program: Program) -> dict[str, Any]:
    own = box.own_sandbox
    settings: dict[str, Any] = {
        "mcp_servers": {name: _mcp_server(server, job) for name, server in job.mcp_servers.items()},
        "shell_environment_policy": {"set": _displaced(job)},
    }
    if not job.network or (own and not own.network):
        settings["web_search"] = "disabled"
    if own is None:
        return settings | {"sandbox_mode": "danger-full-access"}
    profile = {"filesystem": _files(own, box, program), "network": {"enabled": own.network}}
    return settings | {"default_permissions": "trial", "permissions": {"trial": profile}}


def overruled(settings: dict[str, Any], sandbox_mode: str) -> str:
    """Why the sandbox in force is tighter than a trial's `settings` ask for, if it is."""
    asked = settings.get("sandbox_mode")
    tighter = {"danger-full-access": ("workspace-write", "read-only"), None: ("read-only",)}
    return f"its sandbox is {sandbox_mode}" if sandbox_mode in tighter.get(asked, ()) else ""


def _files(own: Confinement, box: Box, program: Program) -> dict[str, str]:
    """The deeper of two paths decides."""
    # On Linux, Codex can neither open nor deny a path inside a denied one. So there it starts
    # from nothing, and no rule is given that only repeats the one above it.
    from_nothing = bool(own.denied) and sys.platform == "linux"
    rules = {path.resolve(): "read" for path in (*own.shown, *program.needs) if own.denied}
    rules |= {path.resolve(): "deny" for path in own.denied}
    files = {":minimal" if from_nothing else ":root": "read", ":tmpdir": "write"}
    for path, rule in rules.items():
        above = (rules[parent] for parent in path.parents if parent in rules)
        if rule != next(above, "deny" if from_nothing else "read"):
            files[str(path)] = rule
    writable = (box.workspace, box.workspace / ".git", box.home)
    files |= {box.inside(path): "write" for path in writable if path.exists()}
    return files | {box.inside(box.home / ".codex"): "read"}


def _displaced(job: Job) -> dict[str, str]:
    """The case's own value for the variable that Codex gets from us."""
    return {name: value for name, value in job.env.items() if name == LOG_VARIABLE}


def _mcp_server(server: McpServer, job: Job) -> dict[str, Any]:
    local = {
        "command": server.command,
        "args": server.args,
        "env": _displaced(job) | server.env,
        "env_vars": [name for name in job.env if name != LOG_VARIABLE],
    }
    reach = {"url": server.url} if server.url else local
    return {**reach, "required": True, "default_tools_approval_mode": "approve"}
