"""A page for each of a cluster's nodes: its state and its history, with links to its sheets in the runs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcbench.analysis.history import node_states
from hpcbench.analysis.history.cluster import Cluster
from hpcbench.analysis.history.digest import Digest
from hpcbench.analysis.history.trends import LAPSE_DAYS
from hpcbench.report.html import pages
from hpcbench.report.html.links import sheet_link
from hpcbench.report.node_status import STATES
from hpcbench.report.website.cluster_pages import ClusterPages
from hpcbench.results.site_folder import slug

_ROOT = "../../"
# A node's page has this many of its last runs, and as many of the earlier ones in which it failed.
RECENT_RUNS = 20
_IS_FAILED = np.array([STATES[state].status == "failed" for state in node_states.STATES])


class _Visit(NamedTuple):
    """A node in a run. The figures are ratios, to its peers or to its last run."""

    run: Digest
    sheet: str
    state: str
    typical: float
    lowest: float
    lowest_row: int
    since: float


def node_pages(cluster_pages: ClusterPages) -> Iterator[tuple[str, bytes]]:
    cluster, cards = cluster_pages.cluster, defaultdict(list)
    for it in cluster.findings:
        card = cluster_pages.card(it, _ROOT, brief=True)
        for node in it.finding.nodes:
            cards[node].append(card)
    (visits, counts), latest = _history(cluster), cluster.latest_runs()
    shared = {"root": _ROOT, "cluster": cluster.name, "recent": RECENT_RUNS, "lapse_days": LAPSE_DAYS}
    for host, own, count in zip(cluster.hosts, visits, counts, strict=True):
        sheets = [(run, _sheet(run, at)) for run, at in latest[host]]
        context = {"state": cluster.states.get(host), "cards": cards[host], "latest": sheets}
        page = pages.render("node.html", host=host, visits=own, runs=count, **context, **shared)
        yield f"{slug(host)}.html", page


def _sheet(run: Digest, position: int) -> str:
    return f"{run.folder}/{sheet_link(run.hosts[position], position, run.nodes_per_page)}"


def _history(cluster: Cluster) -> tuple[list[list[_Visit]], list[int]]:
    """By node: the runs that its page shows, the newest first, and how many it was in."""
    visits: list[list[_Visit]] = [[] for _ in cluster.hosts]
    counts, failures = np.zeros((2, len(visits)), int)
    for entry, nodes in zip(cluster.history.entries[::-1], cluster.history.node_places[::-1], strict=True):
        run, arrays = entry.run, entry.run.arrays
        recent = counts[nodes] < RECENT_RUNS
        failed = ~recent & _IS_FAILED[arrays["state"]] & (failures[nodes] < RECENT_RUNS)
        counts[nodes] += 1
        failures[nodes] += failed
        columns = (arrays["typical"], arrays["lowest"], arrays["lowest_row"], entry.of_nodes)
        for at in np.flatnonzero(recent | failed).tolist():
            state = node_states.STATES[arrays["state"][at]]
            visits[nodes[at]].append(_Visit(run, _sheet(run, at), state, *(it.item(at) for it in columns)))
    return visits, counts.tolist()
