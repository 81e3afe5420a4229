"""Pairs and groups that cover a set of nodes, within leaves and across them.

However many nodes there are, each takes part in only a few.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain, combinations, islice
from typing import TypeVar

Hosts = tuple[str, ...]
# Pairs that run at the same time.
Wave = list[Hosts]
Item = TypeVar("Item")

# The leaf of the nodes whose switch is not known.
UNKNOWN = ""
# The partners of a node in doubt. Without leaves it has no others, and two may both lie behind slow paths.
_PARTNERS, MOST_PARTNERS = 2, 4


@dataclass(frozen=True)
class Layout:
    """By leaf: the nodes to cover, and the healthy ones that may be borrowed for it."""

    subjects: Mapping[str, Hosts]
    spares: Mapping[str, Hosts]

    @classmethod
    def of(
        cls, subjects: Iterable[str], spares: Iterable[str], switches: Mapping[str, str], turn: int
    ) -> "Layout":
        """Each `turn` borrows other spares."""
        lent = {
            leaf: _mixed(hosts, turn) if turn else hosts for leaf, hosts in _by_leaf(spares, switches).items()
        }
        return cls(_by_leaf(subjects, switches), lent)

    def all_on(self, leaf: str) -> Hosts:
        return self.subjects.get(leaf, ()) + self.spares.get(leaf, ())

    @property
    def leaves(self) -> list[str]:
        return list({**self.subjects, **self.spares})

    @property
    def count(self) -> int:
        return sum(len(self.all_on(leaf)) for leaf in self.leaves)

    @property
    def can_cross(self) -> bool:
        return len(set(self.leaves) - {UNKNOWN}) > 1 and set(self.subjects) != {UNKNOWN}


def _by_leaf(hosts: Iterable[str], switches: Mapping[str, str]) -> dict[str, Hosts]:
    found: dict[str, list[str]] = {}
    for host in hosts:
        found.setdefault(switches.get(host, UNKNOWN), []).append(host)
    # Neighbours by name mostly share a switch, so they would leave the paths between switches untried.
    return {
        leaf: _mixed(members, 0) if leaf == UNKNOWN else tuple(members) for leaf, members in found.items()
    }


def _mixed(hosts: Iterable[str], turn: int) -> Hosts:
    """Any few of them keep their order, so a retest repeats its sweep's pairs."""
    return tuple(sorted(hosts, key=lambda host: sha256(f"{turn} {host}".encode()).digest()))


def ring_of_pairs(items: Sequence[Item]) -> list[tuple[Item, ...]]:
    """Each with both of its neighbours: one round of disjoint pairs, and then the other."""
    if len(items) < 3:
        return [tuple(items)] * (len(items) == 2)
    starts = [*range(0, len(items) - 1, 2), *range(1, len(items) - 1, 2)]
    return [*((items[start], items[start + 1]) for start in starts), (items[0], items[-1])]


def pairs_in_one_ring(layout: Layout) -> list[Hosts]:
    """The ring goes through one leaf after another."""
    spares = [layout.spares.get(leaf, ()) for leaf in layout.leaves]
    return _with_partners(_joined(layout.subjects.values()), _joined(spares), MOST_PARTNERS)


def pairs_within_leaves(layout: Layout) -> list[Hosts]:
    """Nodes that are alone on their leaves must do with each other, or with nodes of other leaves."""
    pairs, lonely = list[Hosts](), list[str]()
    for leaf, subjects in layout.subjects.items():
        own = _with_partners(
            subjects, layout.spares.get(leaf, ()), _PARTNERS if layout.can_cross else MOST_PARTNERS
        )
        pairs += own
        lonely += () if own else subjects
    others = _joined(layout.spares.values()) or _joined(layout.subjects.values())
    alone = set(lonely)
    return pairs + _with_partners(lonely, [host for host in others if host not in alone], _PARTNERS)


def _with_partners(subjects: Sequence[str], spares: Sequence[str], each: int) -> list[Hosts]:
    """Nodes in doubt meet each other, which repeats a slow link, and healthy partners, which show their own speed."""
    partners = spares[: max(each, len(subjects))] if subjects else ()
    borrowed = [
        (subject, partners[(at + step) % len(partners)])
        for step in range(min(each, len(partners)))
        for at, subject in enumerate(subjects[: each * len(partners)])
    ]
    return ring_of_pairs(subjects) + borrowed + ring_of_pairs(partners)


