"""Multipart uploads. obstore sends a part again without saying so, and a throttled write would seem only slow."""

import mmap
import re
import ssl
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any
from urllib.parse import unquote
from xml.sax.saxutils import escape, unescape

import urllib3
from urllib3.exceptions import HTTPError, NewConnectionError, SSLError

from hpcbench.storage.fs.s3.address import Address
from hpcbench.storage.fs.s3.answers import UNTRUSTED, Refusal, Unusable
from hpcbench.storage.fs.s3.signing import Signer, query_text

PART_BYTES = 8 * 2**20
_MOST_PARTS = 9_000
_PARTS_AT_ONCE = 4
_KEPT_CONNECTIONS = 1024
# The timeout covers the sending of a whole piece, and a slow link is not a silent one.
_PIECE_BYTES = 2**19
# Gives a request's result, after as many tries as it takes.
Insist = Callable[[Callable[[], Any]], Any]


class Uploads:
    def __init__(self, address: Address, signer: Signer, timeout: float) -> None:
        self._address, self._signer, self._pool = address, signer, _pool(address, timeout)
        # Kept between uploads, since fresh memory costs more than the copy into it.
        self._idle_rooms: deque[list[memoryview]] = deque()

    def send(
        self,
        key: str,
        size: int,
        pieces: Iterable[bytes | memoryview],
        metadata: dict[str, str],
        insist: Insist,
    ) -> None:
        upload = {"uploadId": insist(partial(self._begin, key, metadata))}

        def send_part(number: int, part: memoryview) -> str:
            return str(insist(partial(self._put, key, upload | {"partNumber": str(number)}, part)))

        try:
            rooms = self._rooms(max(PART_BYTES, -(-size // _MOST_PARTS)))
            tags = _in_parts(pieces, rooms, send_part)
            self._idle_rooms.append(rooms)
            insist(partial(self._complete, key, upload, tags))
        except Exception:
            with suppress(Refusal, Unusable, OSError):
                self._request("DELETE", key, upload)
            raise

    def _rooms(self, part_bytes: int) -> list[memoryview]:
        """One for each part that may be on its way."""
        with suppress(IndexError):
            if len((rooms := self._idle_rooms.pop())[0]) == part_bytes:
                return rooms
        return [memoryview(mmap.mmap(-1, part_bytes, mmap.MAP_PRIVATE)) for _ in range(_PARTS_AT_ONCE)]

    def _begin(self, key: str, metadata: dict[str, str]) -> str:
        headers = {f"x-amz-meta-{name}": value for name, value in metadata.items()}
        text = self._request("POST", key, {"uploads": ""}, more=headers).data.decode(errors="replace")
        if not (found := re.search(r"<UploadId>([^<]+)</UploadId>", text)):
            raise Unusable("does not take multipart uploads")
        return unescape(found[1])

    def _put(self, key: str, query: dict[str, str], part: memoryview) -> str:
        if not (tag := self._request("PUT", key, query, part).headers.get("etag")):
            raise Unusable("does not confirm the parts of an upload (ETag)")
        return tag

    def _complete(self, key: str, upload: dict[str, str], tags: list[str]) -> None:
        parts = "".join(
            f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(tag)}</ETag></Part>"
            for number, tag in enumerate(tags, 1)
        )
        listing = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
        text = self._request("POST", key, upload, listing).data.decode(errors="replace")
        # S3 says 200 before it joins the parts, and may fail afterwards.
        if "</CompleteMultipartUploadResult>" not in text:
            raise Refusal(500, text)

    def _request(
        self,
        method: str,
        key: str,
        query: dict[str, str],
        body: bytes | memoryview = b"",
        more: dict[str, str] | None = None,
    ) -> urllib3.BaseHTTPResponse:
        url = self._address.url._replace(path=self._address.path_of(key), query=query_text(query))
        headers = self._signer.headers(method, url.path, url.query, body, more)
        # For a proxy, urllib3 adds a second Host unless it finds this spelling.
        headers |= {"Host": headers.pop("host"), "Content-Length": str(len(body))}
        pieces: Any = (body[at : at + _PIECE_BYTES] for at in range(0, len(body), _PIECE_BYTES))
        try:
            answer = self._pool.urlopen(method, url.geturl(), body=pieces, headers=headers, redirect=False)
        except HTTPError as error:
            raise _plainly(error) from None
        if answer.status >= 300:
            raise Refusal(answer.status, answer.data.decode(errors="replace"))
        return answer


def _in_parts(
    pieces: Iterable[bytes | memoryview], rooms: list[memoryview], send: Callable[[int, memoryview], str]
) -> list[str]:
    """Sends a few parts at a time, in threads that nothing waits for, and gives their tags in order."""
    tags: dict[int, str] = {}
    free: SimpleQueue[memoryview | Exception] = SimpleQueue()
    for room in rooms:
        free.put(room)

    def send_and_free(number: int, room: memoryview, length: int) -> None:
        try:
            tags[number] = send(number, room[:length])
            free.put(room)
        except Exception as error:  # noqa: BLE001 - free_room raises it again
            free.put(error)

    def free_room() -> memoryview:
        if isinstance(room := free.get(), Exception):
            raise room
        return room

    for number, (room, length) in enumerate(_filled(pieces, free_room), 1):
        threading.Thread(target=send_and_free, args=(number, room, length), daemon=True).start()
    for _ in rooms:
        free_room()
    return [tags[number] for number in sorted(tags)]


def _filled(
    pieces: Iterable[bytes | memoryview], free_room: Callable[[], memoryview]
) -> Iterator[tuple[memoryview, int]]:
    """Each piece is copied, since its maker reuses the memory while the part is still on its way."""
    room, length = None, 0
    for piece in (memoryview(piece) for piece in pieces):
        while piece:
            room = room or free_room()
            fits = min(len(piece), len(room) - length)
            room[length : length + fits] = piece[:fits]
            piece, length = piece[fits:], length + fits
            if length == len(room):
                yield room, length
                room, length = None, 0
    if room:
        yield room, length


def _pool(address: Address, timeout: float) -> urllib3.PoolManager:
    settings: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS, "timeout": timeout, "retries": False}
    if address.url.scheme == "https":
        settings["ssl_context"] = trust = ssl.create_default_context()
        # Python 3.13 alone refuses the certificates that many sites make for themselves.
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if address.certificates:
            trust.load_verify_locations(cadata=address.certificates)
    if not address.proxy:
        return urllib3.PoolManager(**settings)
    login = urllib3.util.parse_url(address.proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
    return urllib3.ProxyManager(address.proxy, proxy_headers=headers, **settings)


def _plainly(error: HTTPError) -> Exception:
    if isinstance(error, SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return Unusable(UNTRUSTED)
    # urllib3 counts a refused connection among its timeouts.
    silent = isinstance(error, urllib3.exceptions.TimeoutError) and not isinstance(error, NewConnectionError)
    return (
        TimeoutError()
        if silent or any(isinstance(it, TimeoutError) for it in error.args)
        else ConnectionError()
    )
