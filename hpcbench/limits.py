"""This process's own limits."""

import contextlib
import resource


def allow_many_open_files() -> None:
    """The usual soft limit, 1024, is less than a connection or two for each node of a large job."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
