"""Each format's bytes per CPU-second, beside a bare loop that reads the same cached files and takes their CRC."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from zlib_ng.zlib_ng import crc32

from benchmarks._harness import Goals
from benchmarks._pairs import ratio_of
from hpcbench.storage.dataset import formats
from hpcbench.storage.dataset.generation import FileDataset
from hpcbench.storage.emulator.loader import Files
from hpcbench.storage.fs.reader import Buffer
from hpcbench.storage.spec.dataset_layout import Recipe
from hpcbench.storage.spec.options import Dataset

PAIRS = 41
# A format, its files, samples in each and their length, and the goal as a share of the bare loop's rate.
CASES = (
    ("tfrecord", 2, 12_000, 2_500, 0.4),
    ("tfrecord", 2, 300, 150_000, 0.4),
    ("npz", 6, 1, 20_000_000, 0.4),
    ("npz", 400, 1, 150_000, 0.4),
    ("npy", 400, 1, 150_000, 0.4),
    ("hdf5", 2, 300, 150_000, 0.4),
    ("indexed_binary", 2, 300, 150_000, 0.4),
    ("jpeg", 400, 1, 150_000, 0.4),
    ("png", 400, 1, 150_000, 0.4),
    # Its text is parsed as well.
    ("csv", 2, 20, 150_000, 0.02),
)


def cpu_rate(work: Callable[[], None]) -> float:
    began = time.process_time()
    work()
    return 1 / (time.process_time() - began)


def share_of_bare(recipe: Recipe, paths: list[str]) -> float:
    streamed = formats.is_streamed(recipe)
    parts = [(0, recipe.samples)] if streamed else [(sample, 1) for sample in range(recipe.samples)]
    extents = [(file, *part) for file in range(len(paths)) for part in parts]
    files, buffer = Files(recipe, paths.__getitem__, 64), Buffer()
    room = buffer.view[: buffer.capacity]

    def ours() -> None:
        assert sum(files.read(extents, buffer, 2**25)) == len(paths) * recipe.samples

    def bare() -> None:
        for path in paths:
            descriptor = os.open(path, os.O_RDONLY)
            while count := os.readv(descriptor, [room]):
                crc32(room[:count])
            os.close(descriptor)

    return ratio_of(lambda: cpu_rate(ours), lambda: cpu_rate(bare), PAIRS)


def main() -> None:
    goals = Goals()
    for name, files, samples, length, goal in CASES:
        recipe = Recipe.of(Dataset(format=name, num_samples_per_file=samples, record_length_bytes=length))
        with tempfile.TemporaryDirectory(prefix="hpcbench-formats-") as folder:
            dataset = FileDataset(Path(folder), recipe, {"train": files})
            dataset.generate(lambda size: None, 2)
            share = share_of_bare(recipe, [f"{folder}/{it}" for it in dataset.find("train", files)])
        goals.check(f"{name} of {length / 1000:g} KB: reading, share of a bare loop's", share, least=goal)
    goals.finish()


if __name__ == "__main__":
    main()
