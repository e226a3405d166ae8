"""The memory that a huge trace takes, from the harness to the verdict:
python -m benchmarks.large_trace

A stand-in for Claude Code prints 20,000 tool calls with 50 kB of output each. One `run` stores
them, passes four checks that search the whole trace and one that is judged, and fills the tables.
A single enormous line is not measured. The figures are in docs/evidence.md.
"""

import json
import shutil
import tempfile
from pathlib import Path

import click

from benchmarks import talkative_claude
from benchmarks.talkative_claude import LAST_COMMAND, LAST_OUTPUT, OUTPUT_BYTES
from benchmarks.timing import (
    MEASURED,
    MEGABYTE,
    SKILL_EVALS,
    clean_environment,
    print_machine,
    print_table,
    require,
    timed,
)
from skill_evals_tests.author import Author, greeter
from skill_evals_tests.scripted import ScriptedModel

# Each has to read the whole trace, and should pass.
CHECKS = [
    {"command_ran": LAST_COMMAND},
    {"tool_not_called": "WebFetch"},
    {"trace_matches": LAST_OUTPUT},
    {"trace_matches": {"pattern": "Traceback", "negate": True}},
    {"judge": "It sounds like a sailor"},
]


def measure(megabytes: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(greeter) as model:
        folder = Path(scratch)
        env = clean_environment(folder, model)
        (folder / "programs").mkdir()
        shutil.copy(talkative_claude.__file__, folder / "programs" / "claude")
        author = Author(folder / "project", model)
        author.configure(targets=["claude"], judge="api", runs=1, timeout=3600, max_turns=1000)
        prompt = f"Read {megabytes * MEGABYTE // OUTPUT_BYTES} logs"
        author.skill([{"prompt": prompt, "checks": CHECKS}])
        cost, printed = timed([SKILL_EVALS, "run", "--json"], author.root, env, MEASURED)
        [evaluation] = json.loads(printed)["evaluations"]
        require(evaluation["score"]["with_skill"] == 1, f"a check did not pass: {printed}")
        blobs = author.root.glob(".skill-evals/store/blobs/*/*")
        stored = max(blob.stat().st_size for blob in blobs) / MEGABYTE
        require(stored >= megabytes, f"only {stored:.0f} MB of the trace was stored")
    return [f"{stored:,.0f} MB", f"{cost.seconds:.1f} s", f"{cost.megabytes:.0f} MB"]


@click.command()
@click.option("--megabytes", default=1000, type=click.IntRange(1, 2000), show_default=True)
def main(megabytes: int) -> None:
    print_table(["Trace", "`run`", "Peak memory"], [measure(size) for size in (1, megabytes)])
    print_machine()


if __name__ == "__main__":
    main()
