"""`show`: one trial with its trace and grades, or a case's trials, as text or JSON."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import click
import msgspec

from skill_evals.documents import suggest
from skill_evals.errors import InputError
from skill_evals.features.history import measured_whole
from skill_evals.features.review.inspection import Placed, find_case, find_trial, latest_results
from skill_evals.features.review.opinions import stored_narrative
from skill_evals.grading.changes import Folder, fold, saved_outside
from skill_evals.grading.viewing import ViewingError, is_document
from skill_evals.harnesses.registry import open_harness
from skill_evals.records import encode
from skill_evals.reports.text import case_name, columns, dollars, one_line, printable, seconds
from skill_evals.runner.viewers import viewer_of
from skill_evals.settings import Project
from skill_evals.shortening import excerpt
from skill_evals.store.store import LostBlobError, Store
from skill_evals.store.trees import Entry, get_tree
from skill_evals.traces import events as ev
from skill_evals.traces.trace import FileChange, Trace
from skill_evals.trials.record import Trial
from skill_evals.trials.tracing import pruned_trace, read_trace
from skill_evals.verdicts import history, scores
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import CaseResult, Grade, Pair, TrialResult

SHOWN = 1200
MOST_DOCUMENTS = 5
_MARKS = {True: ("✓", "green"), False: ("✗", "red"), None: ("?", "yellow")}
_PAIR_WORDS = {"win": "won", "tie": "tied", "loss": "lost", "open": "open", "missing": "not judged"}


@dataclass(frozen=True)
class Inspected:
    """`case` and `result` are None for a trial that no result holds yet."""

    store: Store
    trial: Trial
    trace: Trace
    case: CaseResult | None = None
    result: TrialResult | None = None
    # Those that it is in, each with what the skill is set against.
    pairs: Sequence[tuple[str, Pair]] = ()

    def entry(self, path: str) -> Entry | None:
        if path.startswith("/"):
            return saved_outside(self.store, self.trace).get(path)
        return get_tree(self.store, self.trial.after).get(path.removeprefix("./"))

    def blob_of(self, path: str) -> str:
        entry = self.entry(path)
        if entry and entry.left_out:
            raise InputError(f'"{path}" was not kept: {entry.left_out}')
        if entry is None or not entry.blob:
            changed = ", ".join(change.path for change in made(self.store, self.trace)[0][:10])
            raise InputError(f'the trial left no file "{path}"', f"it changed: {changed or 'none'}")
        return entry.blob

    def text_of(self, path: str) -> str | None:
        """None for what is no document."""
        entry = self.entry(path)
        text = entry and viewer_of(self.store, self.trial).text(path, entry)
        return text.labelled if text else None


def made(store: Store, trace: Trace) -> tuple[list[FileChange], list[Folder]]:
    """The agent's own changes, with what it saved outside the workspace, and tools' folders."""
    files, folders = fold(trace.files_changed)
    with suppress(LostBlobError):
        files += [FileChange(path, "added") for path in saved_outside(store, trace)]
    return files, folders


def look_up(
    project: Project,
    name: str,
    paths: Sequence[Path],
    targets: Sequence[str],
    arm: str | None,
    repeat: int | None,
) -> Inspected | list[Placed]:
    """One trial, or the several that a case has in the latest results. A case such as `ada` or
    `101` comes before a short id that is spelled the same."""
    store, start = Store(project.state), name.strip().lower()
    is_narrowed = bool(paths or targets or arm or repeat is not None)
    if not is_narrowed and (re.fullmatch("[0-9a-f]{8,64}", start) or not history.names(store)):
        return inspect_trial(store, name)
    results = latest_results(project, paths, targets)
    trials = find_case(results, name)
    if not trials and re.fullmatch("[0-9a-f]{3,64}", start) and not is_narrowed:
        return inspect_trial(store, name)
    if not trials:
        cases = {one_line(case.id) for r in results for case in r.evaluation.measurement.cases}
        what = f'"{one_line(name)}" is neither a case of the latest results nor a trial\'s id'
        raise InputError(what, one_line(suggest(name, cases), 400))
    chosen = [
        one
        for one in trials
        if arm in (None, one.trial.arm.removesuffix("_skill"))
        and repeat in (None, one.trial.repeat)
    ]
    if not chosen:
        hint = "leave out --arm and --repeat to list its trials"
        raise InputError(f"{case_name(trials[0].case.id)} has no such trial", hint)
    only = chosen[0].trial.id if len(chosen) == 1 and chosen[0].trial.status != "missing" else None
    return inspect_trial(store, only) if only else chosen


def case_lines(trials: Sequence[Placed]) -> Iterator[str]:
    def title(one: Placed) -> str:
        found = one.evaluation
        return one_line(f"{found.skill} on {found.target}, {case_name(one.case.id)}")

    for name, same in groupby(trials, title):
        yield click.style(name, bold=True)
        listed = list(same)
        rows = [["trial", "arm", "repeat", "outcome"], *map(_trial_row, listed)]
        yield from (f"  {line}" for line in columns(rows, right=[2]))
        for other, pair in _pairs_with(listed[0].evaluation, [one.trial for one in listed]):
            yield f"  repeat {pair.repeat}, {_pair_words(other, pair, 70)}"
        yield ""
    yield "`skill-evals show TRIAL` prints one, and so does this command with --arm and --repeat"


def _pairs_with(evaluation: Evaluation, trials: Sequence[TrialResult]) -> list[tuple[str, Pair]]:
    ids = {trial.id for trial in trials if trial.id}
    every = ((other, pair) for other, pairs in evaluation.pairs.items() for pair in pairs)
    return [(other, pair) for other, pair in every if ids & {pair.ours, pair.theirs}]


def _pair_words(other: str, pair: Pair, longest: int) -> str:
    theirs = f" ({pair.theirs[:8]})" if pair.theirs else ""
    outcome = f"{_PAIR_WORDS[pair.outcome]} against the {other}{theirs}"
    return f"{outcome}: {one_line(pair.text, longest)}"


def case_json(trials: Sequence[Placed]) -> dict[str, Any]:
    return {
        "trials": [
            {"skill": found.skill, "target": found.target, "case": case.id, "id": trial.id}
            | {"arm": trial.arm, "repeat": trial.repeat, "outcome": outcome_of(case, trial)}
            for found, case, trial in trials
        ]
    }


def outcome_of(case: CaseResult, trial: TrialResult) -> str:
    """A task that has only `prefer` checks is `done`, since it has passed nothing."""
    outcome = scores.outcome(case, trial)
    return "done" if outcome == "pass" and case.unscored and not trial.grades else outcome


def _trial_row(one: Placed) -> list[str]:
    trial, outcome = one.trial, outcome_of(one.case, one.trial)
    failed = (grade.text for grade in scores.failed_grades(trial))
    why = trial.error or (f"used up its {trial.limit}" if trial.limit else next(failed, ""))
    said = {"missing": "not run"}.get(outcome, outcome)
    mark = "·" if outcome == "done" else _mark({"pass": True, "fail": False}.get(outcome))
    place = [(trial.id or "-")[:8], trial.arm.removesuffix("_skill"), str(trial.repeat)]
    return [*place, f"{mark} {said}", "" if outcome == "pass" else one_line(why, 70)]


def inspect_trial(store: Store, start: str) -> Inspected:
    trial = find_trial(store, start)
    trace = read_trace(store, trial, open_harness(trial.target))
    for recorded in _results_with(store, trial):
        for case in recorded.evaluation.measurement.cases:
            for result in case.trials:
                if result.id == trial.id:
                    pairs = _pairs_with(recorded.evaluation, [result])
                    return Inspected(store, trial, trace, case, result, pairs)
    return Inspected(store, trial, trace)


def _results_with(store: Store, trial: Trial) -> Iterator[Recorded]:
    """A member's trial may have been run only as part of its plugin or folder."""
    yield from history.newest_first(store, trial.skill, trial.target)
    for whole in measured_whole(store):
        if whole.target == trial.target and trial.skill in whole.members:
            yield from history.newest_first(store, whole.skill, whole.target)


