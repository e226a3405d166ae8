"""How often a judge is right about records whose truth is known by construction.

python -m benchmarks.judge_accuracy [--judge T] [--state DIR]
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import click

from skill_evals.cli import options
from skill_evals.documents import convert, read_yaml
from skill_evals.errors import UserError
from skill_evals.features.review.calibration import agreement, agreement_lines
from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.checks import judged
from skill_evals.grading.judge import Judge
from skill_evals.records import Record, encode
from skill_evals.reports.text import one_line
from skill_evals.runner.bench import Bench
from skill_evals.settings import Project, Settings
from skill_evals.store.store import Store
from skill_evals.store.trees import Entry, put_tree
from skill_evals.traces.events import Event, ToolCall, ToolResult
from skill_evals.traces.trace import FileChange, Trace
from skill_evals.trials.spending import HaltedError

CASES = Path(__file__).with_name("judge_cases.yaml")


class Step(Record, frozen=True, array_like=True):
    command: str
    output: str
    exit_code: int = 0


class Case(Record, frozen=True, forbid_unknown_fields=True):
    kind: str
    truth: bool
    task: str
    statement: str
    answer: str
    steps: tuple[Step, ...] = ()
    files: dict[str, str] = {}


def cases() -> Iterator[Case]:
    for kind, pairs in read_yaml(CASES).items():
        for pair in pairs:
            sides = {True: pair.pop("holds"), False: pair.pop("fails")}
            for truth, side in sides.items():
                yield convert({"kind": kind, "truth": truth} | pair | side, Case, str(CASES))


def grade(judge: Judge, store: Store, case: Case) -> Finding:
    events: list[Event] = []
    for turn, step in enumerate(case.steps, 1):
        events += [
            ToolCall(str(turn), "shell", "shell", turn, command=step.command),
            ToolResult(str(turn), step.output, step.exit_code != 0, exit_code=step.exit_code),
        ]
    trace = Trace(
        events=store.put_blob(b"".join(encode(event) + b"\n" for event in events)),
        answer=case.answer,
        files_changed=tuple(FileChange(path, "added") for path in case.files),
    )
    files = {path: text.encode() for path, text in case.files.items()}
    after = put_tree(store, {p: Entry(store.put_blob(raw), len(raw)) for p, raw in files.items()})
    empty = put_tree(store, {})
    evidence = Evidence(store, "", trace, None, empty, after, _no_box)
    try:
        return judge.grade(judged.Judge(case.statement), evidence, [case.task], empty, blind=True)
    except HaltedError as error:
        return Finding(None, str(error))


def graded_by(project: Project) -> Iterator[tuple[Case, Finding]]:
    with Bench(project) as bench:
        bench.store.create()
        judge, asked = bench.judge(), list(cases())
        click.echo(f"{judge.harness.target} on {len(asked)} cases")
        for number, case in enumerate(asked, 1):
            yield case, grade(judge, bench.store, case)
            click.echo(f"{number}/{len(asked)}", err=True)


@click.command()
@click.option("--judge", default="local", show_default=True, metavar="T", help="Any target.")
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path, resolve_path=True),
    help="Keep the answers in this folder, and ask only for those that it lacks.",
)
@options.sandbox
def main(state: Path | None, **flags: str | None) -> None:
    """Measure a judge. Exits 3 if a question went unanswered."""
    with tempfile.TemporaryDirectory() as passing:
        folder = state or Path(passing)
        try:
            graded = list(graded_by(Project(folder, folder, Settings()).overridden(**flags)))
        except UserError as error:
            raise click.ClickException(str(error)) from error
    rows = {
        kind: agreement((c.truth, found.passed) for c, found in graded if kind in ("all", c.kind))
        for kind in dict.fromkeys(["all", *(case.kind for case, _ in graded)])
    }
    click.echo("\n".join(["", *agreement_lines(rows), ""]))
    for case, found in graded:
        if found.passed != case.truth:
            fault = {True: "false pass", False: "false fail", None: "unanswered"}[found.passed]
            click.echo(one_line(f'{fault} ({case.kind}) "{case.statement}": {found.evidence}', 240))
    if rows["all"].unanswered:
        raise click.exceptions.Exit(3)


def _no_box() -> NoReturn:
    raise AssertionError("a judged check runs no command")


if __name__ == "__main__":
    main()
