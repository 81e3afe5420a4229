"""A cluster's page, and the lists that are too long for it. Links start with ./ for the top of the site."""

from functools import cached_property

from markupsafe import Markup

from hpcbench.analysis.cluster_state import Cluster, OpenFinding
from hpcbench.analysis.history import Track
from hpcbench.analysis.node_states import worst_by_node
from hpcbench.analysis.ranking import ORDER, category
from hpcbench.report.html import charts, pages
from hpcbench.report.html.links import first_of, relinked
from hpcbench.report.html.tiles import Tile, detail_of
from hpcbench.results.site_folder import slug


class ClusterPages:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self._name = cluster, slug(cluster.name)

    def card(self, it: OpenFinding, brief: bool = False) -> Markup:
        finding, folder = it.finding, f"./{it.run.folder}"
        link = self._node_link(finding.nodes[0]) if len(finding.nodes) == 1 and not brief else ""
        known = (name for name in finding.benchmarks if name in it.run.positions)
        benchmarks = {name: f"{folder}/bench-{slug(name)}.html" for name in known}
        return pages.macro("finding")(finding, link, benchmarks, brief=brief, run=it.run)

    def _node_link(self, host: str) -> str:
        return f"./nodes/{self._name}/{slug(host)}.html"

    @cached_property
    def _lists(self) -> dict[str, list[Markup]]:
        run = pages.macro("run_line", "cluster_parts.html")
        return {
            "findings": [self.card(it) for it in self.cluster.findings],
            "runs": [run(entry) for entry in reversed(self.cluster.history.entries)],
        }

    @cached_property
    def _shown(self) -> dict[str, list[str]]:
        return {"findings": first_of(self._lists["findings"], 12), "runs": first_of(self._lists["runs"], 40)}

    def lists(self) -> dict[str, bytes]:
        crumbs = [(self.cluster.name, f"../../clusters/{self._name}.html")]
        files: dict[str, bytes] = {}
        for stem, pieces in self._lists.items():
            if len(self._shown[stem]) < len(pieces):
                moved = [Markup(relinked(it, "../..")) for it in pieces]
                files |= pages.list_pages(
                    stem, moved, title=stem.title(), root="../../", crumbs=crumbs, form=stem
                )
        return files

    def page(self) -> bytes:
        cluster = self.cluster
        worst = worst_by_node(it.finding for it in cluster.findings)
        tracks: dict[str, list[Track]] = {}
        for track in sorted(cluster.history.tracks, key=lambda track: ORDER.index(category(track.row))):
            tracks.setdefault(category(track.row), []).append(track)
        page = pages.render(
            "cluster.html",
            root="./",
            cluster=cluster,
            shown=self._shown,
            totals={stem: len(pieces) for stem, pieces in self._lists.items()},
            tiles=[
                Tile(host, state, detail_of(worst.get(host), state)) for host, state in cluster.states.items()
            ],
            node_link=self._node_link,
            tracks=tracks,
            several_models=len({it.row.model for it in cluster.history.tracks if it.row.on_gpu}) > 1,
            chart=charts.history_chart(cluster.history.trend()),
            sparkline=charts.sparkline,
        )
        return relinked(page.decode(), "..").replace('src="./', 'src="../').encode()
