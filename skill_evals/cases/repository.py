"""A case's `repository`, as it is written."""

from typing import Annotated

from msgspec import Meta

from skill_evals.records import Record

_Line = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]*$", max_length=1000)]


class GitRepository(Record, frozen=True, forbid_unknown_fields=True):
    """The workspace is a checkout of `ref`, with its history. `path` is another repository or a
    git bundle, from the eval file's folder; by default it is the one that holds the eval file."""

    ref: _Line = "HEAD"
    path: _Line = ""


def written_repository(written: GitRepository | bool) -> GitRepository | None:
    if isinstance(written, bool):
        return GitRepository() if written else None
    return written
