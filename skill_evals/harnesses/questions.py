"""A question in the forms that providers take, and the answer in a model's text."""

import base64
import json
import re
from typing import Any

from msgspec.structs import replace

from skill_evals.harnesses.base import Image, Question
from skill_evals.harnesses.lines import parse
from skill_evals.patterns import lazy

IN_SCHEMA = "Reply with one JSON object and nothing else, in this JSON Schema:"
PLAIN_KEYWORDS = {
    *("$schema", "title", "description", "type", "enum", "minimum", "maximum"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
}
FENCED = lazy(r"\s*```\w*\n(.*)```\s*", re.DOTALL)


def with_schema_in_words(question: Question) -> Question:
    """For a provider that takes no schema, or not this one. The judge checks the answer anyway."""
    system = f"{question.system}\n\n{IN_SCHEMA}\n{json.dumps(question.schema)}\n"
    return replace(question, system=system)


def is_plain(schema: object, *, strict: bool = False) -> bool:
    """Whether every value has one type, and every object names its keys. A provider's grammar
    closes each object, so it would leave no way to satisfy any other schema."""
    if not isinstance(schema, dict) or schema.keys() - PLAIN_KEYWORDS:
        return False
    match schema:
        case {"type": "object", "properties": dict(keys)} if keys:
            required = set(schema.get("required", ()))
            closed = schema.get("additionalProperties", strict) is False
            named = required == set(keys) if strict else required <= set(keys)
            return closed and named and all(is_plain(v, strict=strict) for v in keys.values())
        case {"type": "array", "items": items}:
            return is_plain(items, strict=strict)
        case {"type": "string" | "integer" | "number" | "boolean"}:
            return True
    return False


def is_strict(schema: object) -> bool:
    """Whether it is plain, and every object is closed and requires all its keys."""
    return is_plain(schema, strict=True)


def content_of(question: Question) -> list[dict[str, Any]]:
    """As the blocks of a message to Anthropic's models."""
    blocks = list(map(_image_block, question.images))
    if shared := question.text[: question.shared]:
        blocks.append({"type": "text", "text": shared, "cache_control": {"type": "ephemeral"}})
    return [*blocks, {"type": "text", "text": question.text[question.shared :]}]


def value_in(text: str) -> dict[str, Any] | None:
    fenced = FENCED.fullmatch(text)
    return parse(fenced[1] if fenced else text) or None


def _image_block(image: Image) -> dict[str, Any]:
    data = base64.b64encode(image.content).decode()
    source = {"type": "base64", "media_type": image.media_type, "data": data}
    return {"type": "image", "source": source}
