"""Programs that checks run in a process of their own. None imports this package."""

import shlex
from contextlib import suppress
from pathlib import Path

import msgspec

from skill_evals.grading.base import Finding
from skill_evals.grading.wording import ending
from skill_evals.harnesses.base import Box


def program_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.py")


def run_in_box(box: Box, name: str, job: object, timeout: float) -> Finding | None:
    """The finding that a program writes for `job`, or None where it runs out of time.
    It runs on the box's own Python, which may be as old as 3.9."""
    program, given, written = (box.home / each for each in ("check.py", "job.json", "finding.json"))
    program.write_bytes(program_path(name).read_bytes())
    given.write_bytes(msgspec.json.encode(job))
    words = ["python3", "-I", "-B", *map(box.inside, (program, given, written))]
    result = box.run_command(shlex.join(words), timeout)
    if result.exit_code is None:
        return None
    # The agent's code ran in there, and could have left a link to a file of this machine.
    if written.is_file() and not written.is_symlink():
        with written.open("rb") as content, suppress(msgspec.DecodeError):
            return msgspec.json.decode(content.read(1 << 20), type=Finding)
    cause = ending(result.output) or f"exit {result.exit_code}"
    return Finding(None, f"python3 could not run the check in the sandbox: {cause}")
