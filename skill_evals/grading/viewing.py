"""The text and the pictures of the documents and pages that an agent made.

Each is made once, in a sandbox with no network, and stored under the hash of what it was made
from. So the judge is asked the same question each time, also on another machine.
"""

import posixpath
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Box
from skill_evals.patterns import lazy
from skill_evals.records import Record, digest, encode
from skill_evals.sandbox.sandbox import Sandbox, open_box
from skill_evals.shortening import brief
from skill_evals.store.store import Store, sharded
from skill_evals.store.trees import Entry, Tree
from skill_evals.trials.reader import (
    LARGEST_FILE,
    Reading,
    reader_sandbox,
    run_reader,
    sandbox_kind,
)
from skill_evals.trials.secrets import Secrets

# Raising it reads every file again, and pays the judge again where that changes what it is shown.
EDITION = 1
MOST_ASSETS = 500

PDFIUM, CHROMIUM = "PDFium", "Chromium"
WRITER, CALC, IMPRESS = "LibreOffice Writer", "LibreOffice Calc", "LibreOffice Impress"
_RENDERERS = {
    **dict.fromkeys((".docx", ".docm", ".dotx"), WRITER),
    **dict.fromkeys((".xlsx", ".xlsm", ".xltx"), CALC),
    **dict.fromkeys((".pptx", ".pptm"), IMPRESS),
    **dict.fromkeys((".html", ".htm", ".svg"), CHROMIUM),
    ".pdf": PDFIUM,
}
_FORMATS = {WRITER: "docx", CALC: "xlsx", IMPRESS: "pptx", PDFIUM: "pdf", CHROMIUM: "page"}
# Distributions package each part of LibreOffice by itself.
_OFFICE_PARTS = {WRITER: "libswlo.so", CALC: "libsclo.so", IMPRESS: "libsdlo.so"}
_OFFICES = ("soffice", "libreoffice", "/Applications/LibreOffice.app/Contents/MacOS/soffice")
_BROWSERS = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable"),
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_ASSET = lazy(
    r"(?i)\.(html?|css|m?jsx?|wasm|(geo)?json|[ct]sv|xml|txt|md|svg|png|jpe?g|gif|webp|avif"
    r"|woff2?|[ot]tf)$"
)
_NOT_ITS_OWN = lazy(r"(^|/)(node_modules|site-packages|\.[^/]+)/")


class ViewingError(SetupError):
    """The machine failed, not the file. Nothing is stored."""


class Text(Record, frozen=True):
    # What the document says, each piece after a label of ours that says where.
    parts: tuple[tuple[str, str], ...] = ()
    # Why it is not what its name says, which is the agent's doing.
    broken: str = ""
    # What of it we could not read, which is not.
    unseen: str = ""

    @property
    def plain(self) -> str:
        """For searching: no word of ours is in it."""
        return "\n".join(text for _, text in self.parts if text)

    @property
    def labelled(self) -> str:
        lines = [f"[this file {self.broken}]"] if self.broken else []
        lines += [f"[not all of it can be shown: {self.unseen}]"] if self.unseen else []
        lines += [f"[{label}] {text}".rstrip() if label else text for label, text in self.parts]
        return "\n".join(lines) or "[it holds no text]"


class Pictures(Record, frozen=True):
    renderer: str
    # The first pages, as PNG, and how many there are in all.
    blobs: tuple[str, ...] = ()
    pages: int = 0
    # To be shown beside them, or in their place.
    note: str = ""
    lacks_renderer: bool = False


class View(Record, frozen=True):
    """What is stored. `content` is the blob of a Text or Pictures, and goes with `source`."""

    source: str
    content: str
    pictures: tuple[str, ...] = ()


class _Job(NamedTuple):
    renderer: str
    draws: bool
    # Blobs by path, and the one to open. With neither, the program makes a sample of its own.
    files: Mapping[str, str]
    path: str


Made = TypeVar("Made", bound=Text | Pictures)


def renderer_of(path: str) -> str | None:
    return _RENDERERS.get(posixpath.splitext(path)[1].lower())


def has_pictures(path: str) -> bool:
    return renderer_of(path) is not None


def is_document(path: str) -> bool:
    return renderer_of(path) not in (None, CHROMIUM)


