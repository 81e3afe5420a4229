"""S3 keys. They never stay among a workload's options, which are stored, but travel in the environment."""

import configparser
import hashlib
import json
import os
import re
from typing import Any, NamedTuple

from hpcbench.errors import UserError
from hpcbench.files import typed_path

NAMES = ("access_key_id", "secret_access_key", "session_token")
VARIABLES = tuple(f"AWS_{name.upper()}" for name in NAMES)
_IN_A_SETTING = re.compile(
    rf"""({"|".join(NAMES)})(?:=.*|["']?\s*:\s*(?:"[^"]*"|'[^']*'|[^,}}]*))""", re.I | re.S
)


class Keys(NamedTuple):
    access_key_id: str
    secret_access_key: str
    session_token: str | None = None


def _variable(endpoint: str | None, root: str) -> str:
    """Two benchmarks of a suite may use two stores."""
    store = f"{(endpoint or '').strip()} {root.strip()}".encode(errors="replace")
    return f"HPCBENCH_S3_KEYS_{hashlib.sha256(store).hexdigest()[:16].upper()}"


def set_aside(given: dict[str, Any], root: str) -> None:
    """Moves the keys from `storage_options` to this process's environment, which its ranks and jobs inherit."""
    keys = {name: value for name in NAMES if (value := given.pop(name, None)) not in (None, "")}
    if keys and not {"access_key_id", "secret_access_key"} <= set(keys):
        raise ValueError("storage.storage_options needs both access_key_id and secret_access_key, or neither")
    if keys:
        os.environ[_variable(str(given.get("endpoint_url") or ""), root)] = json.dumps(
            {k: str(v) for k, v in keys.items()}
        )


def without_keys(setting: str) -> str:
    """A --set as it may be stored."""
    return _IN_A_SETTING.sub(
        lambda found: f"{found[1]}{'=' if found[0][len(found[1])] == '=' else ': '}null", setting
    )


def find(endpoint: str | None, root: str) -> Keys:
    """From the workload, the variables or the credentials file. A cloud's metadata service is never asked."""
    for source in (
        lambda: json.loads(os.environ.get(_variable(endpoint, root)) or "{}"),
        _variables,
        _profile,
    ):
        found = source()
        key, secret, token = ((found.get(name) or "").strip() for name in NAMES)
        if key and secret:
            # These two go into headers as they are.
            if not re.fullmatch(r"[!-~]+", key + token):
                raise UserError(
                    "the S3 access key's ID or session token holds a space, a line break or a stray sign."
                )
            return Keys(key, secret, token or None)
    raise UserError(
        "no S3 keys were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. "
        "Keys in storage_options are never stored, so they do not reach a later command or an SSH host."
    )


def _variables() -> dict[str, str]:
    return {name: os.environ.get(variable, "") for name, variable in zip(NAMES, VARIABLES, strict=True)}


def _profile() -> dict[str, str]:
    file = typed_path(os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials")
    profiles = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        profiles.read(file, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        # Its own message would quote the line, which may hold a key.
        raise UserError(f"{file} is not a file of AWS credentials.") from None
    name = os.environ.get("AWS_PROFILE") or "default"
    return {key: profiles.get(name, f"aws_{key}", fallback="") for key in NAMES}
