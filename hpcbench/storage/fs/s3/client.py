"""Requests to one bucket. What may pass is tried again and counted, and the rest becomes a clear error."""

import errno
import os
import random
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from obstore.exceptions import BaseError

from hpcbench.errors import BenchmarkFailed, UserError
from hpcbench.storage.fs.file_store import NoSpace
from hpcbench.storage.fs.reader import Damaged
from hpcbench.storage.fs.s3 import library
from hpcbench.storage.fs.s3.address import address_of
from hpcbench.storage.fs.s3.library import Refusal, Unusable
from hpcbench.storage.spec import s3_keys
from hpcbench.storage.spec.options import S3Options, Storage

Value = TypeVar("Value")

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 10.0
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# An upload is gone once it was completed, though the answer to that was lost.
_PASSING_CODES = ("RequestTimeout", "InternalError", "SlowDown", "NoSuchUpload")


class S3Client:
    def __init__(self, bucket: str, storage: Storage) -> None:
        options = storage.storage_options or S3Options()
        address, attempts = address_of(bucket, options), os.environ.get("AWS_MAX_ATTEMPTS", "").strip()
        self.bucket, self.server, self.retries, self._counting = bucket, address.server, 0, threading.Lock()
        self._attempts = options.s3_max_attempts or (int(attempts) if attempts.isdecimal() else 0) or 5
        keys = s3_keys.find(options.endpoint_url, storage.storage_root)
        self.new_library = partial(library.store_at, address, bucket, keys, options.timeout)
        self.library = self.new_library()

    def call(self, path: str, request: Callable[[], Value]) -> Value:
        attempt = 1
        while True:
            try:
                return request()
            except (BaseError, FileNotFoundError) as error:
                trouble = library.plainly(error)
            # Outside the handlers, so that no traceback shows the library's text, which can repeat the key.
            cause = self._passing_cause(path, trouble)
            if attempt >= self._attempts:
                raise BenchmarkFailed(
                    f"the S3 server {self.server} {cause}, {attempt} time(s) in a row, at {path}."
                )
            with self._counting:
                self.retries += 1
            time.sleep(random.uniform(0.5, 1) * min(_FIRST_PAUSE_S * 2 ** (attempt - 1), _LONGEST_PAUSE_S))
            attempt += 1

    def _passing_cause(self, path: str, error: Exception) -> str:
        """Raises what another try would not mend."""
        if isinstance(error, Unusable):
            raise UserError(f"{path}: {self.server} {error}.")
        if not isinstance(error, Refusal):
            return str(error)
        status, code = error.status, error.code
        if code == "NoSuchBucket":
            raise UserError(
                f'{self.server} has no bucket "{self.bucket}". Create it, or correct storage.storage_root.'
            )
        if status == 404 and code != "NoSuchUpload":
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        if code == "RequestTimeTooSkewed":
            raise UserError(f"{self.server} refused a request ({error}): its clock and this node's differ.")
        if status == 507 or code in ("QuotaExceeded", "XMinioAdminBucketQuotaExceeded"):
            raise NoSpace(f"{path} cannot be written: {self.server} is full ({error}). Free some space.")
        if status in (401, 403) or code in ("AccessDenied", "ExpiredToken", "InvalidToken"):
            raise UserError(
                f"{self.server} refused the key for {path} ({error}). Check the keys and their rights."
            )
        if status == 416:
            raise Damaged("is empty or truncated")
        if status in range(300, 400) or code in ("Redirect", "AuthorizationHeaderMalformed"):
            raise UserError(
                f'{self.server} says that the bucket "{self.bucket}" is elsewhere ({error}). '
                "Set its region, or the endpoint that holds it."
            )
        if status not in _PASSING_STATUSES and code not in _PASSING_CODES:
            raise UserError(f"{self.server} refused a request for {path} ({error}).")
        return f"answered {error}"
