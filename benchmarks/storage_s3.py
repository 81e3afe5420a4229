"""Bytes per CPU-second of the client: `hpcbench dlio` on S3, beside bare boto3 and obstore loops.

All three read the same objects from a server on the loopback, one request at a time. hpcbench also checks each
object's CRC. Its start-up is left out by timing its loader in this process.
"""

import io
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from boto3.s3.transfer import TransferConfig

from benchmarks._harness import Goals
from hpcbench.storage import standalone
from hpcbench.storage.dataset.datasets import dataset_of
from hpcbench.storage.emulator.loader import Loader
from hpcbench.storage.emulator.sampler import Share
from hpcbench.storage.fs.s3.object_store import PART_BYTES, ObjectStore
from hpcbench.storage.fs.store import store_of
from hpcbench.storage.spec.options import Storage, StorageOptions
from tests.storage.s3_server import MINIO, Bucket, serving

ROUNDS = 9
# A title, and the objects' size and number.
CASES = (("150 KB", 150_000, 400), ("20 MB", 20_000_000, 16))
UPLOAD_BYTES = 128 * 2**20


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def race(title: str, size: int, clients: dict[str, Callable[[], object]]) -> float:
    """Prints each one's rate, and gives hpcbench's over obstore's."""
    rounds = [{name: cpu_seconds(work) for name, work in clients.items()} for _ in range(ROUNDS)]
    ratios = {name: median(one["obstore"] / one[name] for one in rounds) for name in clients}
    rates = {name: size / median(one[name] for one in rounds) / 1e6 for name in clients}
    figures = (f"{name} {rates[name]:.0f} ({ratios[name]:.2f} times)" for name in clients)
    print(f"{title}, MB per CPU-second: {', '.join(figures)}")
    return ratios["hpcbench"]


def reading(bucket: Bucket, title: str, size: int, count: int) -> float:
    dataset = {
        "format": "npz",
        "num_files_train": count,
        "record_length_bytes": size,
        "data_folder": str(size),
    }
    reader = {"batch_size": 8, "read_threads": 0}
    options = StorageOptions.model_validate(
        {"dataset": dataset, "reader": reader, "train": {"computation_time": 1}, "storage": bucket.storage}
    )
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
    return race(f"reading {title}", size * count, readers)


def writing(bucket: Bucket, title: str) -> None:
    """One object in parts, four at a time."""
    store, content = (
        ObjectStore(bucket.name, Storage.model_validate(bucket.storage)),
        os.urandom(UPLOAD_BYTES),
    )
    parts = TransferConfig(multipart_chunksize=PART_BYTES, max_concurrency=4)
    writers = {
        "hpcbench": lambda: store.create(f"s3://{bucket.name}/up", UPLOAD_BYTES, lambda: [content], True),
        "boto3": lambda: bucket.client.upload_fileobj(io.BytesIO(content), bucket.name, "up", Config=parts),
        "obstore": lambda: store.client.library.put("up", content, chunk_size=PART_BYTES, max_concurrency=4),
    }
    race(f"writing {title}", UPLOAD_BYTES, writers)


def main() -> None:
    if not MINIO:
        sys.exit("There is no S3 server to measure against: run tests/storage/install-s3-server.")
    os.environ["no_proxy"] = "*"
    goals = Goals()
    for tls in (False, True):
        with (
            tempfile.TemporaryDirectory(prefix="hpcbench-s3-") as folder,
            serving(Path(folder), tls) as server,
        ):
            os.environ |= {"AWS_CA_BUNDLE": server.authority} if tls else {}
            bucket, way = Bucket(server, "bench"), "over TLS" if tls else "over HTTP"
            for title, size, count in CASES:
                ratio = reading(bucket, f"{title} objects {way}", size, count)
                goals.check(f"{title} objects {way}: reading, share of obstore's", ratio, least=2 / 3)
            writing(bucket, f"in parts {way}")
    goals.finish()


if __name__ == "__main__":
    main()
