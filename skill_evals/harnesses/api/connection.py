"""Requests to a Messages endpoint, which end as soon as their box is stopped."""

import math
import os
import threading
import time
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, TypeVar, cast

from skill_evals import shortening
from skill_evals.harnesses.base import ProviderError
from skill_evals.harnesses.causes import cause_of_status, is_too_long
from skill_evals.harnesses.logins import without_credentials
from skill_evals.patterns import lazy
from skill_evals.records import Record
from skill_evals.traces import faults
from skill_evals.traces.events import Cause, Tokens

if TYPE_CHECKING:
    import asyncio

    from anthropic import APIStatusError, AsyncAnthropic

T = TypeVar("T")

# A provider that asks for a longer wait has run out for now.
LONGEST_RETRY_AFTER = 300.0
CUT_SHORT = ("max_tokens", "model_context_window_exceeded")
OUT_OF_CREDIT = lazy(r"credit balance|usage limit|spend_limit_reached|billing_error")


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
        self,
        endpoint: Endpoint,
        runner: "asyncio.Runner",
        stopped: threading.Event,
        hold: Callable[[float], None],
    ) -> None:
        self.client = _open_client(endpoint)
        self._endpoint, self._runner, self._stopped, self._hold = endpoint, runner, stopped, hold
        self._heard = 0.0

    def stream(
        self, patience: float = math.inf, **request: Any
    ) -> Generator[None, None, dict[str, Any]]:
        """Yields whenever more of the reply has come. Gives up after `patience` silent seconds."""

        async def read() -> dict[str, Any]:
            async with self.client.messages.stream(model=self._endpoint.model, **request) as events:
                async for _ in events:
                    self._heard = time.monotonic()
                return (await events.get_final_message()).to_dict(mode="json", warnings=False)

        message = yield from self._wait(read(), patience)
        if not message.get("stop_reason"):
            raise RequestError("outage", "the model's reply broke off before its end")
        return message

    def message(self, **request: Any) -> dict[str, Any]:
        """For a question, which has no trial's time limit around it."""
        return _outcome(self.stream(faults.LONGEST_SILENCE, **request))

    def post(self, path: str, **request: Any) -> object:
        body = {"model": self._endpoint.model, **request}
        return _outcome(self._wait(self.client.post(path, body=body, cast_to=object), math.inf))

    def _wait(self, request: Coroutine[Any, Any, T], patience: float) -> Generator[None, None, T]:
        import asyncio

        from anthropic import APIStatusError

        loop = self._runner.get_loop()
        task = loop.create_task(request)
        self._heard = told = time.monotonic()
        while not task.done():
            if self._stopped.is_set() or time.monotonic() - self._heard > patience:
                task.cancel()
            loop.run_until_complete(asyncio.wait([task], timeout=0.05))
            if self._heard > told:
                told = self._heard
                yield
        try:
            return task.result()
        except asyncio.CancelledError:
            if self._stopped.is_set():
                raise StoppedError from None
            raise RequestError("stall", f"the provider sent nothing for {patience:.0f} s") from None
        except APIStatusError as error:
            explained = _explain(error)
            if explained.retry_after:
                self._hold(explained.retry_after)
            raise explained from error
        except Exception as error:  # the SDK has no one class for a stream that is cut or garbled
            reason = f"no usable reply from {without_credentials(self._endpoint.url)}: {error!r}"
            raise RequestError("outage", reason) from error


@contextmanager
def connect(
    endpoint: Endpoint, stopped: threading.Event, hold: Callable[[float], None]
) -> Iterator[Connection]:
    """`hold` is told for how many seconds the provider asks to be left alone."""
    import asyncio

    with asyncio.Runner() as runner:
        connection = Connection(endpoint, runner, stopped, hold)
        try:
            yield connection
        finally:
            runner.run(connection.client.close())


def _outcome(steps: Generator[None, None, T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast(T, end.value)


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
    message = shortening.head(
        f"{error.type or 'error'} ({status}): {error.api_message or error.message}", 1000
    )
    if status == 413 or (status != 429 and is_too_long(message)):
        return TooLongError("setup", message)
    cause: Cause = "rate_limit" if error.type == "rate_limit_error" else cause_of_status(status)
    if OUT_OF_CREDIT.search(f"{message} {error.error_code}"):
        cause = "usage_limit"
    wait = _seconds_until(error.response.headers.get("retry-after", ""))
    if wait is None or cause not in ("rate_limit", "outage"):
        return RequestError(cause, message)
    if wait > LONGEST_RETRY_AFTER:
        return RequestError("usage_limit", f"{message}; it asks to wait {wait:.0f} s")
    return RequestError(cause, message, wait)


def _seconds_until(retry_after: str) -> float | None:
    """The header holds seconds, or a date."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
