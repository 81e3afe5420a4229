"""Which nodes a plan may use, sorted into classes that are planned and reported apart."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hpcbench.cluster import gpu_names, hostlist
from hpcbench.cluster.system import Node, Partition, System
from hpcbench.errors import UserError
from hpcbench.plan.blocks import Blocks
from hpcbench.plan.partitions import Destination, admitted, choose_partition
from hpcbench.plan.request import Request


class NoUsableNode(UserError):
    """Nodes were selected, and none of them can be had now."""


@dataclass(frozen=True)
class NodeClass:
    """Nodes with the same GPUs. Its figures are those that all of them can give."""

    name: str
    hosts: tuple[str, ...]
    cpus: int | None
    memory_mib: int | None
    gpus: int
    gpu_types: tuple[str, ...]
    gpu_memory_mib: int | None
    # What the largest of them has in all.
    most_cpus: int | None
    most_gpus: int | None

    @property
    def sliced(self) -> bool:
        """Some of its GPUs are MIG slices."""
        return any(map(gpu_names.is_slice, self.gpu_types))


@dataclass(frozen=True)
class Pool:
    # What sbatch is told, which may be a list. None leaves the choice to the site.
    partition: str | None
    partitions: dict[str, Partition]
    limits: Partition
    nodes: tuple[Node, ...]
    left_out: dict[str, str]
    # Every node of the partition, selected or not.
    members: tuple[str, ...]
    classes: tuple[NodeClass, ...]
    # All the nodes as one class without GPUs, for work that uses none.
    everything: NodeClass
    blocks: Blocks
    warnings: tuple[str, ...] = ()

    def all_but(self, node_class: NodeClass) -> str:
        """The host list that keeps a job to that class."""
        return hostlist.compress(set(self.members) - set(node_class.hosts))


def choose_nodes(system: System, request: Request) -> Pool:
    known = {node.name: node for node in system.nodes}
    if unknown := [host for host in request.nodelist if host not in known]:
        raise UserError(
            f"--nodelist: there is no {hostlist.compress(unknown)[:200]} among {_listing(list(known))}."
        )
    destination = choose_partition(system, request)
    members, limits, partition = destination.nodes, destination.limits, ",".join(destination.partitions)
    names = tuple(node.name for node in members)
    if outside := set(request.nodelist) - set(names):
        raise UserError(
            f'--nodelist: partition "{partition}" has {_listing(names)}, not {_listing(outside)}.'
        )
    wanted = request.reserved or names
    selected = set(
        request.nodelist or {node.name for node in members if admitted(node, request)} & set(wanted)
    )
    reserved = None if request.reserved is None else set(request.reserved)
    reasons = {node.name: _unusable(node, request, reserved) for node in members if node.name in selected}
    nodes = tuple(node for node in members if node.name in selected and not reasons[node.name])
    left_out = {name: reason for name, reason in reasons.items() if reason}
    if not nodes:
        problem = f"no usable node is selected{f' in partition {partition}' if partition else ''}."
        if left_out:
            raise NoUsableNode(" ".join([problem, *list(by_reason(left_out))[:5]]))
        hidden = "None of its nodes is described: Slurm hides cloud nodes that are powered down."
        raise UserError(f"{problem} {'Check the reservation and the constraint.' if members else hidden}")
    if request.gpus is None and (vague := [n.name for n in nodes if n.gpus is None and n.cpus is None]):
        raise UserError(
            f"the system file does not say what {_listing(vague)} have. "
            "Write it with `hpcbench slurm-system`, or give --gpus."
        )
    if request.queued and request.policy.gpu_typed:
        _require_typed_counts(nodes, request)
    # Where the site chooses the partition, a job may land on any node that meets the constraint.
    reachable = names if destination.sent else [n.name for n in system.nodes if admitted(n, request)]
    live = [host for name in destination.partitions for host in request.partition_hosts.get(name, ())]
    return Pool(
        partition=destination.sent,
        partitions=destination.partitions,
        limits=limits,
        nodes=nodes,
        left_out=left_out,
        members=tuple(dict.fromkeys(live if live and destination.sent else [*reachable, *live])),
        classes=_classes(nodes, limits, request, system),
        everything=_node_class("", nodes, limits, request, 0, None),
        blocks=Blocks(system),
        warnings=tuple(_warnings(nodes, destination, request, system)) if request.queued else (),
    )


def by_reason(left_out: dict[str, str]) -> Iterator[str]:
    """A sentence for each reason, with its nodes."""
    hosts: dict[str, list[str]] = {}
    for host, reason in left_out.items():
        hosts.setdefault(reason, []).append(host)
    return (f"{_listing(group)}: {reason}." for reason, group in hosts.items())


def _require_typed_counts(nodes: tuple[Node, ...], request: Request) -> None:
    """A typed request for GPUs of several types names each type with its count."""
    if request.gpus == 0 or request.policy.gpu_flag == "none" or request.policy.asks_for_gpus:
        return
    for node in (node for node in nodes if len(node.gpu_types) > 1):
        if sum((node.gpu_counts or {}).values()) != (request.gpus or node.gpus):
            cause = (
                f"--gpus {request.gpus} does not say which"
                if node.gpu_counts
                else "their counts are not known"
            )
            way = "leave --gpus out" if node.gpu_counts else "write the system file again"
            raise UserError(
                f"gpu_typed is set, but {node.name} has GPUs of several types ({', '.join(node.gpu_types)}), "
                f"and {cause}. Name one with `sbatch: {{gres: gpu:TYPE:N}}` and --gpus N, or {way}."
            )


def _warnings(
    nodes: tuple[Node, ...], destination: Destination, request: Request, system: System
) -> Iterator[str]:
    container = request.policy.container
    for name, partition in destination.partitions.items():
        if partition.forced_sharing:
            yield (
                f"partition {name} has OverSubscribe=FORCE:{partition.forced_sharing}, so other jobs may share "
                "its cores even with --exclusive. The rows will be flagged shared_node."
            )
        if not destination.sent and not partition.default:
            yield (
                f"no partition is named, so the site must choose {name} by the constraint. "
                f"If sbatch refuses, give --partition {name}."
            )
    nameless = [node.name for node in nodes if node.gpus and not node.gpu_arch]
    if nameless and container.image and not (container.arch or system.arch == "rocm" or request.on_cpu):
        yield (
            f"Slurm does not say who made the GPUs of {_listing(nameless)}, so the container is given NVIDIA's. "
            "Set container.arch in the policy: rocm for AMD's, or cuda."
        )


def _unusable(node: Node, request: Request, reserved: set[str] | None) -> str:
    reservation = request.policy.reservation
    if reserved is not None and node.name not in reserved:
        return f"not in reservation {reservation}"
    if not admitted(node, request):
        return f"its features do not meet the constraint {request.policy.constraint}"
    return node.obstacle(bool(reservation)) or request.unavailable.get(node.name, "")


class _Kind(NamedTuple):
    gpus: int = 0
    types: tuple[str, ...] = ()
    arch: str = ""
    counts: tuple[tuple[str, int], ...] = ()

    @property
    def names(self) -> list[str]:
        label = "+".join(self.types) or ("gpu" if self.gpus else "cpu")
        counted = "+".join(f"{name}x{count}" for name, count in self.counts) or f"{label}x{self.gpus}"
        return [label, f"{label}x{self.gpus}", counted, f"{counted}-{self.arch}"]


def _classes(
    nodes: tuple[Node, ...], limits: Partition, request: Request, system: System
) -> tuple[NodeClass, ...]:
    groups: dict[_Kind, list[Node]] = {}
    for node in nodes:
        gpus = (request.gpus or 0) if node.gpus is None and node.cpus is None else node.gpus or 0
        # A rehearsal on machines that are already ours can pretend to any number of GPUs.
        if request.gpus is not None and (request.gpus <= gpus or (request.on_cpu and not request.queued)):
            gpus = request.gpus
        counts = tuple(sorted((node.gpu_counts or {}).items()))
        kind = (
            _Kind(gpus, node.gpu_types, node.gpu_arch or system.arch or "cuda", counts) if gpus else _Kind()
        )
        groups.setdefault(kind, []).append(node)
    if request.gpus and (most := max(kind.gpus for kind in groups)) < request.gpus:
        raise UserError(f"--gpus {request.gpus}: the selected nodes have at most {most} GPUs each.")
    # Each gets the shortest of its names that no other class has.
    taken = Counter(name for kind in groups for name in set(kind.names))
    labels = {kind: next(name for name in kind.names if taken[name] == 1) for kind in groups}
    return tuple(
        _node_class(labels[kind], tuple(members), limits, request, kind.gpus, system.gpu_capacity_mib)
        for kind, members in groups.items()
    )


def _node_class(
    name: str, nodes: tuple[Node, ...], limits: Partition, request: Request, gpus: int, capacity: int | None
) -> NodeClass:
    threads = request.policy.threads_per_core if request.queued else None
    cpus = _least(limits.max_cpus_per_node, *(_cpus_of(node, threads) for node in nodes))
    # RealMemory=1 is Slurm's default, and means that the site does not manage memory.
    sizes = [node.memory_mib for node in nodes]
    per_cpu = limits.max_mem_per_cpu_mib and cpus and limits.max_mem_per_cpu_mib * cpus
    memory = None if 1 in sizes else _least(limits.max_mem_per_node_mib, per_cpu, *sizes)
    types = nodes[0].gpu_types if gpus else ()
    gpu_memory = (
        _least(*(node.gpu_memory_mib for node in nodes))
        or capacity
        or _least(*map(gpu_names.memory_mib, types))
    )
    most = max(node.cpus or 0 for node in nodes) or None, max(node.gpus or 0 for node in nodes) or None
    return NodeClass(name, tuple(node.name for node in nodes), cpus, memory, gpus, types, gpu_memory, *most)


def _cpus_of(node: Node, threads: int | None) -> int | None:
    """Those that a job can have when it uses at most that many threads of each core."""
    per_core = node.threads_per_core or 1
    return node.cpus and node.cpus // per_core * min(threads, per_core) if threads else node.cpus


def _least(*values: int | None) -> int | None:
    return min((value for value in values if value), default=None)


def _listing(hosts: list[str] | tuple[str, ...] | set[str]) -> str:
    return hostlist.compress(hosts)[:200] or "no node"
