"""How much one eval file may bring in, by whichever keys. No fixture is read to find out."""

from contextlib import suppress

from msgspec.json import Encoder

from skill_evals.cases.fixtures import Finder
from skill_evals.cases.written import EvalFile
from skill_evals.documents import MAX_TOGETHER
from skill_evals.errors import InputError

MAX_FILES_OF_ALL_CASES = 1_000_000


def require_within_limits(file: EvalFile, finder: Finder) -> None:
    text, files, encoder = 0, 0, Encoder(enc_hook=str)
    for written in file.cases:
        text += len(encoder.encode(written.case))
        for fixture in written.fixtures:
            with suppress(InputError):  # it is reported with its case
                files += sum(len(found.files) for found in finder.find(fixture))
        if text > MAX_TOGETHER or files > MAX_FILES_OF_ALL_CASES:
            limit = f"{MAX_TOGETHER // 10**6} MB of text or {MAX_FILES_OF_ALL_CASES:,} files"
            raise InputError(
                f"its cases together pass the limit of {limit}, counting each use",
                "give fewer cases the large defaults or fixtures",
            )
