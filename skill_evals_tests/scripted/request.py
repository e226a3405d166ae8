"""A request as a script sees it. Each wire fills in the parts that differ."""

import json
import re
import uuid
from functools import cached_property

from skill_evals_tests.scripted import replies


class Request:
    """A wire adds `prompt`, `step`, `tool_results`, `schema`, `offers`, `respond`, `error`,
    its `rules`, and the failures `too_long` and `usage_limit`."""

    wire: str
    path_ending: str | tuple[str, ...]
    # The whole prompt, and the parts of it that were read from the cache and written to it.
    prompt_tokens, cached_tokens, written_tokens = replies.PROMPT_TOKENS, replies.CACHED_TOKENS, 0

    def __init__(self, body, headers, path):
        self.body = body
        self.headers = headers
        self.path = path
        self.streams = bool(body.get("stream"))
        self.model = body.get("model")

    @property
    def full_price_tokens(self):
        return self.prompt_tokens - self.cached_tokens - self.written_tokens

    def use_cache(self, cache):
        """Only a wire with cache marks imitates caching."""

    @cached_property
    def text(self):
        return "\n".join(strings(self.body))


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def texts(content):
    """The text in message content, which is a string or a list of blocks."""
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in content or () if "text" in block]


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def event_stream(events):
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def data_stream(chunks):
    return [f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks]


def schema_in(text):
    """The schema of a question, where a harness can only ask for it in words."""
    found = re.search(r"this JSON Schema[^\n]*\n(\{.*)", text)
    return found and json.loads(found[1])
