import sys

import click

from hpcbench import console
from hpcbench.cli.common import ExitCode, base_option, echo_json, json_option, run_argument
from hpcbench.cli.following import open_run
from hpcbench.cli.opening import exit_code, words_for
from hpcbench.files import write_atomically
from hpcbench.records.run_folder import Base, RunFolder
from hpcbench.report import tabular, terminal
from hpcbench.results import netcdf
from hpcbench.results.gathering import gather


@click.command()
@run_argument
@base_option
@json_option
def command(run: str | None, base: Base, as_json: bool) -> None:
    """Gather a run into results.nc, print its table, and update <base>/site/."""
    sys.exit(collect_run(base, open_run(base, run), as_json=as_json))


def collect_run(base: Base, run: RunFolder, *, as_json: bool = False) -> ExitCode:
    results = gather(run)
    if as_json:
        echo_json(tabular.as_json(results))
    else:
        click.echo(terminal.run_text(results, words_for(base, run)))
    write_atomically(run.results_file, netcdf.to_bytes(results))
    (console.progress if as_json else click.echo)(f"\nResults: {run.results_file}")
    return exit_code(results)
