"""Reads a document's text, or draws the pages of a document or a web page. See reader.py.

It finds job.json beside itself, and leaves output.json there, with 0.png, 1.png and so on.
"""

import base64
import datetime
import json
import math
import mimetypes
import os
import re
import resource
import subprocess
import sys
import threading
import time
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

HERE = Path(__file__).parent
W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
NAMES = {"docx": "Word document", "xlsx": "Excel workbook", "pptx": "slide deck", "pdf": "PDF"}
LONGEST_SIDE = 1400
WIDTH, HEIGHT, SLICE = 1280, 800, 1400
SITE = "http://page.localhost/"
# Characters that a reader cannot tell from the ones that an author types.
AS_TYPED = {0xA0: " ", 0x202F: " ", 0x2011: "-", 0xAD: "", 0x0B: "\n", 0x0D: "", 0: ""} | dict(
    zip(range(0xFB00, 0xFB05), ("ff", "fi", "fl", "ffi", "ffl"), strict=True)
)

Parts = Iterator[tuple[str, str]]


class BrokenError(Exception):
    """The file is not what its name says."""


class UnseenError(Exception):
    """The rest of it cannot be read. What came before stands."""


# Text


def read(file: Path, job: dict[str, Any]) -> dict[str, Any]:
    parts, room, problem = [], job["characters"], {}
    reader = {"docx": of_docx, "xlsx": of_xlsx, "pptx": of_pptx, "pdf": of_pdf}[job["format"]]
    try:
        require_sound(file, job)
        for label, text in reader(file):
            parts.append((label, text[:room].translate(AS_TYPED)))
            if (room := room - len(text) - len(label)) < 0:
                raise UnseenError(f"it has over {job['characters']:,} characters")
    except BrokenError as error:
        problem = {"broken": f"is not a valid {NAMES[job['format']]}: {error}"}
        if b"[secret:" in file.read_bytes() and file.read_bytes().startswith(b"%PDF-"):
            problem = {"unseen": "redacting a secret has damaged it"}
    except UnseenError as error:
        problem = {"unseen": str(error)}
    return {"parts": parts, **problem}


def require_sound(file: Path, job: dict[str, Any]) -> None:
    """Only what no program could open is broken. What merely our library refuses is unseen."""
    from lxml import etree

    with file.open("rb") as content:
        start = content.read(1024)
    if not start:
        raise BrokenError("it is empty")
    if start.startswith(b"\xd0\xcf\x11\xe0") and job["format"] != "pdf":
        raise UnseenError("it has a password, or is in the format of Office 2003")
    if not (b"%PDF-" in start if job["format"] == "pdf" else start.startswith(b"PK")):
        raise BrokenError("it is another kind of file" if b"\0" in start else "it is plain text")
    if job["format"] == "pdf":
        return
    main = {"docx": "document", "xlsx": "workbook", "pptx": "presentation"}[job["format"]]
    roots = set()
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > job["unpacked"]:
                raise UnseenError(f"it unpacks to over {job['unpacked'] >> 20} MiB")
            for name in archive.namelist():
                if name.endswith((".xml", ".rels")) and not name.startswith(("custom", "__MACOSX")):
                    try:
                        roots.add(root_of(archive.open(name)))
                    except etree.XMLSyntaxError as error:
                        if archive.getinfo(name).file_size or main in name:
                            raise BrokenError(f"{name} is not well-formed XML") from error
            names = {name.lower().replace("\\", "/") for name in archive.namelist()}
            if not {"[content_types].xml", "_rels/.rels"} <= names:
                raise BrokenError("it lacks [Content_Types].xml or _rels/.rels")
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise BrokenError("it is damaged or cut short") from error
    if main not in roots:
        raise BrokenError(f"it holds no {main}")


def root_of(xml: Any) -> str:
    from lxml import etree

    for _, element in etree.iterparse(xml, resolve_entities=False, huge_tree=True):
        element.clear()
    return tag(element)


