"""Documents are read as text and drawn as pictures, and what cannot be seen is not graded."""

import io
import socket
import zipfile

import pytest
from PIL import Image

from skill_evals.grading import viewing
from skill_evals.grading.viewing import Viewer, ViewingError
from skill_evals.trials import reader
from skill_evals.trials.secrets import Secrets
from skill_evals_tests.grading.finished_trials import Trial
from skill_evals_tests.grading.made_documents import MAKERS, docx, pdf, saved

pytestmark = pytest.mark.needs("bwrap")
W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256))
KEY = "sk-live-4f9a8b7c6d5e4f3a"


def holds(trial, path, text, **more):
    return trial.passes("file_contains", {"path": path, "text": text, **more})


def both_ways(trial, path, text="DRAFT"):
    return {
        trial.passes(kind, {"path": path, name: text, "negate": negate})
        for kind, name in (("file_contains", "text"), ("file_matches", "pattern"))
        for negate in (False, True)
    }


def first_picture(trial, path):
    pictures = trial.pictures(path)
    assert pictures.blobs, pictures.note
    return Image.open(io.BytesIO(trial.store.read_blob(pictures.blobs[0]))).convert("RGB")


def require(trial, renderer):
    if renderer not in viewing.installed_renderers(trial.store):
        pytest.skip(f"{renderer} is not installed")


def test_all_of_a_word_document_is_searched_as_its_reader_sees_it(tmp_path):
    from docx import Document
    from docx.oxml import parse_xml

    memo = Document()
    memo.add_heading("Depot closure")
    opening = memo.add_paragraph("It closes on Fri")
    opening.add_run("day at 5\xa0pm.").bold = True
    memo.add_comment(opening.runs, "Ask Ada", author="Grace")
    row = memo.add_table(1, 2).rows[0]
    row.cells[0].text, row.cells[1].text = "Rent", "1,200"
    memo.sections[0].header.paragraphs[0].text = "Internal use only"
    memo.sections[0].footer.paragraphs[0].text = "Harbour Ltd"
    for xml in (
        "<w:del><w:r><w:delText>Monday</w:delText></w:r></w:del>",
        "<w:ins><w:r><w:t> Bring keys.</w:t></w:r></w:ins>",
        "<w:r><w:txbxContent><w:p><w:r><w:t>In a box</w:t></w:r></w:p></w:txbxContent></w:r>",
        '<w:r><textpath xmlns="urn:schemas-microsoft-com:vml" string="DRAFT"/></w:r>',
    ):
        opening._p.append(parse_xml(xml.replace(">", f" {W}>", 1)))
    trial = Trial(tmp_path, after={"Memo.DOCX": saved(memo)})

    assert trial.text("Memo.DOCX").labelled.splitlines() == [
        "[header] Internal use only",
        "[Heading1] Depot closure",
        "It closes on Friday at 5 pm. Bring keys.",
        "In a box",
        "DRAFT",
        "[table] Rent\t1,200",
        "[footer] Harbour Ltd",
        "[comments] Ask Ada",
        "[tracked deletion: Monday]",
        "[tracked insertion:  Bring keys.]",
    ]
    assert holds(trial, "Memo.DOCX", "DRAFT", negate=True) is False
    assert trial.passes("file_matches", {"path": "*.DOCX", "pattern": r"Rent\s1,200"})
    assert not any(holds(trial, "Memo.DOCX", word) for word in ("header", "Monday"))


def test_a_workbook_has_its_values_although_its_writer_stored_none(tmp_path):
    import openpyxl
    import xlsxwriter
    from openpyxl.comments import Comment

    book = openpyxl.Workbook()
    for row in (["Rent", 1200.5], ["Fuel", 34], ["Total", "=SUM(B1:B2)", "=B2/0"]):
        book.active.append(row)
    book.active["B3"].number_format = '"$"#,##0.00'
    book.active["A1"].comment = Comment("Due monthly", "Ada")
    book.active.oddFooter.center.text = "Confidential"
    rates = book.create_sheet("Rates")
    rates.sheet_state, rates["XFD1000000"] = "hidden", '=IF(Sheet!B3>1000,"over","under")'
    with xlsxwriter.Workbook(zeroed := io.BytesIO()) as other:
        other.add_worksheet().write_row(0, 0, [6, 7, "=A1*B1"])
    trial = Trial(tmp_path, after={"a.xlsx": saved(book), "b.xlsx": zeroed.getvalue()})

    assert trial.text("a.xlsx").labelled.splitlines() == [
        "[sheet] Sheet",
        "[footer] Confidential",
        "[A1] Rent\t1200.5",
        "[comment on A1] Due monthly",
        "[A2] Fuel\t34",
        "[A3] Total\t1234.5\t#DIV/0!",
        "[as formatted] Total\t$1,234.50\t#DIV/0!",
        "[formula in B3] =SUM(B1:B2)",
        "[formula in C3] =B2/0",
        "[hidden sheet] Rates",
        "[XFD1000000] over",
        '[formula in XFD1000000] =IF(Sheet!B3>1000,"over","under")',
    ]
    assert holds(trial, "b.xlsx", "42")


