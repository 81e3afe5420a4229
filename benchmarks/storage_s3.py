"""Bytes per CPU-second of the client: `hpcbench dlio` on S3, beside bare boto3 and obstore loops.

All three read the same objects from a server on the loopback, one request at a time. hpcbench also checks each
object's CRC. Its start-up is left out by timing its loader in this process.
"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks._harness import Goals
from hpcbench.storage import standalone
from hpcbench.storage.dataset.datasets import dataset_of
from hpcbench.storage.emulator.loader import Loader
from hpcbench.storage.emulator.sampler import Share
from hpcbench.storage.fs.store import store_of
from hpcbench.storage.spec.options import StorageOptions
from tests.storage.s3_server import Bucket, serving

ROUNDS = 9
# A title, the objects' size and number, and the goal in times boto3's.
CASES = (("150 KB", 150_000, 400, 5), ("20 MB", 20_000_000, 16, 0.75))


def cpu_seconds(read: Callable[[], object]) -> float:
    began = time.process_time()
    read()
    return time.process_time() - began


def compare(bucket: Bucket, title: str, size: int, count: int, goal: float, goals: Goals) -> None:
    dataset = {
        "format": "npz",
        "num_files_train": count,
        "record_length_bytes": size,
        "data_folder": str(size),
    }
    reader = {"batch_size": 8, "read_threads": 0}
    options = StorageOptions.model_validate({"dataset": dataset, "reader": reader, "storage": bucket.storage})
    job = standalone.job_here(options, title)
    dataset_of(job).generate(lambda size: None, 2)
    names = dataset_of(job).find("train", count)
    paths, keys = [f"{job.data_folder}/{name}" for name in names], [f"{size}/{name}" for name in names]
    share = Share(
        files=count, per_file=1, rank=0, ranks=1, count=count, file_seed=None, sample_seed=None, streamed=True
    )
    bare = store_of(job.data_folder).client.library

    def ours() -> None:
        loader = Loader(job, share, 8, paths.__getitem__)
        loader.finish()
        assert loader.samples == count

    readers = {
        "hpcbench": ours,
        "boto3": lambda: sum(len(bucket.get(key)) for key in keys),
        "obstore": lambda: sum(len(bare.get(key).bytes()) for key in keys),
    }
    rounds = [{name: cpu_seconds(read) for name, read in readers.items()} for _ in range(ROUNDS)]
    rates = (f"{name} {size * count / median(one[name] for one in rounds) / 1e6:.0f}" for name in readers)
    print(f"{title} objects, MB per CPU-second: {', '.join(rates)}")
    ratio = median(one["boto3"] / one["hpcbench"] for one in rounds)
    goals.check(f"{title} objects: reading, times boto3's", ratio, least=goal)


def main() -> None:
    os.environ["no_proxy"] = "*"
    goals = Goals()
    with tempfile.TemporaryDirectory(prefix="hpcbench-s3-") as folder, serving(Path(folder)) as server:
        bucket = Bucket(server, "bench")
        for case in CASES:
            compare(bucket, *case, goals)
    goals.finish()


if __name__ == "__main__":
    main()
