"""A trial as a model is shown it: the task, the steps, the files and the answer, as data."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from skill_evals.grading.base import Evidence
from skill_evals.harnesses.base import Image
from skill_evals.records import encode
from skill_evals.shortening import excerpt
from skill_evals.traces.events import (
    Event,
    Message,
    ServiceCall,
    SkillLoad,
    ToolCall,
    ToolResult,
    UserReply,
)
from skill_evals.trials.services.serving import without_ports

IMAGE_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")
MOST_IMAGES = 8
LARGEST_IMAGE = 3_750_000
MOST_FILES = 60
_OUR_TAGS = re.compile(r"(?i)<(?=\s*/?\s*(?:record|task|steps|step|file|answer)\b)")


def exhibit(
    evidence: Evidence,
    prompts: Sequence[str],
    events: Iterable[Event],
    answer: str,
    size: int,
    *,
    with_images: bool,
) -> tuple[str, tuple[Image, ...]]:
    """About `size` characters at most. Whatever is left out is said to be."""
    images = _images(evidence) if with_images else {}
    files = dict(_files(evidence, size, list(images)))
    if any(isinstance(event, ServiceCall) for event in evidence.events()):
        files = {label: without_ports(text) for label, text in files.items()}
    steps = _ends(_steps(events, answer, max(300, size // 20)), size // 2)
    task, steps, answer, *contents = _share(
        [_inert("\n\n".join(prompts)), steps, _inert(answer), *map(_inert, files.values())], size
    )
    parts = [f"<task>\n{task}\n</task>", f"<steps>\n{steps or '(no tool was used)'}\n</steps>"]
    parts += [
        f"<file {_inert(label)}>\n{content}\n</file>"
        for label, content in zip(files, contents, strict=True)
    ] or ["(no file was changed)"]
    parts.append(f"<answer>\n{answer}\n</answer>")
    return "\n".join(["<record>", *parts, "</record>"]), tuple(images.values())


def _steps(events: Iterable[Event], answer: str, size: int) -> Iterator[str]:
    asked = replied = False
    for event in events:
        match event:
            case UserReply(through_tool=False):
                text, replied = "", True
            case Message(role="user") if replied:
                text, replied = f"the user replied: {event.text}", False
            case Message(role="user", subagent=False):
                text, asked = "the user's next message (in the task)" if asked else "", True
            case Message(role="assistant") if event.text.strip() != answer.strip():
                text = f"said: {event.text}"
            case ToolCall(command=str(command)):
                text = f"ran: {command}"
            case ToolCall():
                text = f"called {event.name}: {encode(event.arguments).decode()}"
            case ToolResult():
                status = "" if event.exit_code is None else f" (exit {event.exit_code})"
                outcome = "denied" if event.denied else "failed" if event.failed else "result"
                text = f"{outcome}{status}: {event.output}"
            case ServiceCall() if event.kind != "tool":  # a tool's is a ToolCall already
                asked_for = f"{event.request} {event.body}".strip()
                text = f"{event.service} received: {asked_for}\nand replied: {event.reply}"
            case SkillLoad():
                text = f"{'loaded' if event.loaded else 'could not load'} the skill {event.name}"
            case _:
                text = ""
        if text:
            yield f"<step>{_inert(excerpt(text, size))}</step>"


def _ends(steps: Iterable[str], size: int) -> str:
    """The first and the last steps, without holding those between."""
    first: list[str] = []
    last: deque[str] = deque()
    used = [0, 0]
    left_out = 0
    for step in steps:
        if used[0] < size:
            first.append(step)
            used[0] += len(step)
            continue
        last.append(step)
        used[1] += len(step)
        while used[1] > size and len(last) > 1:
            used[1] -= len(last.popleft())
            left_out += 1
    return "\n".join([*first, *([f"[{left_out} steps left out]"] if left_out else []), *last])


def _files(evidence: Evidence, size: int, images: list[str]) -> Iterator[tuple[str, str]]:
    # Shallow files first: what an agent writes itself is seldom deep in a dependency folder.
    changes = sorted(evidence.trace.files_changed, key=lambda change: change.path.count("/"))
    shown = min(MOST_FILES, size // 400)
    for change in changes[:shown]:
        label = f"path={encode(change.path).decode()} {change.change}"
        entry = evidence.after.get(change.path)
        if entry and entry.left_out:
            yield label, f"[it is there, and cannot be shown: {entry.left_out}]"
        elif entry is None or entry.kind == "folder":
            yield label, ""
        elif change.path in images:
            yield label, f"[attached as image {images.index(change.path) + 1}]"
        elif b"\0" in (content := evidence.store.read_blob(entry.blob, size * 4)):
            yield label, f"[binary, {entry.size} bytes, not shown]"
        else:
            rest = entry.size - len(content)
            link = "[a link to] " if entry.kind == "link" else ""
            more = f"\n[{rest} more bytes left out]" if rest else ""
            yield label, link + content.decode(errors="replace") + more
    if rest_of_them := [change.path for change in changes[shown:]]:
        yield f"and {len(rest_of_them)} more, by name only", excerpt("\n".join(rest_of_them), 2000)


def _images(evidence: Evidence) -> dict[str, Image]:
    images: dict[str, Image] = {}
    for change in evidence.trace.files_changed:
        media_type = IMAGE_TYPES.get(PurePosixPath(change.path).suffix.lower())
        entry = evidence.after.get(change.path) if media_type else None
        if entry and entry.left_out:
            continue
        if media_type and entry and 0 < entry.size <= LARGEST_IMAGE and len(images) < MOST_IMAGES:
            content = evidence.store.read_blob(entry.blob)
            if content.startswith(_SIGNATURES):
                images[change.path] = Image(media_type, content)
    return images


def _share(texts: list[str], size: int) -> list[str]:
    """Short texts stay whole, and the long ones share what is left equally."""
    fitted = list(texts)
    for rank, index in enumerate(sorted(range(len(texts)), key=lambda at: len(texts[at]))):
        fitted[index] = excerpt(texts[index], max(size, 0) // (len(texts) - rank))
        size -= len(fitted[index])
    return fitted


def _inert(text: str) -> str:
    """The agent cannot close our tags, or open one of its own."""
    return _OUR_TAGS.sub("&lt;", text)
