"""The store's files in S3-compatible storage, with leases for locks."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import IO

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import S3Store

from skill_evals.errors import SetupError
from skill_evals.store.files import spool

LEASE_SECONDS = 20
RETRIES = 7
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_FAILURES = (BaseError, OSError, ValueError)


class Bucket:
    def __init__(self, url: str) -> None:
        self._url = url
        # Without them the library would go looking for a cloud's metadata service.
        if missing := [name for name in _KEYS if not os.environ.get(name)]:
            raise SetupError(f"no keys for {url}", f"set {' and '.join(missing)}")
        with self._plainly():
            self._s3 = S3Store.from_url(url, retry_config={"max_retries": RETRIES})
            # A bucket that does not exist answers a read as a missing file does, and a list not.
            self._s3.list_with_delimiter()

    def open(self, path: str) -> IO[bytes] | None:
        with self._plainly():
            try:
                chunks = self._s3.get(path).stream()
            except FileNotFoundError as error:
                if "NoSuchKey" not in str(error):  # a proxy's 404, or a bucket that has gone
                    raise
                return None
            content = spool()
            for chunk in chunks:
                content.write(chunk)
            content.seek(0)
            return content

    def read(self, path: str) -> bytes | None:
        if (content := self.open(path)) is None:
            return None
        with content:
            return content.read()

    def size(self, path: str) -> int:
        return len(self.read(path) or b"")

    def write(self, path: str, source: IO[bytes]) -> None:
        with self._plainly():
            self._s3.put(path, source)

    def under(self, folder: str) -> list[str]:
        with self._plainly():
            return [found["path"] for found in self._s3.list(folder).collect()]

    @contextmanager
    def lock(self, path: str, give_up: threading.Event | None) -> Iterator[None]:
        pause = 0.02
        while (tag := self._take(path)) is None:
            if give_up and give_up.is_set():
                raise CancelledError
            time.sleep(pause := min(pause * 1.5, 1))
        done = threading.Event()
        keeper = threading.Thread(target=self._keep, args=(path, tag, done), daemon=True)
        keeper.start()
        try:
            yield
        finally:
            done.set()
            keeper.join()

    def _take(self, path: str) -> str | None:
        """The lease's ETag, or None while another holds it."""
        with self._plainly():
            with suppress(AlreadyExistsError, PreconditionError):
                return self._s3.put(path, _fresh(), mode="create")["e_tag"]
            with suppress(FileNotFoundError, AlreadyExistsError, PreconditionError):
                lease = self._s3.head(path)
                # The storage's clock, since those of two machines may disagree.
                self._s3.put("locks/clock", b"")
                age = self._s3.head("locks/clock")["last_modified"] - lease["last_modified"]
                if age > timedelta(seconds=LEASE_SECONDS):
                    return self._renew(path, lease["e_tag"])
        return None

    def _keep(self, path: str, tag: str | None, done: threading.Event) -> None:
        """A failure here leaves the lease to expire."""
        while not done.wait(LEASE_SECONDS / 4):
            with suppress(*_FAILURES):
                tag = self._renew(path, tag)
        with suppress(*_FAILURES):
            self._renew(path, tag)  # fails if the lease has become another's
            self._s3.delete(path)

    def _renew(self, path: str, tag: str | None) -> str | None:
        return self._s3.put(path, _fresh(), mode={"e_tag": tag})["e_tag"]

    @contextmanager
    def _plainly(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            cause = str(error).partition("\n\nDebug source")[0]
            raise SetupError(
                f"cannot use the store at {self._url}: {' '.join(cause.split())[:400]}",
                "check the bucket, AWS_ENDPOINT_URL, AWS_REGION and the keys",
            ) from error


def _fresh() -> bytes:
    """An ETag is a hash of the content, and must change at each renewal."""
    return os.urandom(16)
