"""AWS's Signature Version 4, in headers. obstore signs only URLs, which servers log with the key in them."""

import hmac
import time
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from urllib.parse import quote

from hpcbench.storage.spec.s3_keys import Keys

_NO_BODY = sha256().hexdigest()


def query_text(query: Mapping[str, str]) -> str:
    """In the one spelling that is signed."""
    return "&".join(f"{name}={quote(query[name], safe='')}" for name in sorted(query))


class Signer:
    def __init__(self, keys: Keys, region: str, host: str) -> None:
        self._keys, self._region = keys, region
        self._always = {"host": host} | (
            {"x-amz-security-token": keys.session_token} if keys.session_token else {}
        )

    def headers(
        self,
        method: str,
        path: str,
        query: str = "",
        body: bytes | memoryview = b"",
        more: Mapping[str, str] | None = None,
    ) -> dict[str, str]:
        """`path` and `query` are as they will be sent, and the names in `more` are in lower case."""
        moment, content = _stamp(int(time.time())), sha256(body).hexdigest() if body else _NO_BODY
        headers = {**self._always, **(more or {}), "x-amz-content-sha256": content, "x-amz-date": moment}
        names = sorted(headers)
        lines, listed = "".join([f"{name}:{headers[name]}\n" for name in names]), ";".join(names)
        request = sha256(f"{method}\n{path}\n{query}\n{lines}\n{listed}\n{content}".encode()).hexdigest()
        scope = f"{moment[:8]}/{self._region}/s3/aws4_request"
        signature = _keyed(self._keys.secret_access_key, scope).copy()
        signature.update(f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{request}".encode())
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self._keys.access_key_id}/{scope}, "
            f"SignedHeaders={listed}, Signature={signature.hexdigest()}"
        )
        return headers


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))


@lru_cache(maxsize=8)
def _keyed(secret: str, scope: str) -> hmac.HMAC:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
