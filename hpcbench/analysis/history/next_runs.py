"""What an acceptance runs next."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from hpcbench.analysis.history.acceptance import AcceptanceState
from hpcbench.analysis.history.run_coverage import FLEET, Work

# How often one call may give a node the same benchmark to settle a doubt. Noise could raise new ones for ever.
MOST_RETESTS = 3


@dataclass(frozen=True)
class Round:
    # sweep: the whole suite. retest: what is in doubt. rest: what an earlier run did not finish.
    purpose: Literal["sweep", "retest", "rest"]
    nodes: frozenset[str]
    benchmarks: frozenset[str] = frozenset()


class Scheduler:
    """It remembers what this call has tried, so that a node that cannot be tested does not hold it for ever."""

    def __init__(self) -> None:
        self._tries: Counter[tuple[str, str, str]] = Counter()

    def next_rounds(self, state: AcceptanceState, usable: Collection[str]) -> list[Round]:
        """Those that can run side by side. A job over the whole fleet comes last, when its bad nodes are known."""
        for stage in (self._sweep, self._on_nodes, self._on_the_fleet):
            if rounds := list(stage(state, set(usable))):
                return rounds
        return []

    def _may(self, purpose: str, node: str, benchmark: str = "") -> bool:
        self._tries[purpose, node, benchmark] += 1
        return self._tries[purpose, node, benchmark] <= (MOST_RETESTS if purpose == "retest" else 1)

    def _sweep(self, state: AcceptanceState, usable: set[str]) -> Iterator[Round]:
        if nodes := {node for node in usable if node not in state.missing and self._may("sweep", node)}:
            yield Round("sweep", frozenset(nodes))

    def _on_nodes(self, state: AcceptanceState, usable: set[str]) -> Iterator[Round]:
        in_doubt: Work = defaultdict(set)
        # The fabric's doubts are tested in one run, whose plan repeats the slow pairs and adds other partners.
        across: Work = defaultdict(set)
        fleet_wide = state.fleet_wide
        for record in state.in_doubt:
            work = across if record.is_shared or (record.row and record.row.fabric) else in_doubt
            for node in usable.intersection(record.nodes or usable):
                work[node] |= state.benchmarks_for(record) - fleet_wide
        if together := list(self._by_work("retest", across)):
            nodes, benchmarks = zip(*((it.nodes, it.benchmarks) for it in together), strict=True)
            yield Round("retest", frozenset().union(*nodes), frozenset().union(*benchmarks))
        yield from self._by_work("retest", in_doubt)
        statuses = state.statuses()
        lacking = {node: state.missing.get(node, set()) for node in usable if statuses.get(node) != "failed"}
        yield from self._by_work(
            "rest", {node: own - in_doubt[node] - across[node] for node, own in lacking.items()}
        )

    def _by_work(self, purpose: Literal["retest", "rest"], work: Work) -> Iterator[Round]:
        nodes = defaultdict(set)
        for node, benchmarks in sorted(work.items()):
            if allowed := frozenset(name for name in benchmarks if self._may(purpose, node, name)):
                nodes[allowed].add(node)
        yield from (Round(purpose, frozenset(own), benchmarks) for benchmarks, own in nodes.items())

    def _on_the_fleet(self, state: AcceptanceState, usable: set[str]) -> Iterator[Round]:
        fleet_wide, statuses = state.fleet_wide, state.statuses()
        records = [it for it in state.in_doubt if it.test in fleet_wide]
        nodes = {node for node in usable if statuses.get(node) != "failed"}
        # A node that broke such a job is tried in it again. Then the job runs without that node.
        suspects = usable.intersection(node for it in records for node in it.nodes)
        if retests := frozenset(
            name for name in {it.test for it in records} if self._may("retest", FLEET, name)
        ):
            # With no more nodes than its job takes, Slurm cannot pass the suspects over.
            wanted = max(it.row.node_count if it.row and it.nodes else len(usable) for it in records)
            chosen = [*suspects, *sorted(nodes - suspects)][: max(wanted, len(suspects))]
            yield Round("retest", frozenset(chosen), retests)
        elif rest := frozenset(
            name for name in state.missing.get(FLEET, ()) if self._may("rest", FLEET, name)
        ):
            yield from [Round("rest", frozenset(nodes), rest)] if nodes else []
