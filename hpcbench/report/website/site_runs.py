"""Finds a site's runs, and renders those whose pages are missing or out of date."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from hpcbench.analysis.history.digest import Digest, looks_like_retest
from hpcbench.errors import UserError
from hpcbench.report.html.links import SiteLinks
from hpcbench.report.html.run_view import RunView
from hpcbench.report.website import page_folder
from hpcbench.report.website.run_pages import run_pages
from hpcbench.results import inventory, netcdf
from hpcbench.results.model import Results, RunInfo
from hpcbench.results.site_folder import DEFAULT_NAMES, PRIVATE, checksum, site_files, slug

# Files are read before any is drawn, to find copies and retests. This much of their arrays is kept meanwhile.
_KEPT_BYTES = 128 * 2**20


@dataclass(eq=False)
class Source:
    file: Path
    # Within the site: the file's path, and that of its pages.
    name: str
    folder: str
    key: str
    info: RunInfo
    hosts: list[str]
    # It is from a release that did not record what a run retests, and took no inventory either.
    early: bool
    digest: Digest | None = None
    # The key of the sweep that its pages were judged against.
    sweep_key: str = ""
    results: Results | None = None

    @property
    def private(self) -> bool:
        return self.name.startswith(f"{PRIVATE}/")

    def read(self) -> Results:
        return self.results or netcdf.read(self.file)


@dataclass
class SiteRuns:
    """`thorough` reads each file whole, where otherwise the checksum at its end is trusted."""

    path: Path
    thorough: bool
    # By file: its checksum, and the results that it holds.
    at_hand: dict[Path, tuple[str, Results]] = field(default_factory=dict)
    # A file's path within the site, and why it is not shown.
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    _room: int = _KEPT_BYTES

    def render(self) -> list[Source]:
        """The runs that are shown, oldest first."""
        found = list(self._sources())
        self.warnings += _doubts_about(found)
        sources = sorted(self._without_copies(found), key=lambda it: (it.info.created, it.folder))
        by_id = {it.info.run_id: it for it in sources}
        # By cluster: its last run that was no retest.
        last_sweeps: dict[str, Source] = {}
        shown = []
        for source in sources:
            sweep = _sweep_of(source, by_id, last_sweeps.get(source.info.cluster))
            with self._leaving_out(source.file, source.name):
                if not source.digest or source.sweep_key != (sweep.key if sweep else ""):
                    self._render(source, sweep)
                shown.append(source)
                if not sweep:
                    last_sweeps[source.info.cluster] = source
            source.results = None
        return shown

    @contextmanager
    def _leaving_out(self, file: Path, name: str) -> Iterator[None]:
        """One site's strange numbers must not take the others' pages down."""
        try:
            yield
        except (UserError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            reason = str(error) if isinstance(error, UserError) else f"{file} cannot be drawn: {error!r}."
            self.left_out[name] = reason.replace(str(file), name)

    def _sources(self) -> Iterator[Source]:
        def unreadable(error: OSError) -> None:
            name = os.path.relpath(error.filename, self.path)
            self.left_out[name] = f"{name} cannot be read: {error.strerror}."

        for file in site_files(self.path, unreadable):
            name = str(file.relative_to(self.path))
            with self._leaving_out(file, name):
                yield self._source(file, name)

    def _source(self, file: Path, name: str) -> Source:
        folder = folder_of(self.path, file)
        summed = checksum(file, self.thorough)
        key = f"{quote(os.fsencode(name))}-{summed}"
        if record := page_folder.remembered(self.path / folder, key):
            head, content, start = record
            with suppress(LookupError, TypeError, ValueError):
                digest = Digest.from_bytes(content, start)
                return Source(
                    file, name, folder, key, digest.info, digest.hosts, head["early"], digest, head["sweep"]
                )
        own_sum, results = self.at_hand.get(file, ("", None))
        if not (results and own_sum == summed):
            results = netcdf.read(file)
            self._room -= sum(
                it.values.nbytes for group in results.groups.values() for it in group.variables.values()
            )
        early = inventory.GROUPS["node"] not in results.groups
        kept = results if self._room > 0 or own_sum else None
        return Source(file, name, folder, key, results.info, results.hosts, early, results=kept)

    def _without_copies(self, sources: list[Source]) -> Iterator[Source]:
        """A base's own copy of a run wins, and otherwise the one exported last."""
        runs: dict[tuple[str, str], Source] = {}
        folders: dict[str, Source] = {}
        for source in sorted(sources, key=lambda it: (it.private, it.info.exported), reverse=True):
            winner = runs.setdefault((source.info.run_id, source.info.created), source)
            if winner is source and (winner := folders.setdefault(source.folder, source)) is source:
                yield source
            elif winner.info.run_id != source.info.run_id:
                self.left_out[source.name] = f"{source.name} has the name of {winner.name}. Rename it."
            elif not winner.private:
                self.warnings.append(
                    f"{source.name} and {winner.name} hold the same run, and only the second is shown, as the "
                    "later export. Delete the first: it may hold what the second hides."
                )

    def _render(self, source: Source, sweep: Source | None) -> None:
        results, links = source.read(), SiteLinks(cluster=source.info.cluster)
        view = None
        if sweep:
            # A sweep that is damaged, or that did other work, can judge nothing.
            with suppress(UserError):
                view = RunView(results, sweep=sweep.read(), links=links)
        view = view or RunView(results, links=links)
        files = run_pages(view, quote(os.fsencode(source.name)))
        view.digest.folder, source.sweep_key = source.folder, sweep.key if sweep else ""
        stored = view.digest.to_bytes()
        head = {"sweep": source.sweep_key, "early": source.early}
        page_folder.store(self.path / source.folder, files.items(), source.key, stored, **head)
        # Read back, so that a run is the same whether it was drawn now or earlier.
        source.digest = Digest.from_bytes(stored)


def folder_of(site: Path, file: Path) -> str:
    _, *cluster, _ = file.relative_to(site).parts
    return f"runs/{slug('/'.join(cluster))}/{slug(file.stem)}"


def _sweep_of(source: Source, by_id: dict[str, Source], last: Source | None) -> Source | None:
    if source.info.retests:
        sweep = by_id.get(source.info.retests)
        return sweep if sweep is not source else None
    return (
        last
        if source.early and last and last.digest and looks_like_retest(source.hosts, last.digest)
        else None
    )


def _doubts_about(sources: list[Source]) -> Iterator[str]:
    if any(it.private for it in sources) and any(it.info.anonymized for it in sources):
        yield (
            f"this site has anonymized exports, but its {PRIVATE}/ folder holds runs with real host names, logs and "
            "paths, and their pages show those. Do not publish it: export into a folder of its own."
        )
    exports = [it.info.cluster for it in sources if not it.private]
    for name in (name for name in DEFAULT_NAMES if exports.count(name) > 1):
        yield (
            f'"{name}" is a default name, so its runs may be of several clusters, whose histories are then mixed. '
            "Export them again with --cluster NAME."
        )