def tag(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def parsed(part: Any) -> Any:
    from lxml import etree

    return etree.fromstring(part.blob, etree.XMLParser(resolve_entities=False))


def lines_of(element: Any) -> Iterator[str]:
    """Of Word's or PowerPoint's XML, as with all changes accepted. The libraries' own `text`
    leaves out text boxes, content controls and tracked insertions."""
    for child in element:
        name = tag(child)
        if name == "p":
            boxes: list[str] = []
            yield from filter(str.strip, ["".join(runs_of(child, boxes)), *boxes])
        elif name == "tr":
            cells = (one for each in child for one in cells_of(each))
            yield "\t".join(" ".join(lines_of(cell)) for cell in cells)
        elif name in ("v", "text") and child.text:  # a chart's values, and a slide's comments
            yield child.text
        elif name not in ("Fallback", "del", "moveFrom"):
            yield from lines_of(child)


def cells_of(element: Any) -> Iterator[Any]:
    if tag(element) == "tc":
        yield element
    else:
        yield from (cell for child in element for cell in cells_of(child))


def runs_of(element: Any, boxes: list[str]) -> Iterator[str]:
    marks = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
    for child in element:
        name = tag(child)
        if name == "t":
            yield child.text or ""
        elif name in marks:
            yield marks[name]
        elif name == "txbxContent":
            boxes.extend(lines_of(child))
        elif name == "textpath":  # a watermark
            boxes.append(child.get("string", ""))
        elif name not in ("pPr", "Fallback", "del", "moveFrom"):
            yield from runs_of(child, boxes)


def related(part: Any, **labels: str) -> Parts:
    """The text of the parts that it refers to, by the last word of the relationship's type."""
    links = [(link.reltype.rpartition("/")[2], link) for link in part.rels.values()]
    for kind, label in labels.items():
        for link in (link for found, link in links if found == kind):
            if link.is_external:
                yield label, link.target_ref
            elif text := ("\t" if kind == "chart" else "\n").join(
                lines_of(parsed(link.target_part))
            ):
                yield label, text


def of_docx(file: Path) -> Parts:
    from docx.package import Package

    main = Package.open(str(file)).main_document_part
    document = parsed(main)
    yield from related(main, header="header")
    for block in document.iterfind("{*}body/*"):
        label = "table" if tag(block) == "tbl" else ""
        if (style := block.find(f"{W}pPr/{W}pStyle")) is not None:
            label = style.get(f"{W}val", "")
        elif block.find(f"{W}pPr/{W}numPr") is not None:
            label = "list item"
        if text := "\n".join(lines_of([block])):
            yield label, text
        if block.find(".//{*}blip") is not None:
            yield "image", ""
    yield from related(main, footer="footer", footnotes="footnotes", endnotes="endnotes")
    yield from related(main, comments="comments", chart="chart", diagramData="diagram")
    yield from related(main, hyperlink="link")
    for deletion in document.iter(f"{W}del"):
        if gone := "".join(deletion.itertext(f"{W}delText")):
            yield f"tracked deletion: {gone}", ""
    for insertion in document.iter(f"{W}ins"):
        if added := "".join(runs_of(insertion, [])):
            yield f"tracked insertion: {added}", ""
    if document.find(f".//{W}altChunk") is not None:
        raise UnseenError("part of it is embedded in another format")


def of_pptx(file: Path) -> Parts:
    from pptx import Presentation

    for number, slide in enumerate(Presentation(str(file)).slides, 1):
        hidden = ", hidden" if slide.element.get("show") == "0" else ""
        yield f"slide {number}{hidden}", "\n".join(lines_of(slide.element))
        layout = slide.slide_layout
        for shape in (*layout.shapes, *layout.slide_master.shapes):
            if not shape.is_placeholder and (text := "\n".join(lines_of(shape.element))):
                yield "from its layout", text
        yield from (("image", "") for _ in slide.element.iterfind(".//{*}pic"))
        yield from related(slide.part, chart="chart", diagramData="diagram", hyperlink="link")
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame):
            yield "notes", notes.text
        yield from related(slide.part, comments="comments")


