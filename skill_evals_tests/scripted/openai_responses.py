"""The OpenAI Responses wire: Codex."""

import json
import re
import shlex

from skill_evals_tests.scripted import replies, rules
from skill_evals_tests.scripted.request import Request, event_stream, new_id, strings, texts

CALLS = ("function_call", "custom_tool_call")
STOPS = {replies.Refuse: "content_filter", replies.CutOff: "max_output_tokens"}
ADDED_BY_HARNESS = ("<environment_context>", "<skill>", "# AGENTS.md")


class ResponsesRequest(Request):
    wire = "responses"
    path_ending = "/responses"
    rules = staticmethod(rules.responses)
    too_long = replies.Fail(
        400,
        "Your input exceeds the context window of this model.",
        details={"type": "invalid_request_error", "code": "context_length_exceeded"},
    )
    usage_limit = replies.Fail(
        429, "The usage limit has been reached", details={"type": "usage_limit_reached"}
    )

    @property
    def prompt(self):
        said = [
            text
            for item in self.body["input"]
            if item.get("role") == "user"
            for text in texts(item["content"])
        ]
        return "\n".join(text for text in said if not text.startswith(ADDED_BY_HARNESS))

    @property
    def step(self):
        items = self.body["input"]
        return sum(item.get("type") in CALLS or item.get("role") == "assistant" for item in items)

    @property
    def tool_results(self):
        return ["\n".join(texts(item["output"])) for item in self.body["input"] if "output" in item]

    @property
    def tools(self):
        """Some models get their tools among the input, and some tools come in namespaces."""
        given = [
            tool for part in (self.body, *self.body["input"]) for tool in part.get("tools", ())
        ]
        flat = [tool for tool in given if "tools" not in tool]
        flat += [
            tool | {"namespace": group["name"]}
            for group in given
            for tool in group.get("tools", ())
        ]
        return {tool.get("name", tool["type"]): tool for tool in flat}

    @property
    def schema(self):
        return (self.body.get("text") or {}).get("format", {}).get("schema")

    def offers(self, skill):
        return self._listed_at(skill) is not None

    def error(self, fail):
        return {"error": {"type": "error", "message": fail.message} | (fail.details or {})}

    def respond(self, reply, model):
        response = {"id": new_id("resp"), "model": model}
        usage = {
            "input_tokens": self.prompt_tokens,
            "input_tokens_details": {"cached_tokens": self.cached_tokens},
            "output_tokens": replies.OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": self.prompt_tokens + replies.OUTPUT_TOKENS,
        }
        ending = {"status": "completed", "usage": usage}
        if stop := STOPS.get(type(reply)):
            ending |= {"status": "incomplete", "incomplete_details": {"reason": stop}}
        items = [] if reply == replies.Refuse() else [self._item(reply)]
        return event_stream(
            [
                {"type": "response.created", "response": response},
                *({"type": "response.output_item.done", "item": item} for item in items),
                {"type": f"response.{ending['status']}", "response": response | ending},
            ]
        )

    def _item(self, reply):
        match reply:
            case replies.Say(text) | replies.Refuse(text) | replies.CutOff(text):
                content = [{"type": "output_text", "text": text}]
                return {"type": "message", "role": "assistant", "content": content}
            case replies.Reply(value):
                return self._item(replies.Say(json.dumps(value)))
            case replies.Shell(command):
                return self._call("exec_command", {"cmd": command})
            case replies.LoadSkill(name):
                path = self._listed_at(name) or f".agents/skills/{name}/SKILL.md"
                return self._item(replies.ReadFile(path))
            case replies.ReadFile(path):
                return self._item(replies.Shell(f"cat {shlex.quote(path)}"))
            case replies.WriteFile(path, text):
                return self._write(path, text)
            case replies.CallTool(name, arguments):
                return self._call(name, arguments)
        raise TypeError(f"not a reply: {reply!r}")

    def _write(self, path, text):
        """A patch always ends a file with a newline, so other text goes through the shell."""
        if text.endswith("\n") and ("apply_patch" in self.tools or "exec" in self.tools):
            added = "".join(f"+{line}\n" for line in text.splitlines())
            patch = f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch"
            return self._call("apply_patch", patch)
        quoted = shlex.quote(path)
        command = f'mkdir -p "$(dirname {quoted})" && printf %s {shlex.quote(text)} > {quoted}'
        return self._item(replies.Shell(command))

    def _call(self, name, arguments):
        if name not in self.tools and "exec" in self.tools:
            return self._call("exec", f"text(await tools.{name}({json.dumps(arguments)}))")
        call = {"call_id": new_id("call"), "name": name}
        if namespace := self.tools.get(name, {}).get("namespace"):
            call["namespace"] = namespace
        if isinstance(arguments, str):
            return call | {"type": "custom_tool_call", "input": arguments}
        return call | {"type": "function_call", "arguments": json.dumps(arguments)}

    def _listed_at(self, skill):
        """The path of the skill's SKILL.md. Codex shortens it with an alias for its root."""
        listing = "\n".join(text for text in strings(self.body) if "<skills_instructions>" in text)
        found = re.search(rf"^- {re.escape(skill)}: .*\(file: (.+)\)$", listing, re.MULTILINE)
        if not found:
            return None
        alias, _, rest = found[1].partition("/")
        root = re.search(rf"^- `{re.escape(alias)}` = `(.+)`$", listing, re.MULTILINE)
        return f"{root[1]}/{rest}" if root else found[1]