def installed_renderers(store: Store) -> tuple[str, ...]:
    """Starts none of them. One that was seen not to work here does not count."""
    if sandbox_kind() is None:
        return ()
    found = {name: program for name in (CHROMIUM, *_OFFICE_PARTS) if (program := _program(name))}
    local = store.local
    return (PDFIUM, *(n for n in found if not local.get(_failure_name(n, found[n]), str)))


def why_missing(store: Store, renderer: str) -> str:
    if sandbox_kind() is None:
        return "bubblewrap does not work here"
    if program := _program(renderer):
        name = _failure_name(renderer, program)
        if failure := store.local.get(name, str):
            note = store.local.root / f"{name}.json"
            return f"it did not work ({failure}); delete {note} to try it again"
        return "another machine made the plan"
    return "it is not installed"


class Viewer:
    """Without `secrets` it only looks in the store. They are asked for when a file is read."""

    def __init__(
        self,
        store: Store,
        secrets: Callable[[], Secrets] | None = None,
        renderers: Collection[str] | None = None,
        boxes: Callable[..., AbstractContextManager[Box]] = open_box,
        *,
        may_go_unconfined: bool = False,
    ) -> None:
        """`renderers` are the only ones whose pictures it gives, if they are named."""
        self._store, self._secrets, self._renderers = store, secrets, renderers
        self._boxes, self._may_go_unconfined = boxes, may_go_unconfined

    def text(self, path: str, entry: Entry) -> Text | None:
        """None for what is no document. Raises ViewingError."""
        renderer = renderer_of(path)
        if renderer in (None, CHROMIUM) or entry.kind != "file" or not entry.blob:
            return None
        if entry.size > LARGEST_FILE:
            return Text(unseen=f"it is over {LARGEST_FILE >> 20} MiB")
        assert renderer
        job = _document_job(renderer, entry, draws=False)
        return self._once(job, Text, partial(self._read, job))

    def pictures(self, tree: Tree, path: str) -> Pictures | None:
        """None for what is neither a document nor a page. Raises ViewingError."""
        renderer, entry = renderer_of(path), tree.get(path)
        if renderer is None or entry is None or entry.kind != "file" or not entry.blob:
            return None
        if self._renderers is not None and renderer not in self._renderers:
            return _without(renderer)
        if entry.size > LARGEST_FILE:
            return Pictures(renderer, note=f"not rendered: it is over {LARGEST_FILE >> 20} MiB")
        if renderer == CHROMIUM:
            job = _Job(renderer, True, self._assets(tree, path), path)
        else:
            job = _document_job(renderer, entry, draws=True)
        if self._renderers is None and renderer not in installed_renderers(self._store):
            return self._stored(job, Pictures) or _without(renderer)
        return self._once(job, Pictures, partial(self._draw, job, entry))

    def _stored(self, job: _Job, shape: type[Made]) -> Made | None:
        store = self._store
        view = store.get(sharded("views", digest(EDITION, job)), View)
        if view is None:
            return None
        if not all(store.has_blob(blob) for blob in [view.content, *view.pictures]):
            return None
        return msgspec.json.decode(store.read_blob(view.content), type=shape)

    def _once(self, job: _Job, shape: type[Made], make: Callable[[], Made]) -> Made | None:
        store, key = self._store, digest(EDITION, job)
        if (found := self._stored(job, shape)) or self._secrets is None:
            return found
        with store.lock(key):
            if found := self._stored(job, shape):
                return found
            made = make()
            blobs = made.blobs if isinstance(made, Pictures) else ()
            content = store.put_blob(encode(made))
            store.put(sharded("views", key), View(job.files[job.path], content, blobs))
            return made

    def _read(self, job: _Job) -> Text:
        assert self._secrets
        secrets = self._secrets()
        output, _ = self._run_or_blame(job)
        text = Text(output.parts, output.broken, output.failure or output.unseen)
        return secrets.redact_record(text)

    def _draw(self, job: _Job, entry: Entry) -> Pictures:
        assert self._secrets
        secrets = self._secrets()
        if text := self.text(job.path, entry):
            if text.broken:
                return Pictures(job.renderer, note=f"not rendered: it {text.broken}")
            if "[secret:" in text.plain or (text.unseen and secrets.gives_real_one):
                return Pictures(job.renderer, note="not rendered: a picture could show a secret")
        output, pages = self._run_or_blame(job)
        note = f"not rendered: {output.failure}" if output.failure else output.note
        blobs = tuple(map(self._store.put_blob, pages))
        return Pictures(job.renderer, blobs, output.pages, secrets.redact_record(note))

    def _assets(self, tree: Tree, page: str) -> dict[str, str]:
        """The page and what it may load: first what it names, then what lies nearest."""
        source = self._store.read_blob(tree[page].blob, 1 << 20).decode(errors="replace")
        folder = posixpath.dirname(page)
        named = {
            posixpath.normpath(posixpath.join(folder, link)).lstrip("/")
            for link in re.findall(r"""["'(=]([^"'()=<>?#\s]{1,300})""", source)
        }
        ranked = sorted(
            (path != page, path not in named, not path.startswith(folder), path.count("/"), path)
            for path, entry in tree.items()
            if entry.kind == "file" and entry.blob
            if path == page
            or (_ASSET.search(path) and (path in named or not _NOT_ITS_OWN.search(path)))
        )
        files, room = {}, LARGEST_FILE
        for *_, path in ranked[:MOST_ASSETS]:
            if tree[path].size <= room:
                files[path] = tree[path].blob
                room -= tree[path].size
        return files

    def _run_or_blame(self, job: _Job) -> tuple[Reading, list[bytes]]:
        """A failure is the file's only if a plain sample then goes well, and it fails again."""
        output, pages = self._run(job)
        if not output.failure:
            return output, pages
        sample, _ = self._run(job._replace(files={}, path=""))
        if not sample.failure:
            return (output, pages) if output.at_limit else self._run(job)
        if job.draws and (program := _program(job.renderer)):
            self._store.local.put(_failure_name(job.renderer, program), brief(sample.failure, 200))
            raise ViewingError(
                f"{job.renderer} does not work in the sandbox: {sample.failure}; "
                "the next run grades both arms without it"
            )
        raise ViewingError(f"this machine could not open even a plain sample: {sample.failure}")

    def _run(self, job: _Job) -> tuple[Reading, list[bytes]]:
        program = _program(job.renderer) if job.draws else None
        if job.draws and job.renderer != PDFIUM and program is None:
            raise ViewingError(f"{job.renderer} is not installed here, and the plan counts on it")
        with self._boxes(self._sandbox(job), network=False) as box:
            for path, blob in job.files.items():
                (box.workspace / path).parent.mkdir(parents=True, exist_ok=True)
                (box.workspace / path).write_bytes(self._store.read_blob(blob))
            form = _FORMATS[job.renderer]
            try:
                return run_reader(box, form, job.path, draws=job.draws, program=program)
            except SetupError as error:
                raise ViewingError(error.message) from error

    def _sandbox(self, job: _Job) -> Sandbox:
        kind = sandbox_kind()
        if kind is None and (job.draws or not self._may_go_unconfined):
            raise ViewingError("documents are read in bubblewrap, which does not work here")
        return reader_sandbox(kind or "none", (self._store.state, self._store.root))


def _document_job(renderer: str, entry: Entry, *, draws: bool) -> _Job:
    """Under one name, so that a copy is not read again."""
    name = f"document.{_FORMATS[renderer]}"
    return _Job(renderer, draws, {name: entry.blob}, name)


def _without(renderer: str) -> Pictures:
    note = f"not rendered: this machine has no {renderer} to use"
    return Pictures(renderer, note=note, lacks_renderer=True)


def _program(renderer: str) -> Path | None:
    names = {PDFIUM: (), CHROMIUM: _BROWSERS}.get(renderer, _OFFICES)
    for found in filter(None, map(shutil.which, names)):
        real = Path(found).resolve()
        # A snap cannot start inside another sandbox. On Ubuntu a script stands in for one.
        if real.name == "snap" or (real.stat().st_size < 8192 and b"/snap/" in real.read_bytes()):
            continue
        is_in_parts = renderer != CHROMIUM and real.with_name("soffice.bin").exists()
        if not is_in_parts or real.with_name(_OFFICE_PARTS[renderer]).exists():
            return real
    return None


def _failure_name(renderer: str, program: Path) -> str:
    return sharded("renderers", digest(EDITION, renderer, str(program), program.stat().st_mtime_ns))
