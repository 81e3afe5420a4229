"""Under topology/block, Slurm gives a job only as many blocks as its size needs, unless it asks for segments."""

import math
from collections import Counter
from collections.abc import Collection

from hpcbench.cluster import hostlist, slurm_text
from hpcbench.cluster.system import System
from hpcbench.records.manifest import Submission

# The releases that brought --segment, and that first took it beside --nodelist.
_SEGMENTS = (24, 5)
_SEGMENTS_OF_NAMED_NODES = (25, 11)


class Blocks:
    def __init__(self, system: System) -> None:
        self._release = slurm_text.release(system.slurm_version) or _SEGMENTS_OF_NAMED_NODES
        self._block_of = {node.name: node.block for node in system.nodes if node.block}
        self._size = max(Counter(self._block_of.values()).values(), default=1)

    def must_cross(self, hosts: Collection[str], nodes: int) -> bool:
        """Whether a job on so many of these hosts needs segments. Without them it gets the closer nodes."""
        counts = Counter(self._block_of[host] for host in hosts if host in self._block_of)
        if len(counts) < 2 or self._release < _SEGMENTS:
            return False
        fullest = counts.most_common(math.ceil(nodes / self._size))
        # Even whole blocks are refused, unless they are the neighbours that Slurm joins to a larger one.
        return nodes == len(hosts) or sum(count for _, count in fullest) < nodes

    def pinned(self, submission: Submission, partition: Collection[str]) -> Submission:
        """The request by which Slurm gives a job the nodes of its list."""
        hosts = set(submission.nodelist.split(","))
        if not self.must_cross(hosts, submission.nodes):
            return submission
        others = set(partition) - hosts if self._release < _SEGMENTS_OF_NAMED_NODES else ()
        return submission.model_copy(update={"across_blocks": True, "exclude": hostlist.compress(others)})