def of_xlsx(file: Path) -> Parts:
    from openpyxl import load_workbook

    book, stored = load_workbook(file), load_workbook(file, data_only=True)
    formulas = Formulas(file)
    for sheet in book.worksheets:
        yield "sheet" if sheet.sheet_state == "visible" else "hidden sheet", sheet.title
        for name in (page + end for end in ("Header", "Footer") for page in ("first", "odd")):
            margin = getattr(sheet, name)
            if texts := [at.text for at in (margin.left, margin.center, margin.right) if at.text]:
                yield name[-6:].lower(), "\t".join(texts)
        # `iter_rows` would make a cell for every empty place.
        rows: dict[int, list[Any]] = {}
        for (row, _), cell in sorted(sheet._cells.items()):
            if cell.value is not None or cell.comment:
                rows.setdefault(row, []).append(cell)
        for cells in rows.values():
            yield from of_row(cells, stored[sheet.title], formulas)
    with zipfile.ZipFile(file) as archive:
        from lxml import etree

        for name in sorted(archive.namelist()):
            if kind := re.fullmatch(r"xl/(chart|drawing|threadedComment)s/\w+\.xml", name):
                xml = etree.fromstring(archive.read(name), etree.XMLParser(resolve_entities=False))
                if (text := "\t".join(lines_of(xml))) or kind[1] == "chart":
                    yield kind[1], text
    if formulas.unknown:
        raise UnseenError(f"the formula in {formulas.unknown[0]} could not be calculated")


def of_row(cells: list[Any], stored: Any, formulas: "Formulas") -> Parts:
    first = cells[0].column
    plain, shown = ([""] * (cells[-1].column - first + 1) for _ in range(2))
    extras = []
    for cell in cells:
        value = cell.value
        if cell.data_type == "f":
            extras.append((f"formula in {cell.coordinate}", str(getattr(value, "text", value))))
            value = formulas.value(cell, stored[cell.coordinate].value)
        if cell.comment:
            extras.append((f"comment on {cell.coordinate}", cell.comment.text))
        plain[cell.column - first] = as_text(value)
        shown[cell.column - first] = as_formatted(value, cell.number_format) or as_text(value)
    yield cells[0].coordinate, "\t".join(plain)
    if shown != plain:
        yield "as formatted", "\t".join(shown)
    yield from extras


class Formulas:
    """openpyxl stores no value with a formula, and XlsxWriter stores 0."""

    def __init__(self, file: Path) -> None:
        self.unknown: list[str] = []
        self._file = file
        self._engine: Any = None
        with zipfile.ZipFile(file) as archive:
            books = (archive.read(name) for name in archive.namelist() if "workbook.xml" in name)
            self._zero_is_a_stand_in = any(b'fullCalcOnLoad="1"' in book for book in books)

    def value(self, cell: Any, stored: object) -> object:
        if stored is not None and not (stored == 0 and self._zero_is_a_stand_in):
            return stored
        from openpyxl.utils.datetime import from_excel

        value = self._calculated(cell)
        if isinstance(value, dict):  # an error; others than these may be the engine's own
            errors = {"Div": "#DIV/0!", "Ref": "#REF!", "Na": "#N/A", "Value": "#VALUE!"}
            value = errors.get(value.get("kind", ""))
        if value is None or ":" in getattr(cell.value, "ref", ""):  # or it fills other cells too
            self.unknown.append(f"{cell.parent.title}!{cell.coordinate}")
        is_date = isinstance(value, float) and re.search("yy|dd", cell.number_format.lower())
        return from_excel(value) if is_date else value

    def _calculated(self, cell: Any) -> object:
        import formualizer

        with suppress(Exception):
            if self._engine is None:
                self._engine = False
                self._engine = formualizer.load_workbook(str(self._file))
                self._engine.evaluate_all()
            value = self._engine.evaluate_cell(cell.parent.title, cell.row, cell.column)
            return 0 if value is None else value
        return None


