"""Opens results and references, wherever they lie."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hpcbench.analysis.judge.contract.rules import Rules, read_rules
from hpcbench.operations.following import open_run
from hpcbench.operations.locations import words_for
from hpcbench.records.journal import Journal, runs_of
from hpcbench.records.run_folder import Base, RunFolder
from hpcbench.results import netcdf
from hpcbench.results.as_accepted import as_accepted
from hpcbench.results.loading import current
from hpcbench.results.model import Results


@dataclass(frozen=True)
class Opened:
    results: Results
    # What names the run on a command line. A file of results cannot be followed or retried, and has none.
    words: list[str] | None


def open_results(base: Base, name_or_path: str | None) -> Opened:
    """A run, whether or not it was collected, or else a results.nc file or an export."""
    if name_or_path and is_file(base, name_or_path):
        return Opened(netcdf.read(Path(name_or_path)), None)
    run = open_run(base, name_or_path)
    return Opened(current(run), words_for(base, run))


def is_file(base: Base, name_or_path: str) -> bool:
    """A run's name wins over a file's. A file that is missing is told by its ending."""
    if RunFolder(base.path / "runs" / name_or_path).manifest_file.is_file():
        return False
    path = Path(name_or_path)
    return not path.is_dir() and (path.exists() or path.suffix.lower() in (".nc", ".yaml", ".yml"))


def open_references(base: Base, names: Iterable[str]) -> list[Results | Rules]:
    """Each is an acceptance, a run, a file of results or a file of rules."""
    return [
        read_rules(Path(name))
        if is_file(base, name) and not netcdf.is_netcdf(Path(name))
        else _accepted(base, name) or open_results(base, name).results
        for name in names
    ]


def _accepted(base: Base, name: str) -> Results | None:
    """An acceptance's first run has its name, but the figures from before its repairs."""
    journal = Journal(base.path / "acceptances" / name)
    runs = runs_of(base, journal) if "/" not in name and journal.file.is_file() else {}
    return as_accepted([current(run) for run in runs.values()]) if runs else None


def write_output(path: Path, content: bytes) -> None:
    """In place, since the user may name a link or a device such as /dev/stdout."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
