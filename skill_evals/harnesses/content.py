"""A question as the content of a message to Anthropic's models."""

import base64
from typing import Any

from skill_evals.harnesses.base import Image, Question


def content_of(question: Question) -> list[dict[str, Any]]:
    return [*map(_image_block, question.images), {"type": "text", "text": question.text}]


def _image_block(image: Image) -> dict[str, Any]:
    data = base64.b64encode(image.content).decode()
    source = {"type": "base64", "media_type": image.media_type, "data": data}
    return {"type": "image", "source": source}
