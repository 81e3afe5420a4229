"""A cluster's nodes: when each was last tested and repaired, and which cards it holds."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np

from hpcbench.analysis.history.record import Record
from hpcbench.analysis.judge.observed import Observed
from hpcbench.records.run_folder import moment


@dataclass
class _Node:
    # Those that it was met in, the latest last. A node that only a journal names has none.
    partitions: dict[str, None] = field(default_factory=dict)
    # The dates of its last whole test at full size, of its last of any size, and of its last repair.
    tested: str | None = None
    rehearsed: str | None = None
    repaired: str = ""
    # It has had no whole test since that repair.
    awaits_a_test: bool = False
    # The tests that a card failed, which the one in its place has not run.
    owed: set[str] = field(default_factory=set)
    cards: list[str] = field(default_factory=list)


class Roster:
    def __init__(self) -> None:
        self._nodes: dict[str, _Node] = defaultdict(_Node)
        self._full_size = False

    def names(self, partition: str | None = None) -> list[str]:
        met = ((name, it.partitions) for name, it in self._nodes.items() if it.partitions)
        return [name for name, partitions in met if not partition or partition in partitions]

    def partition_of(self, node: str) -> str:
        return next(filter(None, reversed(self._nodes[node].partitions)), "")

    def tested(self, node: str) -> str | None:
        """The date of its last whole test. A rehearsal speaks only for a cluster that has had nothing else."""
        return self._nodes[node].tested if self._full_size else self._nodes[node].rehearsed

    def is_tested(self, node: str) -> bool:
        return bool(self.tested(node)) and not (self._nodes[node].awaits_a_test or self._nodes[node].owed)

    def repair(self, nodes: Iterable[str], time: str) -> set[str]:
        """Returns those for which it is news, since both a journal and later runs tell of it."""
        news = {it for it in nodes if moment(time) > moment(self._nodes[it].repaired)}
        for node in news:
            self._nodes[node].repaired, self._nodes[node].awaits_a_test = time, True
        return news

    def meet(self, run: Observed) -> None:
        for node in run.hosts:
            self._nodes[node].partitions.pop(run.info.partition, None)
            self._nodes[node].partitions[run.info.partition] = None

    def follow_cards(self, run: Observed, records: list[Record]) -> None:
        """A card's findings go where it goes. It has left only once a new card is in its slot."""
        for node, listing in run.cards.items():
            own = self._nodes[node]
            if (cards := listing.split(",")) == own.cards:
                continue
            for record in records:
                if record.uuid in cards:
                    if record.node != node:
                        record.repaired = record.waived = False
                    record.node, record.device = node, cards.index(record.uuid)
                elif record.node == node and run.card(node, record.device) not in ("", *own.cards):
                    record.node = ""
                    own.owed.update([record.test] if record.is_open and record.test else ())
            # A run on some of its GPUs says nothing of the others.
            slots = zip_longest(cards, own.cards, fillvalue="")
            own.cards = [now or before * (before not in cards) for now, before in slots]

    def note_tests(self, run: Observed, accused: Container[str]) -> None:
        ok, real = run.arrays["ok"][:, :, -1], np.array([not it.rehearsal for it in run.rows], bool)
        at_full_size = run.arrays["planned"][real].any(axis=0).tolist()
        self._full_size |= any(at_full_size)
        untested, ended_well = set(run.untested), ok.sum(axis=0).tolist()
        for at, node in enumerate(run.hosts):
            own = self._nodes[node]
            if own.owed:
                own.owed -= {
                    row.test for line, row in enumerate(run.rows) if ok[line, at] and not row.variation
                }
            if node not in untested and (ended_well[at] or node in accused):
                own.tested = run.info.created if at_full_size[at] else own.tested
                own.rehearsed = run.info.created
                own.awaits_a_test &= self._full_size and not at_full_size[at]
