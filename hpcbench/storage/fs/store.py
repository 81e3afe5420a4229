"""What the emulator asks of a file system and of an object store alike. A path is a folder's text, and a name."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

from hpcbench.inputs.units import format_bytes
from hpcbench.storage.fs.file_store import Content, FileStore, NoSpace
from hpcbench.storage.fs.reader import Buffer, Source
from hpcbench.storage.spec.folders import Folder, ObjectFolder
from hpcbench.storage.spec.options import Storage

if TYPE_CHECKING:
    from hpcbench.storage.fs.s3.object_store import ObjectStore


class Store(Protocol):
    # Whether what is read passes through this node's page cache.
    cached: bool

    def open(self, path: str, buffer: Buffer, whole: int = 0) -> Source:
        """`whole` is about how large it is, where all of it will be read."""

    def sizes(self, folder: str) -> dict[str, int]:
        """The files in it and in its subfolders, by their names from it. Hidden ones are left out."""

    def create(self, path: str, size: int, content: Content, durable: bool) -> None:
        """Nothing must have the name. What it leaves is hpcbench's own."""

    def is_ours(self, path: str) -> bool:
        """Whether `create` made it."""

    def delete(self, paths: Iterable[str]) -> None: ...

    def free_bytes(self, folder: str) -> int | None:
        """None where that cannot be told."""


_buckets: dict[tuple[str, Storage], "ObjectStore"] = {}


def retries_so_far() -> int:
    """The requests that this process has had to make again."""
    return sum(store.client.retries for store in _buckets.values())


def store_of(folder: Folder) -> Store:
    """A process keeps its buckets, so that their connections are reused."""
    if not isinstance(folder, ObjectFolder):
        return FileStore()
    # Imported late, since its client is an extra.
    from hpcbench.storage.fs.s3.object_store import ObjectStore

    if (key := (folder.bucket, folder.storage)) not in _buckets:
        _buckets[key] = ObjectStore(*key)
    return _buckets[key]


def require_space(store: Store, folder: str, needed: int, what: str, reclaimable: int = 0) -> None:
    if (free := store.free_bytes(folder)) is not None and needed > free + reclaimable:
        raise NoSpace(
            f"{folder}: not enough free space: {what} would take {format_bytes(needed)}, and the disk has "
            f"{format_bytes(free + reclaimable)}. Free some, choose another folder, or scale the workload down."
        )
