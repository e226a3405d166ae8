"""`skill-evals-webserver`: Dagster's web server, with its options, for its own pages alone.

A browser lets any page send requests to any address, and a request here can spend money."""

import os
import re
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import Any

import graphql
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from skill_evals.errors import InputError

HOSTS_VARIABLE = "SKILL_EVALS_UI_HOSTS"
HOST = re.compile(r"([\w.-]+|\[[0-9a-f:]+\])(:\d+)?")
LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


def named_hosts() -> list[str]:
    """Each as a browser's address bar has it: NAME or NAME:PORT."""
    hosts = os.environ.get(HOSTS_VARIABLE, "").lower().replace(",", " ").split()
    for host in hosts:
        if not HOST.fullmatch(host):
            raise InputError(
                f'{HOSTS_VARIABLE}: "{host}" is not a host name',
                "write names in full and without a scheme, like evals.example.com,10.0.0.5:3000",
            )
    return hosts


def guards(hosts: Sequence[str]) -> list[Middleware]:
    # Checking the host stops a page whose own name has been pointed at this machine.
    names = [*LOOPBACK, *(re.sub(r":\d+$", "", host) for host in hosts)]
    return [
        Middleware(TrustedHostMiddleware, allowed_hosts=names, www_redirect=False),
        Middleware(OwnPagesOnly, hosts=hosts),
    ]


class OwnPagesOnly:
    """Starlette's CORS middleware only hides the answer, and lets the request through."""

    def __init__(self, app: ASGIApp, hosts: Sequence[str]) -> None:
        self._app, self._hosts = app, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unframed(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Frame-Options"] = "DENY"
            await send(message)

        app = self._app
        if scope["type"] != "lifespan" and (refusal := self._refusal(HTTPConnection(scope))):
            app = PlainTextResponse(refusal, 403) if scope["type"] == "http" else WebSocketClose()
        await app(scope, receive, send_unframed)

    def _refusal(self, request: HTTPConnection) -> str | None:
        headers, method = request.headers, request.scope.get("method")
        # A proxy may put its own name for us in Host, so the named hosts count too.
        own = (headers["host"].lower(), *self._hosts)
        if "origin" in headers and headers["origin"].lower().partition("://")[2] not in own:
            return f"This UI answers only its own pages. Behind a proxy, set {HOSTS_VARIABLE}."
        followed_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not followed_link:
            return "This UI answers only its own pages."
        if method != "POST" and any(map(_may_change, request.query_params.getlist("query"))):
            return "A GraphQL mutation must be sent by POST."
        return None


def _may_change(query: str) -> bool:
    try:
        document = graphql.parse(query)
    except graphql.GraphQLSyntaxError:
        return False  # it cannot run, and the UI's own pages have a `query` too
    return any(
        isinstance(definition, graphql.OperationDefinitionNode)
        and definition.operation is not graphql.OperationType.QUERY
        for definition in document.definitions
    )


def main() -> None:
    import uvicorn

    try:
        ours = guards(named_hosts())
    except InputError as error:
        sys.exit(f"error: {error}")
    serve = uvicorn.run

    def serve_guarded(app: ASGIApp, **options: Any) -> None:
        for guard in reversed(ours):
            app = guard.cls(app, *guard.args, **guard.kwargs)
        serve(app, **options)

    # Dagster's command has no option for middleware, and this is how it starts its application.
    uvicorn.run = serve_guarded  # type: ignore[assignment]
    entry_points(group="console_scripts")["dagster-webserver"].load()()


if __name__ == "__main__":
    main()
