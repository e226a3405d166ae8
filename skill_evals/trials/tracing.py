"""Makes a stored trial's trace from its raw output, again whenever the parser has changed."""

from pathlib import PurePosixPath

from skill_evals.harnesses.base import Harness
from skill_evals.plugins import source_digest
from skill_evals.records import digest, encode
from skill_evals.store.store import Store, sharded, spool
from skill_evals.store.trees import Tree, get_tree
from skill_evals.traces.stream import EventStream
from skill_evals.traces.summary import Summary
from skill_evals.traces.trace import FileChange, Trace
from skill_evals.trials.record import Trial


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
        trace = _parse(store, trial, harness)
        store.put(_name(trial, harness), trace)
    return trace


def parsing_code(harness: Harness) -> str:
    # One harness may read its output with the reader of another that it extends.
    kinds = [kind for kind in type(harness).__mro__ if issubclass(kind, Harness)]
    return source_digest(*(kind.__module__ for kind in kinds), EventStream.__module__)


def _name(trial: Trial, harness: Harness) -> str:
    return sharded("traces", digest(trial.id, trial.raw, parsing_code(harness)))


def _parse(store: Store, trial: Trial, harness: Harness) -> Trace:
    installed = installed_skills(get_tree(store, trial.installed))
    stream, summary = EventStream(harness.reader().read, trial.prompts, installed), Summary()
    with store.open_blob(trial.raw) as raw, spool() as events:
        for line in raw:
            for event in stream.feed(line.rstrip(b"\n")):
                summary.add(event)
                events.write(encode(event) + b"\n")
        events_blob = store.put_blob(events)
    return Trace(
        events=events_blob,
        answer=summary.answer,
        model=summary.model,
        tokens=summary.usage.tokens,
        cost=summary.usage.cost,
        seconds=trial.seconds,
        tool_calls=summary.counts["calls"],
        commands=summary.counts["shell"],
        denials=summary.counts["denials"],
        skill_loads=tuple(summary.skill_loads),
        references=tuple(stream.references),
        files_changed=_changes(get_tree(store, trial.before), get_tree(store, trial.after)),
        leaks=tuple(sorted({*summary.marks, *trial.leaked_to_files})),
        damage=tuple(summary.damage),
        masked=summary.masked,
        descriptions_hidden=summary.descriptions_hidden,
        undescribed=summary.undescribed,
        refusal=summary.refusal,
    )


def _changes(before: Tree, after: Tree) -> tuple[FileChange, ...]:
    old, new = (
        {
            path: entry
            for path, entry in tree.items()
            if entry.kind != "folder" and not path.startswith(".git/")
        }
        for tree in (before, after)
    )
    return tuple(
        FileChange(path, "added" if path not in old else "modified" if path in new else "deleted")
        for path in sorted(old.keys() | new.keys())
        if old.get(path) != new.get(path)
    )
