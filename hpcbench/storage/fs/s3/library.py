"""obstore: its settings, and what its errors mean."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from obstore.exceptions import BaseError, InvalidPathError
from obstore.store import S3Store

from hpcbench.errors import UserError
from hpcbench.storage.fs.s3.address import Address
from hpcbench.storage.spec.s3_keys import Keys

_UNTRUSTED = (
    "has a certificate that is not trusted, or is another host's. Name its authority in AWS_CA_BUNDLE"
)
_NO_RANGES = "does not answer with the range of bytes that was asked for"
ENDLESS = (
    "gives page after page with no new key. If it keeps many deleted versions there, choose another folder"
)
_SIGNS_OF_UNUSABLE = {
    # Raised in `before_request`, whose errors obstore wraps.
    ENDLESS: ENDLESS,
    "invalid peer certificate": _UNTRUSTED,
    "InvalidCertificate": _UNTRUSTED,
    "Content-Length Header missing": "does not say how long its answers are (Content-Length), as S3 must",
    "non-partial response": _NO_RANGES,
    "UnexpectedRange": _NO_RANGES,
    "NoContentRange": _NO_RANGES,
}
_SIGNS_OF_REDIRECT = ("redirect without LOCATION", "error following redirect", "unsupported scheme socks5")


class Refusal(Exception):
    """An answer that is an error. Only its status and code are kept, since the rest can repeat the key."""

    def __init__(self, status: int | None, code: str) -> None:
        self.status, self.code = status, code
        super().__init__(f"{status or ''} {code}".strip())


class Unusable(Exception):
    """Why a server cannot be used, in words that follow its name."""


def store_at(
    address: Address,
    bucket: str,
    keys: Keys,
    timeout: float,
    before_request: Callable[[], None] | None = None,
) -> S3Store:
    """obstore reads AWS's variables too, and would let some of them override what it is given."""

    def credentials() -> Any:
        if before_request:
            before_request()
        return {
            "access_key_id": keys.access_key_id,
            "secret_access_key": keys.secret_access_key,
            "token": keys.session_token,
            # Keys that have expired are asked for again before each request.
            "expires_at": datetime.fromtimestamp(0, UTC) if before_request else None,
        }

    settings: dict[str, Any] = {
        "endpoint": address.url.geturl(),
        "aws_endpoint_url_s3": address.url.geturl(),
        # That is, the endpoint names the bucket already.
        "virtual_hosted_style_request": True,
        "region": address.region,
        "credential_provider": credentials,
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
    else:
        # obstore follows every redirect, with the session token. So every other host lies behind a proxy
        # that it cannot use. This also keeps it from reading no_proxy by rules of its own.
        settings |= {"proxy_url": "socks5://127.0.0.1:0", "proxy_excludes": address.url.hostname}
    return settings | ({"root_certificate": address.certificates} if address.certificates else {})


def plainly(error: Exception) -> Exception:
    """obstore gives the cause only in its text."""
    text = str(error)
    status = re.search(r"status code: (\d{3})", text)
    # A deletion, and the joining of an upload's parts, can fail behind a 200.
    code = re.search(r"(?:<Code>|\(code: )(\w{1,64})[<)]", text)
    if status or code:
        return Refusal(int(status[1]) if status else None, code[1] if code else "")
    if isinstance(error, FileNotFoundError):
        return Refusal(404, "")
    if isinstance(error, InvalidPathError):
        return Unusable("cannot have an object of that name")
    if any(sign in text for sign in _SIGNS_OF_REDIRECT):
        return Refusal(None, "Redirect")
    if why := next((why for sign, why in _SIGNS_OF_UNUSABLE.items() if sign in text), None):
        return Unusable(why)
    if "HttpError" in text:
        return TimeoutError("timed out") if "TimedOut" in text else ConnectionError("did not answer")
    return ConnectionError("gave an answer that is not S3's")
