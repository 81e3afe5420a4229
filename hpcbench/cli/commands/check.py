import sys
from pathlib import Path

import click

from hpcbench.analysis.diagnose import diagnose
from hpcbench.analysis.rules import Rules, read_rules
from hpcbench.cli.common import base_option, base_words, echo_json, json_option, run_argument
from hpcbench.cli.opening import exit_code, is_file, open_results, write_output
from hpcbench.records.run_folder import Base
from hpcbench.report.junit import junit_xml
from hpcbench.report.verdict_text import retest_command, verdict_json, verdict_text
from hpcbench.results import netcdf
from hpcbench.results.model import Results


@click.command()
@run_argument
@base_option
@click.option(
    "--reference", metavar="RUN|FILE", help="A run, an export, or a YAML file of floors to judge against."
)
@click.option("--allow-missing", is_flag=True, help="Pass though --each-node left some nodes out.")
@click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Also write JUnit XML.")
@json_option
def command(
    run: str | None, base: Base, reference: str | None, allow_missing: bool, junit: Path | None, as_json: bool
) -> None:
    """Give the verdict, and name the slow GPUs and nodes.

    It fails on a process that failed, was lost or has not finished, and on a GPU or node that is both an
    outlier and more than 5% under its like. It never drains a node.

    \b
    Example:
      hpcbench check --reference last-month --junit acceptance.xml
    """
    opened = open_results(base, run)
    standard = None if reference is None else _open_reference(base, reference)
    verdict = diagnose(opened.results, standard, allow_missing=allow_missing)
    retest = retest_command(opened.results, verdict, base_words(base))
    if junit:
        write_output(junit, junit_xml(opened.results, verdict))
    if as_json:
        echo_json(verdict_json(opened.results, verdict, retest))
    else:
        click.echo(verdict_text(opened.results, verdict, retest, opened.words))
    sys.exit(exit_code(opened.results, verdict.passed))


def _open_reference(base: Base, name: str) -> Results | Rules:
    if is_file(base, name) and not netcdf.is_netcdf(Path(name)):
        return read_rules(Path(name))
    return open_results(base, name).results
