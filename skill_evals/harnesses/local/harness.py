"""The loop on a model that we serve, or on a server that the user already runs."""

import os
import re
from importlib import metadata, util
from pathlib import Path
from typing import Any

import msgspec

from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.api.connection import Endpoint
from skill_evals.harnesses.api.harness import THINKING_ROOM, LoopHarness, is_web_address
from skill_evals.harnesses.api.loop import Tuning
from skill_evals.harnesses.base import (
    Answer,
    Box,
    Identity,
    Login,
    ProviderError,
    Question,
    Target,
)
from skill_evals.harnesses.local import server
from skill_evals.harnesses.local.weights import BuiltIn, GgufFile, GgufRepository, Weights
from skill_evals.harnesses.logins import without_credentials
from skill_evals.harnesses.questions import value_in
from skill_evals.records import Record, digest
from skill_evals.shipped import how_to_install
from skill_evals.traces.events import Tokens

EXTRA = ("xllamacpp", "gguf", "huggingface_hub")
KEY_VARIABLE = "LLAMA_API_KEY"
LONGEST_STRING = 400

DEFAULT = BuiltIn(
    "smollm3-3b",
    "HuggingFaceTB/SmolLM3-3B",
    {
        "model-00001-of-00002.safetensors": (
            "e5eed4113a925264c33e3cdf76cd9f547c06a207ef2270914a7274a2bf685ffd"
        ),
        "model-00002-of-00002.safetensors": (
            "6c3ad90646457295723e4da5ee8afac47006e20407b122df5174693dd8d68a43"
        ),
    },
    quantisation="Q4_0",
    pre_tokenizer="smaug-bpe",
    can_think=True,
)
SMALLEST = BuiltIn(
    "smollm2-135m",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    {"model.safetensors": "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"},
    quantisation="Q8_0",
    pre_tokenizer="smollm",
)
BUILT_IN = {model.name: model for model in (DEFAULT, SMALLEST)}

REPOSITORY = re.compile(r"hf\.co/([\w.-]+/[\w.-]+)(?::(.+))?")


class Content(Record, frozen=True):
    content: str | None = None


class Choice(Record, frozen=True):
    message: Content
    finish_reason: str | None = None


class Counts(Record, frozen=True):
    prompt_tokens: int
    completion_tokens: int


class Completion(Record, frozen=True):
    choices: tuple[Choice]
    model: str | None = None
    usage: Counts | None = None


class LocalHarness(LoopHarness):
    name = "local"
    default_model = DEFAULT.name
    max_jobs = 1
    question_size = 4_000
    sees_images = False
    free = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._model = read_model(target.model or DEFAULT.name)
        # Ours answer without thinking first; a user's model may not.
        self._thinking_room = 0 if isinstance(self._model, BuiltIn) else THINKING_ROOM
        self.tuning = Tuning(1024 + self._thinking_room, output_size=8_000, temperature=0.3)

    def identity(self) -> Identity:
        if isinstance(self._model, RunningServer):
            return self.loop_identity(self._model.url, weights=self._model.model)
        _require_extra()
        return self.loop_identity(
            weights=self._model.identify(),
            template=digest(self._model.chat_template())[:8],
            context=str(server.CONTEXT_TOKENS),
            runtime=metadata.version("xllamacpp"),
        )

    def login(self) -> Login:
        if not isinstance(self._model, RunningServer):
            return Login("nobody, since the model runs on this computer")
        key = os.getenv(KEY_VARIABLE, "").strip()
        return Login(f"your server at {self._model.url}", {KEY_VARIABLE: key} if key else {})

    def prepare(self) -> None:
        self.endpoint()
        super().prepare()

    def endpoint(self) -> Endpoint:
        if isinstance(self._model, RunningServer):
            # Given no key at all, the SDK would go and find the user's Anthropic login.
            key = self.login().secrets.get(KEY_VARIABLE, "none")
            return Endpoint(self._model.url, self._model.model, auth_token=key, local=True)
        _require_extra()
        return server.serve(self._model)

    def ask(self, question: Question, box: Box) -> Answer:
        """By chat completions, where llama.cpp and Ollama turn a schema into a grammar."""
        shape = {"name": "answer", "schema": _with_short_strings(question.schema)}
        with self.connection(box) as connection:
            reply = connection.post(
                "/v1/chat/completions",
                messages=[
                    {"role": "system", "content": question.system},
                    {"role": "user", "content": question.text},
                ],
                max_tokens=question.max_tokens + self._thinking_room,
                temperature=self.tuning.temperature,
                response_format={"type": "json_schema", "json_schema": shape},
            )
        try:
            completion = msgspec.convert(reply, Completion)
        except msgspec.ValidationError as error:
            raise ProviderError("outage", f"the reply is not a chat completion: {error}") from error
        usage = completion.usage
        tokens = Tokens(usage.prompt_tokens, usage.completion_tokens) if usage else None
        [choice] = completion.choices
        if choice.finish_reason == "content_filter":
            return Answer(None, completion.model, tokens, 0.0, "refusal")
        value = value_in(choice.message.content or "")
        cut = value is None and choice.finish_reason == "length"
        return Answer(value, completion.model, tokens, 0.0, "max_tokens" if cut else None)


def _with_short_strings(schema: Any) -> Any:
    """A small model may ramble in a string until its tokens run out, and never close the object."""
    if schema == {"type": "string"}:
        return schema | {"maxLength": LONGEST_STRING}
    if isinstance(schema, dict):
        return {key: _with_short_strings(value) for key, value in schema.items()}
    return schema


def _require_extra() -> None:
    if missing := [name for name in EXTRA if util.find_spec(name) is None]:
        raise SetupError(
            f"the local model needs {', '.join(missing)}",
            how_to_install("local"),
        )


class RunningServer(Record, frozen=True):
    url: str
    model: str


def read_model(named: str) -> Weights | RunningServer:
    if named.lower() in BUILT_IN:
        return BUILT_IN[named.lower()]
    url, _, model = named.partition("#")
    if is_web_address(url):
        if url.rstrip("/") != (public := without_credentials(url)):
            raise InputError(
                f"{public}: a target is stored, so it may hold no password or query",
                "put the server's key in LLAMA_API_KEY",
            )
        return RunningServer(public.removesuffix("/v1"), model or "default")
    if found := REPOSITORY.fullmatch(named):
        return GgufRepository(found[1], found[2] or "")
    if named.lower().endswith(".gguf"):
        return GgufFile(Path(os.path.expanduser(named)).absolute())  # noqa: PTH111 - never raises
    raise InputError(
        f'target "local:{named}": no such model',
        f"after local: write {', '.join(BUILT_IN)}, FILE.gguf, hf.co/OWNER/REPOSITORY[:QUANT] "
        "or http://HOST:PORT[#MODEL]",
    )
