"""Carries TCP connections through files, between a box with a network of its own and us.

Files cross every sandbox, and sockets do not. A copy of this module runs in the box, on whichever
python3 is there, so it imports nothing of ours.
"""

from __future__ import annotations

import os
import socket
import stat
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import suppress

HOST = "127.0.0.1"
SHORTEST_PAUSE, LONGEST_PAUSE = 0.002, 0.02
CHUNK = 1 << 15
# A file does not hold a sender back as a socket does, so an endless one would fill the disk.
MOST_BYTES = 80 << 20


def open_in(folder: int, name: str, flags: int) -> int:
    """The other side may have put a link or a pipe there."""
    file = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(file).st_mode):
        os.close(file)
        raise OSError(f"{name} is not a file")
    if flags & os.O_CREAT:
        os.fchmod(file, 0o666)  # a container runs as another user than root
    return file


def create_in(folder: int, name: str) -> int:
    return open_in(folder, name, os.O_RDWR | os.O_CREAT | os.O_EXCL)


def arrivals(folder: int, ending: str, over: threading.Event) -> Iterator[str]:
    """The names, without `ending`, of files that are each to be removed once seen."""
    while not over.wait(LONGEST_PAUSE):
        for name in sorted(os.listdir(folder)):
            if name.endswith(ending):
                yield name[: -len(ending)]


def call(connection: socket.socket, folder: int, port: int, over: threading.Event) -> None:
    """Hands a connection to whoever `answer`s for that port."""
    name = uuid.uuid4().hex
    theirs = create_in(folder, f"{name}.down")
    _carry(connection, create_in(folder, f"{name}.{port}.up"), theirs, over)


def answer(folder: int, port: int, over: threading.Event) -> None:
    for name in arrivals(folder, f".{port}.up", over):
        with suppress(OSError):
            try:
                theirs = open_in(folder, f"{name}.{port}.up", os.O_RDONLY)
            finally:
                os.unlink(f"{name}.{port}.up", dir_fd=folder)
            ours = open_in(folder, f"{name}.down", os.O_WRONLY)
            os.unlink(f"{name}.down", dir_fd=folder)
            connection = socket.socket()
            connection.connect_ex((HOST, port))  # a refusal reaches the caller as an early end
            _carry(connection, ours, theirs, over)


def _carry(connection: socket.socket, ours: int, theirs: int, over: threading.Event) -> None:
    """Each piece is written after its length, and an empty one ends that direction."""

    def send() -> None:
        with suppress(OSError), os.fdopen(ours, "wb", buffering=0) as file:
            with suppress(OSError):
                for piece in iter(lambda: connection.recv(CHUNK), b""):
                    file.write(len(piece).to_bytes(2, "big") + piece)
                    if file.tell() > MOST_BYTES:
                        break
            file.write(bytes(2))

    def read(size: int) -> bytes:
        found, pause = b"", SHORTEST_PAUSE
        while len(found := found + os.read(theirs, size - len(found))) < size:
            if over.wait(pause):
                return b""
            pause = min(2 * pause, LONGEST_PAUSE)
        return found

    def both() -> None:
        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        with suppress(OSError):
            while piece := read(int.from_bytes(read(2), "big")):
                connection.sendall(piece)
            connection.shutdown(socket.SHUT_RDWR if over.is_set() else socket.SHUT_WR)
        os.close(theirs)
        sender.join()
        connection.close()

    threading.Thread(target=both, daemon=True).start()


def _listen(folder: int, ports: list[int], over: threading.Event) -> None:
    """Goes on in the background, once every port is open."""
    listeners = {port: socket.create_server((HOST, port)) for port in ports}
    if os.fork():
        return

    def accept(port: int) -> None:
        while True:
            call(listeners[port].accept()[0], folder, port, over)

    for port in ports:
        threading.Thread(target=accept, args=(port,)).start()
    over.wait()


if __name__ == "__main__":
    role, place, *numbers = sys.argv[1:]
    opened, never = os.open(place, os.O_RDONLY), threading.Event()
    if role == "listen":
        _listen(opened, [int(number) for number in numbers], never)
    else:
        answer(opened, int(numbers[0]), never)
