"""The nodes that tests across nodes may borrow, beside those that are selected."""

from dataclasses import replace

from hpcbench.cluster.system import System
from hpcbench.errors import UserError
from hpcbench.plan.covering import Layout
from hpcbench.plan.nodes import NodeClass, Pool, choose_nodes
from hpcbench.plan.request import Request


def with_partners(pool: Pool, system: System, request: Request) -> Pool:
    """The selected nodes and the usable partners. One node that is queued alone may borrow any."""
    members, selected = set(pool.members), tuple(node.name for node in pool.nodes)
    known = [node.name for node in system.nodes if node.name in members]
    alone = request.queued and request.each_node and len(request.nodelist) == 1
    offered = set(request.partners or (known if alone else ())) - set(selected)
    if not (partners := tuple(host for host in known if host in offered)):
        return pool
    try:
        return choose_nodes(system, replace(request, partition=pool.partition, nodelist=selected + partners))
    except UserError:
        # A system file need not describe the nodes that were not asked for. The rows then say what they lack.
        return pool


def layout_for(
    own: NodeClass, pool: Pool, wider: Pool, turn: int, *, pairs: bool
) -> tuple[NodeClass, Layout]:
    """The class's nodes among their partners, and what all of those can give to a job."""
    first = own.hosts[0]
    like = wider.everything if own is pool.everything else next(c for c in wider.classes if first in c.hosts)
    if pairs and len(like.hosts) == 1 and (others := [c for c in wider.classes if c is not like]):
        # It may have lost a GPU, and its network must not go untested for that.
        like = _common(like, max(others, key=lambda other: _likeness(like, other)))
    switches = {node.name: node.switch for node in wider.nodes if node.switch}
    subjects = set(own.hosts)
    layout = Layout.of(own.hosts, (host for host in like.hosts if host not in subjects), switches, turn)
    return replace(like, name=own.name), layout


def _likeness(own: NodeClass, other: NodeClass) -> tuple[bool, bool, int]:
    return other.gpu_types == own.gpu_types, other.gpus >= own.gpus, len(other.hosts)


def _common(one: NodeClass, other: NodeClass) -> NodeClass:
    both = (one, other)
    return replace(
        one,
        hosts=one.hosts + other.hosts,
        cpus=min((it.cpus for it in both if it.cpus), default=None),
        memory_mib=one.memory_mib and other.memory_mib and min(one.memory_mib, other.memory_mib),
        gpus=min(one.gpus, other.gpus),
        gpu_types=one.gpu_types if one.gpu_types == other.gpu_types else (),
        most_cpus=max(it.most_cpus or 0 for it in both) or None,
        most_gpus=max(it.most_gpus or 0 for it in both) or None,
    )
