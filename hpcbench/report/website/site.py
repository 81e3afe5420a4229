"""Renders a site from the runs in its folder. The same files always give the same bytes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from hpcbench.analysis.compare.ranking import ORDER, Contender, Ranking, by_work, contenders, rank
from hpcbench.analysis.history.cluster import Cluster
from hpcbench.analysis.history.digest import Digest
from hpcbench.analysis.history.fold import Fold
from hpcbench.errors import UserError
from hpcbench.files import locked
from hpcbench.report.html import pages
from hpcbench.report.html.links import first_of
from hpcbench.report.website import page_folder
from hpcbench.report.website.cluster_pages import ClusterPages
from hpcbench.report.website.node_pages import node_pages
from hpcbench.report.website.site_runs import SiteRuns, Source, folder_of
from hpcbench.report.words import one_line
from hpcbench.results import netcdf
from hpcbench.results.model import Results
from hpcbench.results.site_folder import PRIVATE, file_for, shared_like, slug, write_shared

_OVERALL = "Overall"
# Three quarters of a larger file are its timed windows, which no page shows and the run's own folder keeps.
_MOST_COPIED_BYTES = 16 * 2**20


@dataclass
class Site:
    path: Path
    runs: list[Digest] = field(default_factory=list)
    # A file's path within the site, and why it is not shown.
    left_out: dict[str, str] = field(default_factory=dict)
    # For whoever renders it. They name files that its readers should not hear of, so no page shows them.
    warnings: list[str] = field(default_factory=list)

    @property
    def index(self) -> Path:
        return self.path / "index.html"

    @property
    def complaints(self) -> list[str]:
        left_out = (f"left out of {self.path}: {reason}" for reason in self.left_out.values())
        return [one_line(text, 900) for text in (*left_out, *self.warnings)]


def publish(path: Path, results: Results, content: bytes) -> tuple[Site, Path]:
    """Adds one of a base's own runs to its site, and returns the run's page too."""
    file = file_for(path, PRIVATE, results.info)
    if len(content) > _MOST_COPIED_BYTES:
        groups = {name: group for name, group in results.groups.items() if name != "devices/steps"}
        content = netcdf.to_bytes(replace(results, groups=groups))
    write_shared(path, file, content)
    # Another `collect` may replace the file before this one's turn comes.
    at_hand = {file: (content[-64:].decode(), results)}
    site = _render(SiteRuns(path, thorough=False, at_hand=at_hand))
    return site, path / folder_of(path, file) / "index.html"


def render_site(path: Path, *, thorough: bool = True) -> Site:
    """Only the pages whose runs have changed are made again."""
    return _render(SiteRuns(path, thorough=thorough))


def _render(runs: SiteRuns) -> Site:
    site = Site(runs.path, left_out=runs.left_out, warnings=runs.warnings)
    if site.index.exists() and not page_folder.is_ours(site.index):
        raise UserError(
            f"{site.index} was not made by hpcbench, and would be replaced. Move it, or use another folder."
        )
    with shared_like(site.path), locked(site.path):
        by_cluster: dict[str, list[Source]] = {}
        for source in runs.render():
            by_cluster.setdefault(source.info.cluster, []).append(source)
            site.runs += filter(None, [source.digest])
        # A run that was withdrawn must not stay on show.
        _clear_others(site.path, "runs/*/*", {run.folder for run in site.runs})
        clusters = [
            _render_cluster(site.path, sources, runs.folds[name])
            for name, sources in sorted(by_cluster.items())
        ]
        names = {slug(cluster.name) for cluster in clusters}
        page_folder.clear(site.path / "clusters", {f"{name}.html" for name in names})
        for top in ("runs", "nodes", "lists"):
            kept = {run.folder.rpartition("/")[0] for run in site.runs} | {f"{top}/{name}" for name in names}
            _clear_others(site.path, f"{top}/*", kept)
            page_folder.clear(site.path / top)
        assets = [(f"hpcbench-{name}", pages.asset(name).encode()) for name in pages.ASSETS]
        page_folder.write(site.path / "assets", assets)
        _render_index(site, clusters)
    return site


def _clear_others(site: Path, pattern: str, kept: set[str]) -> None:
    for folder in site.glob(pattern):
        if str(folder.relative_to(site)) not in kept:
            page_folder.clear(folder)


def _render_cluster(site: Path, sources: list[Source], fold: Fold) -> Cluster:
    cluster = Cluster([source.digest for source in sources if source.digest], fold)
    name, own = slug(cluster.name), ClusterPages(cluster)
    shown = [(it.key, it.sweep_key, it.standing_key) for it in sources], cluster.states, fold.findings()
    key = hashlib.sha256(repr(shown).encode()).hexdigest()
    if not page_folder.remembered(site / "nodes" / name, key):
        page_folder.store(site / "nodes" / name, node_pages(own), key)
    page_folder.replace_all(site / "lists" / name, own.lists())
    page_folder.write(site / "clusters", [(f"{name}.html", own.page())])
    return cluster


def _render_index(site: Site, clusters: list[Cluster]) -> None:
    field = contenders(clusters)
    rankings = {title or _OVERALL: ranking for title in (None, *ORDER) if (ranking := rank(field, title))}
    card = pages.macro("work", "index_parts.html")
    works = {title: list(own.values()) for title in ORDER if (own := by_work(field, title))}
    shown = {title: first_of([card(it, "") for it in own], len(own), 100_000) for title, own in works.items()}
    lists: dict[str, bytes] = {}
    for title, own_works in works.items():
        if len(shown[title]) < len(own_works):
            cards = [card(it, "../") for it in own_works]
            lists |= pages.list_pages(title.lower(), cards, title=title, root="../", crumbs=[], form="cards")
    page_folder.replace_all(site.path / "benchmarks", lists)
    overall = rankings[_OVERALL].places if rankings else {}
    index = pages.render(
        "index.html",
        site=site,
        root="",
        clusters=clusters,
        field=sorted(field, key=lambda one: -overall[one].share if one in overall else 0),
        rankings=rankings,
        unranked=list(_unranked(field, rankings)),
        works={title: (shown[title], len(own)) for title, own in works.items()},
    )
    page_folder.write(site.path, [(site.index.name, index)])


def _unranked(field: list[Contender], rankings: dict[str, Ranking]) -> Iterator[tuple[str, bool]]:
    """The categories that have no column, each with whether several clusters measured it."""
    for title in (title for title in ORDER if title not in rankings):
        if holders := {one for entries in by_work(field, title).values() for one, _ in entries}:
            yield title, len(holders) > 1
