"""The objects under a prefix. After an error, it goes on from the last key."""

from collections.abc import Iterator
from typing import Any

from hpcbench.storage.fs.s3.client import S3Client
from hpcbench.storage.fs.s3.library import ENDLESS, Unusable

# obstore hides the pages and their tokens. Some empty pages are sound, as where versions were deleted.
_MOST_IDLE_REQUESTS = 100


def sizes_under(client: S3Client, folder: str, prefix: str) -> dict[str, int]:
    sizes, idle_requests = dict[str, int](), 0
    rest: Iterator[Any] | None = None

    def count_request() -> None:
        nonlocal idle_requests
        idle_requests += 1
        if idle_requests > _MOST_IDLE_REQUESTS:
            raise Unusable(ENDLESS)

    def next_object() -> Any:
        nonlocal rest
        # A stream ends at its first error, and would drop a larger chunk that it was filling.
        stream = rest or library.list(prefix or None, offset=next(reversed(sizes), None), chunk_size=1)
        rest = None
        [one] = next(stream, [None])
        rest = stream
        return one

    library = client.new_library(count_request)
    while one := client.call(folder, next_object):
        if one["path"] not in sizes:
            sizes[one["path"]], idle_requests = one["size"], 0
    return sizes
