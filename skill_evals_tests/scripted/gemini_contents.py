"""The Gemini wire: Gemini CLI."""

import json
import re

from skill_evals_tests.scripted import replies, rules
from skill_evals_tests.scripted.request import Request, data_stream, schema_in, strings, texts

STOPS = {replies.Refuse: "SAFETY", replies.CutOff: "MAX_TOKENS"}
ADDED_BY_HARNESS = ("<session_context>",)


class GeminiRequest(Request):
    wire = "gemini"
    path_ending = ("streamGenerateContent", "generateContent")
    rules = staticmethod(rules.gemini)
    too_long = replies.Fail(400, "The input token count exceeds the maximum number allowed.")
    usage_limit = replies.Fail(
        429,
        "You exceeded your current quota, please check your plan and billing details.",
        details={
            "status": "RESOURCE_EXHAUSTED",
            "details": [
                {
                    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
                    "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}],
                }
            ],
        },
    )

    def __init__(self, body, headers, path):
        super().__init__(body, headers, path)
        self.model = re.search("models/([^:]+)", path)[1]
        self.streams = "stream" in path

    @property
    def prompt(self):
        said = texts(self._parts("user"))
        return "\n".join(text for text in said if not text.startswith(ADDED_BY_HARNESS))

    @property
    def step(self):
        return sum(content["role"] == "model" for content in self.body["contents"])

    @property
    def tool_results(self):
        results = filter(None, (part.get("functionResponse") for part in self._parts("user")))
        return ["\n".join(strings(result["response"])) for result in results]

    @property
    def tools(self):
        groups = [group.get("functionDeclarations", ()) for group in self.body.get("tools", ())]
        return {tool["name"]: tool for group in groups for tool in group}

    @property
    def schema(self):
        return schema_in(self.text)

    def offers(self, skill):
        return f"<name>{skill}</name>" in self.text

    def error(self, fail):
        return {"error": {"code": fail.status, "message": fail.message} | (fail.details or {})}

    def respond(self, reply, model):
        usage = {
            "promptTokenCount": self.prompt_tokens,
            "cachedContentTokenCount": self.cached_tokens,
            # Thinking is billed as output.
            "candidatesTokenCount": replies.OUTPUT_TOKENS - 10,
            "thoughtsTokenCount": 10,
            "totalTokenCount": self.prompt_tokens + replies.OUTPUT_TOKENS,
        }
        parts = [self._part(reply)]
        if self.streams and (text := parts[0].get("text")):
            parts = [{"text": text[: len(text) // 2]}, {"text": text[len(text) // 2 :]}]
        chunks = [
            {"candidates": [{"content": {"role": "model", "parts": [part]}}], "modelVersion": model}
            for part in parts
        ]
        chunks[-1]["candidates"][0]["finishReason"] = STOPS.get(type(reply), "STOP")
        if reply == replies.Refuse():
            del chunks[-1]["candidates"][0]["content"]
        chunks[-1]["usageMetadata"] = usage
        return data_stream(chunks) if self.streams else [json.dumps(chunks[0]).encode()]

    def _part(self, reply):
        match reply:
            case replies.Say(text) | replies.Refuse(text) | replies.CutOff(text):
                return {"text": text}
            case replies.Reply(value):
                return {"text": json.dumps(value)}
            case replies.Shell(command):
                return _call("run_shell_command", {"command": command})
            case replies.LoadSkill(name):
                return _call("activate_skill", {"name": name})
            case replies.ReadFile(path):
                return _call("read_file", {"file_path": path})
            case replies.WriteFile(path, text):
                return _call("write_file", {"file_path": path, "content": text})
            case replies.CallTool(name, arguments):
                return _call(name, arguments)
        raise TypeError(f"not a reply: {reply!r}")

    def _parts(self, role):
        contents = [content for content in self.body["contents"] if content["role"] == role]
        return [part for content in contents for part in content["parts"]]


def _call(name, arguments):
    return {"functionCall": {"name": name, "args": arguments}}