def trial_lines(found: Inspected, *, full: bool) -> Iterator[str]:
    trial, trace, result = found.trial, found.trace, found.result
    place = f", case {found.case.id}, repeat {result.repeat}" if found.case and result else ""
    arm = "with_skill" if trial.has_skill else "without_skill"
    yield click.style(
        one_line(f"{trial.id[:8]}: {trial.skill} on {trial.target}, {arm}{place}"), bold=True
    )
    tokens = trace.tokens
    used = f"{tokens.total:,} tokens ({tokens.cache_read:,} cached)" if tokens else "tokens unknown"
    cost = dollars(result.cost if result and not trial.error else trial.cost)
    limit = result.limit if result else trial.limit
    status = "error" if trial.error else f"used up its {limit}" if limit else "done"
    model = one_line(trace.model or "model unknown")
    yield f"{status}; {model}; {seconds(trial.seconds)}; {used}; cost {cost}"
    if trial.user_model or trial.user_replies:
        played, times = trial.user_model or "model unknown", counted(trial.user_replies, "time")
        yield (
            f"simulated user: {one_line(played)}; replied {times}; "
            f"cost {dollars(trial.user_cost)}, apart from the agent's"
        )
    if trial.error:
        yield f"{trial.error.cause}: {one_line(trial.error.message, 2000)}"
    if pruned_trace(found.store, trial):
        yield "its raw output and workspace were pruned"
    if story := stored_narrative(found.store, trial.id):
        yield f"\nsummary, written by {one_line(story.model)}\n  {one_line(story.text, 2000)}"
    yield ""
    for event in trace.read_events(found.store):
        if described := _describe(event):
            label, text = described
            body = printable(text if full else excerpt(text, SHOWN)).rstrip()
            yield click.style(f"{label:>9}  ", dim=True) + textwrap.indent(body, " " * 11).lstrip()
        if isinstance(event, ev.ServiceCall) and event.gap:  # whole, since it is to be pasted
            yield textwrap.indent(f"no answer; add: {printable(event.gap)}", " " * 11)
    files, folders = made(found.store, trace)
    for title, lines in (
        ("files", [*(f"{one.change} {one.path}" for one in files), *map(str, folders)]),
        ("skill files read", trace.references),
        ("secrets leaked", trace.leaks),
        ("damage", trace.damage),
    ):
        yield from ["", title, *(f"  {one_line(line)}" for line in lines)] if lines else ()
    yield from _document_lines(found, files, full=full)
    if found.case and result and found.case.kind == "trigger" and not trial.error:
        wanted = "should load" if found.case.should_trigger else "should not load"
        did = "loaded" if result.loaded else "did not"
        yield f"\n{_mark(result.loaded == found.case.should_trigger)} the skill {wanted}, and {did}"
    if result and result.grades:
        yield "\ngrades"
        yield from map(_grade, result.grades)
    if found.pairs:
        yield "\npairs"
    for other, pair in found.pairs:
        yield f"  the subject ({(pair.ours or '-')[:8]}): {_pair_words(other, pair, 600)}"
        yield from (f"    {one_line(line, 1200)}" for line in pair.evidence.splitlines())


