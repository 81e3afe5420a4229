import math
import sys
from pathlib import Path

import click

from hpcbench import console
from hpcbench.analysis.compare.compare import compare
from hpcbench.cli.common import ExitCode, base_option, echo_json, json_option
from hpcbench.errors import UserError
from hpcbench.operations.opening import open_results, write_output
from hpcbench.records.run_folder import Base
from hpcbench.report.html import one_file
from hpcbench.report.text.comparison_text import Compared, comparison_json, comparison_text
from hpcbench.results.loading import unique_names


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN RUN...")
@base_option
@click.option(
    "--price", "prices", type=float, multiple=True, help="One node's price. Give one for each run, in order."
)
@click.option("--ignore-ranks", is_flag=True, help="Also compare jobs with unlike numbers of GPUs or nodes.")
@json_option
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write it as one page.")
def command(
    runs: tuple[str, ...],
    base: Base,
    prices: tuple[float, ...],
    ignore_ranks: bool,
    as_json: bool,
    html: Path | None,
) -> None:
    """Set runs or exports side by side, as ratios to the first.

    It also gives work per joule, and what differs between the runs.

    \b
    Example:
      hpcbench compare a100 h100 --price 150000 --price 280000
    """
    if len(runs) < 2:
        raise UserError("compare needs at least two runs. The first is the baseline.")
    if prices and (len(prices) != len(runs) or not all(0 < price < math.inf for price in prices)):
        raise UserError(f"--price must be given once for each of the {len(runs)} runs, and be above zero.")
    results = [open_results(base, run).results for run in runs]
    labels = unique_names(results)
    comparison = compare([one.rows for one in results], labels, ignore_ranks=ignore_ranks)
    compared = Compared(results, labels, comparison, prices)
    if as_json:
        echo_json(comparison_json(compared))
    else:
        click.echo(comparison_text(compared))
    if html:
        write_output(html, one_file.comparison_report(compared))
        console.progress(f"Comparison: {html}")
    if not comparison.lines:
        click.echo("error: no benchmark did the same work in all of these runs.", err=True)
        sys.exit(ExitCode.BAD_INPUT)
