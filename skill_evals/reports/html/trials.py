"""What the page's script shows of each trial, packed so that the page opens without reading it."""

import gzip
import logging
import time
from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any, Literal

from skill_evals.errors import UserError
from skill_evals.features.review.feedback import run_id
from skill_evals.features.review.opinions import stored_narrative
from skill_evals.features.review.show import grade_remarks, made, outcome_of
from skill_evals.grading.changes import saved_outside
from skill_evals.grading.exhibit import IMAGE_TYPES
from skill_evals.grading.viewing import (
    Pictures,
    Text,
    Viewer,
    ViewingError,
    has_pictures,
    is_document,
)
from skill_evals.harnesses.registry import open_harness
from skill_evals.records import encode
from skill_evals.reports.html.sections import Section
from skill_evals.reports.text import (
    case_name,
    dollars,
    one_line,
    percent,
    printable,
    seconds,
    whole,
)
from skill_evals.runner.viewers import viewer_of
from skill_evals.shortening import excerpt
from skill_evals.store.store import LostBlobError, Store
from skill_evals.store.trees import Entry, Tree, get_tree
from skill_evals.traces import events as ev
from skill_evals.traces.trace import FileChange, Trace
from skill_evals.trials.record import Trial, load_trial
from skill_evals.trials.tracing import read_trace
from skill_evals.verdicts import scores
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement, TrialResult

# Characters of traces and files: for the whole page, and the least and most for one trial.
ALL_TEXT, LEAST_TEXT, MOST_TEXT = 20_000_000, 6_000, 400_000
ALL_IMAGES, LARGEST_IMAGE = 10_000_000, 2_000_000
MOST_FILES = 40
# Documents and pages that grading did not render: for how long, and how many of one trial.
RENDERING_SECONDS, MOST_RENDERED = 60, 6
LONGEST_STEP = 8000
GONE = "It was pruned from the store, or damaged."
_IMAGE_TYPES = IMAGE_TYPES | {".svg": "image/svg+xml"}
_NO_ROOM = "left out, to keep this page small"

log = logging.getLogger(__name__)


