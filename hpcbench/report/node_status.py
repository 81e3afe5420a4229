"""A node's status, and how each of the judge's finer states is shown."""

from typing import Literal, NamedTuple, get_args

# affected: the fault lies in something that it shares, such as a switch.
Status = Literal["passed", "watch", "affected", "failed", "waived", "untested"]
STATUSES: tuple[Status, ...] = get_args(Status)


class Appearance(NamedTuple):
    status: Status
    # Signs tell the states apart without colour.
    sign: str
    words: str


STATES = {
    "suspect": Appearance("failed", "\N{BLACK DOWN-POINTING TRIANGLE}", "failed on speed"),
    "failed": Appearance("failed", "\N{MULTIPLICATION SIGN}", "failed"),
    "watch": Appearance("watch", "!", "to watch"),
    "affected": Appearance("affected", "\N{WHITE DIAMOND}", "touched by a wider fault"),
    "waiting": Appearance("untested", "\N{HORIZONTAL ELLIPSIS}", "unfinished"),
    "absent": Appearance("untested", "\N{EN DASH}", "not tested in full"),
    "waived": Appearance("waived", "\N{WHITE CIRCLE}", "waived"),
    "ok": Appearance("passed", "", "no fault found"),
}
