"""The kinds of model that we serve. Only `fetch` downloads or converts."""

import hashlib
import logging
import os
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from skill_evals.errors import InputError
from skill_evals.harnesses.cache import cached
from skill_evals.harnesses.local import hub
from skill_evals.harnesses.local.convert import REVISION, convert
from skill_evals.records import digest

log = logging.getLogger("skill_evals")
SHARD = re.compile(r"-\d{5}-of-(\d{5})\.gguf$", re.IGNORECASE)


class Weights(ABC):
    @abstractmethod
    def identify(self) -> str:
        """The same wherever these weights are, and before and after `fetch`."""

    @abstractmethod
    def fetch(self) -> Path:
        """The GGUF file."""

    def exact_name(self) -> str:
        """What the model calls itself in its replies."""
        return self.identify()

    def chat_template(self) -> str:
        """Empty for the one in the GGUF file."""
        return ""


@dataclass(frozen=True)
class BuiltIn(Weights):
    name: str
    repository: str
    checksums: dict[str, str]
    quantisation: str
    pre_tokenizer: str
    can_think: bool = False

    def identify(self) -> str:
        recipe = digest(self.checksums, self.pre_tokenizer, REVISION)
        return f"{self.name}-{self.quantisation.lower()}-{recipe[:8]}"

    def fetch(self) -> Path:
        return cached(f"models/{self.identify()}.gguf", self._make)

    def chat_template(self) -> str:
        template = Path(__file__).with_name("chat_template.jinja").read_text(encoding="utf-8")
        return f"{{%- set can_think = true -%}}{template}" if self.can_think else template

    def _make(self, output: Path) -> None:
        names = ["config.json", "tokenizer.json", *self.checksums]
        config, *_ = hub.download(self.repository, names, self.checksums)
        convert(config.parent, output, self.quantisation, self.pre_tokenizer)


@dataclass(frozen=True)
class GgufFile(Weights):
    path: Path

    def identify(self) -> str:
        parts = [_checksum(shard) for shard in self._shards()]
        return f"gguf-{digest(parts)[:16]}"

    def fetch(self) -> Path:
        return self._shards()[0]

    def _shards(self) -> list[Path]:
        shards = [self.path.with_name(name) for name in shard_names(self.path.name)]
        for shard in shards:
            if not os.path.isfile(shard) or not os.access(shard, os.R_OK):  # noqa: PTH113
                raise InputError(f"{shard}: no such file, or it cannot be read")
            with shard.open("rb") as content:
                if content.read(4) != b"GGUF":
                    raise InputError(f"{shard}: not a GGUF file", "was it downloaded whole?")
        return shards


@dataclass(frozen=True)
class GgufRepository(Weights):
    """`choice` is a file's name, or a part of it such as Q4_K_M."""

    repository: str
    choice: str

    def identify(self) -> str:
        return f"{self.repository}:{self.choice}"

    def exact_name(self) -> str:
        # A repository may change under its name; the hub's cache names a file by its SHA-256.
        return f"{self.identify()}@{self.fetch().resolve().name[:12]}"

    def fetch(self) -> Path:
        """What was first downloaded stays in use, so later runs need no network."""
        name = f"models/{digest(self.identify())[:32]}.path"
        note = cached(name, self._download)
        if not Path(os.fsdecode(note.read_bytes())).exists():
            note.unlink(missing_ok=True)
            note = cached(name, self._download)
        return Path(os.fsdecode(note.read_bytes()))

    def _download(self, note: Path) -> None:
        models = sorted(
            {
                shard_names(name)[0]
                for name in hub.list_files(self.repository)
                if name.lower().endswith(".gguf") and "mmproj" not in name.lower()
            }
        )
        wanted = re.compile(rf"(^|[-./]){re.escape(self.choice)}($|[-./])", re.IGNORECASE)
        if self.choice:
            chosen = [name for name in models if wanted.search(name)]
        else:
            chosen = [name for name in models if "q4_k_m" in name.lower()] or models
        if len(chosen) != 1:
            raise InputError(
                f"{self.repository}: {len(chosen)} GGUF files fit, where one must",
                f"write local:{self.repository}:FILE; it has {', '.join(models) or 'none'}",
            )
        note.write_bytes(bytes(hub.download(self.repository, shard_names(chosen[0]))[0]))


def shard_names(name: str) -> list[str]:
    """All the files of a model that may be split into several."""
    split = SHARD.search(name)
    if not split:
        return [name]
    numbers = range(1, max(int(split[1]), 1) + 1)
    return [f"{name[: split.start()]}-{number:05}-of-{split[1]}.gguf" for number in numbers]


def _checksum(file: Path) -> str:
    """Gigabytes take seconds to hash, so the answer is kept until the file changes."""

    def compute(note: Path) -> None:
        log.info("reading %s, once, to identify it", file.name)
        with file.open("rb") as content:
            note.write_text(hashlib.file_digest(content, "sha256").hexdigest())

    state = file.stat()
    seen = digest(state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    return cached(f"models/{seen[:32]}.sha256", compute).read_text()