def as_text(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case float():
            return f"{value:.15g}"
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
    return str(value)


def as_formatted(value: object, number_format: str) -> str:
    """The common formats for numbers: decimals, thousands, a currency and percent."""
    from decimal import ROUND_HALF_UP, Context, Decimal

    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        return ""
    sections = number_format.split(";")
    has_own_sign = value < 0 and len(sections) > 1
    section = re.sub(r"\[\$([^\]-]*)[^\]]*\]", r"\1", sections[has_own_sign])
    section = re.sub(r'\[[^\]]*\]|[_*].|["\\]', "", section)
    found = re.fullmatch(r"([^#0?,]*)(#[#,]*)?0(?:\.(0+))?([^#0?,]*)", section)
    if not found:
        return ""
    before, thousands, decimals, after = found.groups("")
    number = Decimal(as_text(abs(value))) * (100 if "%" in after else 1)
    rounded = number.quantize(Decimal(10) ** -len(decimals), ROUND_HALF_UP, Context(prec=400))
    sign = "-" if value < 0 and not has_own_sign else ""
    return f"{sign}{before}{rounded:{',' if ',' in thousands else ''}f}{after}".strip()


def open_pdf(file: Path) -> Any:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(file)
    except pypdfium2.PdfiumError as error:
        if re.search("password|security", str(error), re.IGNORECASE):
            raise UnseenError("it has a password") from error
        raise BrokenError("it is damaged, cut short or has no page") from error
    document.init_forms()
    return document


def of_pdf(file: Path) -> Parts:
    from pypdfium2 import raw

    document, scanned = open_pdf(file), []
    for number, page in enumerate(document, 1):
        # PDFium marks a hyphen at the end of a line, and joins the lines.
        text = re.sub("[\x02\ufffe]", "-\n", page.get_textpage().get_text_range()).strip()
        yield f"page {number}", text
        if not text and next(page.get_objects(), None):
            scanned.append(number)
        for index in range(raw.FPDFPage_GetAnnotCount(page)):
            note = raw.FPDFPage_GetAnnot(page, index)
            if document.formenv and raw.FPDFAnnot_GetSubtype(note) == raw.FPDF_ANNOT_WIDGET:
                name = pdf_string(raw.FPDFAnnot_GetFormFieldName, document.formenv, note)
                value = pdf_string(raw.FPDFAnnot_GetFormFieldValue, document.formenv, note)
                yield f"field {name}", value
            elif comment := pdf_string(raw.FPDFAnnot_GetStringValue, note, b"Contents"):
                yield "comment", comment
            raw.FPDFPage_CloseAnnot(note)
        page.close()
    if scanned:
        raise UnseenError(f"page {scanned[0]} is a picture with no text")


def pdf_string(getter: Any, *arguments: object) -> str:
    import ctypes

    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2 + 1))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", errors="replace").rstrip("\0")


# Pictures


def draw_document(file: Path, job: dict[str, Any]) -> dict[str, Any]:
    if job["format"] != "pdf":
        require_sound(file, job)
        file = as_pdf(file, job["program"])
    document, note = open_pdf(file), ""
    for number in range(min(len(document), job["pages"])):
        page = document[number]
        scale = min(LONGEST_SIDE / max(page.get_size()), 3)
        right = bottom = 0
        if job["format"] == "xlsx" and scale < 1:  # any smaller, and it could not be read
            right, bottom = (max(0, side - LONGEST_SIDE) for side in page.get_size())
            scale, note = 1, "of a large sheet, only the top left is shown"
        page.render(scale=scale, crop=(0, bottom, right, 0)).to_pil().save(HERE / f"{number}.png")
    return {"pages": len(document), "note": note}


