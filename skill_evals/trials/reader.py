"""Runs view_file.py on an agent's file: in a sandbox with no network, and under limits."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Box
from skill_evals.records import Record, encode
from skill_evals.sandbox.sandbox import Sandbox, open_box, required_sandbox
from skill_evals.shortening import ending

LARGEST_FILE = 64 << 20
LARGEST_UNPACKED = 256 << 20
MOST_CHARACTERS = 4_000_000
MOST_MEMORY = 2 << 30
# Processor time is the file's doing. Time on the clock may be the machine's.
CPU_SECONDS = 60
SECONDS = 300.0
MOST_PAGES = 8
_LIBRARIES = ("docx", "formualizer", "lxml", "openpyxl", "PIL", "pptx", "psutil", "pypdfium2")


class Reading(Record, frozen=True):
    """`parts`, `broken` and `unseen` are as in a Text."""

    parts: tuple[tuple[str, str], ...] = ()
    broken: str = ""
    unseen: str = ""
    pages: int = 0
    note: str = ""
    # It may be the file's or the machine's, unless the file used up a limit.
    failure: str = ""
    at_limit: bool = False


def sandbox_kind() -> str | None:
    with suppress(SetupError):
        return required_sandbox(None)
    return None


def reader_sandbox(kind: str, hidden: tuple[Path, ...] = ()) -> Sandbox:
    """This machine's own, even beside trials in Docker: the libraries are here."""
    return Sandbox(kind, hidden, (Path(sys.base_prefix).resolve(), *_library_folders()))


def run_reader(
    box: Box, form: str, path: str, *, draws: bool = False, program: Path | None = None
) -> tuple[Reading, list[bytes]]:
    """With the pages that it drew. Raises SetupError where the machine has failed."""
    given = {
        "format": form,
        "draws": draws,
        "path": path,
        "program": program and str(program),
        "libraries": list(map(str, _library_folders())),
        "unpacked": LARGEST_UNPACKED,
        "characters": MOST_CHARACTERS,
        "memory": MOST_MEMORY,
        "seconds": CPU_SECONDS,
        "pages": MOST_PAGES,
    }
    (box.home / "job.json").write_bytes(encode(given))
    script = box.home / "view_file.py"
    shutil.copyfile(Path(__file__).with_name(script.name), script)
    words = [os.path.realpath(sys.executable), "-I", "-S", "-B", box.inside(script)]
    result = box.run_command(f"exec {shlex.join(words)}", SECONDS)
    if box.stopped.is_set():
        raise SetupError("the reading was interrupted")
    if result.exit_code is None:
        raise SetupError(f"this machine took over {SECONDS:g} s to open {path}")
    if result.killed or result.exit_code == 128 + 9:
        raise SetupError("the reader was killed, perhaps for lack of memory")
    with suppress(msgspec.DecodeError):
        reading = msgspec.json.decode(_left(box.home / "output.json"), type=Reading)
        pages = (_left(box.home / f"{n}.png") for n in range(min(reading.pages, MOST_PAGES)))
        return reading, [page for page in pages if page.startswith(b"\x89PNG")]
    return Reading(failure=ending(result.output) or f"exit {result.exit_code}"), []


def read_pdf(content: bytes) -> Reading:
    """For one that is not stored yet. It is empty on a machine that cannot confine the reader."""
    if (kind := sandbox_kind()) is None:
        return Reading()
    try:
        with open_box(reader_sandbox(kind), network=False) as box:
            (box.workspace / "document.pdf").write_bytes(content)
            return run_reader(box, "pdf", "document.pdf")[0]
    except SetupError as error:
        return Reading(failure=error.message)


def _left(file: Path) -> bytes:
    """A file in the box could have been made a link to one of this machine."""
    if file.is_symlink() or not file.is_file():
        return b""
    with file.open("rb") as content:
        return content.read(LARGEST_UNPACKED)


def _library_folders() -> list[Path]:
    origins = (spec.origin for spec in map(find_spec, _LIBRARIES) if spec)
    return sorted({Path(origin).parents[1].resolve() for origin in origins if origin})
