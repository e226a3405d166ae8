"""What a `repository` adds to a trial and to the store: python -m benchmarks.large_repository

The same task runs with no repository and with one of 50,000 files, one trial at a time, on `api`
against a scripted model. The agent edits one file, and a check reads it. Times are of the whole
`run`, so they include laying the files out, capturing the workspace twice, tracing and grading.
The first trial of a command writes every file, and later ones reuse its checkout.
"""

import json
import random
import resource
import subprocess
import tempfile
from pathlib import Path

import click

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
from skill_evals_tests.author import Author
from skill_evals_tests.scripted import Say, ScriptedModel, Shell, steps

EDITED = "notes.txt"


def make_repository(folder: Path, files: int) -> None:
    numbers = random.Random(1)
    stream = ["commit refs/heads/main\ncommitter Dev <dev@example.invalid> 1700000000 +0000\n"]
    stream.append(f"data 6\nStart\nM 644 inline {EDITED}\ndata 0\n\n")
    for file in range(files - 1):
        text = "".join(f"value_{numbers.randrange(10**6)} = {line}\n" for line in range(60))
        path = f"package{file // 1000}/module{file // 20 % 50}/file{file}.py"
        stream.append(f"M 644 inline {path}\ndata {len(text)}\n{text}\n")
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", folder], check=True)
    importing = ["git", "-C", str(folder), "fast-import", "--quiet"]
    subprocess.run(importing, input="".join(stream).encode(), check=True)


def measure(folder: Path, repository: Path | None, runs: int) -> list[list[float]]:
    """The rows of the table in seconds and in CPU seconds, and then the store's two sizes."""
    with ScriptedModel(steps(Shell(f"echo done >> {EDITED}"), Say("Done."))) as model:
        folder.mkdir()
        env, author = clean_environment(folder, model), Author(folder / "project", model)
        author.configure(targets=["api"], jobs=1)

        def run(prompt: str, repeats: int) -> tuple[float, float, float]:
            checks = [{"file_contains": {"path": EDITED, "text": "done"}}]
            given = {"path": str(repository)} if repository else False
            author.skill([{"prompt": prompt, "repository": given, "checks": checks}])
            argv, began = [SKILL_EVALS, "run", "--json", "--runs", str(repeats)], cpu_seconds()
            cost, printed = timed(argv, author.root, env, MEASURED)
            [evaluation] = json.loads(printed)["evaluations"]
            require(evaluation["score"]["with_skill"] == 1, f"a check did not pass: {printed}")
            kept = (author.root / ".skill-evals" / "store").rglob("*")
            size = sum(path.stat().st_size for path in kept if path.is_file()) / MEGABYTE
            return cost.seconds, cpu_seconds() - began, size

        wall, cpu, sizes = zip(run("A", 1), run("B", 1), run("C", runs), strict=True)

    def rows(cold: float, few: float, many: float) -> list[float]:
        later = (many - few) / (2 * runs - 2)
        return [cold - few, few - later, later]

    return [rows(*wall), rows(*cpu), [sizes[0], (sizes[2] - sizes[1]) / (2 * runs)]]


def cpu_seconds() -> float:
    """Of our own commands, so that it means something on a busy machine too."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


@click.command()
@click.option("--files", default=50_000, type=click.IntRange(1, 100_000), show_default=True)
@click.option("--runs", default=6, type=click.IntRange(2), show_default=True)
def main(files: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_repository(folder / "large.git", files)
        plain = measure(folder / "plain", None, runs)
        large = measure(folder / "large", folder / "large.git", runs)
    wall, cpu, sizes = (
        [with_it - without for with_it, without in zip(*both, strict=True)]
        for both in zip(large, plain, strict=True)
    )
    names = ("Storing it, once", "A command, with its first trial", "Each later trial")
    rows = [[n, f"{w:.1f} s", f"{c:.1f} s"] for n, w, c in zip(names, wall, cpu, strict=True)]
    print_table([f"Added by {files:,} files", "Time", "CPU time"], rows)
    print(f"The store grows by {sizes[0]:.0f} MB once, and {sizes[1] * 1000:.0f} kB a trial.")
    print_machine()


if __name__ == "__main__":
    main()
