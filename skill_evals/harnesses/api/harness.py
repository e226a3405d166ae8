"""The loop as a harness, and that harness on the Anthropic API."""

import os
import re
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import urlsplit

import msgspec

from skill_evals.cases.model import Skill
from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.api import tools, wording
from skill_evals.harnesses.api.connection import (
    CUT_SHORT,
    Connection,
    Endpoint,
    RequestError,
    connect,
    text_of,
    tokens_used,
)
from skill_evals.harnesses.api.loop import SENT, Conversation, LoopReader, Tuning
from skill_evals.harnesses.base import (
    Answer,
    Box,
    Harness,
    Identity,
    Instructions,
    Job,
    Login,
    Question,
    Reader,
    Target,
)
from skill_evals.harnesses.logins import header_secrets, url_secrets, without_credentials
from skill_evals.harnesses.questions import content_of, is_plain, value_in, with_schema_in_words
from skill_evals.patterns import lazy

ANTHROPIC_URL = "https://api.anthropic.com"
CREDENTIALS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
MODELS = {"haiku": "claude-haiku-5-5", "sonnet": "claude-sonnet-5-6", "opus": "claude-opus-5-6"}
# A model's thinking counts towards max_tokens.
THINKING_ROOM = 4096
NO_SCHEMA = lazy("schema|grammar|output.(config|format)", re.IGNORECASE)


class LoopHarness(Harness):
    skills_folder = tools.FOLDER
    instructions = Instructions(wording.INSTRUCTION_FILE, SENT)
    needs_sandbox = False
    confines_commands = True
    takes_user = True
    tuning: Tuning

    @abstractmethod
    def endpoint(self) -> Endpoint:
        """Ready to be asked."""

    def loop_identity(self, url: str = "", **settings: str) -> Identity:
        if self.target.version not in (None, wording.VERSION):
            raise InputError(
                f'target "{self.target}": {self.name} is part of skill-evals, at version '
                f"{wording.VERSION}",
                f'leave out "@{self.target.version}", and pin skill-evals itself',
            )
        tuning = {key: str(value) for key, value in msgspec.to_builtins(self.tuning).items()}
        return Identity(wording.VERSION, without_credentials(url), tuning | settings)

    def prepare(self) -> None:
        # Seconds of importing, which would otherwise count as the first trials' time.
        import anthropic.resources.messages  # noqa: F401

    def loads_by_itself(self, skill: Skill) -> bool:
        return tools.loads_by_itself(skill.frontmatter)

    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        return f"/{skill} {prompt}"

    def connection(self, box: Box) -> AbstractContextManager[Connection]:
        def hold(seconds: float) -> None:
            self.not_before = max(self.not_before, time.monotonic() + seconds)

        return connect(self.endpoint(), box.stopped, hold)

    def run(self, job: Job, box: Box) -> Iterator[bytes]:
        with self.connection(box) as connection:
            conversation = Conversation(connection, self.tuning, job, box, self.target.effort)
            for line in conversation.hold():
                yield msgspec.json.encode(line) + b"\n" if line else b""

    def reader(self) -> Reader:
        return LoopReader()


class ApiHarness(LoopHarness):
    name = "api"
    default_model = MODELS["sonnet"]
    judge_model = MODELS["haiku"]
    preference = 90
    efforts = ("low", "medium", "high", "xhigh", "max")
    tuning = Tuning(max_tokens=32_000, output_size=50_000, marks_cache=True)

    def __init__(self, target: Target) -> None:
        named = target.model or "sonnet"
        self._model = MODELS.get(named.lower(), named)
        self._effort = {"effort": target.effort} if target.effort else {}
        super().__init__(msgspec.structs.replace(target, model=self._model))

    def identity(self) -> Identity:
        return self.loop_identity(_base_url(), **self._effort)

    def login(self) -> Login:
        secrets = {name: value for name in CREDENTIALS if (value := os.getenv(name, "").strip())}
        if not secrets:
            raise SetupError("api has no key", f"set {' or '.join(CREDENTIALS)}")
        paying = next(iter(secrets))
        if not (secrets[paying].isascii() and secrets[paying].isprintable()):
            raise SetupError(f"{paying} holds a character that no key has", "copy the key again")
        # The SDK sends these headers by itself, and a gateway's error may repeat them.
        others = header_secrets(os.getenv("ANTHROPIC_CUSTOM_HEADERS", ""))
        others |= url_secrets("ANTHROPIC_BASE_URL", _base_url())
        return Login(f"the key in {paying}", others | secrets)

    def endpoint(self) -> Endpoint:
        api_key, auth_token = map(self.login().secrets.get, CREDENTIALS)
        return Endpoint(_base_url(), self._model, api_key, None if api_key else auth_token)

    def ask(self, question: Question, box: Box) -> Answer:
        with self.connection(box) as connection:
            reply = _in_schema(question, connection, self._effort) or connection.message(
                **_request(with_schema_in_words(question), self._effort)
            )
        stop, model, tokens = reply["stop_reason"], reply.get("model"), tokens_used(reply)
        if stop == "refusal":
            return Answer(None, model, tokens, stopped="refusal")
        value = value_in(text_of(reply))
        cut = value is None and stop in CUT_SHORT
        return Answer(value, model, tokens, stopped="max_tokens" if cut else None)


def _in_schema(
    question: Question, connection: Connection, effort: Mapping[str, str]
) -> dict[str, Any] | None:
    """None where the API cannot enforce the schema."""
    from anthropic import transform_schema

    if not is_plain(question.schema):
        return None
    shape = {"type": "json_schema", "schema": transform_schema(question.schema)}
    try:
        return connection.message(**_request(question, {**effort, "format": shape}))
    except RequestError as error:
        # It is too large for a grammar, or this model or gateway takes none. That costs nothing.
        if error.cause == "crash" and NO_SCHEMA.search(str(error)):
            return None
        raise


def _request(question: Question, output: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "system": question.system,
        "messages": [{"role": "user", "content": content_of(question)}],
        "max_tokens": question.max_tokens + THINKING_ROOM,
        **({"output_config": output} if output else {}),
    }


def _base_url() -> str:
    url = os.getenv("ANTHROPIC_BASE_URL", "").strip() or ANTHROPIC_URL
    if not is_web_address(url):
        raise SetupError(
            "ANTHROPIC_BASE_URL is not a web address", f"write it like {ANTHROPIC_URL}, or unset it"
        )
    return url


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
