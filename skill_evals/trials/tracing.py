"""Makes a stored trial's trace from its raw output, again whenever the parser has changed."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Protocol, runtime_checkable

from msgspec.structs import replace

from skill_evals.code_digest import definitions_of, source_digest
from skill_evals.harnesses.base import Harness, Reader
from skill_evals.records import digest, encode
from skill_evals.sandbox.box import HOME
from skill_evals.store.store import Store, sharded, spool
from skill_evals.store.trees import Tree, changes, get_tree
from skill_evals.traces.events import Event, ToolCall, ToolResult
from skill_evals.traces.faults import Need, missing_in
from skill_evals.traces.stream import EventStream
from skill_evals.traces.trace import WORKSPACE, FileChange, Summary, Trace
from skill_evals.trials.prices import trial_cost
from skill_evals.trials.recognition import why_spoiled
from skill_evals.trials.record import Trial

MOST_MISSING = 50


class Complaints:
    """Gathers what a trial's commands said was not there. `files` are those of its workspace: a
    module or program by one of their names was the agent's to write or install."""

    def __init__(self, files: Tree) -> None:
        self._files = files
        self._commands: set[str] = set()
        self._said: dict[Need, None] = {}

    def see(self, event: Event) -> None:
        if isinstance(event, ToolCall) and event.command:
            self._commands.add(event.id)
        elif isinstance(event, ToolResult) and event.id in self._commands:
            self._said |= dict.fromkeys(
                islice(missing_in(event.output), MOST_MISSING - len(self._said))
            )

    @property
    def missing(self) -> tuple[Need, ...]:
        parts = {part for path in self._files for part in path.split("/")} if self._said else ()
        own = {name for part in parts for name in (part, part.partition(".")[0])}
        lacked = (need for need in self._said if not _is_the_trials_own(need, own))
        return tuple(dict.fromkeys(map(_top_level, lacked)))


def _is_the_trials_own(need: Need, names: set[str]) -> bool:
    if need.kind == "path":
        return need.name.startswith((WORKSPACE, HOME))
    return need.name.rpartition("/")[2].partition(".")[0] in names


def _top_level(need: Need) -> Need:
    return replace(need, name=need.name.partition(".")[0]) if need.kind == "Python module" else need


def installed_skills(installed: Tree) -> dict[str, list[str]]:
    folders = [path.parent for path in map(PurePosixPath, installed) if path.name == "SKILL.md"]
    return {
        folder.name: [
            path.removeprefix(f"{folder}/") for path in installed if path.startswith(f"{folder}/")
        ]
        for folder in folders
        if not any(outer in folder.parents for outer in folders)
    }


def stored_trace(store: Store, trial: Trial, harness: Harness) -> Trace | None:
    return store.get(_name(trial, harness), Trace) or pruned_trace(store, trial)


def pruned_trace(store: Store, trial: Trial) -> Trace | None:
    """The last trace of a trial whose raw output `prune` has dropped."""
    trace = store.get(sharded("pruned", trial.id), Trace)
    # A trial that replaces a damaged one takes over its id, and must not take its trace.
    return trace if trace and trace.seconds == trial.seconds else None


def read_trace(store: Store, trial: Trial, harness: Harness) -> Trace:
    trace = stored_trace(store, trial, harness)
    if trace is None or not store.has_blob(trace.events):
        trace = parse_trace(store, trial, harness)
        store.put(_name(trial, harness), trace)
    return trace


def replay(store: Store, trial: Trial, harness: Harness) -> Iterator[Event]:
    """Its events as today's parser reads them, with nothing written to the store."""
    yield from _events(store, trial, _stream(store, trial, harness))


def parsing_code(harness: Harness) -> str:
    roots = (*definitions_of(type(harness), Harness), f"{__name__}.{parse_trace.__name__}")
    return source_digest(*roots, without=(Store.__module__,))


def _name(trial: Trial, harness: Harness) -> str:
    return sharded("traces", digest(trial.id, trial.raw, parsing_code(harness)))


def _stream(store: Store, trial: Trial, harness: Harness) -> EventStream:
    tree = get_tree(store, trial.installed)
    return EventStream(reader_for(harness, store, tree).read, trial.prompts, installed_skills(tree))


def _events(store: Store, trial: Trial, stream: EventStream) -> Iterator[Event]:
    with store.open_blob(trial.raw) as raw:
        for line in raw:
            yield from stream.feed(line.rstrip(b"\n"))


def parse_trace(store: Store, trial: Trial, harness: Harness) -> Trace:
    before, after = get_tree(store, trial.before), get_tree(store, trial.after)
    stream, summary, complaints = (
        _stream(store, trial, harness),
        Summary(),
        Complaints(before | after),
    )
    with spool() as events:
        for event in _events(store, trial, stream):
            summary.add(event)
            complaints.see(event)
            events.write(encode(event) + b"\n")
        events_blob = store.put_blob(events)
    changed = changes(before, after)
    written = [after[path] for path in changed if path in after]
    written += get_tree(store, trial.outside).values() if trial.outside else ()
    trace = Trace(
        events=events_blob,
        answer=summary.answer,
        model=summary.model,
        tokens=summary.usage.tokens,
        # Up to 0.2.0 a trial's tokens were priced as one request.
        cost=trial_cost(trial.model, summary) if trial.cost and not trial.batch else trial.cost,
        seconds=trial.seconds,
        tool_calls=summary.counts["calls"],
        commands=summary.counts["shell"],
        denials=summary.counts["denials"],
        skill_loads=tuple(summary.skill_loads),
        references=tuple(stream.references),
        files_changed=tuple(
            FileChange(path, how) for path, how in changed.items() if not path.startswith(".git/")
        ),
        leaks=tuple(sorted({*summary.marks, *trial.leaked_to_files})),
        damage=tuple(summary.damage),
        masked=summary.masked,
        unsearched=any(entry.unsearched for entry in written),
        descriptions_hidden=summary.descriptions_hidden,
        undescribed=summary.undescribed,
        refusal=summary.refusal,
        missing=complaints.missing,
        gaps=tuple(summary.gaps.values()),
        outside=trial.outside,
    )
    # After 0.2.0 such a trial is an error from the start.
    is_old = not (trial.batch or trial.error)
    return replace(trace, spoiled=why_spoiled(trial, trace.read_events(store))) if is_old else trace


@runtime_checkable
class TakesPages(Protocol):
    def take_pages(self, pages: Callable[[], Mapping[str, str]]) -> None:
        """`pages` gives each installed SKILL.md by its skill's name. Few trials need them."""


def reader_for(harness: Harness, store: Store, installed: Tree) -> Reader:
    reader = harness.reader()
    if isinstance(reader, TakesPages):
        reader.take_pages(cache(partial(_pages, store, installed)))
    return reader


def _pages(store: Store, installed: Tree) -> dict[str, str]:
    paths = (path for path in map(PurePosixPath, installed) if path.name == "SKILL.md")
    # A skill may hold examples of other skills, so the shallowest of a name is the installed one.
    return {
        path.parent.name: store.read_blob(installed[str(path)].blob).decode(errors="replace")
        for path in sorted(paths, key=lambda path: -len(path.parts))
    }
