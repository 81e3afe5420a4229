"""Stores a run's results, and brings the base's site up to date."""

from pathlib import Path

from hpcbench import console
from hpcbench.errors import UserError
from hpcbench.files import write_atomically
from hpcbench.records.run_folder import Base, RunFolder
from hpcbench.report.website.site import publish, render_site
from hpcbench.results import netcdf
from hpcbench.results.model import Results


def store(base: Base, run: RunFolder, results: Results) -> Path:
    """Returns the run's page."""
    content = netcdf.to_bytes(results)
    target = run.results_file
    try:
        write_atomically(target, content)
        target = base.site
        site, page = publish(base.site, results, content)
    except OSError as error:
        advice = "The records are unharmed, and `hpcbench report` reads them without writing."
        raise UserError(f"{target} cannot be written: {error.strerror}. {advice}") from None
    for complaint in site.complaints:
        console.warn(complaint)
    return page


def refresh_site(base: Base) -> None:
    """After a repair or a waiver, which its pages show too."""
    if not base.site.is_dir():
        return
    try:
        for complaint in render_site(base.site, thorough=False).complaints:
            console.warn(complaint)
    except OSError as error:
        console.warn(f"{base.site} cannot be written: {error.strerror}.")
