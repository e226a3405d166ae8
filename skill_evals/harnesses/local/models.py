"""What the part after `local:` names."""

import os
import re
from pathlib import Path

from skill_evals.errors import InputError
from skill_evals.harnesses.api.harness import is_web_address
from skill_evals.harnesses.credentials import without_credentials
from skill_evals.harnesses.local.weights import BuiltIn, GgufFile, GgufRepository, Weights
from skill_evals.records import Record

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
