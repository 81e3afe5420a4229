"""Folders of JPEGs: a user's own, or one of noise that hpcbench makes."""

import io
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hpcbench.errors import UserError
from hpcbench.files import typed_path, write_atomically
from hpcbench.workloads.datasets.supplied import Supplied
from hpcbench.workloads.definition import Place

_SIDE = 384
# About what a square of noise of that side takes as a JPEG.
_BYTES_EACH = 89_000


class ImageFolder(Supplied):
    @classmethod
    def of_user(cls, name: str, place: Place) -> "ImageFolder":
        path = place.folder / typed_path(name)
        if not path.is_dir():
            raise UserError(
                f'{place.benchmark}.options.data: {path} is not a folder. Give "synthetic", "generated" '
                "or a folder of JPEGs."
            )
        return cls(path)

    def files(self) -> list[str]:
        found = [
            os.path.join(folder, name)
            for folder, _, names in os.walk(self.path, followlinks=True)
            for name in names
            if name.lower().endswith((".jpg", ".jpeg")) and not name.startswith(".")
        ]
        if not found:
            raise UserError(f"{self.path} holds no .jpg or .jpeg file, at any depth.")
        return sorted(found)


class GeneratedImages(ImageFolder):
    def __init__(self, data_dir: Path, count: int) -> None:
        super().__init__(data_dir / f"noise-jpegs-{count}")
        self._names = [f"{number:07d}.jpg" for number in range(count)]

    def files(self) -> list[str]:
        return [str(self.path / name) for name in self._names]

    def missing_bytes(self) -> int:
        return len(self._missing()) * _BYTES_EACH

    def generate(self, advance: Callable[[int], None], workers: int) -> None:
        with ThreadPoolExecutor(max(workers, 1)) as pool:
            for _ in pool.map(self._write, self._missing()):
                advance(_BYTES_EACH)

    def remove(self) -> int:
        freed = 0
        for name in set(self._names) - set(self._missing()):
            freed += (self.path / name).stat().st_size
            (self.path / name).unlink()
        # It stays if someone has put other files in it.
        with suppress(OSError):
            self.path.rmdir()
        return freed

    def _missing(self) -> list[str]:
        present = set(os.listdir(self.path)) if self.path.is_dir() else set()
        return [name for name in self._names if name not in present]

    def _write(self, name: str) -> None:
        import numpy as np
        from PIL import Image

        pixels = np.random.default_rng(int(Path(name).stem)).integers(256, size=(_SIDE, _SIDE, 3), dtype="u1")
        Image.fromarray(pixels).save(encoded := io.BytesIO(), "JPEG")
        write_atomically(self.path / name, encoded.getvalue())
