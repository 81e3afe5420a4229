"""Which nodes a plan may use, sorted into classes that are planned and reported apart."""

import re
from dataclasses import dataclass

from hpcbench.cluster import constraints, hostlist
from hpcbench.cluster.discovery import only_partition
from hpcbench.cluster.system import Node, Partition, System
from hpcbench.errors import UserError
from hpcbench.plan.request import Request

# The most memory that each model was sold with, in GiB. It only serves to warn.
_LARGEST_GPU_MEMORY = {
    "p100": 16,
    "t4": 16,
    "v100": 32,
    "a10": 24,
    "a10g": 24,
    "a30": 24,
    "l4": 24,
    "rtx3090": 24,
    "rtx4090": 24,
    "a40": 48,
    "l40": 48,
    "l40s": 48,
    "rtx8000": 48,
    "a6000": 48,
    "a100": 80,
    "mi100": 32,
    "mi210": 64,
    "mi250": 64,
    "mi250x": 64,
}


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


@dataclass(frozen=True)
class Pool:
    partition: str | None
    limits: Partition
    nodes: tuple[Node, ...]
    left_out: dict[str, str]
    # Every node of the partition, selected or not.
    members: tuple[str, ...]
    classes: tuple[NodeClass, ...]
    # All the nodes as one class without GPUs, for work that uses none.
    everything: NodeClass

    def all_but(self, node_class: NodeClass) -> str:
        """The host list that keeps a job to that class."""
        return hostlist.compress(set(self.members) - set(node_class.hosts))


def choose_nodes(system: System, request: Request) -> Pool:
    known = {node.name: node for node in system.nodes}
    if unknown := [host for host in request.nodelist if host not in known]:
        raise UserError(
            f"--nodelist: there is no {hostlist.compress(unknown)[:200]} among {_listing(list(known))}."
        )
    partition = _choose_partition(system, request) if request.queued else request.partition
    members = only_partition(system, partition).nodes if partition and request.queued else system.nodes
    limits = system.partitions[partition] if partition and request.queued else Partition()
    if not limits.up:
        raise UserError(f'partition "{partition}" is not up, so its jobs would never start.')
    names = tuple(node.name for node in members)
    if outside := set(request.nodelist) - set(names):
        raise UserError(
            f'--nodelist: partition "{partition}" has {_listing(names)}, not {_listing(outside)}.'
        )
    wanted = request.reserved or names
    selected = set(
        request.nodelist or {node.name for node in members if _admitted(node, request)} & set(wanted)
    )
    reserved = None if request.reserved is None else set(request.reserved)
    reasons = {node.name: _unusable(node, request, reserved) for node in members if node.name in selected}
    nodes = tuple(node for node in members if node.name in selected and not reasons[node.name])
    left_out = {name: reason for name, reason in reasons.items() if reason}
    if not nodes:
        why = "; ".join(f"{name}: {reason}" for name, reason in list(left_out.items())[:5])
        why = why or "Check the reservation and the constraint."
        raise UserError(
            f"no usable node is selected{f' in partition {partition}' if partition else ''}. {why}"
        )
    if request.gpus is None and (vague := [n.name for n in nodes if n.gpus is None and n.cpus is None]):
        raise UserError(
            f"the system file does not say what {_listing(vague)} have. "
            "Write it with `hpcbench slurm-system`, or give --gpus."
        )
    return Pool(
        partition=partition,
        limits=limits,
        nodes=nodes,
        left_out=left_out,
        members=request.partition_hosts.get(partition or "", names),
        classes=_classes(nodes, limits, request, system),
        everything=_node_class("", nodes, limits, request, 0, None),
    )


def _admitted(node: Node, request: Request) -> bool:
    constraint = request.policy.constraint
    return not constraint or node.features is None or constraints.admits(constraint, node.features)


