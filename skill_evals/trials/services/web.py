"""The services that listen on a port: routes, MCP tools, and the front of an author's program."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import Any

import uvicorn
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from skill_evals.cases.services import ServedTool, Service
from skill_evals.harnesses.base import ProviderError
from skill_evals.records import encode
from skill_evals.traces.events import ServiceCall
from skill_evals.trials.services.replies import Replies

LARGEST_REQUEST = 64 << 20
START_SECONDS = 30
# These describe one connection, and are not passed on to the next.
_OF_THE_CONNECTION = ("connection", "keep-alive", "transfer-encoding", "content-length", "expect")
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", dict: "object", list: "array"}

Headers = list[tuple[str, str]]
# From a method, a target, headers and a body to a status, headers and a body.
Exchange = Callable[[str, str, Headers, bytes], tuple[int, Headers, bytes]]

# What an agent sends to a port is in the trace, and does not belong on the author's terminal.
logging.getLogger("uvicorn.error").addFilter(
    lambda _: not threading.current_thread().name.startswith("service ")
)


@contextmanager
def listening(name: str, app: ASGIApp, listener: socket.socket, *, mcp: bool) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,
        proxy_headers=False,
        interface="asgi3",
        ws="none",
        lifespan="on" if mcp else "off",
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(
        target=lambda: asyncio.run(server.serve([listener])), name=f"service {name}", daemon=True
    )
    thread.start()
    try:
        while thread.is_alive() and not server.started:
            thread.join(0.005)
        if not server.started:
            raise ProviderError("setup", f'the service "{name}" did not start')
        yield
    finally:
        server.should_exit = True
        thread.join(START_SECONDS)


def routes_app(name: str, replies: Replies) -> ASGIApp:
    def exchange(method: str, target: str, _: Headers, body: bytes) -> tuple[int, Headers, bytes]:
        reply = replies.to_request(name, f"{method} {target}", body.decode(errors="replace"))
        is_text = reply.json is None
        headers = {"content-type": "text/plain; charset=utf-8" if is_text else "application/json"}
        headers |= {header.lower(): value for header, value in reply.headers.items()}
        content = reply.text.encode() if is_text else encode(reply.json)
        return reply.status, list(headers.items()), content

    return _app(exchange)


def program_app(name: str, replies: Replies, program: Exchange) -> ASGIApp:
    def exchange(
        method: str, target: str, sent: Headers, body: bytes
    ) -> tuple[int, Headers, bytes]:
        try:
            status, headers, content = program(method, target, sent, body)
        except (OSError, HTTPException):
            status, headers, content = 502, [], b"Bad Gateway"
        given, said = (part.decode(errors="replace") for part in (body, content))
        request = f"{method} {target}"
        replies.note(ServiceCall(name, "http", request, given, f"{status} {said}", status >= 400))
        return status, headers, content

    return _app(exchange)


def _app(exchange: Exchange) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        request, body = Request(scope, receive), bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > LARGEST_REQUEST:
                    await Response(status_code=413)(scope, receive, send)
                    return
        except ClientDisconnect:
            return
        target = b"?".join(filter(None, (scope["raw_path"], scope["query_string"]))).decode()
        sent = _passed_on(request.headers.items())
        status, headers, content = await run_in_threadpool(
            exchange, request.method, target, sent, bytes(body)
        )
        response = Response(b"" if status in (204, 304) else content, status)
        for header, value in _passed_on(headers):
            response.headers.append(header, value)
        await response(scope, receive, send)

    return app


def _passed_on(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _OF_THE_CONNECTION]


def tools_app(name: str, service: Service, replies: Replies) -> ASGIApp:
    from mcp import types
    from mcp.server.lowlevel import Server

    async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
        replies.listed.add(name)
        return types.ListToolsResult(
            tools=[
                types.Tool(name=tool, description=one.description, input_schema=_parameters(one))
                for tool, one in service.tools.items()
            ]
        )

    async def call_tool(
        _context: object, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        text, failed = replies.to_tool(name, call.name, call.arguments or {})
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)

    server: Server[Any] = Server(name, on_list_tools=list_tools, on_call_tool=call_tool)
    return server.streamable_http_app(json_response=True, stateless_http=True)


def _parameters(tool: ServedTool) -> dict[str, Any]:
    """As written, else the arguments that its replies tell apart."""
    named = {
        key: {"type": _JSON_TYPES.get(type(value), "string")}
        for reply in tool.replies
        for key, value in reply.when.items()
    }
    return tool.parameters or {"type": "object", "properties": named, "additionalProperties": True}
