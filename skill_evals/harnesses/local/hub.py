"""Downloads from Hugging Face into its own cache, saying how far they have got."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from typing import Any

from skill_evals.errors import SetupError
from skill_evals.shipped import manual

log = logging.getLogger("skill_evals")

PROGRESS_SECONDS = 5


def download(
    repository: str, names: Sequence[str], checksums: Mapping[str, str] | None = None
) -> list[Path]:
    """Files of one commit. Those named in `checksums` must have that SHA-256 on the hub."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    with _reaching(repository):
        found = {name: get_hf_file_metadata(hf_hub_url(repository, name)) for name in names}
        for name, checksum in (checksums or {}).items():
            if found[name].etag != checksum:
                raise SetupError(
                    f"{repository} no longer holds the weights that this version knows",
                    f"upgrade skill-evals, or name a GGUF model: see {manual('harnesses')}",
                )
        size = sum(file.size or 0 for file in found.values())
        log.info("downloading %s from Hugging Face, once: %.1f GB", repository, size / 1e9)
        commit = found[names[0]].commit_hash
        return [
            Path(hf_hub_download(repository, name, revision=commit, tqdm_class=_progress(name)))
            for name in names
        ]


def list_files(repository: str) -> list[str]:
    from huggingface_hub import list_repo_files

    with _reaching(repository):
        return list(list_repo_files(repository))


@contextmanager
def _reaching(repository: str) -> Iterator[None]:
    # Its advice about tokens and speed would land among our progress lines.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except SetupError:
        raise
    except Exception as error:  # from the hub's client, its HTTP library, or the disk
        reason = " ".join(str(error).split())[:300]
        raise SetupError(
            f"could not download {repository} from Hugging Face: {reason}",
            "check the name, the network and the free disk space; a gated model needs HF_TOKEN",
        ) from error


def _progress(name: str) -> Any:
    from tqdm import tqdm

    class Progress(tqdm):  # type: ignore[type-arg]
        def __init__(self, *given: Any, **options: Any) -> None:
            options.update(mininterval=PROGRESS_SECONDS, delay=PROGRESS_SECONDS, miniters=1)
            options.update(disable=False, file=StringIO())
            super().__init__(*given, **options)

        def display(self, *_: Any, **__: Any) -> None:
            if self.total:
                log.info("downloading %s: %d%%", name, 100 * self.n // self.total)

    return Progress
