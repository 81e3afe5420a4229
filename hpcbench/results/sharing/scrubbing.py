"""Takes people, accounts, paths, addresses and host names out of free text."""

import getpass
import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

_PATH = re.compile(r"""(?<![^\s"'`=(\[<{,:])(?:~[\w.-]*|\.{1,2})?/[^\s"'`,)\]>}]+""")
_MAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}\b")
_ADDRESS = re.compile(
    r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)|(?<![\w:])[0-9A-Fa-f]{0,4}(?::[0-9A-Fa-f]{0,4}){2,7}"
)
# Linux may name an interface after its hardware address.
_NAMED_MAC = re.compile(r"\b(enx|wlx)[0-9a-f]{12}\b")
_HOST_LIST = re.compile(r"(?<![\w.-])[\w.-]+\[[\d,-]+\]")


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def private_words(private: Mapping[str, Any]) -> dict[str, str]:
    """Each with what takes its place. The run may be a colleague's, so both its user and this one count."""
    folders = [str(private.get(key, "")) for key in ("folder", "data_dir")]
    users = {str(private.get("user") or "")}
    with suppress(OSError, KeyError, RuntimeError):
        users.add(getpass.getuser())
        folders.append(str(Path.home()))
    policy = private.get("policy") or {}
    words = {str(policy[key]): key for key in ("account", "reservation") if policy.get(key)}
    return words | dict.fromkeys(users, "user") | {folder: "<path>" for folder in folders if len(folder) > 2}


class Scrubber:
    def __init__(self, words: Mapping[str, str], hide_host_lists: bool) -> None:
        self._words = {word.lower(): replacement for word, replacement in words.items() if word}
        choices = "|".join(map(re.escape, sorted(self._words, key=len, reverse=True))) or "(?!)"
        self._pattern = re.compile(rf"(?<![A-Za-z0-9])(?:{choices})(?![A-Za-z])", re.IGNORECASE | re.ASCII)
        self._hide_host_lists = hide_host_lists
        self.text = cache(self._text)

    def _text(self, text: str) -> str:
        text = _MAIL.sub("<address>", text)
        text = _ADDRESS.sub(lambda found: "<address>" if is_address(found[0]) else found[0], text)
        text = _HOST_LIST.sub("<nodes>", text) if self._hide_host_lists else text
        return self.without_words_and_paths(text)

    def without_words_and_paths(self, text: str) -> str:
        text = _PATH.sub("<path>", _NAMED_MAC.sub(r"\1", text))
        return self._pattern.sub(lambda found: self._words.get(found[0].lower(), ""), text)
