"""What the real APIs document as invalid. Each rule yields its complaints about a request."""

import base64
import re
from io import BytesIO

import PIL.Image

from skill_evals_tests.scripted.request import texts

CHARACTERS_A_TOKEN = 4
MOST_BYTES = 32_000_000
STRING_FORMATS = {
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
}
NUMERIC = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
IN_NEITHER = {
    *("oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties"),
    *("uniqueItems", "contains"),
}
NOT_ON_ANTHROPIC = IN_NEITHER | NUMERIC | {"minLength", "maxLength", "maxItems"}
NOT_ON_OPENAI = IN_NEITHER | {"allOf"}
MOST_OPTIONAL = 24


def prompt_tokens(value):
    """Roughly, and without images."""
    if isinstance(value, dict):
        is_image = value.get("type") in ("image", "input_image", "image_url")
        return 0 if is_image else sum(map(prompt_tokens, value.values()))
    if isinstance(value, list):
        return sum(map(prompt_tokens, value))
    return len(value) // CHARACTERS_A_TOKEN if isinstance(value, str) else 0


def anthropic(body):
    if not body.get("max_tokens"):
        yield "max_tokens: Field required"
    yield from _tool_names([tool["name"] for tool in body.get("tools", ())], 128)
    turns = _turns(body["messages"])
    blocks = [block for _, content in turns for block in content]
    results = [block for block in blocks if block["type"] == "tool_result"]
    blocks += [b for r in results if isinstance(r.get("content"), list) for b in r["content"]]
    if not turns or any(not content for _, content in turns):
        yield "messages: all messages must have non-empty content"
    if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
        yield "messages: text content blocks must contain non-whitespace text"
    if any(result.get("is_error") and not result.get("content") for result in results):
        yield "tool_result: content cannot be empty if `is_error` is true"
    called = set()
    for _, content in [*turns, ("user", [])]:
        answered = {block["tool_use_id"] for block in content if block["type"] == "tool_result"}
        if answered != called:
            yield f"each `tool_use` needs its `tool_result` right after it: {called ^ answered}"
        called = {block["id"] for block in content if block["type"] == "tool_use"}
    system = body["system"] if isinstance(body.get("system"), list) else ()
    if sum("cache_control" in part for part in (*blocks, *system, *body.get("tools", ()))) > 4:
        yield "A maximum of 4 blocks with cache_control may be provided"
    yield from _anthropic_images([block["source"] for block in blocks if block["type"] == "image"])
    if schema := body.get("output_config", {}).get("format", {}).get("schema"):
        yield from (f"output_config.format.schema: {said}" for said in _anthropic_schema(schema))


def responses(body):
    calls, outputs = (
        {item.get("call_id") for item in body["input"] if item.get("type", "").endswith(ending)}
        for ending in (("function_call", "tool_call"), ("function_call_output", "tool_call_output"))
    )
    yield from (f"No tool output found for function call {call}." for call in calls - outputs)
    yield from (f"No tool call found for the output of {call}." for call in outputs - calls)
    yield from _openai_format((body.get("text") or {}).get("format", {}))


def chat(body):
    functions = [tool["function"] for tool in body.get("tools", ()) if "function" in tool]
    yield from _tool_names([function["name"] for function in functions], 64)
    waiting = set()
    for message in [*body["messages"], {"role": "user"}]:
        if message["role"] != "tool":
            if waiting:
                yield f"'tool_calls' must be followed by a tool message for each: {waiting}"
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
        elif message["tool_call_id"] in waiting:
            waiting.remove(message["tool_call_id"])
        else:
            yield "a message with role 'tool' must answer a preceding message with 'tool_calls'"
    yield from _openai_format((body.get("response_format") or {}).get("json_schema", {}))


def gemini(body):
    calls = 0
    for content in body["contents"]:
        if not content["parts"] or texts(content["parts"]) == [""] * len(content["parts"]):
            yield "contents.parts must not be empty"
        if sum("functionResponse" in part for part in content["parts"]) != calls:
            yield "the number of function response parts must equal that of function call parts"
        calls = sum("functionCall" in part for part in content["parts"])


