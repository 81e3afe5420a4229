import sys
from typing import Any

import click

from hpcbench import console
from hpcbench.cli.common import ExitCode, alert_options, base_option, echo_json, json_option, reference_option
from hpcbench.operations.locations import base_words
from hpcbench.operations.nodes import Call, nodes
from hpcbench.records.run_folder import Base
from hpcbench.report.text.nodes_text import nodes_json, nodes_text


@click.command()
@click.option("--cluster", metavar="NAME", help="Only this cluster, where the base has several.")
@click.option("--partition", "-p", metavar="NAME", help="Only the nodes that were tested in this partition.")
@reference_option
@click.option("--repaired", metavar="HOSTS", help="Record that these nodes, or a leaf switch, were mended.")
@click.option("--waive", metavar="HOSTS", help="Stop counting the findings that are now open on these.")
@click.option("--note", metavar="TEXT", help="What was repaired, or why it is waived.")
@alert_options
@json_option
@base_option
def command(base: Base, as_json: bool, **options: Any) -> None:
    """Say how every node stands now, over all of the base's runs, and record repairs and waivers.

    It exits with 1 while a `fail` is open, and with 2 if a run cannot be read. Recording exits with 0.

    \b
    Example:
      hpcbench nodes --partition h100 --prometheus /var/lib/node_exporter/hpcbench.prom
      hpcbench nodes --repaired gpu17 --note "GPU 3 reseated"
    """
    call = Call(**options)
    view = nodes(base, call)
    if as_json:
        echo_json(nodes_json(view))
    else:
        click.echo(nodes_text(view, base_words(base)))
    for problem in view.unreadable:
        console.progress(f"error: {problem}")
    if call.repaired is None and call.waive is None:
        sys.exit(
            ExitCode.BAD_INPUT if view.unreadable else ExitCode.OK if view.verdict.passed else ExitCode.FAILED
        )
