"""A mounted file system."""

import errno
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from hpcbench.errors import UserError
from hpcbench.storage.fs.reader import Buffer, Source

# A file that starts with it is hpcbench's own, so the content given to `create` must.
MARK = b"hpcbench checkpoint, format 1\n"
# Gives a file's pieces from its start, as often as a write is tried.
Content = Callable[[], Iterable[bytes | memoryview]]


class NoSpace(UserError):
    """The file system cannot hold what would be written."""


class FileStore:
    cached = True

    def open(self, path: str, buffer: Buffer, whole: int = 0) -> Source:
        return Source(path, buffer)

    def sizes(self, folder: str, deeper: bool = True) -> dict[str, int]:
        sizes = {}
        with suppress(FileNotFoundError), os.scandir(folder) as entries:
            for entry in (entry for entry in entries if not entry.name.startswith(".")):
                if not entry.is_dir():
                    # A link may lead nowhere, and another client may delete a file meanwhile.
                    with suppress(FileNotFoundError):
                        sizes[entry.name] = entry.stat().st_size
                elif deeper:
                    sizes |= {
                        f"{entry.name}/{name}": size for name, size in self.sizes(entry.path, False).items()
                    }
        return sizes

    def create(self, path: str, size: int, content: Content, durable: bool) -> None:
        folder = os.path.dirname(path)
        try:
            os.makedirs(folder, exist_ok=True)
            with open(path, "xb") as file:
                pieces = iter(content())
                # The mark goes out first, so that a file that was cut short is still known to be ours.
                file.write(next(pieces))
                file.flush()
                file.writelines(pieces)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
                    sync(folder)
        except OSError as error:
            if not isinstance(error, FileExistsError) and os.path.isfile(path):
                os.unlink(path)
            raise write_error(path, error) from None

    def is_ours(self, path: str) -> bool:
        if not os.path.isfile(path) or os.path.islink(path):
            return False
        with open(path, "rb") as file:
            return file.read(len(MARK)) == MARK

    def delete(self, paths: Iterable[str]) -> None:
        folders = set()
        for path in paths:
            os.unlink(path)
            folders.add(os.path.dirname(path))
        for folder in folders:
            remove_if_empty(folder)

    def free_bytes(self, folder: str) -> int:
        return shutil.disk_usage(
            next(path for path in (Path(folder), *Path(folder).parents) if path.exists())
        ).free


def write_error(path: str | Path, error: OSError) -> UserError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return NoSpace(f"{path} cannot be written: the disk is full ({error.strerror}). Free some space.")
    return UserError(f"{path} cannot be written: {error.strerror or error}.")


def remove_if_empty(folder: str | Path) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder, and commit its entries at once instead.
        if error.errno != errno.EINVAL or not os.path.isdir(path):
            raise
    finally:
        os.close(descriptor)
