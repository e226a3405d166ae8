"""The `outputs/` folder of one run in a workspace: the answer, and the files that it wrote."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from skill_evals.harnesses.registry import open_harness
from skill_evals.reports.exports.folders import hashed_name, safe_name
from skill_evals.reports.text import printable
from skill_evals.store.store import LostBlobError, Store
from skill_evals.store.trees import get_tree
from skill_evals.traces.trace import FileChange
from skill_evals.trials.record import Trial
from skill_evals.trials.tracing import read_trace

MOST_FILES = 100
ANSWER, NOTES = "answer.md", "notes.txt"
# The viewer hides the first three, and a SKILL.md would make the folder a skill.
_RESERVED = ("transcript.md", "user_notes.md", "metrics.json", "skill.md", ANSWER, NOTES)
# skill-creator's viewer puts text inside a script element as it is, where these tags would act.
_SCRIPT_TAG = r"(?i)<(?=/?script)"


def for_viewer(text: str) -> str:
    return re.sub(_SCRIPT_TAG, r"<\\", text)


def write_outputs(folder: Path, store: Store, trial: Trial | None, notes: Sequence[str]) -> None:
    folder.mkdir(parents=True)
    lines = list(notes)
    try:
        if trial:
            trace = read_trace(store, trial, open_harness(trial.target))
            (folder / ANSWER).write_text(for_viewer(trace.answer), "utf-8")
            lines += _write_files(folder, store, trial, trace.files_changed)
    except LostBlobError:
        lines.append("Some of this trial's output was pruned from the store, or is damaged.")
    if lines:
        (folder / NOTES).write_text(for_viewer(printable("\n".join([*lines, ""]))), "utf-8")


def _write_files(
    folder: Path, store: Store, trial: Trial, changes: Sequence[FileChange]
) -> Iterator[str]:
    """Side by side, since the viewer looks in no subfolder. Yields what the names do not say."""
    after, taken = get_tree(store, trial.after), set(_RESERVED)
    shallow_first = sorted((change.path for change in changes), key=lambda path: path.count("/"))
    for path in shallow_first[:MOST_FILES]:
        if path not in after:
            yield f"{path} was deleted"
        elif after[path].left_out:
            yield f"{path} was not kept: {after[path].left_out}"
        elif not store.has_blob(after[path].blob):
            yield f"{path} was pruned from the store, or is damaged"
        elif after[path].kind == "link":
            target = store.read_blob(after[path].blob).decode(errors="replace")
            yield f"{path} is a link to {target}"
        else:
            content = store.read_blob(after[path].blob)
            name = safe_name(path.replace("/", "__"))
            if re.search(_SCRIPT_TAG.encode(), content):
                name += ".download"
            while name.casefold() in taken:
                name = hashed_name(name, path)
            taken.add(name.casefold())
            (folder / name).write_bytes(content)
            if name != path:
                yield f"{path} is here as {name}"
    if rest := len(shallow_first[MOST_FILES:]):
        yield f"Changed files that are not here: {rest}. See `skill-evals show {trial.id[:8]}`."