def as_pdf(file: Path, soffice: str) -> Path:
    form = "pdf"
    if file.suffix == ".xlsx":  # a sheet as it is on the screen, not cut up for printing
        form += ':calc_pdf_Export:{"SinglePageSheets":{"type":"boolean","value":"true"}}'
    profile = HERE / "profile"
    (profile / "user").mkdir(parents=True)
    (profile / "user/registrymodifications.xcu").write_text(
        '<oor:items xmlns:oor="http://openoffice.org/2001/registry">'
        '<item oor:path="/org.openoffice.Office.Calc/Formula/Load">'
        '<prop oor:name="OOXMLRecalcMode"><value>0</value></prop></item>'
        '<item oor:path="/org.openoffice.Office.Common/Security/Scripting">'
        '<prop oor:name="BlockUntrustedRefererLinks"><value>true</value></prop></item></oor:items>'
    )
    words = [soffice, f"-env:UserInstallation={profile.as_uri()}", "--headless", "--norestore"]
    words += ["--convert-to", form, "--outdir", str(HERE), str(file)]
    said = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if not (made := HERE / f"{file.stem}.pdf").exists():
        raise UnseenError(f"LibreOffice could not open it: {said.stderr.strip()[-200:]}")
    return made


class Browser:
    """Chromium over its DevTools pipe. Every request is answered from the workspace, or refused."""

    def __init__(self, program: str) -> None:
        self.refused: set[str] = set()
        self.loaded = False
        self._sent, self._pending = 0, b""
        self._session: dict[str, str] = {}
        (commands, self._out), (self._in, replies) = os.pipe(), os.pipe()
        # Its own sandbox cannot start inside ours.
        words = [program, "--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars"]
        words += ["--remote-debugging-pipe", f"--user-data-dir={HERE / 'profile'}"]
        words += ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
        words += ["--no-proxy-server", "--no-first-run", "--use-mock-keychain"]
        start = f'exec "$@" 9<&{commands} 4>&{replies} 3<&9'
        with (HERE / "errors").open("wb") as errors:
            self.process = subprocess.Popen(
                ["bash", "-c", start, "-", *words],
                pass_fds=(commands, replies),
                stdout=errors,
                stderr=errors,
            )
        os.close(commands)
        os.close(replies)
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)

    def call(self, method: str, **params: object) -> Any:
        number = self._send(method, **params)
        while (message := self.receive()).get("id") != number:
            pass
        if "error" in message:
            raise UnseenError(f"Chromium: {message['error'].get('message')}")
        return message["result"]

    def receive(self) -> Any:
        while b"\0" not in self._pending:
            if not (chunk := os.read(self._in, 1 << 20)):
                said = (HERE / "errors").read_text(errors="replace").strip()[-200:]
                raise UnseenError(f"Chromium ended: {said}")
            self._pending += chunk
        first, _, self._pending = self._pending.partition(b"\0")
        message = json.loads(first)
        match message.get("method"):
            case "Fetch.requestPaused":
                self._answer(message["params"]["requestId"], message["params"]["request"]["url"])
            case "Page.javascriptDialogOpening":
                self._send("Page.handleJavaScriptDialog", accept=True)
            case "Page.loadEventFired":
                self.loaded = True
            case "Inspector.targetCrashed":
                raise UnseenError("the page crashed Chromium")
        return message

    def _send(self, method: str, **params: object) -> int:
        self._sent += 1
        message = {"id": self._sent, "method": method, "params": params, **self._session}
        with open(self._out, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(message).encode() + b"\0")
        return self._sent

    def _answer(self, request: str, url: str) -> None:
        file = Path(os.path.normpath("/" + unquote(urlsplit(url).path)).lstrip("/"))
        if not url.startswith(SITE):
            self.refused.add(urlsplit(url).hostname or url)
        if not (url.startswith(SITE) and os.path.isfile(file)):  # noqa: PTH113 - never raises
            self._send("Fetch.failRequest", requestId=request, errorReason="InternetDisconnected")
            return
        content, kind = file.read_bytes(), mimetypes.guess_type(file)[0] or "text/plain"
        with suppress(UnicodeDecodeError):  # from a disk, Chromium would find that out itself
            content.decode()
            kind += "; charset=utf-8"
        self._send(
            "Fetch.fulfillRequest",
            requestId=request,
            responseCode=200,
            responseHeaders=[{"name": "Content-Type", "value": kind}],
            body=base64.b64encode(content).decode(),
        )


SETTLED = """new Promise(done => setTimeout(done, 1200)).then(() => document.getAnimations()
    .forEach(one => { try { one.finish() } catch {} }))"""