def _choose_partition(system: System, request: Request) -> str | None:
    if request.partition and not system.partitions:
        raise UserError(
            "the system file lists no partitions. Write it with `hpcbench slurm-system`, or leave it out."
        )
    if request.partition or not system.partitions:
        return request.partition
    wanted = set(request.nodelist or request.reserved or ())
    fitting = [
        name
        for name, partition in sorted(system.partitions.items(), key=lambda item: not item[1].default)
        if partition.up and wanted <= {node.name for node in system.nodes if name in node.partitions}
    ]
    if fitting and (len(fitting) == 1 or system.partitions[fitting[0]].default):
        return fitting[0]
    if not fitting and wanted:
        raise UserError(f"no partition that is up holds all of {_listing(wanted)}. Submit to each in turn.")
    raise UserError(f"choose a --partition from: {', '.join(sorted(fitting or system.partitions))}.")


def _unusable(node: Node, request: Request, reserved: set[str] | None) -> str:
    reservation = request.policy.reservation
    if reserved is not None and node.name not in reserved:
        return f"not in reservation {reservation}"
    if not _admitted(node, request):
        return f"its features do not meet the constraint {request.policy.constraint}"
    return node.obstacle(bool(reservation))


def _classes(
    nodes: tuple[Node, ...], limits: Partition, request: Request, system: System
) -> tuple[NodeClass, ...]:
    groups: dict[tuple[tuple[str, ...], int], list[Node]] = {}
    for node in nodes:
        gpus = (request.gpus or 0) if node.gpus is None and node.cpus is None else node.gpus or 0
        # A rehearsal on machines that are already ours can pretend to any number of GPUs.
        if request.gpus is not None and (request.gpus <= gpus or (request.on_cpu and not request.queued)):
            gpus = request.gpus
        groups.setdefault((node.gpu_types if gpus else (), gpus), []).append(node)
    if request.gpus and (most := max(gpus for _, gpus in groups)) < request.gpus:
        raise UserError(f"--gpus {request.gpus}: the selected nodes have at most {most} GPUs each.")
    labels = {key: "+".join(key[0]) or ("gpu" if key[1] else "cpu") for key in groups}
    classes = []
    for key, members in groups.items():
        name = labels[key] if list(labels.values()).count(labels[key]) == 1 else f"{labels[key]}x{key[1]}"
        classes.append(_node_class(name, tuple(members), limits, request, key[1], system.gpu_capacity_mib))
    return tuple(classes)


def _node_class(
    name: str, nodes: tuple[Node, ...], limits: Partition, request: Request, gpus: int, capacity: int | None
) -> NodeClass:
    whole_cores = request.queued and request.policy.one_thread_per_core
    counts = (node.cpus and node.cpus // ((whole_cores and node.threads_per_core) or 1) for node in nodes)
    cpus = _least(limits.max_cpus_per_node, *counts)
    # RealMemory=1 is Slurm's default, and means that the site does not manage memory.
    sizes = [node.memory_mib for node in nodes]
    per_cpu = limits.max_mem_per_cpu_mib and cpus and limits.max_mem_per_cpu_mib * cpus
    memory = None if 1 in sizes else _least(limits.max_mem_per_node_mib, per_cpu, *sizes)
    types = nodes[0].gpu_types if gpus else ()
    gpu_memory = (
        _least(*(node.gpu_memory_mib for node in nodes)) or capacity or _least(*map(_memory_of, types))
    )
    most = max(node.cpus or 0 for node in nodes) or None, max(node.gpus or 0 for node in nodes) or None
    return NodeClass(name, tuple(node.name for node in nodes), cpus, memory, gpus, types, gpu_memory, *most)


def _memory_of(gpu_type: str) -> int | None:
    if sizes := re.findall(r"(?<![a-z0-9])(\d+)gb?(?![a-z0-9.])", gpu_type.lower()):
        return int(sizes[-1]) * 1024
    words = re.split(r"[^a-z0-9]+", gpu_type.lower())
    return next((_LARGEST_GPU_MEMORY[word] * 1024 for word in words if word in _LARGEST_GPU_MEMORY), None)


def _least(*values: int | None) -> int | None:
    return min((value for value in values if value), default=None)


def _listing(hosts: list[str] | tuple[str, ...] | set[str]) -> str:
    return hostlist.compress(hosts)[:200] or "no node"
