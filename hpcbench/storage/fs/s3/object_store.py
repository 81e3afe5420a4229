"""A bucket of an S3 server."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from hpcbench.storage.fs.reader import Buffer, Damaged, Source
from hpcbench.storage.fs.s3.answers import WHOLE_BYTES, Fetched
from hpcbench.storage.fs.s3.client import S3Client
from hpcbench.storage.fs.s3.uploads import PART_BYTES
from hpcbench.storage.spec.dataset_layout import hashed
from hpcbench.storage.spec.options import Storage

# Asked for on opening, since every format has a header.
_HEAD = range(4096)
_OWNER = "hpcbench"


class ObjectSource(Source):
    """One that is opened whole may lie in the buffer, so it must be closed before the buffer serves another."""

    def __init__(self, store: "ObjectStore", path: str, buffer: Buffer, whole: bool) -> None:
        self.path, self.buffer, self._store, self._key = path, buffer, store, store.key(path)
        self.size, view = self._get(None if whole else _HEAD)
        self._held = view.toreadonly() if whole else memoryview(view.tobytes())
        if not self.size:
            raise Damaged("is empty")

    def _get(self, span: range | None) -> Fetched:
        client = self._store.client
        return client.call(self.path, partial(client.reader.get, self._key, span, self.buffer))

    def sibling(self, ending: str) -> Source:
        return self._store.open(self.path + ending, self.buffer)

    def close(self) -> None:
        self._held = memoryview(b"")

    def read(self, offset: int, length: int) -> memoryview:
        stop = offset + length
        if stop <= len(self._held) or not length:
            view = self._held[offset:stop]
        elif stop <= self.size:
            view = self._get(range(offset, stop)).view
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
        prefix, sizes = self.key(f"{folder}/"), dict[str, int]()

        def list_the_rest() -> None:
            # Keys come in order, so another try goes on from the last.
            last = next(reversed(sizes), None)
            for page in self.client.library.list(prefix or None, offset=last, chunk_size=1000):
                sizes.update((one["path"], one["size"]) for one in page)

        self.client.call(folder, list_the_rest)
        names = ((key[len(prefix) :], size) for key, size in sizes.items())
        return {name: size for name, size in names if name.count("/") < 2 and "/." not in f"/{name}"}

    def create(self, path: str, size: int, content: Iterable[bytes | memoryview], durable: bool) -> None:
        key, client = self.key(path), self.client
        metadata = {_OWNER: self._mark(path)}
        if size > PART_BYTES:
            return client.uploads.send(key, size, content, metadata, partial(client.call, path))
        # Each piece is copied, since its maker reuses the memory.
        whole = b"".join(map(bytes, content))
        client.call(path, lambda: client.library.put(key, whole, attributes=metadata, use_multipart=False))

    def is_ours(self, path: str) -> bool:
        try:
            answer = self.client.call(
                path, lambda: self.client.library.get(self.key(path), options={"head": True})
            )
        except FileNotFoundError:
            return False
        return answer.attributes.get(_OWNER) == self._mark(path)

    def delete(self, paths: Iterable[str]) -> None:
        rest = iter(paths)
        while some := list(islice(rest, 1000)):
            self.client.call(some[0], lambda: self.client.library.delete([self.key(path) for path in some]))

    def free_bytes(self, folder: str) -> None:
        return None

    def _mark(self, path: str) -> str:
        """It depends on the name, since a copy keeps its metadata and is whoever's made it."""
        return f"{hashed(path):016x}"