def test_a_value_that_cannot_be_calculated_leaves_open_what_is_not_found(tmp_path):
    trial = Trial(tmp_path, after={"a.xlsx": MAKERS["xlsx"]('=CUBEVALUE("sales","total")')})

    assert holds(trial, "a.xlsx", "CUBEVALUE")
    assert both_ways(trial, "a.xlsx", "42") == {None}


def test_slides_are_read_with_their_tables_charts_and_notes(tmp_path):
    from pptx import Presentation
    from pptx.chart.data import CategoryChartData
    from pptx.enum.chart import XL_CHART_TYPE

    deck = Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Third quarter"
    slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "In a group"
    table = slide.shapes.add_table(1, 2, 0, 0, 99, 99).table
    table.cell(0, 0).text, table.cell(0, 1).text = "North", "12"
    data = CategoryChartData()
    data.categories = ["July"]
    data.add_series("Sales", [31])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 99, 99, data)
    slide.notes_slide.notes_text_frame.text = "Pause here"

    assert Trial(tmp_path, after={"a.pptx": saved(deck)}).text("a.pptx").labelled.splitlines() == [
        "[slide 1] Third quarter",
        "In a group",
        "North\t12",
        "[chart] Sales\tJuly\t31",
        "[notes] Pause here",
    ]


def test_a_phrase_in_a_pdf_is_found_wherever_its_lines_end(tmp_path):
    notes = b"<</Subtype/Text/Rect[0 0 9 9]/Contents(Ask Ada)>>"
    notes += b"<</Subtype/Widget/FT/Tx/T(name)/V(Grace Hopper)/Rect[0 20 90 40]>>"
    pages = ["Payment is due\nwithin thirty days of the follow-\nup docu-\nment."]
    trial = Trial(tmp_path, after={"a.pdf": pdf(*pages, notes=notes, form=b"/AcroForm<<>>")})

    for text in ("due within thirty", "follow-up document", "Ask Ada", "Grace Hopper"):
        assert holds(trial, "a.pdf", text), trial.text("a.pdf")
    assert holds(trial, "a.pdf", "due thirty") is False


def test_a_scanned_page_is_not_taken_for_an_empty_one(tmp_path):
    trial = Trial(tmp_path, after={"a.pdf": pdf("A cover", None)})

    assert holds(trial, "a.pdf", "cover")
    assert both_ways(trial, "a.pdf") == {None}


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("memo.docx", "# A DRAFT in Markdown", "is not a valid Word document: it is plain text"),
        ("memo.xlsx", "", "it is empty"),
        ("memo.docx", lambda: docx("DRAFT")[:3000], "damaged or cut short"),
        ("memo.pptx", lambda: docx("DRAFT"), "it holds no presentation"),
        ("memo.pdf", b"%PDF-1.4\nDRAFT", "is not a valid PDF"),
    ],
)
def test_a_document_that_the_agent_got_wrong_fails_either_way(tmp_path, path, content, cause):
    trial = Trial(tmp_path, after={path: content() if callable(content) else content})

    assert both_ways(trial, path) == {False}
    assert cause in trial.grade("file_contains", {"path": path, "text": "DRAFT"}).evidence


