"""A cause as a finding: what is slow, what else could explain it, and what to do."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hpcbench.analysis.finding import Evidence, Finding, Level, Part
from hpcbench.analysis.judge.fabric.cause import BETWEEN_LEAVES, Cause
from hpcbench.analysis.judge.fabric.cells import NO_LEAF
from hpcbench.analysis.judge.fabric.measured import Measured
from hpcbench.cluster.hostlist import compress
from hpcbench.inputs.units import plural

# What was held against what: a rate against its peers or a floor, or the inverse of a latency against its peers.
Basis = Literal["peers", "floor", "latency"]

_CABLE = "Check its cable, its switch port and its PCIe link, and reseat or replace it."
_RETEST = "`hpcbench submit --retest RUN --nodelist {}`"
_UPLINKS = "Have the uplinks' cables, port rates and error counters checked."


@dataclass(frozen=True)
class Wording:
    measured: Measured
    unit: str
    basis: Basis
    # By node and rail.
    adapters: dict[tuple[int, int], str]
    # False where the figures are whole jobs', and name no rail.
    by_rail: bool = True
    # Those of the test. Uplinks are told from adapters only by all of them together.
    rows: tuple[str, ...] = ()

    def finding(self, cause: Cause) -> Finding:
        part, message, action = getattr(self, f"_{cause.shape}")(cause)
        rail = cause.rails[0] if len(cause.rails) == 1 and self.by_rail else None
        value, expected = cause.value, cause.expected
        evidence = Evidence("perf", _rounded(value), _rounded(expected), self.unit)
        if self.basis == "latency":
            evidence = Evidence("latency_us", _rounded(1 / value), _rounded(1 / expected), "us")
        level: Level = "fail" if cause.sure else "watch"
        kind = (
            "not_measured" if cause.shape == "hidden" else "under_floor" if self.basis == "floor" else "slow"
        )
        return Finding(
            level=level,
            kind=kind,
            part=part,
            nodes=tuple(self.measured.hosts[node] for node in cause.nodes),
            device=rail if part == "nic" else None,
            rail=rail,
            switch=self.measured.switches[cause.leaves[0]] if len(cause.leaves) == 1 else None,
            benchmarks=(self.rows if cause.shape in BETWEEN_LEAVES else ()) or self._rows(cause),
            message=message,
            action=action,
            evidence=(evidence,),
        )

    def _adapter(self, cause: Cause) -> tuple[Part, str, str]:
        if not self.by_rail:
            return self._node(cause)
        named = self.adapters.get((cause.nodes[0], cause.rails[0]))
        subject = f"Rail {cause.rails[0]}{f' ({named})' if named else ''} of {self._hosts(cause)}"
        return self._one_node("nic", subject, cause, _CABLE)

    def _node(self, cause: Cause) -> tuple[Part, str, str]:
        subject = f"Every rail of {self._hosts(cause)}" if self.by_rail else self._hosts(cause)
        return self._one_node(
            "node", subject, cause, "Check its adapters' driver, firmware and PCIe settings."
        )

    def _one_node(self, part: Part, subject: str, cause: Cause, action: str) -> tuple[Part, str, str]:
        cells, node = cause.cells, cause.nodes[0]
        partners = set(cells.nodes(np.ones(len(cells), bool))) - {node}
        if not partners:
            return part, f"{subject} is slow with the node's own adapters: {self._figure(cause)}.", action
        ways = {"sending": cells.source == node, "receiving": cells.target == node}
        shown = [way for way, own in ways.items() if own.any()]
        how = f" in {shown[0]}" if len(shown) == 1 else ""
        listed = compress(self.measured.hosts[it] for it in partners)
        message = f"{subject} is slow{how} with every partner ({listed}): {self._figure(cause)}."
        if len(partners) == 1:
            message += " It had only one, so the path between the two would explain it as well."
            action = (
                f"{_RETEST.format(self._hosts(cause))} gives it other partners, which tells the two apart."
            )
        elif cells.crossing.all() and (self.measured.leaf == self.measured.leaf[node]).sum() == 1:
            leaf = self.measured.switches[self.measured.leaf[node]]
            message += (
                f" No other node of {leaf} was tested, so that leaf's uplinks would explain it as well."
            )
            action = f"A pair within {leaf}, or the row `adapters`, tells the two apart. {action}"
        return part, message, action

    def _leaf_rail(self, cause: Cause) -> tuple[Part, str, str]:
        message = (
            f"Rail {cause.rails[0]} is slow across the nodes of {self._leaves(cause)}: {self._figure(cause)}."
        )
        return "rail", message, "Have the switch that serves this rail of that leaf checked."

    def _leaf(self, cause: Cause) -> tuple[Part, str, str]:
        if cause.cells.crossing.all():
            message = f"Pairs that leave {self._leaves(cause)} are slow: {self._figure(cause)}."
            action = "pairs-within-leaves tells its uplinks from its nodes' adapters."
            return "leaf", f"{message} None within it was measured.", action
        message = f"The nodes of {self._leaves(cause)} are slow even with each other: {self._figure(cause)}."
        return "leaf", message, "Have that switch checked, and look for a setting that only its nodes have."

    def _rail(self, cause: Cause) -> tuple[Part, str, str]:
        message = f"Rail {cause.rails[0]} is slow across the fleet: {self._figure(cause)}."
        return (
            "rail",
            message,
            "Compare that adapter's slot, firmware and port rate, and its switches, with a fast rail's.",
        )

    def _everything(self, cause: Cause) -> tuple[Part, str, str]:
        message = f"Nearly every pair is slow: {self._figure(cause)}."
        return (
            "fleet",
            message,
            "Look at what all nodes share: NCCL's settings, the adapters' driver, PCIe ACS.",
        )

    def _uplinks(self, cause: Cause) -> tuple[Part, str, str]:
        message = f"Pairs that leave {self._leaves(cause)}{self._on(cause)} are slow: {self._figure(cause)}."
        return "leaf", f"{message} Its adapters are fast elsewhere.", _UPLINKS

    def _some_uplinks(self, cause: Cause) -> tuple[Part, str, str]:
        message = f"Pairs between {self._leaves(cause)} are slow{self._on(cause)}: {self._figure(cause)}."
        action = f"Pairing each with a healthy leaf tells them apart. {_UPLINKS}"
        return "leaf", f"{message} The uplinks of any of them would explain it.", action

    def _spine_rail(self, cause: Cause) -> tuple[Part, str, str]:
        message = f"Rail {cause.rails[0]} is slow between leaves, and not within them: {self._figure(cause)}."
        return "rail", message, "Have that rail's spine switches and uplinks checked."

    def _spines(self, cause: Cause) -> tuple[Part, str, str]:
        message = f"Pairs across leaves are slow, and those within them are not: {self._figure(cause)}."
        return (
            "fleet",
            message + self._or_few_leaves(cause),
            "Have the spine switches and the routing checked.",
        )

    def _oversubscribed(self, cause: Cause) -> tuple[Part, str, str]:
        message = (
            f"The leaves are oversubscribed {1 / cause.ratio:.1f} to 1: with {cause.cells.together.max()} pairs "
            f"across at once, each gets {self._figure(cause)} within a leaf.{self._or_few_leaves(cause)}"
        )
        action = "If it was built so, say so: --set pairs-across-leaves.options.oversubscription=RATIO."
        return "fleet", message, action

    def _or_few_leaves(self, cause: Cause) -> str:
        if len(cause.leaves) > 3:
            return ""
        return (
            f" This rests on {self._leaves(cause)} alone, so faulty uplinks among them would explain it as well: "
            "pairs with one more leaf of their size would tell."
        )

    def _link(self, cause: Cause) -> tuple[Part, str, str]:
        if len(cause.nodes) > 2:
            subject = f"Some pairs between {self._leaves(cause)} are slow{self._on(cause)}"
        else:
            subject = (
                f"{' with '.join(self.measured.hosts[it] for it in cause.nodes)} is slow{self._on(cause)}"
            )
        message = f"{subject}: {self._figure(cause)}. Both ends are fast with other partners."
        action = f"If {_RETEST.format(self._hosts(cause))} repeats it, have the route between them traced."
        return "link", message + self._or_unknown_switch(cause), action

    def _links(self, cause: Cause) -> tuple[Part, str, str]:
        cells = cause.cells
        pairs = np.unique(np.sort([cells.source, cells.target], axis=0), axis=1).shape[1]
        where = " across leaves" if cells.crossing.all() else ""
        message = (
            f"{plural(pairs, 'pair')}{where} are slow, whose ends are fast elsewhere: {self._figure(cause)}."
        )
        action = "Have the spine switches, the routing and the congestion control checked."
        return "fleet", message + self._or_unknown_switch(cause), action

    def _or_unknown_switch(self, cause: Cause) -> str:
        if (self.measured.leaf[list(cause.nodes)] != NO_LEAF).all() or len(cause.nodes) == 1:
            return ""
        return " A leaf's uplinks would explain it as well: with each node's `switch`, pairs across leaves would tell."

    def _either(self, cause: Cause) -> tuple[Part, str, str]:
        if len(cause.nodes) == 1:
            return (
                "node",
                f"{self._hosts(cause)} is slow with itself{self._on(cause)}: {self._figure(cause)}.",
                _CABLE,
            )
        message = (
            f"{self._hosts(cause)} are slow with each other{self._on(cause)}: {self._figure(cause)}. None had another "
            "partner that could show more, so any one's adapter, or a path between them, would explain it."
        )
        return (
            "link",
            message,
            f"{_RETEST.format(self._hosts(cause))} with healthy partners tells them apart.",
        )

    def _hidden(self, cause: Cause) -> tuple[Part, str, str]:
        message = f"{', '.join(self._rows(cause))} measured {self._hosts(cause)} only beside a slow partner."
        part: Part = "nic" if len(cause.rails) == 1 and self.by_rail else "node"
        return part, message, f"{_RETEST.format(self._hosts(cause))} gives it healthy ones."

    def _figure(self, cause: Cause) -> str:
        if self.basis == "latency":
            return f"a latency of {1 / cause.value:.3g} us, against {1 / cause.expected:.3g}"
        against = "the floor of" if self.basis == "floor" else "the usual"
        return f"{cause.value:.3g} {self.unit}, {cause.ratio:.0%} of {against} {cause.expected:.3g}"

    def _on(self, cause: Cause) -> str:
        rails = ", ".join(map(str, cause.rails))
        return f" on rail{'s' * (len(cause.rails) > 1)} {rails}" if rails and self.by_rail else ""

    def _hosts(self, cause: Cause) -> str:
        return compress(self.measured.hosts[node] for node in cause.nodes)

    def _leaves(self, cause: Cause) -> str:
        *first, last = (self.measured.switches[leaf] for leaf in cause.leaves)
        return f"{', '.join(first)} and {last}" if first else last

    def _rows(self, cause: Cause) -> tuple[str, ...]:
        return tuple(self.measured.results.rows[at].name for at in np.unique(cause.cells.row).tolist())


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
