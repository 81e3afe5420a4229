"""Turns what Slurm says into a System."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from hpcbench import console
from hpcbench.cluster import hostlist, scontrol, slurm_text
from hpcbench.cluster.scontrol import Reading
from hpcbench.cluster.slurm_commands import SlurmError, timeout_seconds
from hpcbench.cluster.system import Node, System
from hpcbench.errors import UserError
from hpcbench.inputs.strict import validate
from hpcbench.inputs.yaml_text import read_text

Backend = Literal["auto", "pyslurm", "commands"]

_AMD_GPU = re.compile(r"(?<![a-z])(mi\d{2,3}|gfx\d|radeon|instinct|rocm|amdgpu)", re.IGNORECASE)


def current_job() -> str | None:
    return os.environ.get("SLURM_JOB_ID") or None


def describe_cluster(backend: Backend = "commands") -> System:
    return system_of(_ask(backend, None), "Slurm")


def describe_allocation(job_id: str, backend: Backend = "commands") -> tuple[System, bool]:
    """The job's share of each of its nodes, and whether that leaves room for other jobs."""
    reading = _ask(backend, job_id)
    cluster = system_of(reading, "Slurm")
    whole = {node.name: node for node in cluster.nodes}
    # CPU_IDs counts whole cores where Slurm hands out threads, so the variable is preferred.
    counts = slurm_text.cpus_per_node(os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    hosts = hostlist.expand(os.environ.get("SLURM_JOB_NODELIST", ""))
    cpus = dict(zip(hosts, counts, strict=True)) if len(hosts) == len(counts) else {}
    nodes: list[Node] = []
    for name, share in reading["allotted"].items():
        gpus, types = slurm_text.gpus(share["GRES"])
        allotted = {
            "main": not nodes,
            "cpus": cpus.get(name, share["CPUs"]),
            "memory_mib": share["Mem"] or whole[name].memory_mib,
            "gpus": gpus,
            "gpu_types": tuple(types) or (whole[name].gpu_types if gpus else ()),
            "usable": True,
        }
        nodes.append(whole[name].model_copy(update=allotted))
    system = only_partition(cluster, reading["partition"])
    arch = system.arch if any(node.gpus for node in nodes) else "cpu"
    shared = any((node.cpus or 0) < (whole[node.name].cpus or 0) for node in nodes)
    return system.model_copy(update={"nodes": tuple(nodes), "arch": arch}), shared


def describe_saved(paths: tuple[Path, ...]) -> System:
    source = ", ".join(map(str, paths))
    reading = scontrol.read_saved("\n".join(read_text(path, limit=128 * 2**20) for path in paths))
    if not reading["nodes"] and not reading["partitions"]:
        raise UserError(f"{source} holds no output of `scontrol show node` or `scontrol show partition`.")
    return system_of(reading, source)


def only_partition(system: System, name: str) -> System:
    if name not in system.partitions:
        known = ", ".join(sorted(system.partitions)) or "none"
        raise UserError(f'partition "{name}" does not exist. This cluster has: {known}.')
    members = [node for node in system.nodes if name in node.partitions]
    nodes = tuple(node.model_copy(update={"main": node is members[0]}) for node in members)
    types = " ".join(kind for node in nodes for kind in node.gpu_types)
    arch = (
        _arch(any(node.gpus for node in nodes), types)
        if types or not any(n.gpus for n in nodes)
        else system.arch
    )
    return system.model_copy(
        update={"partitions": {name: system.partitions[name]}, "nodes": nodes, "arch": arch}
    )


def system_of(reading: Reading, source: str) -> System:
    members: dict[str, list[str]] = {}
    for fields in reading["partitions"]:
        for host in hostlist.expand(fields.get("Nodes", "")):
            members.setdefault(host, []).append(fields["PartitionName"])
    nodes = [_read(_node, fields, source) for fields in reading["nodes"]]
    nodes = nodes or [{"name": host, "ip": host, "partitions": []} for host in members]
    # Where no node has a feature, the file is tidier without the key.
    unfeatured = {} if any(node.get("features") for node in nodes) else {"features": None}
    for position, node in enumerate(nodes):
        node |= unfeatured
        node |= {"main": position == 0, "partitions": node["partitions"] or members.get(node["name"], [])}
    partitions: dict[str, Any] = {name: {} for node in nodes for name in node["partitions"]}
    partitions |= {
        fields["PartitionName"]: _read(_partition, _with_memory_limit(fields, reading["config"]), source)
        for fields in reading["partitions"]
    }
    with_gpus = [fields for fields, node in zip(reading["nodes"], nodes, strict=False) if node["gpus"]]
    hints = " ".join(f"{fields['Gres']} {fields.get('AvailableFeatures')}" for fields in with_gpus)
    config = reading["config"]
    facts = {
        "cluster": config.get("ClusterName", "cluster"),
        "arch": _arch(bool(with_gpus), hints) if reading["nodes"] else None,
        "slurm_version": config.get("SLURM_VERSION"),
        "max_array_size": _max_array_size(config),
        "partitions": dict(sorted(partitions.items())),
        "nodes": nodes,
    }
    return validate(System, facts, source)


def _read(reader: Any, fields: dict[str, str], source: str) -> dict[str, Any]:
    name = fields.get("NodeName") or fields.get("PartitionName")
    try:
        return dict(reader(fields))
    except KeyError as error:
        raise UserError(f"{source}: the record of {name} lacks {error.args[0]}. Is it cut short?") from None
    except ValueError as error:
        raise UserError(f"{source}: the record of {name} cannot be read: {error}.") from None


def _node(fields: dict[str, str]) -> dict[str, Any]:
    gpus, types = slurm_text.gpus(fields.get("Gres"))
    usable = slurm_text.usable(fields["State"])
    address = fields.get("NodeAddr")
    return {
        "name": fields["NodeName"],
        "ip": address if slurm_text.is_set(address) else fields["NodeName"],
        "cpus": int(fields.get("CPUEfctv") or fields["CPUTot"]),
        "memory_mib": int(fields["RealMemory"]) - (slurm_text.number(fields.get("MemSpecLimit")) or 0),
        "gpus": gpus,
        "gpu_types": types,
        "usable": usable,
        "partitions": slurm_text.names(fields.get("Partitions")),
        "features": slurm_text.names(fields.get("AvailableFeatures")),
        "threads_per_core": threads if (threads := int(fields.get("ThreadsPerCore", 1))) > 1 else None,
        # A healthy node's state changes by the minute, and a reason ends with who gave it, and when.
        "state": None if usable else fields["State"],
        "reason": None if usable else re.sub(r"\s*\[\S+@[^\]]*\].*", "", fields.get("Reason", "")) or None,
    }


def _partition(fields: dict[str, str]) -> dict[str, Any]:
    min_nodes = slurm_text.number(fields.get("MinNodes")) or 0
    return {
        "default": fields.get("Default") == "YES",
        "up": fields["State"] == "UP",
        "max_time_s": slurm_text.seconds(fields["MaxTime"]),
        "max_nodes": slurm_text.number(fields.get("MaxNodes")),
        "min_nodes": min_nodes if min_nodes > 1 else None,
        "max_cpus_per_node": slurm_text.number(fields.get("MaxCPUsPerNode")),
        "max_mem_per_cpu_mib": slurm_text.number(fields.get("MaxMemPerCPU")) or None,
        "max_mem_per_node_mib": slurm_text.number(fields.get("MaxMemPerNode")) or None,
    }


def _with_memory_limit(fields: dict[str, str], config: dict[str, str]) -> dict[str, str]:
    """A partition shows no limit where the cluster's applies."""
    keys = ("MaxMemPerCPU", "MaxMemPerNode")
    own = any(slurm_text.is_set(fields.get(key)) and fields[key] != "0" for key in keys)
    return fields if own else fields | {key: config[key] for key in keys if key in config}


def _arch(has_gpus: bool, hints: str) -> str:
    return "cpu" if not has_gpus else "rocm" if _AMD_GPU.search(hints) else "cuda"


def _max_array_size(config: dict[str, str]) -> int | None:
    limits = [
        config.get("MaxArraySize"),
        *re.findall(r"max_array_tasks=(\d+)", config.get("SchedulerParameters", "")),
    ]
    return min((int(limit) for limit in limits if limit and limit.isdecimal()), default=None)


def _ask(backend: Backend, job_id: str | None) -> Reading:
    installed = find_spec("pyslurm") is not None
    if backend == "pyslurm" and not installed:
        raise UserError(
            "pyslurm is not installed. Install the release that matches your Slurm, or omit --backend."
        )
    if backend != "commands" and installed:
        try:
            return _ask_pyslurm(job_id)
        except SlurmError as error:
            if backend == "pyslurm":
                raise
            console.note(f"{error} Using Slurm's commands.")
    return scontrol.ask(job_id)


def _ask_pyslurm(job_id: str | None) -> Reading:
    # In a process of its own: without a configuration, importing pyslurm exits from C.
    argv = [sys.executable, "-P", "-m", "hpcbench.cluster.pyslurm_query", job_id or ""]
    try:
        done = subprocess.run(
            argv, capture_output=True, errors="replace", timeout=timeout_seconds(), check=False
        )
    except subprocess.TimeoutExpired:
        raise SlurmError("pyslurm did not answer in time.") from None
    if done.returncode:
        last_words = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        raise SlurmError(f"pyslurm failed: {last_words.removesuffix('.')}.")
    # pyslurm's view of the configuration differs in every release.
    reading = dict(json.loads(done.stdout), config=scontrol.config())
    if job_id and not reading["allotted"]:
        # pyslurm 24.11.0 gives an empty layout, even for a job that runs.
        reading |= scontrol.ask_job(job_id)
    return reading
