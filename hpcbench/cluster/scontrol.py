"""Nodes, partitions and an allocation, from scontrol's output."""

import re
from typing import Any

from hpcbench.cluster import hostlist, slurm_text
from hpcbench.cluster.slurm_commands import call
from hpcbench.errors import UserError

# A reading has `config`, `nodes` and `partitions` as scontrol names their fields, and, for a job, `allotted`:
# each node's share as CPUs, Mem and GRES. The pyslurm backend gives the same.
Reading = dict[str, Any]


def ask(job_id: str | None) -> Reading:
    shown = [call("scontrol", "-a", "show", what) for what in ("node", "partition")]
    reading = {
        "config": config(),
        "nodes": list(slurm_text.records(shown[0], "NodeName")),
        "partitions": list(slurm_text.records(shown[1], "PartitionName")),
    }
    return reading | (ask_job(job_id) if job_id else {})


def ask_job(job_id: str) -> Reading:
    return read_job(call("scontrol", "-d", "show", "job", job_id), job_id)


def config() -> dict[str, str]:
    return slurm_text.settings(call("scontrol", "show", "config"))


def cluster_name() -> str | None:
    return config().get("ClusterName")


def read_saved(text: str) -> Reading:
    return {
        "config": slurm_text.settings(text),
        "nodes": list(slurm_text.records(text, "NodeName")),
        "partitions": list(slurm_text.records(text, "PartitionName")),
    }


def read_job(text: str, job_id: str) -> Reading:
    # The last element of an array has the array's own id, which makes scontrol print every element.
    record = next(
        (part for part in re.split(r"(?m)^(?=JobId=)", text) if part.startswith(f"JobId={job_id} ")), ""
    )
    allotted: dict[str, dict[str, Any]] = {}
    for hosts, cpus, memory, gres in re.findall(
        r"(?m)^\s+Nodes=(\S+) CPU_IDs=(\S*) Mem=(\d+) GRES\w*=(\S*)", record
    ):
        share = {"CPUs": len(slurm_text.indices(cpus)), "Mem": int(memory), "GRES": gres}
        allotted |= dict.fromkeys(hostlist.expand(hosts), share)
    partition = re.search(r"(?m)^\s+Partition=(\S+)", record)
    if not allotted or not partition:
        raise UserError(f"job {job_id} holds no nodes. If it has ended, unset SLURM_JOB_ID.")
    return {"allotted": allotted, "partition": partition[1]}


def partition_hosts() -> dict[str, tuple[str, ...]]:
    shown = slurm_text.records(call("scontrol", "-a", "show", "partition"), "PartitionName")
    return {fields["PartitionName"]: tuple(hostlist.expand(fields.get("Nodes", ""))) for fields in shown}


def reservation_nodes(name: str) -> list[str]:
    found = {
        r["ReservationName"]: r
        for r in slurm_text.records(call("scontrol", "show", "res"), "ReservationName")
    }
    if missing := [part for part in name.split(",") if part not in found]:
        raise UserError(
            f'reservation "{missing[0]}" does not exist. This cluster has: {", ".join(found) or "none"}.'
        )
    return [host for part in name.split(",") for host in hostlist.expand(found[part].get("Nodes", ""))]