def draw_page(file: Path, job: dict[str, Any]) -> dict[str, Any]:
    browser = Browser(job["program"])
    screen = {"width": WIDTH, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": False}
    browser.call("Emulation.setDeviceMetricsOverride", **screen)
    browser.call("Page.enable")
    browser.call("Fetch.enable")
    browser.loaded = False
    browser.call("Page.navigate", url=SITE + quote(str(file)))
    while not browser.loaded:
        browser.receive()
    with suppress(UnseenError):  # it has led on to another page
        browser.call("Runtime.evaluate", expression=SETTLED, awaitPromise=True)
    size = browser.call("Page.getLayoutMetrics")["cssContentSize"]
    width, height = min(size["width"], 2 * WIDTH), max(size["height"], 1)
    pages = math.ceil(height / SLICE)
    for number in range(min(pages, job["pages"])):
        top = number * SLICE
        clip = {"x": 0, "y": top, "width": width, "height": min(SLICE, height - top), "scale": 1}
        shot = browser.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        (HERE / f"{number}.png").write_bytes(base64.b64decode(shot["data"]))
    note = "rendered as it is, with no build step, server or network"
    if browser.refused:
        note += f", so without what it loads from {', '.join(sorted(browser.refused)[:5])[:300]}"
    return {"pages": pages, "note": note}


# The run


def sample(form: str) -> Path:
    """A plain file, to tell whether a failure is the machine's."""
    file = Path("sample.html" if form == "page" else f"sample.{form}")
    if form == "page":
        file.write_text("<p>A sample")
    elif form == "pdf":
        import pypdfium2

        document = pypdfium2.PdfDocument.new()
        document.new_page(200, 200)
        document.save(file)
    elif form == "docx":
        import docx

        docx.Document().save(str(file))
    elif form == "xlsx":
        import openpyxl

        book = openpyxl.Workbook()
        book.active["A1"] = "=1+1"
        book.save(file)
    else:
        import pptx

        deck = pptx.Presentation()
        deck.slides.add_slide(deck.slide_layouts[0])
        deck.save(str(file))
    return file


def finish(output: dict[str, Any], once: Any = threading.Lock()) -> None:  # noqa: B008
    """Whatever was started ends with the box."""
    with once:
        content = json.dumps(output, ensure_ascii=False).encode(errors="replace")
        (HERE / "output.json").write_bytes(content)
        os._exit(0)


def watch(job: dict[str, Any], too_large: str) -> None:
    """A browser is many processes, and reserves far more than it uses: no rlimit fits it."""
    import psutil

    us = psutil.Process()
    while True:
        time.sleep(0.2)
        with suppress(psutil.Error):
            processes = (us, *us.children(recursive=True))
            if sum(one.memory_info().rss for one in processes) > job["memory"]:
                finish({"failure": too_large, "at_limit": True})
            if sum(sum(one.cpu_times()[:4]) for one in processes) > job["seconds"]:
                too_slow = f"it takes over {job['seconds']} s of processor time to open"
                finish({"failure": too_slow, "at_limit": True})


def main() -> None:
    job = json.loads((HERE / "job.json").read_bytes())
    sys.path += job["libraries"]
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # a lower limit holds already, or macOS has none
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, 1 << 30))
        if not job["program"]:
            resource.setrlimit(resource.RLIMIT_DATA, (2 * job["memory"], 2 * job["memory"]))
    too_large = f"it needs over {job['memory'] >> 20} MiB of memory"
    threading.Thread(target=watch, args=(job, too_large), daemon=True).start()
    draw = draw_page if job["format"] == "page" else draw_document
    try:
        file = Path(job["path"]) if job["path"] else sample(job["format"])
        finish(draw(file, job) if job["draws"] else read(file, job))
    except MemoryError:
        finish({"failure": too_large, "at_limit": True})
    except (BrokenError, UnseenError) as error:
        finish({"failure": str(error)})
    except Exception as error:
        finish({"failure": f"its reader stopped with {type(error).__name__}: {str(error)[:200]}"})


if __name__ == "__main__":
    main()
