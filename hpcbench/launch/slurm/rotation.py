"""Which free nodes a capped nightly run takes: those that were tested longest ago."""

from contextlib import suppress
from dataclasses import replace

from hpcbench.cluster.system import System
from hpcbench.errors import UserError
from hpcbench.plan.nodes import choose_nodes
from hpcbench.plan.request import Request
from hpcbench.records.ledger import read_ledger
from hpcbench.records.outcomes import Outcome
from hpcbench.records.run_folder import Base, RunFolder


def capped(base: Base, system: System, request: Request, max_nodes: int) -> Request:
    free = [node.name for node in choose_nodes(system, request).nodes]
    tested: dict[str, str] = {}
    for run in reversed(base.runs()):
        if tested.keys() >= set(free):
            break
        with suppress(OSError, UserError):
            tested = dict.fromkeys(_swept_nodes(run, system.cluster), run.manifest.created) | tested
    later = sorted(free, key=lambda host: tested.get(host, ""))[max_nodes:]
    waiting = dict.fromkeys(later, f"not among the {max_nodes} tested longest ago")
    return replace(request, unavailable={**request.unavailable, **waiting})


def _swept_nodes(run: RunFolder, cluster: str) -> set[str]:
    """A node has not had its turn if it was only a partner, or if its job was refused or withdrawn."""
    if run.manifest.cluster != cluster or not run.manifest.each_node:
        return set()
    ledger, tasks = read_ledger(run), run.manifest.tasks
    unused = (Outcome.SKIPPED, Outcome.CANCELLED)
    not_run = {None} | {job for job, state in ledger.states.items() if state.outcome in unused}
    ran = {task for task, launch in ledger.launches.items() if launch.job_id not in not_run}
    alone = [task for task in tasks if len(task.hosts) == 1]
    return {host for task in alone or tasks if task.id in ran for host in task.hosts}