def test_a_file_that_is_not_text_gives_no_result_unless_it_only_lies_beside_text(tmp_path):
    given = {"src/old.sqlite": PNG}
    made = {"src/app.py": "pass", "src/logo.png": PNG, "src/__pycache__/app.pyc": PNG}
    made |= {"out/memo.odt": PNG + b"DRAFT", "out/notes.txt": "final", "run.log": "a DRAFT\0 ran"}
    made["memo.pdf.tmp"] = b"%PDF-1.4\nBT <4452414654> Tj ET"
    trial = Trial(tmp_path, before=given, after=given | made)

    for path in ("out/memo.odt", "out", "src/logo.png", "memo.pdf.tmp"):
        assert both_ways(trial, path) == {None}
    assert holds(trial, "src", "DRAFT", negate=True)
    assert holds(trial, "run.log", "DRAFT")


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("LARGEST_FILE", 1000, "it is over"),
        ("LARGEST_UNPACKED", 1000, "it unpacks to over"),
        ("MOST_CHARACTERS", 1000, "over 1,000 characters"),
        ("MOST_MEMORY", 100 << 20, "over 100 MiB of memory"),
    ],
)
def test_a_document_past_a_limit_gives_no_result(tmp_path, monkeypatch, limit, value, cause):
    monkeypatch.setattr(viewing if limit == "LARGEST_FILE" else reader, limit, value)
    paragraphs = b"<w:p><w:r><w:t>word</w:t></w:r></w:p>" * (400_000 if "MEM" in limit else 400)
    with (
        zipfile.ZipFile(io.BytesIO(docx(""))) as plain,
        zipfile.ZipFile(long := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name in plain.namelist():
            archive.writestr(name, plain.read(name).replace(b"<w:body>", b"<w:body>" + paragraphs))
    trial = Trial(tmp_path, after={"a.docx": long.getvalue()})

    assert both_ways(trial, "a.docx") == {None}
    assert cause in trial.text("a.docx").unseen


def test_a_slow_machine_is_not_held_against_the_document(tmp_path, monkeypatch):
    trial = Trial(tmp_path, after={"a.pdf": pdf("DRAFT")})
    with monkeypatch.context() as slow, pytest.raises(ViewingError, match="took over"):
        slow.setattr(reader, "SECONDS", 0.001)
        trial.text("a.pdf")

    assert holds(trial, "a.pdf", "DRAFT")


def test_a_reader_that_crashes_once_is_not_held_against_the_document(tmp_path, monkeypatch):
    crashes = [(reader.Reading(failure="exit 139"), [])]
    monkeypatch.setattr(
        viewing,
        "run_reader",
        lambda *given, **more: crashes.pop() if crashes else reader.run_reader(*given, **more),
    )

    assert holds(Trial(tmp_path, after={"a.pdf": pdf("DRAFT")}), "a.pdf", "DRAFT")
    assert not crashes


def test_a_secret_that_only_reading_reveals_is_neither_stored_nor_drawn(tmp_path):
    trial = Trial(tmp_path, after={"a.pdf": pdf(f"The key is {KEY[:12]}\n{KEY[12:]}.")})
    trial.viewer = Viewer(trial.store, lambda: Secrets({"API_KEY": KEY}))

    assert trial.text("a.pdf").plain == "The key is [secret:API_KEY]."
    assert trial.pictures("a.pdf").blobs == ()
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert KEY[12:].encode() not in stored


def test_what_was_made_once_is_there_for_a_machine_that_can_start_nothing(tmp_path):
    trial = Trial(tmp_path, after={"a.pdf": pdf(*map(str, range(10)))})
    made = trial.text("a.pdf"), trial.pictures("a.pdf")
    trial.viewer, trial.after["copy.pdf"] = Viewer(trial.store), trial.after["a.pdf"]

    assert (len(set(made[1].blobs)), made[1].pages) == (8, 10)
    assert (trial.text("copy.pdf"), trial.pictures("copy.pdf")) == made


@pytest.mark.parametrize("form", ["docx", "pptx"])
def test_an_office_file_is_drawn(tmp_path, form):
    trial = Trial(tmp_path, after={f"a.{form}": MAKERS[form]("The depot closes")})
    require(trial, viewing.renderer_of(f"a.{form}"))

    darkest, lightest = first_picture(trial, f"a.{form}").convert("L").getextrema()
    assert darkest < 50 < 250 < lightest


def test_a_page_is_drawn_with_its_own_files_and_no_network(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        page = f"""<link rel=stylesheet href=/site/look.css><img src="http://{address}/a.png">
            <script>alert("hello"); new WebSocket("ws://{address}")</script>
            <script type=module src=app.js></script><div style="height: 2000px"></div>"""
        files = {
            "site/my page.html": page,
            "site/look.css": ".ready { background: #00f }",
            "site/app.js": "document.body.className = 'ready'",
        }
        trial = Trial(tmp_path, after=files)
        require(trial, "Chromium")

        assert first_picture(trial, "site/my page.html").getpixel((600, 600)) == (0, 0, 255)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    pictures = trial.pictures("site/my page.html")
    assert (len(pictures.blobs), pictures.pages) == (2, 2)
    assert "without what it loads from 127.0.0.1" in pictures.note


def test_an_svg_is_drawn(tmp_path):
    square = '<rect width="99" height="99" fill="red"/>'
    trial = Trial(
        tmp_path, after={"a.svg": f'<svg xmlns="http://www.w3.org/2000/svg">{square}</svg>'}
    )
    require(trial, "Chromium")

    assert first_picture(trial, "a.svg").getpixel((50, 50)) == (255, 0, 0)


def test_a_page_that_never_loads_is_said_not_to(tmp_path, monkeypatch):
    trial = Trial(tmp_path, after={"a.html": "<script>while (true);</script>"})
    require(trial, "Chromium")
    monkeypatch.setattr(reader, "CPU_SECONDS", 6)

    assert "not rendered: it takes over 6 s" in trial.pictures("a.html").note
    assert "Chromium" in viewing.installed_renderers(trial.store)


def test_a_long_sheet_is_cut_off_rather_than_shrunk(tmp_path):
    from openpyxl import Workbook

    book = Workbook()
    for number in range(400):
        book.active.append([number] * 10)
    trial = Trial(tmp_path, after={"a.xlsx": saved(book)})
    require(trial, "LibreOffice Calc")

    picture = first_picture(trial, "a.xlsx")
    assert picture.width > 400 and picture.height <= 1400
    assert picture.convert("L").getextrema()[0] < 100
    assert "only the top left" in trial.pictures("a.xlsx").note
