"""GETs over plain HTTP, from the socket straight into the reader's memory.

A body takes one system call, with no copy in this process and the interpreter's lock free. obstore copies it twice,
and Python's HTTP clients spend longer on the headers than a small object takes to arrive.
"""

import random
import re
import socket
import struct
import time
from collections import deque
from contextlib import closing
from http.client import HTTPException, HTTPResponse

from hpcbench.storage.fs.reader import Buffer
from hpcbench.storage.fs.s3.address import Address
from hpcbench.storage.fs.s3.answers import NO_LENGTH, NO_RANGES, WHOLE_BYTES, Fetched, Refusal, Unusable
from hpcbench.storage.fs.s3.signing import Signer

# A firewall may forget an idle connection without a word, and the next request would wait out its timeout.
_IDLE_S = 60.0
# The kernel's timeout covers a whole call, however much arrives in it. So silence is counted in shorter waits.
_WAITS = 4
_HEAD_BYTES, _MOST_HEAD_BYTES = 4096, 2**16
_STATUS_LINE = len(b"HTTP/1.1 200")
_SUCCESS = (b"HTTP/1.1 200", b"HTTP/1.1 206", b"HTTP/1.0 200", b"HTTP/1.0 206")
_LENGTH = re.compile(rb"\ncontent-length:[ \t]*(\d{1,19})[ \t]*\r")
_RANGE = re.compile(rb"\ncontent-range:[ \t]*bytes (\d{1,19})-(\d{1,19})/(\d{1,19})")
_LAST_ANSWER = re.compile(rb"\nconnection:[^\r]*close")
_FILLED = int(socket.MSG_WAITALL)
_GLANCE, _POLL = int(socket.MSG_PEEK | socket.MSG_WAITALL), int(socket.MSG_PEEK | socket.MSG_DONTWAIT)


class PlainReader:
    def __init__(self, address: Address, signer: Signer, timeout: float) -> None:
        self._address, self._signer, self._timeout = address, signer, timeout
        self._idle: deque[tuple[socket.socket, float]] = deque()

    def get(self, key: str, span: range | None, buffer: Buffer) -> Fetched:
        path = self._address.path_of(key)
        headers = self._signer.headers("GET", path)
        if span:
            headers["range"] = f"bytes={span.start}-{span.stop - 1}"
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        link, reusable = self._kept() or self._connected(), False
        try:
            link.sendall(f"GET {path} HTTP/1.1\r\nuser-agent: hpcbench\r\n{lines}\r\n".encode())
            head, start = self._head(link)
            length, size = _sizes(head, span)
            if not span and length > WHOLE_BYTES:
                return Fetched(size, memoryview(b""))
            if len(start) > length:
                raise ConnectionError("the answer is longer than it says")
            view, got = buffer.room_for(length), len(start)
            view[:got] = start
            while got < length:
                got += _receive(link, view[got:], _FILLED)
            reusable = head.startswith(b"http/1.1") and not _LAST_ANSWER.search(head)
            return Fetched(size, view)
        finally:
            if reusable:
                self._idle.append((link, time.monotonic()))
            else:
                link.close()

    def _head(self, link: socket.socket) -> tuple[bytes, bytes]:
        """A good answer's status and headers, in lower case, and what has come of its body."""
        scratch = memoryview(bytearray(_HEAD_BYTES))
        if (seen := _receive(link, scratch[:_STATUS_LINE], _GLANCE)) < _STATUS_LINE:
            raise ConnectionError("the answer was cut short")
        if scratch[:seen].tobytes() not in _SUCCESS:
            raise self._refusal(link)
        text = b""
        while (end := text.find(b"\r\n\r\n")) < 0:
            if len(text) > _MOST_HEAD_BYTES:
                raise ConnectionError("the answer's headers do not end")
            text += scratch[: _receive(link, scratch, 0)]
        return text[: end + 2].lower(), text[end + 4 :]

    def _refusal(self, link: socket.socket) -> Refusal:
        """It is rare and comes in many shapes, so the standard library reads it."""
        link.settimeout(self._timeout)
        try:
            with closing(HTTPResponse(link)) as answer:
                answer.begin()
                return Refusal(answer.status, answer.read(_MOST_HEAD_BYTES).decode(errors="replace"))
        except HTTPException:
            raise ConnectionError("the answer is not HTTP") from None

    def _kept(self) -> socket.socket | None:
        """One that the server has closed meanwhile is no fault, and must not count as a retry."""
        while True:
            try:
                link, since = self._idle.pop()
            except IndexError:
                return None
            try:
                link.recv(1, _POLL)
            except OSError as error:
                if isinstance(error, BlockingIOError) and time.monotonic() - since < _IDLE_S:
                    return link
            link.close()

    def _connected(self) -> socket.socket:
        # Stores spread their clients over the addresses of one name.
        found = socket.getaddrinfo(self._address.url.hostname, self._address.port, type=socket.SOCK_STREAM)
        *others, last = random.sample([str(address[0]) for *_, address in found], len(found))
        for host in others:
            try:
                return self._connected_to(host)
            except OSError:
                continue
        return self._connected_to(last)

    def _connected_to(self, host: str) -> socket.socket:
        link = socket.create_connection((host, self._address.port), self._timeout)
        # Python's own timeout makes a socket non-blocking, and so undoes MSG_WAITALL.
        link.settimeout(None)
        wait = divmod(round(1e6 * self._timeout / _WAITS), 10**6)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", *wait))
        return link


def _receive(link: socket.socket, view: memoryview, flags: int) -> int:
    for _ in range(_WAITS):
        try:
            if got := link.recv_into(view, 0, flags):
                return got
        except BlockingIOError:
            continue
        raise ConnectionError("the server closed the connection")
    raise TimeoutError


def _sizes(head: bytes, span: range | None) -> tuple[int, int]:
    """The body's and the object's, once the body is known to be the bytes that were asked for."""
    if not (found := _LENGTH.search(head)) or b"\ntransfer-encoding:" in head:
        raise Unusable(NO_LENGTH)
    first, stop = 0, (length := int(found[1]))
    size = length
    if head.startswith(b"206", _STATUS_LINE - 3):
        if not (found := _RANGE.search(head)):
            raise Unusable(NO_RANGES)
        first, stop, size = int(found[1]), int(found[2]) + 1, int(found[3])
    span = span or range(size)
    if (first, stop, length) != (span.start, min(span.stop, size), stop - first):
        raise Unusable(NO_RANGES)
    return length, size