def waves_across_leaves(layout: Layout, most_nodes: int | None) -> list[Wave]:
    """Each leaf meets two others of about its size, with as many pairs at once as they have nodes for."""
    # Even where there are only two leaves, no wave waits for the whole fleet.
    most = max(1, min(most_nodes or layout.count, layout.count - 1) // 2)
    sent = dict.fromkeys(layout.leaves, 0)

    def take(leaf: str, members: Hosts, count: int) -> list[str]:
        """The nodes that have waited longest. A whole leaf moves on by one, to meet other partners."""
        start, sent[leaf] = sent[leaf], sent[leaf] + count + (count == len(members))
        return [members[(start + at) % len(members)] for at in range(count)]

    waves = []
    for members, meetings in _tiers(layout):
        for first, second in meetings:
            count = min(len(members[first]), len(members[second]))
            pairs: Wave = list(zip(*(take(it, members[it], count) for it in (first, second)), strict=True))
            waves += [pairs[start : start + most] for start in range(0, count, most)]
    return waves


def _tiers(layout: Layout) -> Iterator[tuple[dict[str, Hosts], list[tuple[str, ...]]]]:
    """Leaves of like size, since a small one cannot fill a large one's uplinks, and which of them meet."""
    waiting = {leaf: hosts for leaf, hosts in layout.subjects.items() if leaf != UNKNOWN}
    while waiting:
        largest = max(map(len, waiting.values()))
        members = {leaf: hosts for leaf, hosts in waiting.items() if 2 * len(hosts) > largest}
        # It takes three leaves to tell which is slow.
        others = [leaf for leaf in layout.leaves if leaf != UNKNOWN and leaf not in members]
        for leaf in sorted(others, key=lambda it: -len(layout.all_on(it)))[: max(0, 3 - len(members))]:
            members[leaf] = layout.all_on(leaf)[:largest]
        waiting = {leaf: hosts for leaf, hosts in waiting.items() if leaf not in members}
        yield members, _meetings(list(members))


def _meetings(leaves: list[str]) -> list[tuple[str, ...]]:
    if len(leaves) == 4:
        # In a ring of four, two slow leaves can touch every meeting, and would pass for oversubscription.
        every = list(combinations(leaves, 2))
        return [every[at] for at in (0, 5, 1, 4, 2, 3)]
    return ring_of_pairs(leaves)


def group_size(layout: Layout, wanted: int, *, within: bool) -> int:
    """Smaller than wanted where a leaf, or the fleet, has too few nodes."""
    if within and (largest := max(len(layout.all_on(leaf)) for leaf in layout.leaves)) < layout.count:
        return max(2, min(wanted, largest))
    return wanted if wanted <= layout.count else max(2, -(-layout.count // 2))


def groups_within_leaves(layout: Layout, size: int) -> list[Hosts]:
    """Leaves that are smaller than a group are joined."""
    groups, left_over = list[Hosts](), list[str]()
    for leaf, subjects in layout.subjects.items():
        if len(layout.all_on(leaf)) >= size:
            groups += _in_groups(subjects, size, layout.spares.get(leaf, ()))
        else:
            left_over += subjects
    others = _joined([*layout.spares.values(), *layout.subjects.values()])
    return groups + _in_groups(left_over, size, others)


def groups_across_leaves(layout: Layout, size: int) -> list[Hosts]:
    """A group takes a quarter of its nodes from each of four leaves, where there are so many."""

    def mixed(by_leaf: Mapping[str, Hosts]) -> list[str]:
        run = max(1, size // 4)
        places = [
            (at // run * run / len(hosts), h) for hosts in by_leaf.values() for at, h in enumerate(hosts)
        ]
        return [host for _, host in sorted(places, key=lambda place: place[0])]

    # Borrowed nodes come first from the leaves that the group does not have yet.
    spares = dict(sorted(layout.spares.items(), key=lambda item: item[0] in layout.subjects))
    return _in_groups(mixed(layout.subjects), size, mixed(spares))


def _in_groups(hosts: Sequence[str], size: int, spares: Sequence[str]) -> list[Hosts]:
    """The last group is filled up with spares, or with nodes that then run twice."""
    groups = [tuple(hosts[start : start + size]) for start in range(0, len(hosts), size)]
    if groups:
        groups[-1] = tuple(islice(dict.fromkeys(chain(groups[-1], spares, hosts)), size))
    return groups


def _joined(parts: Iterable[Hosts]) -> Hosts:
    return tuple(chain.from_iterable(parts))
