"""What is too large or too odd to look into costs no memory, and is never taken to be clean."""

import struct
import zlib
from io import BytesIO

import PIL.Image
import pytest

from skill_evals.grading.images import acceptable
from skill_evals.harnesses.base import Image
from skill_evals_tests.author import TASK, greeter
from skill_evals_tests.scripted import Shell

NESTED = "seq 9 > a; for _ in 1 2 3 4 5 6 7; do gzip a; mv a.gz a; done"


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(("secrets", "is_open"), [(["TOKEN"], True), ([], False)])
def test_the_gate_cannot_rule_out_a_real_secret_in_a_file_that_was_not_searched(
    author, monkeypatch, secrets, is_open
):
    monkeypatch.setenv("TOKEN", "made-up-x7Kq2mZ9pL4w")
    author.model.script = lambda request: Shell(NESTED) if request.step == 1 else greeter(request)
    author.skill([TASK | {"secrets": secrets}])
    ran = author.run()
    assert (ran.exit_code == 3) == is_open
    assert ("leak" in " ".join(ran.evaluation["gate"]["reasons"])) == is_open


def test_an_image_of_too_many_pixels_is_not_unpacked(monkeypatch):
    PIL.Image.new("RGBA", (1, 1)).save(file := BytesIO(), "PNG")
    png = file.getvalue()
    header = b"IHDR" + struct.pack(">II", 13_000, 13_000) + png[24:29]
    huge = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", lambda _: pytest.fail("it was unpacked"))
    assert acceptable(Image("image/png", huge)).media_type == "image/jpeg"
