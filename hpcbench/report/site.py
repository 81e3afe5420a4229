"""Renders a site from the runs in its folder. The same files always give the same bytes."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from hpcbench.analysis.digest import Digest, Hardware, mark_retests
from hpcbench.analysis.history import history, trend
from hpcbench.analysis.ranking import ORDER, by_work, category, contenders, rank
from hpcbench.errors import UserError
from hpcbench.files import taking_turns, write_atomically
from hpcbench.report import pages
from hpcbench.report.charts import history_chart
from hpcbench.report.run_view import RunView
from hpcbench.report.tabular import as_csv
from hpcbench.results import netcdf
from hpcbench.results.model import Results, RowResult, RunInfo
from hpcbench.results.site_folder import PRIVATE, file_for, site_files, slug

# In each run's folder of pages. It lets `collect` render only what changed.
_DIGEST = "digest.json"
# Only files that carry it are ever replaced at the top of a site, or removed.
_MARK = b'<meta name="generator" content="hpcbench">'


@dataclass
class Site:
    path: Path
    runs: list[Digest] = field(default_factory=list)
    # A file's path within the site, and why it is not shown.
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def index(self) -> Path:
        return self.path / "index.html"


def publish(path: Path, results: Results, content: bytes) -> tuple[Site, Path]:
    """Adds one of a base's own runs to its site, and returns the run's page too."""
    file = file_for(path, PRIVATE, results.info)
    write_atomically(file, content)
    site = render_site(path, at_hand={file: (_key(content[-64:], len(content)), results)})
    return site, path / _folder_of(path, file) / "index.html"


def render_site(path: Path, at_hand: dict[Path, tuple[str, Results]] | None = None) -> Site:
    """With results `at_hand`, the pages of the other runs are kept where their files have not changed."""
    site = Site(path)
    if site.index.exists() and not _is_ours(site.index):
        raise UserError(
            f"{site.index} was not made by hpcbench, and would be replaced. Move it, or use another folder."
        )
    with taking_turns(path):
        shown: dict[tuple[str, str] | str, Digest] = {}
        for file in site_files(path):
            if (folder := _folder_of(path, file)) in shown:
                continue
            try:
                digest = _render_run(path, file, folder, at_hand)
            except (UserError, ArithmeticError, LookupError, TypeError, ValueError) as error:
                # One site's strange numbers must not take the others' pages down.
                name = str(file.relative_to(path))
                reason = str(error) if isinstance(error, UserError) else f"{file} cannot be drawn: {error!r}."
                site.left_out[name] = reason.replace(str(file), name)
                continue
            shown[folder] = digest
            if shown.setdefault((digest.info.run_id, digest.info.created), digest) is digest:
                site.runs.append(digest)
        site.runs.sort(key=lambda run: (run.info.created, run.folder))
        _render_overviews(site)
        _remove_orphans(site)
    return site


def _folder_of(site: Path, file: Path) -> str:
    _, *cluster, _ = file.relative_to(site).parts
    return f"runs/{slug('/'.join(cluster))}/{slug(file.stem)}"


def _key(tail: bytes, size: int) -> str:
    """A file of results ends with its checksum."""
    return f"{pages.edition()}-{size}-{tail.hex()}"


def _key_of(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                size = opened.seek(0, os.SEEK_END)
                opened.seek(max(size - 64, 0))
                return _key(opened.read(), size)
    return ""


def _render_run(
    site: Path, file: Path, folder: str, at_hand: dict[Path, tuple[str, Results]] | None
) -> Digest:
    key, target = _key_of(file), site / folder
    own_key, results = (at_hand or {}).get(file, (None, None))
    if at_hand and not results and (digest := _remembered(target / _DIGEST, key)):
        digest.folder = folder
        return digest
    view = RunView(results if results and own_key == key else netcdf.read(file))
    root = "../../../"
    downloads = {"csv": "results.csv", "nc": root + quote(os.fsencode(file.relative_to(site)))}
    files = {"index.html": pages.render("run.html", run=view, root=root, downloads=downloads)}
    for benchmark in view.benchmarks:
        page = pages.render("benchmark.html", run=view, benchmark=benchmark, root=root)
        files[f"bench-{slug(benchmark.row.name)}.html"] = page
    files["results.csv"] = as_csv(view.results).encode(errors="replace")
    # Last, so that a rendering that was killed is done again.
    files[_DIGEST] = json.dumps({"key": key, "digest": view.digest}, default=vars).encode()
    for name, content in files.items():
        _write(target / name, content)
    _remove_pages(page for page in target.glob("*.html") if page.name not in files)
    view.digest.folder = folder
    return view.digest


def _remembered(file: Path, key: str) -> Digest | None:
    try:
        stored = json.loads(file.read_bytes())
        if stored["key"] != key:
            return None
        fields = stored["digest"]
        fields["rows"] = [RowResult(**row) for row in fields["rows"]]
        return Digest(
            **fields | {"info": RunInfo(**fields["info"]), "hardware": Hardware(**fields["hardware"])}
        )
    except (OSError, ValueError, TypeError, LookupError):
        return None


def _render_overviews(site: Site) -> None:
    for name in pages.ASSETS:
        _write(site.path / "assets" / f"hpcbench-{name}", pages.asset(name).encode())
    clusters: dict[str, list[Digest]] = {}
    for run in site.runs:
        clusters.setdefault(run.info.cluster, []).append(run)
    latest = {}
    for name, runs in sorted(clusters.items()):
        mark_retests(runs)
        entries = history(runs)
        # A smoke test after a real run does not replace its verdict.
        telling = [entry for entry in entries if set(entry.run.labels) <= {"incomplete"}] or entries
        latest[name] = telling[-1], len(runs)
        widest = max(reversed(telling), key=lambda entry: entry.run.hardware.nodes).run
        context = {
            "entries": entries,
            "latest": telling[-1],
            "widest": widest,
            "chart": history_chart(trend(entries)),
        }
        _write(
            site.path / "clusters" / f"{slug(name)}.html",
            pages.render("cluster.html", name=name, root="../", **context),
        )
    field = contenders(site.runs)
    rankings = {title or "Overall": ranking for title in (None, *ORDER) if (ranking := rank(field, title))}
    works = by_work(field).values()
    by_category = {title: own for title in ORDER if (own := [w for w in works if category(w[0][1]) == title])}
    field.sort(key=lambda one: -next((ranking.shares.get(one, 0) for ranking in rankings.values()), 0))
    context = {"latest": latest, "field": field, "rankings": rankings, "by_category": by_category}
    _write(site.index, pages.render("index.html", site=site, root="", **context))


def _write(file: Path, content: bytes) -> None:
    """A page that has not changed keeps its time, so that rsync passes over it."""
    if not file.is_file() or file.read_bytes() != content:
        write_atomically(file, content)


def _remove_orphans(site: Site) -> None:
    """A run that was withdrawn must not stay on show."""
    clusters = {f"{slug(run.info.cluster)}.html" for run in site.runs}
    _remove_pages(page for page in site.path.glob("clusters/*.html") if page.name not in clusters)
    kept = {site.path / run.folder for run in site.runs}
    for digest in sorted(site.path.glob(f"runs/*/*/{_DIGEST}")):
        if digest.parent not in kept:
            _remove_pages(digest.parent.glob("*.html"))
            for file in (digest.with_name("results.csv"), digest):
                file.unlink(missing_ok=True)
            with suppress(OSError):
                digest.parent.rmdir()
                digest.parent.parent.rmdir()


def _is_ours(page: Path) -> bool:
    with page.open("rb") as opened:
        return _MARK in opened.read(400)


def _remove_pages(found: Iterator[Path]) -> None:
    for page in list(found):
        with suppress(FileNotFoundError):
            if _is_ours(page):
                page.unlink()