class TrialData:
    def __init__(self, store: Store, sections: Sequence[Section]) -> None:
        self._store, self._harness = store, cache(open_harness)
        self._cases = [(one, case) for one in sections for case in one.measurement.cases]
        trials = sum(len(case.trials) for _, case in self._cases)
        self._size = min(MOST_TEXT, max(LEAST_TEXT, ALL_TEXT // max(trials, 1)))
        self._images: dict[str, str] = {}
        self._image_room = ALL_IMAGES
        self._rendering_time: float = RENDERING_SECONDS
        self._renders = True

    def packed(self) -> dict[str, str]:
        """In base64: each case by its anchor, as gzipped JSON, and each picture once."""
        found = {one.anchor(case.id): _case(one, case) for one, case in self._cases}
        # Room and time run out on later repeats, and not on later cases or on one arm.
        for repeat, one, case in sorted(self._repeats(), key=lambda place: place[0]):
            self._renders = self._rendering_time > 0
            trials = [
                self._trial(case, trial)
                | {
                    "label": place_of(one.measurement, case, trial),
                    "link": one.link_to_trial(trial.id),
                }
                for trial in case.trials
                if trial.repeat == repeat
            ]
            found[one.anchor(case.id)]["repeats"].append(
                {"number": repeat, "stamp": one.stamps[case.id, repeat], "trials": trials}
                | {"pairs": list(_pairs(one, case, repeat))}
            )
        return {
            anchor: b64encode(gzip.compress(encode(data), 6, mtime=0)).decode()
            for anchor, data in found.items()
        } | {f"image-{blob}": image for blob, image in self._images.items()}

    def _repeats(self) -> Iterator[tuple[int, Section, CaseResult]]:
        for one, case in self._cases:
            yield from ((repeat, one, case) for repeat in {trial.repeat for trial in case.trials})

    def _trial(self, case: CaseResult, result: TrialResult) -> dict[str, Any]:
        trial = load_trial(self._store, result.id) if result.id else None
        story = stored_narrative(self._store, trial.id) if trial else None
        data: dict[str, Any] = {
            "id": result.id,
            "output": trial.raw if trial else "",
            "run": run_id(case.id, result.arm, result.repeat),
            "arm": result.arm,
            "outcome": outcome_of(case, result),
            "open": scores.is_open(result),
            "facts": [shortened(fact, 200) for fact in _facts(case, result)],
            "warnings": [shortened(warning, 2000) for warning in _warnings(result)],
            "summary": story and [shortened(story.text, 2000), shortened(story.model, 200)],
            "grades": [_grade(grade) for grade in result.grades],
        }
        if trial is None:
            return data | {"gone": GONE if result.id else ""}
        try:
            trace = read_trace(self._store, trial, self._harness(trial.target))
            data["answer"] = shortened(trace.answer, self._size // 5)
            data["steps"] = _timeline(trace.read_events(self._store), self._size // 2)
            files, folders = made(self._store, trace)
            data["files"] = list(self._files(trial, trace, files[:MOST_FILES]))
            data["more_files"] = max(0, len(files) - MOST_FILES)
            data["folders"] = [shortened(str(folder), 400) for folder in folders[:MOST_FILES]]
        except UserError as error:
            data["gone"] = GONE if isinstance(error, LostBlobError) else error.message
        return data

    def _files(
        self, trial: Trial, trace: Trace, changes: Sequence[FileChange]
    ) -> Iterator[dict[str, Any]]:
        kept = self._store.has_blob(trial.after)
        after = get_tree(self._store, trial.after) if changes and kept else {}
        if any(change.path.startswith("/") for change in changes):
            after = after | saved_outside(self._store, trace)
        viewed = [c.path for c in changes if has_pictures(c.path) and not _media_type(c.path)]
        for change in changes:
            shown: dict[str, Any] = {"path": shortened(change.path, 400), "change": change.change}
            entry = after.get(change.path)
            if entry and entry.left_out:
                shown["remark"] = f"Not kept: {entry.left_out}."
            elif entry and entry.kind == "folder":
                shown["remark"] = "Now an empty folder."
            elif entry and self._store.has_blob(entry.blob):
                size = self._size * 3 // 10 // len(changes)
                shown |= self._content(change.path, entry, size)
                if entry.kind == "file" and change.path in viewed:
                    is_early = change.path in viewed[:MOST_RENDERED]
                    shown |= self._document(trial, after, change.path, size, is_early=is_early)
            elif change.change != "deleted":
                shown["remark"] = f"This file is gone. {GONE}"
            yield shown

    def _content(self, path: str, entry: Entry, size: int) -> dict[str, Any]:
        start = self._store.read_blob(entry.blob, max(size, 200))
        text = shortened(start.decode(errors="replace"), len(start))
        if entry.kind == "link":
            return {"remark": f"A link to {text}"}
        shown: dict[str, Any] = {"bytes": entry.size}
        media_type = _media_type(path)
        if media_type and self._keeps_image(entry.blob):
            shown["images"] = [[media_type, entry.blob]]
        elif media_type:
            shown["remark"] = f"The image is {_NO_ROOM}."
        if b"\0" in start:
            return shown if media_type else shown | {"remark": "Binary, and not shown."}
        if rest := entry.size - len(start):
            shown.setdefault("remark", f"{rest:,} more bytes are left out.")
        return shown | {"text": text}

    def _document(
        self, trial: Trial, tree: Tree, path: str, size: int, *, is_early: bool
    ) -> dict[str, Any]:
        """Its pages as pictures, and for all but a web page its text in place of its bytes."""

        def look(viewer: Viewer) -> tuple[Text | None, Pictures | None]:
            return viewer.text(path, tree[path]), viewer.pictures(tree, path)

        text, pictures = look(viewer_of(self._store, trial, stored_only=True))
        caption = (
            "Not rendered yet: `report` renders more each time." if is_early else "Not rendered."
        )
        if is_early and self._renders and not (pictures and (text or not is_document(path))):
            log.info("rendering %s of trial %s", one_line(path), trial.id[:8])
            began = time.monotonic()
            try:
                text, pictures = look(viewer_of(self._store, trial))
            except ViewingError as error:
                caption = f"Not rendered: {error.message}"
            self._rendering_time -= time.monotonic() - began
        kept = list(takewhile(self._keeps_image, pictures.blobs)) if pictures else []
        shown: dict[str, Any] = {
            "caption": shortened(_caption(pictures, len(kept)) if pictures else caption, 600),
            "images": [["image/png", blob] for blob in kept] or None,
        }
        if is_document(path):
            shown |= {"text": text and shortened(text.labelled, max(size, 200)), "remark": ""}
        return shown

    def _keeps_image(self, blob: str) -> bool:
        if blob not in self._images:
            most = min(LARGEST_IMAGE, self._image_room)
            if len(content := self._store.read_blob(blob, most + 1)) <= most:
                self._images[blob] = b64encode(content).decode()
                self._image_room -= len(content)
        return blob in self._images


def _media_type(path: str) -> str | None:
    return _IMAGE_TYPES.get(PurePosixPath(path).suffix.lower())


def _caption(pictures: Pictures, kept: int) -> str:
    some = f"{kept} of " if kept < pictures.pages else ""
    pages = f"{some}{counted(pictures.pages, 'page')} in {pictures.renderer}"
    lost = f"{counted(len(pictures.blobs) - kept, 'picture')} {_NO_ROOM}"
    parts = (pages if kept else "", lost if kept < len(pictures.blobs) else "", pictures.note)
    return "; ".join(filter(None, parts))


def _case(section: Section, case: CaseResult) -> dict[str, Any]:
    return {
        "skill": shortened(section.measurement.skill, 200),
        "target": shortened(section.measurement.target, 200),
        "origin": section.origin,
        "id": shortened(case_name(case.id), 200),
        "prompt": shortened(case.prompt, LEAST_TEXT),
        "trigger": case.should_trigger if case.kind == "trigger" else None,
        "repeats": [],
    }


def _pairs(section: Section, case: CaseResult, repeat: int) -> Iterator[dict[str, Any]]:
    for other, pairs in section.pairs.items():
        for pair in pairs:
            if (pair.case, pair.repeat) == (case.id, repeat):
                yield {
                    "other": other,
                    "outcome": pair.outcome,
                    "text": shortened(pair.text, 2000),
                    "evidence": shortened(pair.evidence, 2000),
                    "judge": shortened(pair.judge or "", 200),
                    # A baseline's trial is not on the page.
                    "theirs": pair.theirs if other == "baseline" else None,
                }


def place_of(measurement: Measurement, case: CaseResult, trial: TrialResult) -> str:
    where = f"{measurement.skill} on {measurement.target}: {case_name(case.id)}"
    return shortened(f"{where}, repeat {trial.repeat}, {trial.arm.replace('_', ' the ')}", 400)


def _facts(case: CaseResult, trial: TrialResult) -> Iterator[str]:
    if trial.status != "done":
        return
    if (score := scores.task_score(trial)) is not None and case.kind == "task":
        yield f"score {percent(score)}"
    if trial.arm == "with_skill":
        yield "skill loaded" if trial.loaded else "skill not loaded"
    yield from (f"read {path}" for path in trial.references[:MOST_FILES])
    yield seconds(trial.seconds)
    yield f"{whole(trial.tokens.total)} tokens" if trial.tokens else "tokens unknown"
    yield "cost unknown" if trial.cost is None else dollars(trial.cost)


def _warnings(trial: TrialResult) -> Iterator[str]:
    if trial.refusal:
        yield f"The provider refused: {trial.refusal}"
    yield from (f"The sandbox lacks the {need}: {need.remedy}." for need in trial.missing)
    if trial.status == "error":
        yield f"An error, which is not scored: {trial.error}"
    if trial.limit:
        yield f"The agent used up its {trial.limit}."
    if trial.leaks:
        yield f"Leaked {', '.join(trial.leaks)}."
    yield from (f"Damaged output: {reason}" for reason in trial.damage[:3])


def _grade(grade: Grade) -> dict[str, Any]:
    return {
        "check": grade.check,
        "passed": grade.passed,
        "judged": bool(grade.judge),
        "text": shortened(grade.text, 2000),
        "evidence": shortened(grade.evidence, 2000),
        "remarks": [shortened(remark, 400) for remark in grade_remarks(grade)],
    }


@dataclass
class Step:
    kind: Literal["user", "assistant", "tool", "skill", "trouble", "gap"]
    label: str
    text: str = ""
    output: str = ""
    failure: str = ""

    @property
    def size(self) -> int:
        return 40 + len(self.label) + len(self.text) + len(self.output)


def shortened(text: str, size: int) -> str:
    return printable(excerpt(text, size))


def _timeline(events: Iterable[ev.Event], size: int) -> list[Step]:
    """The first and the last steps that fit in about `size` characters, and what is left out."""
    each = min(LONGEST_STEP, max(400, size // 16))
    first: list[Step] = []
    last: deque[Step] = deque()
    waiting: dict[str, Step] = {}
    room, left_out = size // 2, 0
    for event in events:
        if isinstance(event, ev.ToolResult):
            if called := waiting.pop(event.id, None):
                called.output, called.failure = shortened(event.output, each), _failure(event)
                room -= len(called.output)
        elif step := _step(event, each):
            if isinstance(event, ev.ToolCall):
                waiting[event.id] = step
            (first if room > 0 else last).append(step)
            room -= step.size
        while len(last) > 1 and sum(step.size for step in last) > size // 2:
            last.popleft()
            left_out += 1
    gap = [Step("gap", f"{left_out:,} steps left out")] if left_out else []
    return [*first, *gap, *last]


def _step(event: ev.Event, size: int) -> Step | None:
    match event:
        case ev.Message() if event.text.strip():
            who = "Sub-agent" if event.subagent else "User" if event.role == "user" else "Agent"
            return Step(event.role, who, shortened(event.text, size))
        case ev.ToolCall():
            name = f"{event.name} (sub-agent)" if event.subagent else event.name
            arguments = (
                f"{key}: {value if isinstance(value, str) else encode(value).decode()}"
                for key, value in event.arguments.items()
            )
            text = event.command or "\n".join(sorted(arguments, key=len))
            return Step("tool", shortened(name, 200), shortened(text, size))
        case ev.SkillLoad(loaded=True):
            how = "Invoked" if event.explicit else "Loaded"
            return Step("skill", shortened(f"{how} the skill {event.name}", 200))
        case ev.SkillLoad():
            label = shortened(f"Could not load the skill {event.name}", 200)
            return Step("trouble", label, shortened(event.reason, size))
        case ev.ServiceCall():
            call = shortened(f"{event.request}\n{event.body}".rstrip(), size)
            reply = f"No answer. Add: {event.gap}" if event.gap else event.reply
            failure = "no answer" if event.gap else "failed" if event.failed else ""
            label = shortened(f"The service {event.service} received", 200)
            return Step("tool", label, call, shortened(reply, size), failure)
        case ev.Retry():
            return Step("trouble", "Waited to retry", event.cause)
    return None


def _failure(result: ev.ToolResult) -> str:
    if result.denied:
        return "denied"
    return f"exit {result.exit_code}" if result.exit_code else "failed" if result.failed else ""
