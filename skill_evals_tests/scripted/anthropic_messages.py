"""The Anthropic Messages wire: Claude Code and the api harness."""

import json
import re

from skill_evals_tests.scripted import replies, rules
from skill_evals_tests.scripted.request import Request, event_stream, new_id, texts

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
STOPS = {replies.Refuse: "refusal", replies.CutOff: "max_tokens"}
SHORTEST_CACHED = 1024
LOOKS_BACK = 20
ADDED_BY_HARNESS = ("<system-reminder>", "Base directory for this skill")


class MessagesRequest(Request):
    wire = "anthropic"
    path_ending = "/messages"
    rules = staticmethod(rules.anthropic)
    too_long = replies.Fail(400, "prompt is too long: 1000001 tokens > 1000000 maximum")
    usage_limit = replies.Fail(
        429,
        "You have reached your specified API usage limits.",
        {
            "anthropic-ratelimit-unified-status": "rejected",
            "anthropic-ratelimit-unified-representative-claim": "five_hour",
            "retry-after": 3600,
        },
    )

    @property
    def prompt(self):
        said = [text for content in self._contents("user") for text in texts(content)]
        return "\n".join(text for text in said if not text.startswith(ADDED_BY_HARNESS))

    @property
    def step(self):
        return len(self._contents("assistant"))

    @property
    def tool_results(self):
        return [
            "\n".join(texts(block.get("content")))
            for content in self._contents("user")
            if isinstance(content, list)
            for block in content
            if block["type"] == "tool_result"
        ]

    @property
    def tools(self):
        return {tool["name"]: tool for tool in self.body.get("tools", ())}

    @property
    def schema(self):
        if self._answer_tool:
            return self.tools[self._answer_tool]["input_schema"]
        return self.body.get("output_config", {}).get("format", {}).get("schema")

    def offers(self, skill):
        return _skill_tool(skill) in self.tools or self._listed_as(skill) is not None

    def use_cache(self, cache):
        """As documented, without expiry: a prefix is written at a mark, and read at one or at a
        block shortly before it. The model, tools and output format come before all the text."""
        body, prefixes, marks = self.body, [], []
        contents = [body.get("system") or [], *(one["content"] for one in body["messages"])]
        blocks = [*body.get("tools", ())]
        for content in contents:
            blocks += [{"type": "text", "text": content}] if isinstance(content, str) else content
        name, size = hash(json.dumps([self.model, body.get("output_config")])), 0
        for block in blocks:
            plain = {key: value for key, value in block.items() if key != "cache_control"}
            name, size = hash((name, json.dumps(plain))), size + rules.prompt_tokens(plain)
            prefixes.append((name, size))
            if "cache_control" in block and size >= SHORTEST_CACHED:
                marks.append(len(prefixes))
        near = [prefix for mark in marks for prefix in prefixes[:mark][-LOOKS_BACK:]]
        self.cached_tokens = max((size for name, size in near if name in cache), default=0)
        self.written_tokens = prefixes[marks[-1] - 1][1] - self.cached_tokens if marks else 0
        cache.update(prefixes[mark - 1][0] for mark in marks)

    def error(self, fail):
        error = {"type": ERROR_TYPES.get(fail.status, "api_error"), "message": fail.message}
        return {"type": "error", "error": error | (fail.details or {})}

    def respond(self, reply, model):
        block = self._block(reply)
        is_text = block["type"] == "text"
        usage = {
            "input_tokens": self.full_price_tokens,
            "cache_read_input_tokens": self.cached_tokens,
            "cache_creation_input_tokens": self.written_tokens,
            "output_tokens": replies.OUTPUT_TOKENS,
        }
        stop = STOPS.get(type(reply), "end_turn" if is_text else "tool_use")
        ending = {"stop_reason": stop, "stop_sequence": None}
        if stop == "refusal":
            ending["stop_details"] = {"type": "refusal", "category": None, "explanation": None}
        blocks = [] if reply == replies.Refuse() else [block]
        message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": model}
        if not self.body.get("stream"):
            return [json.dumps(message | ending | {"content": blocks, "usage": usage}).encode()]
        if is_text:
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        start = message | {"content": [], "usage": usage | {"output_tokens": 1}}
        content = [
            {"type": "content_block_start", "index": 0, "content_block": block | empty},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
        ]
        return event_stream(
            [
                {"type": "message_start", "message": start},
                *(content if blocks else ()),
                {"type": "message_delta", "delta": ending, "usage": usage},
                {"type": "message_stop"},
            ]
        )

    def _block(self, reply):
        is_claude_code = "Read" in self.tools
        match reply:
            case replies.Say(text) | replies.Refuse(text) | replies.CutOff(text):
                return {"type": "text", "text": text}
            case replies.Reply(value) if self._answer_tool:
                return _tool_use(self._answer_tool, value)
            case replies.Reply(value):
                return {"type": "text", "text": json.dumps(value)}
            case replies.Shell(command):
                return _tool_use("Bash" if is_claude_code else "shell", {"command": command})
            case replies.LoadSkill(name) if is_claude_code:
                return _tool_use("Skill", {"skill": self._listed_as(name) or name})
            case replies.LoadSkill(name):
                return _tool_use(_skill_tool(name), {})
            case replies.ReadFile(path) if is_claude_code:
                return _tool_use("Read", {"file_path": path})
            case replies.ReadFile(path):
                return _tool_use("read_file", {"path": path})
            case replies.WriteFile(path, text) if is_claude_code:
                return _tool_use("Write", {"file_path": path, "content": text})
            case replies.WriteFile(path, text):
                return _tool_use("write_file", {"path": path, "content": text})
            case replies.CallTool(name, arguments):
                return _tool_use(name, arguments)
        raise TypeError(f"not a reply: {reply!r}")

    @property
    def _answer_tool(self):
        if "StructuredOutput" in self.tools:
            return "StructuredOutput"
        return self.body.get("tool_choice", {}).get("name")

    def _contents(self, role):
        return [message["content"] for message in self.body["messages"] if message["role"] == role]

    def _listed_as(self, skill):
        """The skill's name in Claude Code's listing, with any plugin prefix."""
        listing = self.text.partition("skills are available for use with the Skill tool")[2]
        found = re.search(rf"^- ((?:[\w.-]+:)?{re.escape(skill)})(?:: |$)", listing, re.MULTILINE)
        return found and found[1]


def _skill_tool(name):
    return f"skill_{name.replace('-', '_')}"


def _tool_use(name, arguments):
    return {"type": "tool_use", "id": new_id("toolu"), "name": name, "input": arguments}
