"""The text and the pictures of the documents and pages that an agent made.

Each is made once, in a sandbox with no network, and stored under the hash of what it was made
from. So the judge is asked the same question each time, also on another machine.
"""

import os
import posixpath
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Box
from skill_evals.records import Record, digest, encode
from skill_evals.sandbox.sandbox import Sandbox, open_box, required_sandbox
from skill_evals.shortening import brief, ending
from skill_evals.store.store import Store, sharded
from skill_evals.store.trees import Entry, Tree
from skill_evals.trials.secrets import Secrets

# Raising it reads every file again, and pays the judge again where that changes what it is shown.
EDITION = 1
LARGEST_FILE = 64 << 20
LARGEST_UNPACKED = 256 << 20
MOST_CHARACTERS = 4_000_000
MOST_MEMORY = 2 << 30
# Processor time is the file's doing. Time on the clock may be the machine's.
CPU_SECONDS = 60
SECONDS = 300.0
MOST_PAGES = 8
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
_LIBRARIES = ("docx", "formualizer", "lxml", "openpyxl", "PIL", "pptx", "psutil", "pypdfium2")
_ASSET = re.compile(
    r"(?i)\.(html?|css|m?jsx?|wasm|(geo)?json|[ct]sv|xml|txt|md|svg|png|jpe?g|gif|webp|avif"
    r"|woff2?|[ot]tf)$"
)
_NOT_ITS_OWN = re.compile(r"(^|/)(node_modules|site-packages|\.[^/]+)/")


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


class View(Record, frozen=True):
    """What is stored. `content` is the blob of a Text or Pictures, and goes with `source`."""

    source: str
    content: str
    pictures: tuple[str, ...] = ()


class _Output(Record, frozen=True):
    """Of programs/view_file.py. `failure` may be the file's or the machine's."""

    text: Text = Text()
    pages: int = 0
    note: str = ""
    failure: str = ""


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
    if _sandbox_kind() is None:
        return ()
    found = {name: program for name in (CHROMIUM, *_OFFICE_PARTS) if (program := _program(name))}
    local = store.local
    return (PDFIUM, *(n for n in found if not local.get(_failure_name(n, found[n]), str)))


def why_missing(store: Store, renderer: str) -> str:
    if _sandbox_kind() is None:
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
        text = Text(unseen=output.failure) if output.failure else output.text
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

    def _run_or_blame(self, job: _Job) -> tuple[_Output, list[bytes]]:
        """A failure is the file's only if a plain sample then goes well."""
        output, pages = self._run(job)
        if not output.failure:
            return output, pages
        sample, _ = self._run(job._replace(files={}, path=""))
        if not sample.failure:
            return output, pages
        if job.draws and (program := _program(job.renderer)):
            self._store.local.put(_failure_name(job.renderer, program), brief(sample.failure, 200))
            raise ViewingError(
                f"{job.renderer} does not work in the sandbox: {sample.failure}; "
                "the next run grades both arms without it"
            )
        raise ViewingError(f"this machine could not open even a plain sample: {sample.failure}")

    def _run(self, job: _Job) -> tuple[_Output, list[bytes]]:
        program = _program(job.renderer) if job.draws else None
        if job.draws and job.renderer != PDFIUM and program is None:
            raise ViewingError(f"{job.renderer} is not installed here, and the plan counts on it")
        libraries = _library_folders()
        with self._boxes(self._sandbox(job, libraries, program), network=False) as box:
            for path, blob in job.files.items():
                (box.workspace / path).parent.mkdir(parents=True, exist_ok=True)
                (box.workspace / path).write_bytes(self._store.read_blob(blob))
            given = {
                "format": _FORMATS[job.renderer],
                "draws": job.draws,
                "path": job.path,
                "program": program and str(program),
                "libraries": list(map(str, libraries)),
                "unpacked": LARGEST_UNPACKED,
                "characters": MOST_CHARACTERS,
                "memory": MOST_MEMORY,
                "seconds": CPU_SECONDS,
                "pages": MOST_PAGES,
            }
            (box.home / "job.json").write_bytes(encode(given))
            script = box.home / "view_file.py"
            shutil.copyfile(Path(__file__).with_name("programs") / script.name, script)
            words = [os.path.realpath(sys.executable), "-I", "-S", "-B", box.inside(script)]
            result = box.run_command(f"exec {shlex.join(words)}", SECONDS)
            if box.stopped.is_set():
                raise ViewingError("the reading was interrupted")
            if result.exit_code is None:
                raise ViewingError(f"this machine took over {SECONDS:g} s to open {job.path}")
            if result.killed or result.exit_code == 128 + 9:
                raise ViewingError("the reader was killed, perhaps for lack of memory")
            with suppress(msgspec.DecodeError):
                output = msgspec.json.decode(_left(box.home / "output.json"), type=_Output)
                pages = (_left(box.home / f"{n}.png") for n in range(min(output.pages, MOST_PAGES)))
                return output, [page for page in pages if page.startswith(b"\x89PNG")]
            return _Output(failure=ending(result.output) or f"exit {result.exit_code}"), []

    def _sandbox(self, job: _Job, libraries: list[Path], program: Path | None) -> Sandbox:
        """This machine's own, even beside trials in Docker: the libraries are here."""
        kind = _sandbox_kind()
        if kind is None and (job.draws or not self._may_go_unconfined):
            raise ViewingError("documents are read in bubblewrap, which does not work here")
        shown = (Path(sys.base_prefix).resolve(), *libraries)
        return Sandbox(kind or "none", (self._store.state, self._store.root), shown)


def _document_job(renderer: str, entry: Entry, *, draws: bool) -> _Job:
    """Under one name, so that a copy is not read again."""
    name = f"document.{_FORMATS[renderer]}"
    return _Job(renderer, draws, {name: entry.blob}, name)


def _without(renderer: str) -> Pictures:
    return Pictures(renderer, note=f"not rendered: this machine has no {renderer} to use")


def _left(file: Path) -> bytes:
    """A file in the box could have been made a link to one of this machine."""
    if file.is_symlink() or not file.is_file():
        return b""
    with file.open("rb") as content:
        return content.read(LARGEST_UNPACKED)


def _sandbox_kind() -> str | None:
    with suppress(SetupError):
        return required_sandbox(None)
    return None


def _library_folders() -> list[Path]:
    origins = (spec.origin for spec in map(find_spec, _LIBRARIES) if spec)
    return sorted({Path(origin).parents[1].resolve() for origin in origins if origin})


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
