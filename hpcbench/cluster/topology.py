"""Each node's leaf switch and block, from `scontrol show topology`."""

import os
import re
from collections.abc import Iterable, Mapping

from hpcbench import console
from hpcbench.cluster import hostlist, slurm_text
from hpcbench.cluster.slurm_commands import call, cluster_flags
from hpcbench.errors import UserError

_WITHOUT_TOPOLOGY = ("", "topology/none", "topology/default", "topology/flat")
# From here on topology.yaml may give topologies, whatever TopologyPlugin says.
_NAMED_TOPOLOGIES = (25, 5)


def places(*topologies: str) -> dict[str, dict[str, str]]:
    """Each node's `switch` and `block`, from the first topology that gives it one."""
    found: dict[str, dict[str, str]] = {}
    for text in topologies:
        for key, kinds in (("switch", "Switch|Block"), ("block", "Block")):
            for host, name in leaves(text, kinds).items():
                found.setdefault(host, {}).setdefault(key, name)
    return found


def leaves(text: str, kinds: str = "Switch|Block") -> dict[str, str]:
    """A node that is under several leaves, as one for each rail, gets the smallest, and then the first by name."""
    found = []
    for line in re.findall(rf"(?m)^[ \t]*((?:{kinds})Name=.*)", text):
        fields = dict(re.findall(r"(\w+)=(\S*)", line))
        name = fields.get("BlockName") or (fields.get("Level") == "0" and fields.get("SwitchName"))
        if name and slurm_text.is_set(fields.get("Nodes")):
            hosts = hostlist.expand(fields["Nodes"])
            found.append(("BlockName" in fields, len(hosts), name, hosts))
    return {host: name for *_, name, hosts in sorted(found, reverse=True) for host in hosts}


def ask(
    config: Mapping[str, str], partitions: Iterable[Mapping[str, str]], cluster: str | None = None
) -> dict[str, dict[str, str]]:
    """The default topology, and then the partitions' own for the nodes that it lacks."""
    version = slurm_text.release(config.get("SLURM_VERSION"))
    # Before 24.05, asking a cluster that has no topology could crash its controller.
    if config.get("TopologyPlugin", "") in _WITHOUT_TOPOLOGY and version < _NAMED_TOPOLOGIES:
        return {}
    named = dict.fromkeys(name for fields in partitions if slurm_text.is_set(name := fields.get("Topology")))
    # SLURM_TOPO_LEN cuts the lines short.
    env = {name: value for name, value in os.environ.items() if name != "SLURM_TOPO_LEN"}
    topologies = []
    for name in (None, *named):
        try:
            words = (*cluster_flags(cluster), "show", "topology", *filter(None, [name]))
            topologies.append(call("scontrol", *words, env=env))
        except UserError as error:
            console.note(f"the topology could not be read, so nodes may lack their `switch`: {error}")
    return places(*topologies)
