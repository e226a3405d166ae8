"""Programs that checks run in a process of their own. None imports this package."""

import shlex
from contextlib import suppress
from pathlib import Path

import msgspec

from skill_evals.grading.base import Finding
from skill_evals.grading.running import Attempt, require_not_killed, run
from skill_evals.harnesses.base import Box
from skill_evals.shortening import ending


def program_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.py")


def run_in_box(box: Box, name: str, job: object, timeout: float, too_slow: str) -> Attempt:
    """The finding that a program writes for `job`, or `too_slow` where it runs out of time.
    It runs on the box's own Python, which may be as old as 3.9."""
    program, given, written = (box.home / each for each in ("check.py", "job.json", "finding.json"))
    program.write_bytes(program_path(name).read_bytes())
    given.write_bytes(msgspec.json.encode(job))
    words = ["python3", "-I", "-B", *map(box.inside, (program, given, written))]
    result = run(box, shlex.join(words), timeout)
    if result.exit_code is None:
        return Attempt(Finding(False, too_slow, timed_out=True), result.output)
    require_not_killed(result.exit_code)
    # The agent's code ran in there, and could have left a link to a file of this machine.
    if written.is_file() and not written.is_symlink():
        with written.open("rb") as content, suppress(msgspec.DecodeError):
            return Attempt(msgspec.json.decode(content.read(1 << 20), type=Finding), result.output)
    cause = ending(result.output) or f"exit {result.exit_code}"
    finding = Finding(None, f"python3 could not run the check in the sandbox: {cause}")
    return Attempt(finding, result.output)
