import gc
from pathlib import Path

import click

from hpcbench import console
from hpcbench.errors import UserError
from hpcbench.inputs.units import plural
from hpcbench.report.website.page_folder import is_ours
from hpcbench.report.website.site import render_site
from hpcbench.results.site_folder import PRIVATE, SHARED


@click.command()
@click.argument("site", type=click.Path(path_type=Path))
def command(site: Path) -> None:
    """Render the runs under SITE/data/ as static pages, and print the index's path.

    Only what changed is rendered again. A file that is damaged, unreadable or of a newer format is named and
    left out.

    \b
    Example:
      hpcbench site ~/shared-site
    """
    # git removes a folder with its last file, and that run's pages must still go.
    if not (any((site / folder).is_dir() for folder in (SHARED, PRIVATE)) or is_ours(site / "index.html")):
        raise UserError(f"{site} has no {SHARED}/ folder. Add a run first, with: hpcbench export --to {site}")
    # Otherwise each search for cycles walks all that xarray and pandas imported.
    gc.freeze()
    rendered = render_site(site)
    for complaint in rendered.complaints:
        console.warn(complaint)
    clusters = {run.info.cluster for run in rendered.runs}
    console.progress(f"Rendered {plural(len(rendered.runs), 'run')} from {plural(len(clusters), 'cluster')}.")
    click.echo(rendered.index)
