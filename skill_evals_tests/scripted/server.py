"""Serves a script on loopback."""

import json
import select
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from skill_evals_tests.scripted import rules
from skill_evals_tests.scripted.anthropic_messages import MessagesRequest
from skill_evals_tests.scripted.chat_completions import ChatRequest
from skill_evals_tests.scripted.gemini_contents import GeminiRequest
from skill_evals_tests.scripted.openai_responses import ResponsesRequest
from skill_evals_tests.scripted.replies import Drop, Fail, Hang, Say, Trickle, UsageLimit

WIRES = (MessagesRequest, ResponsesRequest, ChatRequest, GeminiRequest)
LONGEST_HANG = 600


class ScriptedModel(ThreadingHTTPServer):
    """`script` takes a Request and returns a reply. It may be replaced at any time."""

    request_queue_size = 128

    def __init__(self, script=lambda request: Say("Done."), port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.script = script
        self.requests = []
        # As a proxy it refuses everything, and notes the hosts that were asked for.
        self.proxied = []
        # The model behind every name, and the one behind the judge's alone.
        self.answers_as = self.judges_as = None
        self.context_tokens = 1_000_000
        # Whether usage follows the prompt's length and a prefix cache, and is not fixed.
        self.counts_tokens = False
        self.cache = set()
        # Why each request that a real API would turn down was, without asking the script.
        self.rejected = []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def env(self):
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "made-up-anthropic-key",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "made-up-openai-key",
        }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        wire = next((wire for wire in WIRES if path.endswith(wire.path_ending)), None)
        # A harness that was stopped has hung up.
        with suppress(ConnectionError):
            if wire is None:
                self.send_error(HTTPStatus.NOT_FOUND)
            elif len(body) == int(self.headers["Content-Length"]):
                self._answer(wire(json.loads(body), self.headers, path))

    def do_GET(self):
        """Tells Codex at once that there are no WebSockets here."""
        self.protocol_version = "HTTP/1.1"  # or it does not read the status, and tries for 7 s
        self.send_error(HTTPStatus.UPGRADE_REQUIRED)

    def do_CONNECT(self):
        self.server.proxied.append(self.path)
        self.send_error(HTTPStatus.FORBIDDEN)

    def log_message(self, *_):
        pass

    def _answer(self, request):
        self.server.requests.append(request)
        if reply := self._rejection(request):
            self.server.rejected.append(reply.message)
        elif (reply := self.server.script(request)) == UsageLimit():
            reply = request.usage_limit
        if isinstance(reply, Fail):
            body = json.dumps(request.error(reply)).encode()
            self._send(reply.status, "application/json", body, len(body), reply.headers)
            return
        if reply == Hang(midway=False):
            self._wait_for_hang_up()
            return
        if self.server.counts_tokens:
            request.prompt_tokens, request.cached_tokens = rules.prompt_tokens(request.body), 0
            request.use_cache(self.server.cache)
        dropped = isinstance(reply, Drop | Hang)
        judge = self.server.judges_as if request.schema else None
        model = judge or self.server.answers_as or request.model
        if isinstance(reply, Trickle):
            self._trickle(request.respond(Say("more more "), model))
            return
        whole = b"".join(chunks := request.respond(Say("") if dropped else reply, model))
        kind = "text/event-stream" if request.streams else "application/json"
        self._send(HTTPStatus.OK, kind, chunks[0][:-1] if dropped else whole, len(whole))
        if isinstance(reply, Hang):
            self._wait_for_hang_up()
        elif dropped and request.wire == "chat":
            time.sleep(0.5)  # or opencode never reads the part that it was sent

    def _rejection(self, request):
        if int(self.headers["Content-Length"]) > rules.MOST_BYTES:
            return Fail(413, "Request exceeds the maximum size")
        if complaint := next(request.rules(request.body), None):
            return Fail(400, complaint)
        too_long = rules.prompt_tokens(request.body) > self.server.context_tokens
        return request.too_long if too_long else None

    def _trickle(self, chunks):
        first_text = next(place for place, chunk in enumerate(chunks) if b"more " in chunk)
        self._send(HTTPStatus.OK, "text/event-stream", b"".join(chunks[:first_text]), 1 << 30)
        while not select.select([self.connection], [], [], 0.1)[0]:
            self.wfile.write(chunks[first_text])

    def _wait_for_hang_up(self):
        select.select([self.connection], [], [], LONGEST_HANG)

    def _send(self, status, kind, body, length, headers=None):
        self.send_response(status)
        for name, value in (
            {"Content-Type": kind, "Content-Length": length} | (headers or {})
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
