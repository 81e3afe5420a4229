"""The one way that files are read: into a reused buffer, counted, and directly when asked."""

import errno
import io
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from hpcbench.errors import BenchmarkFailed, UserError

ALIGNMENT = 4096


class Damaged(Exception):
    """What is wrong with a file, in words that follow its name."""


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Puts the file's name on whatever goes wrong with it."""
    try:
        yield
    except (Damaged, OSError) as error:
        raise failure(path, error) from None


def failure(path: str, error: Damaged | OSError) -> BenchmarkFailed:
    if isinstance(error, Damaged):
        return BenchmarkFailed(f"{path} {error}. Correct the settings, or delete it and generate it again.")
    if isinstance(error, FileNotFoundError):
        return BenchmarkFailed(f"{error.filename or path} is missing. Generate it where every node sees it.")
    return BenchmarkFailed(f"{path} cannot be read: {error.strerror or error}.")


class Buffer:
    """One thread's memory for reads, and its count of the bytes that they brought."""

    def __init__(self, transfer_size: int = 2**20, direct: bool = False) -> None:
        self.capacity = -(-transfer_size // ALIGNMENT) * ALIGNMENT
        self.direct = direct
        # A mapping starts on a page, as direct I/O demands.
        self.view = memoryview(mmap.mmap(-1, self.capacity + ALIGNMENT, mmap.MAP_PRIVATE))
        self.bytes_read = 0


class Source:
    """An open file. An object store has its own kind."""

    def __init__(self, path: str, buffer: Buffer) -> None:
        self.path, self.buffer = path, buffer
        try:
            # O_NONBLOCK, so that a pipe with a sample's name cannot hang the open.
            self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_DIRECT * buffer.direct)
        except OSError as error:
            raise self._explained(error) from None
        os.set_blocking(self.descriptor, True)
        self.size = os.fstat(self.descriptor).st_size
        if not self.size:
            self.close()
            raise Damaged("is empty")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def sibling(self, ending: str) -> "Source":
        """The file whose name goes on from this one's."""
        return Source(self.path + ending, self.buffer)

    def close(self) -> None:
        os.close(self.descriptor)

    def read(self, offset: int, length: int) -> memoryview:
        """At most the buffer's capacity. The view is valid until the thread's next read."""
        buffer = self.buffer
        lead = offset % ALIGNMENT if buffer.direct else 0
        span = -(-(lead + length) // ALIGNMENT) * ALIGNMENT if buffer.direct else length
        got = 0
        while got < lead + length:
            try:
                more = os.preadv(self.descriptor, [buffer.view[got:span]], offset - lead + got)
            except OSError as error:
                raise self._explained(error) from None
            got += more
            if got < lead + length and (not more or offset - lead + got >= self.size):
                raise Damaged(f"is truncated: it ends before byte {offset + length:,}")
        buffer.bytes_read += length
        return buffer.view[lead : lead + length]

    def chunks(self, start: int, stop: int) -> Iterator[memoryview]:
        capacity = self.buffer.capacity
        for offset in range(start, stop, capacity):
            yield self.read(offset, min(capacity, stop - offset))

    def skim(self, start: int, stop: int) -> None:
        for _ in self.chunks(start, stop):
            pass

    def _explained(self, error: OSError) -> Exception:
        if self.buffer.direct and error.errno == errno.EINVAL:
            return UserError(f"{self.path}: this file system refuses direct I/O. Set reader.cache to evict.")
        return error


class Cursor:
    """Goes through a range of a file once, in reads of the transfer size."""

    def __init__(self, source: Source, start: int = 0, stop: int | None = None) -> None:
        self._chunks = source.chunks(start, source.size if stop is None else stop)
        self.left = (source.size if stop is None else stop) - start
        # What has been read, and not yet passed.
        self.view = next(self._chunks) if self.left > 0 else memoryview(b"")

    def advance(self, count: int) -> None:
        """Within `view`."""
        self.view = self.view[count:]
        self.left -= count

    def pieces(self, count: int) -> Iterator[memoryview]:
        if count > self.left:
            raise Damaged(f"is truncated: {count - self.left:,} more bytes should follow")
        while count:
            self.view = self.view or next(self._chunks)
            piece = self.view[:count]
            self.advance(len(piece))
            count -= len(piece)
            yield piece

    def take(self, count: int) -> bytes:
        view = self.view
        # A small file is mostly headers, which have been read already.
        if count <= len(view):
            self.view, self.left = view[count:], self.left - count
            return view[:count].tobytes()
        return b"".join(map(bytes, self.pieces(count)))

    def skip(self, count: int) -> None:
        if count <= len(self.view):
            return self.advance(count)
        for _ in self.pieces(count):
            pass


class Stream(io.RawIOBase):
    """A Source as a file object, so that what libraries read is counted and direct too."""

    def __init__(self, source: Source) -> None:
        self.source, self.position = source, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.source.size)[whence])
        return self.position

    def readinto(self, target: Any) -> int:
        view, filled = memoryview(target).cast("B"), 0
        for chunk in self.source.chunks(self.position, min(self.position + len(view), self.source.size)):
            view[filled : filled + len(chunk)] = chunk
            filled += len(chunk)
        self.position += filled
        return filled
