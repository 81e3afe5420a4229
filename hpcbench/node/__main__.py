"""A supervisor outside submitit. Its order and its turns come on standard input, and it stops when that closes."""

import json
import sys

from hpcbench.node.launcher_link import LauncherLink
from hpcbench.node.stopping import Stop
from hpcbench.node.supervisor import carry_out, run_tasks
from hpcbench.records.order import Order, Seat


def main() -> int:
    stop = Stop()
    stop.on_signals()
    link = LauncherLink(stop)
    message = json.loads(link.first_line())
    order, seat = Order.model_validate(message["order"]), Seat.model_validate(message["seat"])
    with link.open(message["mirror"]) as mirrored:
        order = order.model_copy(update={"run": mirrored or order.run})
        if order.kind != "benchmark":
            return carry_out(order, seat, stop)
        for code in run_tasks(order, seat, stop, link.turns(len(order.tasks))):
            # Otherwise its exit answers, so that it is given no further turn.
            if not stop.reason:
                link.report(code)
    return 1 if stop.reason else 0


if __name__ == "__main__":
    sys.exit(main())
