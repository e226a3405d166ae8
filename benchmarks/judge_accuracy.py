"""How often a judge is right about records whose truth is known by construction.

python -m benchmarks.judge_accuracy [--judge T] [--state DIR]
"""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from skill_evals.cli import options
from skill_evals.documents import convert, read_yaml
from skill_evals.errors import UserError
from skill_evals.features.review.calibration import agreement, agreement_lines
from skill_evals.grading.base import Evidence, Finding, no_box
from skill_evals.grading.checks import judged
from skill_evals.grading.judge import UNSEEN, Judge
from skill_evals.grading.viewing import Viewer
from skill_evals.records import Record, encode
from skill_evals.reports.text import one_line
from skill_evals.runner.bench import Bench
from skill_evals.settings import Project, Settings
from skill_evals.store.store import Store
from skill_evals.store.trees import Entry, put_tree
from skill_evals.traces.events import Event, ToolCall, ToolResult
from skill_evals.traces.trace import FileChange, Trace
from skill_evals.trials.secrets import Secrets
from skill_evals.trials.spending import HaltedError
from skill_evals_tests.grading.made_documents import MAKERS

CASES = Path(__file__).with_name("judge_cases.yaml")
FILLER = "\n".join(["This entry was checked, and nothing was found."] * 300)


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
    before: dict[str, str] = {}
    packages: str = ""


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
    installed = {f"{case.packages}/p{n}/index": "1.0" for n in range(70) if case.packages}
    files = case.files | installed
    trace = Trace(
        events=store.put_blob(b"".join(encode(event) + b"\n" for event in events)),
        answer=case.answer,
        files_changed=tuple(
            FileChange(path, "modified" if path in case.before else "added") for path in files
        ),
    )
    before, after, empty = (_tree(store, each) for each in (case.before, files, {}))
    viewer = Viewer(store, lambda: Secrets({}), renderers=())
    evidence = Evidence(store, "", trace, None, before, after, no_box, given_viewer=viewer)
    try:
        return judge.grade(judged.Judge(case.statement), evidence, [case.task], empty, blind=True)
    except HaltedError as error:
        return Finding(None, str(error))


def _tree(store: Store, files: dict[str, str]) -> str:
    tree = {}
    for path, text in files.items():
        make = MAKERS.get(path.rpartition(".")[2], str.encode)
        content = make(re.sub(r"(?m)^\.\.\.$", FILLER, text))
        tree[path] = Entry(store.put_blob(content), len(content))
    return put_tree(store, tree)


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
    """Measure a judge. Exits 3 if a question went unanswered, other than by "cannot tell"."""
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
    if any(found.passed is None and UNSEEN not in found.details for _, found in graded):
        raise click.exceptions.Exit(3)


if __name__ == "__main__":
    main()
