"""A node's status, and how each of the judge's finer states is shown."""

from typing import Literal, NamedTuple, get_args

# affected: the fault lies in something that it shares, such as a switch.
Status = Literal["passed", "watch", "affected", "failed", "waived", "untested"]
STATUSES: tuple[Status, ...] = get_args(Status)


class Shown(NamedTuple):
    status: Status
    # Signs tell the states apart without colour.
    sign: str
    words: str


STATES = {
    "suspect": Shown("failed", "\N{BLACK DOWN-POINTING TRIANGLE}", "failed on speed"),
    "failed": Shown("failed", "\N{MULTIPLICATION SIGN}", "failed"),
    "watch": Shown("watch", "!", "to watch"),
    "affected": Shown("affected", "\N{WHITE DIAMOND}", "touched by a wider fault"),
    "waiting": Shown("untested", "\N{HORIZONTAL ELLIPSIS}", "unfinished"),
    "absent": Shown("untested", "\N{EN DASH}", "not tested in full"),
    "waived": Shown("waived", "\N{WHITE CIRCLE}", "waived"),
    "ok": Shown("passed", "", "no fault found"),
}
