"""obstore, which lists, deletes, writes small objects, and reads where there is TLS or a proxy."""

import re
from typing import Any
from urllib.request import getproxies_environment

from obstore.exceptions import BaseError, InvalidPathError
from obstore.store import S3Store

from hpcbench.errors import UserError
from hpcbench.storage.fs.reader import Buffer
from hpcbench.storage.fs.s3.address import Address
from hpcbench.storage.fs.s3.answers import (
    NO_LENGTH,
    NO_RANGES,
    UNTRUSTED,
    WHOLE_BYTES,
    Fetched,
    Refusal,
    Unusable,
)
from hpcbench.storage.spec.s3_keys import Keys

_SIGNS_OF_UNUSABLE = {
    "invalid peer certificate": UNTRUSTED,
    "InvalidCertificate": UNTRUSTED,
    "Content-Length Header missing": NO_LENGTH,
    "non-partial response": NO_RANGES,
    "UnexpectedRange": NO_RANGES,
}


def store_at(address: Address, bucket: str, keys: Keys, timeout: float) -> S3Store:
    """obstore reads AWS's variables too, and would let some of them override what it is given."""
    credentials: Any = {
        "access_key_id": keys.access_key_id,
        "secret_access_key": keys.secret_access_key,
        "token": keys.session_token,
        "expires_at": None,
    }
    settings: dict[str, Any] = {
        "endpoint": address.url.geturl(),
        "aws_endpoint_url_s3": address.url.geturl(),
        # That is, the endpoint names the bucket already.
        "virtual_hosted_style_request": True,
        "region": address.region,
        "credential_provider": lambda: credentials,
        "client_options": _connection(address, timeout),
    }
    try:
        return S3Store(bucket, **settings, retry_config={"max_retries": 0})
    except (BaseError, ValueError) as error:
        raise UserError(
            f"the settings for {address.server} cannot be used ({type(error).__name__})."
        ) from None


def _connection(address: Address, timeout: float) -> dict[str, Any]:
    silence = f"{round(1000 * timeout)}ms"
    # A slow answer is a result, and only silence is a fault.
    settings = {"allow_http": True, "timeout": "1h", "read_timeout": silence, "connect_timeout": silence}
    if address.proxy:
        settings["proxy_url"] = address.proxy
    elif getproxies_environment().keys() - {"no"}:
        # It reads no_proxy by rules of its own, unless it is given a proxy.
        settings |= {"proxy_url": "http://unused.invalid", "proxy_excludes": address.url.hostname}
    return settings | ({"root_certificate": address.certificates} if address.certificates else {})


def plainly(error: Exception) -> Exception:
    """One of obstore's errors, as the other kinds of request give it."""
    text = str(error)
    if found := re.search(r"status code: (\d{3})", text):
        return Refusal(int(found[1]), text[found.end() :])
    if isinstance(error, FileNotFoundError):
        return Refusal(404, "")
    if isinstance(error, InvalidPathError):
        return Unusable("cannot have an object of that name")
    if "redirect without LOCATION" in text:
        return Refusal(301, "")
    if why := next((why for sign, why in _SIGNS_OF_UNUSABLE.items() if sign in text), None):
        return Unusable(why)
    return TimeoutError() if "TimedOut" in text else ConnectionError()


class LibraryReader:
    """Python's TLS takes the interpreter's lock for every 16 KiB, which would cap a rank. obstore's does not."""

    def __init__(self, store: S3Store) -> None:
        self._store = store

    def get(self, key: str, span: range | None, buffer: Buffer) -> Fetched:
        answer = self._store.get(key, options={"range": (span.start, span.stop)} if span else None)
        size = answer.meta["size"] if span else answer.range[1]
        return Fetched(size, memoryview(answer.bytes() if span or size <= WHOLE_BYTES else b""))
