"""A bucket of an S3 server."""

import secrets
from collections.abc import Iterable, Iterator
from itertools import count, islice

from hpcbench.storage.fs.file_store import Content
from hpcbench.storage.fs.reader import Buffer, Damaged, Source
from hpcbench.storage.fs.s3.client import S3Client
from hpcbench.storage.fs.s3.listing import sizes_under
from hpcbench.storage.spec.dataset_layout import hashed
from hpcbench.storage.spec.options import Storage

# An object that is read whole takes one request up to this size. Beyond it, reads go by parts.
WHOLE_BYTES = 32 * 2**20
PART_BYTES = 8 * 2**20
_MOST_PARTS, _PARTS_AT_ONCE = 9_000, 4
# Asked for on opening, since every format has a header.
_HEAD = (0, 4096)
_OWNER, _WRITE = "hpcbench", "hpcbench-write"


class ObjectSource(Source):
    def __init__(self, store: "ObjectStore", path: str, buffer: Buffer, whole: bool) -> None:
        self.path, self.buffer, self._store, self._key = path, buffer, store, store.key(path)
        self.size, self._held = self._get(None if whole else _HEAD)
        if not self.size:
            raise Damaged("is empty")

    def _get(self, span: tuple[int, int] | None) -> tuple[int, memoryview]:
        """The whole object's size, and the bytes: none, where all of one over WHOLE_BYTES was asked for."""

        def request() -> tuple[int, memoryview]:
            answer = self._store.client.library.get(self._key, options={"range": span} if span else None)
            size = answer.meta["size"] if span else answer.range[1]
            return size, memoryview(answer.bytes() if span or size <= WHOLE_BYTES else b"")

        return self._store.client.call(self.path, request)

    def sibling(self, ending: str) -> Source:
        return self._store.open(self.path + ending, self.buffer)

    def close(self) -> None:
        self._held = memoryview(b"")

    def read(self, offset: int, length: int) -> memoryview:
        stop = offset + length
        if stop <= len(self._held) or not length:
            view = self._held[offset:stop]
        elif stop <= self.size:
            _, view = self._get((offset, stop))
        if stop > self.size or len(view) != length:
            raise Damaged(f"is truncated: it ends before byte {stop:,}")
        self.buffer.bytes_read += length
        return view

    def chunks(self, start: int, stop: int) -> Iterator[memoryview]:
        span = max(self.buffer.capacity, PART_BYTES, len(self._held))
        for offset in range(start, stop, span):
            yield self.read(offset, min(span, stop - offset))


class ObjectStore:
    cached = False

    def __init__(self, bucket: str, storage: Storage) -> None:
        self.client = S3Client(bucket, storage)
        self._start = len(f"s3://{bucket}/")

    def key(self, path: str) -> str:
        return path[self._start :]

    def open(self, path: str, buffer: Buffer, whole: int = 0) -> Source:
        return ObjectSource(self, path, buffer, 0 < whole <= WHOLE_BYTES)

    def sizes(self, folder: str) -> dict[str, int]:
        prefix = self.key(f"{folder}/")
        sizes = sizes_under(self.client, folder, prefix)
        names = ((key[len(prefix) :], size) for key, size in sizes.items())
        return {name: size for name, size in names if name.count("/") < 2 and "/." not in f"/{name}"}

    def create(self, path: str, size: int, content: Content, durable: bool) -> None:
        """obstore would not tell of a part that it sent again, so an error repeats the whole upload."""
        metadata, tries = {_OWNER: self._mark(path), _WRITE: secrets.token_hex(8)}, count()

        def upload() -> None:
            # The last try may have lost only its answer.
            if next(tries) and self._metadata(path).get(_WRITE) == metadata[_WRITE]:
                return
            self.client.library.put(
                self.key(path),
                # Each piece is copied, since its maker reuses the memory.
                map(bytes, content()),
                attributes=metadata,
                use_multipart=size > PART_BYTES,
                chunk_size=max(PART_BYTES, -(-size // _MOST_PARTS)),
                max_concurrency=_PARTS_AT_ONCE,
            )

        self.client.call(path, upload)

    def is_ours(self, path: str) -> bool:
        return self.client.call(path, lambda: self._metadata(path)).get(_OWNER) == self._mark(path)

    def _metadata(self, path: str) -> dict[str, str]:
        try:
            return self.client.library.get(self.key(path), options={"head": True}).attributes
        except FileNotFoundError:
            return {}

    def delete(self, paths: Iterable[str]) -> None:
        rest = iter(paths)
        while some := list(islice(rest, 1000)):
            self.client.call(some[0], lambda: self.client.library.delete([self.key(path) for path in some]))

    def free_bytes(self, folder: str) -> None:
        return None

    def _mark(self, path: str) -> str:
        """It depends on the name, since a copy keeps its metadata and is whoever's made it."""
        return f"{hashed(path):016x}"
