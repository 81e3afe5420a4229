"""Where a bucket is, and the way to it."""

import ipaddress
import os
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import SplitResult, quote, unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from hpcbench.errors import UserError
from hpcbench.files import typed_path
from hpcbench.storage.spec.options import S3Options, checked_endpoint

_USUAL_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Address:
    # As messages name it.
    server: str
    region: str
    # The bucket's own, to which a key is added.
    url: SplitResult
    proxy: str | None
    # Trusted beside the system's, in PEM.
    certificates: str | None


def address_of(bucket: str, options: S3Options) -> Address:
    region = (
        options.region or _variable("AWS_REGION") or _variable("AWS_DEFAULT_REGION") or "us-east-1"
    ).strip()
    if not re.fullmatch(r"[\w.:-]+", region, re.ASCII):
        raise UserError(f"{region!r} cannot name an S3 region, such as us-east-1.")
    endpoint = options.endpoint_url or _endpoint_in("AWS_ENDPOINT_URL_S3") or _endpoint_in("AWS_ENDPOINT_URL")
    url = urlsplit(endpoint or f"https://s3.{region}.amazonaws.com")
    host = url.netloc.lower().removesuffix(f":{_USUAL_PORTS[url.scheme]}")
    path = quote(unquote(url.path.rstrip("/")))
    # The bucket goes in the host's name only where that is asked for and can resolve.
    if endpoint:
        by_name = options.s3_force_path_style is False and bool(
            re.search(r"\.[a-z][^.]*$", url.hostname or "")
        )
    else:
        by_name = not (options.s3_force_path_style or "." in bucket)
    host, path = (f"{bucket}.{host}", path) if by_name else (host, f"{path}/{quote(bucket)}")
    own = SplitResult(url.scheme, host, path, "", "")
    return Address(
        url.netloc if endpoint else f"S3 in {region}", region, own, _proxy_to(own), _certificates(own)
    )


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _endpoint_in(name: str) -> str | None:
    try:
        return checked_endpoint(_variable(name)) if _variable(name) else None
    except ValueError as error:
        raise UserError(f"{name}: {error}.") from None


def _proxy_to(url: SplitResult) -> str | None:
    proxies = getproxies_environment()
    proxy = (proxies.get(url.scheme) or proxies.get("all", "")).strip()
    if (
        not proxy
        or proxy_bypass_environment(url.netloc, proxies)
        or _in_a_network(url, proxies.get("no", ""))
    ):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(ValueError):
        if (parts := urlsplit(proxy)).scheme in _USUAL_PORTS and parts.hostname and parts.port != 0:
            return proxy
    # Not shown, since it may hold a password.
    raise UserError(
        f"{url.scheme}_proxy or all_proxy is not like http://HOST:PORT. Correct it, or add {url.hostname} to no_proxy."
    )


def _in_a_network(url: SplitResult, no_proxy: str) -> bool:
    """As in `no_proxy=10.0.0.0/8`, which curl knows and Python does not."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def _certificates(url: SplitResult) -> str | None:
    if url.scheme != "https" or not (bundle := _variable("AWS_CA_BUNDLE")):
        return None
    try:
        text = typed_path(bundle).read_text(encoding="ascii", errors="ignore")
    except OSError as error:
        raise UserError(f"AWS_CA_BUNDLE: {bundle} cannot be read: {error.strerror}.") from None
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError, TypeError):
        raise UserError(f"AWS_CA_BUNDLE: {bundle} is not a file of certificates in PEM.") from None
    return text