def _turns(messages):
    """Messages of one role in a row count as one."""
    turns = []
    for message in messages:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
        if turns and turns[-1][0] == message["role"]:
            turns[-1][1].extend(blocks)
        elif message["role"] != "system":
            turns.append((message["role"], blocks))
    return turns


def _tool_names(names, longest):
    if len(set(names)) < len(names):
        yield "tools: Tool names must be unique."
    pattern = f"^[a-zA-Z0-9_-]{{1,{longest}}}$"
    yield from (f"tools: {n!r} should match {pattern}" for n in names if not re.match(pattern, n))


def _anthropic_images(sources):
    if len(sources) > 100:
        yield "too many images: the maximum is 100"
    longest = 2000 if len(sources) > 20 else 8000
    for source in sources:
        if len(source["data"]) > 5 << 20:
            yield "image exceeds 5 MB maximum"
        try:
            content = BytesIO(base64.b64decode(source["data"]))
            picture = PIL.Image.open(content, formats=("PNG", "JPEG", "GIF", "WEBP"))
        except (OSError, ValueError):
            yield "Could not process image"
            continue
        if picture.get_format_mimetype().replace("mpo", "jpeg") != source["media_type"]:
            yield f"Image does not match the provided media type {source['media_type']}"
        if max(picture.size) > longest:
            yield f"At least one of the image dimensions exceed max allowed size: {longest} pixels"


def _parts(schema):
    yield schema
    groups = [schema.get(key, {}).values() for key in ("properties", "$defs", "definitions")]
    groups += [schema.get(key, ()) for key in ("anyOf", "allOf")]
    for part in (*(part for group in groups for part in group), schema.get("items")):
        yield from _parts(part) if isinstance(part, dict) else ()


def _in_both(root, unsupported, formats):
    for part in _parts(root):
        yield from (f"'{key}' is not supported" for key in sorted(unsupported & part.keys()))
        if not part.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}:
            yield "a schema must have a 'type'"
        if part.get("type") == "object" and part.get("additionalProperties") is not False:
            yield "'additionalProperties' must be false"
        if "format" in part and part["format"] not in formats:
            yield f"format '{part['format']}' is not supported"
        if "$ref" in part and _referred(root, part["$ref"]) is None:
            yield f"{part['$ref']} cannot be resolved"


def _referred(root, reference):
    start, *path = reference.split("/")
    found = root if start == "#" else None
    for key in path:
        found = found and found.get(key)
    return found


def _is_recursive(root, schema, followed=()):
    references = [part["$ref"] for part in _parts(schema or {}) if "$ref" in part]
    return any(
        reference in followed
        or _is_recursive(root, _referred(root, reference), (*followed, reference))
        for reference in references
    )


def _anthropic_schema(root):
    yield from _in_both(root, NOT_ON_ANTHROPIC, STRING_FORMATS | {"uri"})
    parts = list(_parts(root))
    if any(part.get("minItems", 0) > 1 for part in parts):
        yield "'minItems' other than 0 or 1 is not supported"
    if any("anyOf" in part and part.keys() & {"type", "properties"} for part in parts):
        yield "'anyOf' beside 'type' or 'properties' is not supported"
    if _is_recursive(root, root):
        yield "recursive schemas are not supported"
    optional = [part.get("properties", {}).keys() - set(part.get("required", ())) for part in parts]
    if sum(map(len, optional)) > MOST_OPTIONAL:
        yield "too many optional parameters"


def _openai_format(wanted):
    if not wanted.get("strict"):
        return
    root = wanted["schema"]
    complaints = list(_in_both(root, NOT_ON_OPENAI, STRING_FORMATS))
    if root.get("type") != "object" or "anyOf" in root:
        complaints.append("the root must be an object")
    if any(
        part.get("properties", {}).keys() != set(part.get("required", ())) for part in _parts(root)
    ):
        complaints.append("'required' must list every key in 'properties'")
    yield from (f"Invalid schema for response_format: {said}" for said in complaints)
