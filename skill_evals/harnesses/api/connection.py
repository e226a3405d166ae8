"""Requests to a Messages endpoint, which end as soon as their box is stopped."""

import os
import re
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from skill_evals.harnesses.base import ProviderError
from skill_evals.harnesses.causes import cause_of_status
from skill_evals.harnesses.credentials import without_credentials
from skill_evals.records import Record
from skill_evals.traces.events import Cause, Tokens

if TYPE_CHECKING:
    import asyncio

    from anthropic import APIStatusError, AsyncAnthropic

T = TypeVar("T")

# Neither the Anthropic API nor llama.cpp gives an error code for this.
TOO_LONG = re.compile(r"prompt is too long|exceeds?\b.*\bcontext", re.IGNORECASE)
OUT_OF_CREDIT = re.compile(r"credit balance|usage limit|spend_limit_reached|billing_error")


class Endpoint(Record, frozen=True):
    url: str
    model: str
    api_key: str | None = None
    auth_token: str | None = None
    # A server of the user's own gets no proxy, and nothing that was meant for Anthropic.
    local: bool = False


class RequestError(ProviderError):
    def __init__(self, cause: Cause, message: str, retry_after: float | None = None) -> None:
        super().__init__(cause, message)
        self.retry_after = retry_after


class TooLongError(RequestError):
    """The request does not fit in the model's context."""


class StoppedError(ProviderError):
    def __init__(self) -> None:
        super().__init__("stall", "stopped before the model answered")


class Connection:
    """The SDK's async client, because only a task can be cancelled while it waits."""

    def __init__(
        self, endpoint: Endpoint, runner: "asyncio.Runner", stopped: threading.Event
    ) -> None:
        self.client = _open_client(endpoint)
        self._endpoint, self._runner, self._stopped = endpoint, runner, stopped

    def message(self, **request: Any) -> dict[str, Any]:
        async def stream() -> dict[str, Any]:
            async with self.client.messages.stream(model=self._endpoint.model, **request) as events:
                return (await events.get_final_message()).to_dict(mode="json", warnings=False)

        message = self._wait(stream)
        if not message.get("stop_reason"):
            raise RequestError("outage", "the model's reply broke off before its end")
        return message

    def post(self, path: str, **request: Any) -> object:
        body = {"model": self._endpoint.model, **request}
        return self._wait(lambda: self.client.post(path, body=body, cast_to=object))

    def _wait(self, request: Callable[[], Awaitable[T]]) -> T:
        import asyncio

        from anthropic import APIStatusError

        async def unless_stopped() -> T:
            task = asyncio.ensure_future(request())
            while not task.done():
                if self._stopped.is_set():
                    task.cancel()
                await asyncio.wait([task], timeout=0.05)
            return task.result()

        try:
            return self._runner.run(unless_stopped())
        except asyncio.CancelledError:
            raise StoppedError from None
        except APIStatusError as error:
            raise _explain(error) from error
        except Exception as error:  # the SDK has no one class for a stream that is cut or garbled
            reason = f"no usable reply from {without_credentials(self._endpoint.url)}: {error!r}"
            raise RequestError("outage", reason) from error


@contextmanager
def connect(endpoint: Endpoint, stopped: threading.Event) -> Iterator[Connection]:
    import asyncio

    with asyncio.Runner() as runner:
        connection = Connection(endpoint, runner, stopped)
        try:
            yield connection
        finally:
            runner.run(connection.client.close())


def tokens_used(message: dict[str, Any]) -> Tokens | None:
    usage = message.get("usage") or {}
    if usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None
    return Tokens(
        usage["input_tokens"],
        usage["output_tokens"],
        usage.get("cache_read_input_tokens") or 0,
        usage.get("cache_creation_input_tokens") or 0,
    )


def text_of(message: dict[str, Any]) -> str:
    return "".join(block["text"] for block in message["content"] if block["type"] == "text")


def _open_client(endpoint: Endpoint) -> "AsyncAnthropic":
    import anthropic

    inherited = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "") if endpoint.local else ""
    headers: dict[str, Any] = {
        line.partition(":")[0].strip(): anthropic.omit for line in inherited.splitlines()
    }
    if endpoint.local:
        headers["Authorization"] = f"Bearer {endpoint.auth_token}"
        # llama.cpp hangs up after a stream, sometimes just as the next request is sent.
        headers["Connection"] = "close"
    return anthropic.AsyncAnthropic(
        base_url=endpoint.url,
        api_key=endpoint.api_key,
        auth_token=endpoint.auth_token,
        default_headers=headers,
        http_client=anthropic.DefaultAsyncHttpxClient(trust_env=not endpoint.local),
        # Retries are ours, to be seen in the trace, and so is the time limit.
        max_retries=0,
        timeout=anthropic.Timeout(None, connect=10),
        open_telemetry=False,
    )


def _explain(error: "APIStatusError") -> RequestError:
    status = error.status_code
    message = f"{error.type or 'error'} ({status}): {error.api_message or error.message}"[:1000]
    if status == 413 or (status != 429 and TOO_LONG.search(message)):
        return TooLongError("setup", message)
    cause: Cause = "rate_limit" if error.type == "rate_limit_error" else cause_of_status(status)
    if OUT_OF_CREDIT.search(f"{message} {error.error_code}"):
        cause = "usage_limit"
    with suppress(KeyError, ValueError):
        return RequestError(cause, message, float(error.response.headers["retry-after"]))
    return RequestError(cause, message)
