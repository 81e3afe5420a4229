"""A page for each of a cluster's nodes: its state, its history, and the tables of its latest runs."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from markupsafe import Markup

from hpcbench.analysis import node_states
from hpcbench.analysis.cluster_state import Cluster
from hpcbench.analysis.digest import Digest
from hpcbench.analysis.history import LAPSE_DAYS
from hpcbench.console import printable
from hpcbench.report.html import pages
from hpcbench.report.html.links import node_page, relinked
from hpcbench.report.html.node_tables import text
from hpcbench.report.html.tiles import STATES
from hpcbench.report.website.cluster_pages import ClusterPages
from hpcbench.report.website.run_pages import tables_on
from hpcbench.report.words import change
from hpcbench.results.site_folder import slug

_ROOT = "../.."
# A node's page has this many of its last runs, and as many of the earlier ones in which it failed.
RECENT_RUNS = 20
_MOST_FINDINGS = 40
_MOST_TABLE_BYTES = 100_000
_FAILED = [node_states.STATES.index(state) for state in ("suspect", "failed")]
_BADGES = {
    state: f'<span class="state {state}">{sign} {words}</span>' for state, (sign, words) in STATES.items()
}
_LAPSED = f'<span class="state absent">in no run for {LAPSE_DAYS} days longer than most</span>'


def node_pages(site: Path, cluster_pages: ClusterPages) -> Iterator[tuple[str, bytes]]:
    """The template is rendered once, with gaps that are filled for each node."""
    cluster = cluster_pages.cluster
    names = ("name", "state", "runs", "findings", "history", "tables")
    gaps = {name: Markup(f"\0{name}\0") for name in names}
    context = {"cluster": printable(cluster.name), "cluster_slug": slug(cluster.name), "recent": RECENT_RUNS}
    frame = pages.render("node.html", root=f"{_ROOT}/", **context, **gaps).split(b"\0")
    order = [name.decode() for name in frame[1::2]]
    findings, (history, counts), tables = _findings(cluster_pages), _history(cluster), _tables(site, cluster)
    for at, host in enumerate(cluster.hosts):
        cards = "".join(findings.get(host, ())[:_MOST_FINDINGS])
        texts = {
            "name": text(host),
            "state": _BADGES[cluster.states[host]] if host in cluster.states else _LAPSED,
            "runs": f"{counts[at]:,} run{'s' * (counts[at] != 1)}",
            "findings": cards and f'<h2>Open findings</h2><div class="card findings">{cards}</div>',
            "history": "".join(history[at]),
        }
        filled = {name: it.encode(errors="replace") for name, it in texts.items()} | {"tables": tables[at]}
        frame[1::2] = [filled[name] for name in order]
        yield f"{slug(host)}.html", b"".join(frame)


def _findings(cluster_pages: ClusterPages) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for it in cluster_pages.cluster.findings:
        card = relinked(cluster_pages.card(it, brief=True), _ROOT)
        for node in it.finding.nodes:
            found.setdefault(node, []).append(card)
    return found


@lru_cache(maxsize=4096)
def _gap(thousandths: float) -> str:
    return change(thousandths / 1000) if thousandths >= 0 else ""


def _gaps(ratios: np.ndarray) -> Iterator[str]:
    return map(_gap, np.nan_to_num(np.rint(1000 * ratios), nan=-1, posinf=-1).tolist())


def _history(cluster: Cluster) -> tuple[list[list[str]], list[int]]:
    """By node: a line for each run that its page shows, the newest first, and how many runs it was in."""
    lines: list[list[str]] = [[] for _ in cluster.hosts]
    counts, failures = np.zeros((2, len(lines)), int)
    anchors = [f"#node-{slug(host)}" for host in cluster.hosts]
    badges = [_BADGES[state] for state in node_states.STATES]
    for entry, nodes in zip(
        reversed(cluster.history.entries), reversed(cluster.history.node_places), strict=True
    ):
        run, arrays = entry.run, entry.run.arrays
        recent = counts[nodes] < RECENT_RUNS
        failed = ~recent & (arrays["state"] <= max(_FAILED)) & (failures[nodes] < RECENT_RUNS)
        counts[nodes] += 1
        failures[nodes] += failed
        if not len(own := np.flatnonzero(recent | failed)):
            continue
        start = f'<tr><th class="wrap"><a href="{_ROOT}/{run.folder}/'
        name = f'">{text(run.info.name)}</a> {pages.macro("labels")(run.labels)}<td>{text(run.info.created[:10])}<td>'
        rows = [f" <small>{text(row.name)}</small>" for row in run.rows] or [""]
        columns = (own, nodes[own], arrays["state"][own], arrays["lowest_row"][own])
        gaps = (_gaps(it[own]) for it in (arrays["typical"], arrays["lowest"], entry.of_nodes))
        for at, node, state, row, typical, lowest, since in zip(
            *(it.tolist() for it in columns), *gaps, strict=True
        ):
            lines[node].append(
                f"{start}{node_page(at, run.nodes_per_page)}{anchors[node]}{name}{badges[state]}"
                f"<td>{typical}<td>{lowest}{lowest and rows[row]}<td>{since}"
            )
    return lines, counts.tolist()


def _tables(site: Path, cluster: Cluster) -> list[bytes]:
    """By node: its tables from its last run, then from those with a figure that the later ones lack."""
    tables = [b""] * len(cluster.hosts)
    wanted = {id(run): holds for run, holds in cluster.sources}
    lacking = np.ones(len(tables), bool)
    for run, nodes in zip(reversed(cluster.runs), reversed(cluster.history.node_places), strict=True):
        own = (wanted[id(run)][nodes] if id(run) in wanted else False) | (
            lacking[nodes] & cluster.speaks_for(run)
        )
        lacking[nodes[own]] = False
        places = [(at, node) for at, node in enumerate(nodes.tolist()) if own[at]] if own.any() else []
        places = [(at, node) for at, node in places if len(tables[node]) < _MOST_TABLE_BYTES]
        for (_, node), found in zip(places, _tables_of(site, run, [at for at, _ in places]), strict=True):
            tables[node] += found
    return tables


def _tables_of(site: Path, run: Digest, positions: list[int]) -> Iterator[bytes]:
    folder, size = f"{_ROOT}/{run.folder}", run.nodes_per_page
    link = f'<a href="{folder}/index.html">{text(run.info.name)}</a>'
    heading = f'<h2>In {link} <span class="soft">of {text(run.info.created[:10])}</span></h2>'.encode()
    page, sheets = -1, []
    for at in positions:
        if at // size != page:
            page, sheets = at // size, tables_on(site / run.folder / node_page(at, size))
        yield heading + sheets[at % size].replace(b'href="./', f'href="{folder}/'.encode())
