"""Documents as agents make them. Each function gives a file's bytes."""

import io
import zlib


def saved(document):
    document.save(content := io.BytesIO())
    return content.getvalue()


def docx(text):
    from docx import Document

    document = Document()
    document.add_paragraph(text)
    return saved(document)


def xlsx(text):
    from openpyxl import Workbook

    book = Workbook()
    book.active["A1"] = text
    return saved(book)


def pptx(text):
    from pptx import Presentation

    deck = Presentation()
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = text
    return saved(deck)


def pdf(*pages, notes=b"", form=b""):
    """Compressed, and in hexadecimal like a PDF with embedded fonts: its bytes show no word."""
    kids = b" ".join(b"%d 0 R" % (3 + 2 * number) for number in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R%s>>" % form,
        b"<</Type/Pages/Kids[%s]/Count %d>>" % (kids, len(pages)),
    ]
    for text in pages:
        lines = (
            b"[%s] TJ T*" % b"".join(b"<%02x>" % byte for byte in line.encode())
            for line in (text or "").splitlines()
        )
        drawn = b"BT /F 12 Tf 14 TL 50 700 Td %s ET" % b" ".join(lines)
        stream = zlib.compress(drawn if text else b"50 50 200 200 re f")
        objects.append(
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents %d 0 R/Annots[%s]"
            b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>"
            % (len(objects) + 2, notes)
        )
        objects.append(
            b"<</Filter/FlateDecode/Length %d>>stream\n%s\nendstream" % (len(stream), stream)
        )
    content, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    end = b"trailer<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n"
    return content + table + end % (len(objects) + 1, len(content))


MAKERS = {"docx": docx, "xlsx": xlsx, "pptx": pptx, "pdf": pdf}
