"""The OpenAI chat-completions wire: pi, Copilot CLI and opencode."""

import json
import re

from skill_evals_tests.scripted import replies, rules
from skill_evals_tests.scripted.request import Request, data_stream, new_id, schema_in, texts

DONE = b"data: [DONE]\n\n"
STOPS = {replies.Refuse: "content_filter", replies.CutOff: "length"}
ADDED_BY_HARNESS = re.compile(
    r"<(current_datetime|system_reminder|reminder|skill-context)\b.*?</\1>", re.DOTALL
)


class ChatRequest(Request):
    wire = "chat"
    path_ending = "/chat/completions"
    rules = staticmethod(rules.chat)
    too_long = replies.Fail(
        400,
        "Your input exceeds the context window of this model.",
        details={"type": "invalid_request_error", "code": "context_length_exceeded"},
    )
    usage_limit = replies.Fail(
        429,
        "You exceeded your current quota, please check your plan and billing details.",
        details={"type": "insufficient_quota", "code": "insufficient_quota"},
    )

    @property
    def prompt(self):
        return ADDED_BY_HARNESS.sub("", "\n".join(self._said("user"))).strip()

    @property
    def step(self):
        return len(self._said("assistant"))

    @property
    def tool_results(self):
        return self._said("tool")

    @property
    def tools(self):
        functions = [tool.get("function") or tool["custom"] for tool in self.body.get("tools", ())]
        return {function["name"]: function for function in functions}

    @property
    def schema(self):
        return schema_in(self.text)

    def offers(self, skill):
        return f"<name>{skill}</name>" in self.text

    def error(self, fail):
        return {"error": {"type": "error", "message": fail.message} | (fail.details or {})}

    def respond(self, reply, model):
        message = self._message(reply) | {"role": "assistant"}
        stop = STOPS.get(type(reply), "tool_calls" if "tool_calls" in message else "stop")
        ending = {"index": 0, "finish_reason": stop}
        usage = {
            "prompt_tokens": self.prompt_tokens,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
            "completion_tokens": replies.OUTPUT_TOKENS,
            "total_tokens": self.prompt_tokens + replies.OUTPUT_TOKENS,
        }
        head = {"id": new_id("chatcmpl"), "created": 1, "model": model}
        if not self.streams:
            whole = {"choices": [ending | {"message": message}], "usage": usage}
            return [json.dumps(head | whole | {"object": "chat.completion"}).encode()]
        head["object"] = "chat.completion.chunk"
        deltas = [message]
        if text := message.get("content"):
            half = len(text) // 2
            deltas = [message | {"content": text[:half]}, {"content": text[half:]}]
        chunks = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append(head | {"choices": [ending | {"delta": {}}], "usage": usage})
        opening = head | {"choices": [{"index": 0, "delta": {"role": "assistant"}}]}
        # A dropped stream ends within the first part, so after one whole chunk.
        return [b"".join(data_stream([opening, *chunks[:1]])), *data_stream(chunks[1:]), DONE]

    def _message(self, reply):
        is_copilot, is_opencode = "view" in self.tools, "todowrite" in self.tools
        path_field = "filePath" if is_opencode else "path"
        match reply:
            case replies.Say(text) | replies.Refuse(text) | replies.CutOff(text):
                return {"content": text}
            case replies.Reply(value):
                return {"content": json.dumps(value)}
            case replies.Shell(command):
                described = {"description": "A command"} if is_copilot or is_opencode else {}
                return _call("bash", {"command": command} | described)
            case replies.LoadSkill(name) if "skill" in self.tools:
                return _call("skill", {"skill" if is_copilot else "name": name})
            case replies.LoadSkill(name):
                return _call("read", {"path": f".agents/skills/{name}/SKILL.md"})
            case replies.ReadFile(path):
                return _call("view" if is_copilot else "read", {path_field: path})
            case replies.WriteFile(path, text) if is_copilot:
                return _call("create", {"path": path, "file_text": text})
            case replies.WriteFile(path, text):
                return _call("write", {path_field: path, "content": text})
            case replies.CallTool(name, arguments):
                return _call(name, arguments)
        raise TypeError(f"not a reply: {reply!r}")

    def _said(self, role):
        messages = [message for message in self.body["messages"] if message["role"] == role]
        return ["\n".join(texts(message.get("content"))) for message in messages]


def _call(name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": new_id("call"), "type": "function", "function": function}
    return {"tool_calls": [call]}