def _document_lines(found: Inspected, files: Sequence[FileChange], *, full: bool) -> Iterator[str]:
    paths = [one.path for one in files if one.change != "deleted" and is_document(one.path)]
    for path in paths if full else paths[:MOST_DOCUMENTS]:
        try:
            text = found.text_of(path)
        except (ViewingError, LostBlobError) as error:
            text = f"[not read: {error.message}]"
        if text:
            yield f"\n{one_line(path)}, as text"
            yield textwrap.indent(printable(text if full else excerpt(text, SHOWN)), "  ")
    if not full and len(paths) > MOST_DOCUMENTS:
        yield f"\n--full prints {counted(len(paths) - MOST_DOCUMENTS, 'more document')}"


def trial_json(found: Inspected) -> str:
    document = {
        "trial": found.trial,
        "trace": found.trace,
        "case": found.case and found.case.id,
        "summary": stored_narrative(found.store, found.trial.id),
        "grades": found.result.grades if found.result else (),
        "pairs": [msgspec.to_builtins(pair) | {"against": other} for other, pair in found.pairs],
        "events": list(found.trace.read_events(found.store)),
    }
    return msgspec.json.format(encode(document)).decode()


def _describe(event: ev.Event) -> tuple[str, str] | None:
    match event:
        case ev.Message():
            return "sub-agent" if event.subagent else event.role, event.text
        case ev.ToolCall(command=str(command)):
            return "$", command
        case ev.ToolCall():
            return "tool", f"{event.name} {encode(event.arguments).decode()}"
        case ev.ToolResult():
            failure = "denied" if event.denied else "failed" if event.failed else "result"
            return f"exit {event.exit_code}" if event.exit_code else failure, event.output
        case ev.SkillLoad(loaded=True):
            return "skill", f"{event.name} {'was invoked' if event.explicit else 'loaded'}"
        case ev.SkillLoad():
            return "skill", f"{event.name} did not load: {event.reason}"
        case ev.ServiceCall():
            call = f"{event.service} ← {event.request} {event.body}".rstrip()
            return "service", f"{call}  → {event.reply}"
        case ev.Retry():
            return "retry", event.cause
    return None


def grade_remarks(grade: Grade) -> list[str]:
    return [
        remark
        for remark, applies in (
            ("required", grade.required),
            ("not in the score", grade.depends_on_arm),
            (f"known issue: {grade.known_issue}", grade.known_issue),
            (f"judged by {grade.judge}", grade.judge),
        )
        if applies
    ]


def _grade(grade: Grade) -> str:
    remarks = grade_remarks(grade)
    text = f"{grade.text} ({', '.join(remarks)})" if remarks else grade.text
    return f"  {_mark(grade.passed)} {one_line(text, 600)}\n    {one_line(grade.evidence, 1200)}"


def _mark(passed: bool | None) -> str:
    mark, colour = _MARKS[passed]
    return click.style(mark, fg=colour)
