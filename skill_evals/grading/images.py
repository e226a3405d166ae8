"""The images that an agent made, in a form that a provider accepts."""

import threading
import warnings
from io import BytesIO
from typing import TYPE_CHECKING

from skill_evals.harnesses.base import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
# Anthropic refuses a side of over 8,000 pixels, and a request of over 32 MB.
LONGEST_SIDE = 8000
LARGEST_UNCHANGED = 2_000_000
SHRUNK_SIDE = 2000
# A small file can stand for gigabytes of pixels. Those of one such image take 256 MB.
MOST_PIXELS = LONGEST_SIDE**2
_ONE_AT_A_TIME = threading.Lock()


def acceptable(image: Image) -> Image:
    """A refused image would leave its check without a grade, however often it was asked."""
    with _ONE_AT_A_TIME:
        return _acceptable(image)


def _acceptable(image: Image) -> Image:
    import PIL.Image

    try:
        with warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning):
            picture = PIL.Image.open(BytesIO(image.content), formats=FORMATS)
        if picture.width * picture.height > MOST_PIXELS:
            return _as_jpeg(_notice("This image is too large to show."))
        picture.load()
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        return _as_jpeg(_notice("This file cannot be opened as an image."))
    if max(picture.size) > LONGEST_SIDE or len(image.content) > LARGEST_UNCHANGED:
        return _as_jpeg(picture)
    # A file's name may not tell its format. A camera's JPEG may be called MPO.
    return Image(f"image/{str(picture.format).lower().replace('mpo', 'jpeg')}", image.content)


def _notice(text: str) -> "Picture":
    import PIL.Image
    import PIL.ImageDraw

    picture = PIL.Image.new("RGB", (480, 240), "white")
    PIL.ImageDraw.Draw(picture).text((20, 110), text, fill="black", font_size=22)
    return picture


def _as_jpeg(picture: "Picture") -> Image:
    import PIL.Image

    shrunk = picture if picture.mode == "RGBA" else picture.convert("RGBA")
    if shrunk is not picture:
        picture.close()
    shrunk.thumbnail((SHRUNK_SIDE, SHRUNK_SIDE))
    flat = PIL.Image.alpha_composite(PIL.Image.new("RGBA", shrunk.size, "white"), shrunk)
    flat.convert("RGB").save(content := BytesIO(), "JPEG", quality=85)
    return Image("image/jpeg", content.getvalue())
