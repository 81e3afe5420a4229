"""What a request comes to, whichever way it was sent."""

import re
from typing import NamedTuple

# An object that is read whole takes one request up to this size. Beyond it, reads go by parts.
WHOLE_BYTES = 32 * 2**20


class Fetched(NamedTuple):
    # The whole object's.
    size: int
    # Empty where all was asked for, and it is over WHOLE_BYTES.
    view: memoryview


class Refusal(Exception):
    """An answer that is an error. Only its code is kept, since the rest can repeat the key."""

    def __init__(self, status: int, text: str) -> None:
        found = re.search(r"<Code>(\w{1,64})</Code>", text)
        self.status, self.code = status, found[1] if found else ""
        super().__init__(f"{status} {self.code}".strip())


class Unusable(Exception):
    """Why a server cannot be used, in words that follow its name."""


UNTRUSTED = "has a certificate that is not trusted, or is another host's. Name its authority in AWS_CA_BUNDLE"
NO_LENGTH = "does not say how long its answers are (Content-Length), as S3 must"
NO_RANGES = "does not answer with the range of bytes that was asked for"
