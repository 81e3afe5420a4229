import sys
from typing import Any

import click

from hpcbench import console
from hpcbench.cli import flags, starting
from hpcbench.cli.common import ExitCode, base_option, echo_json, json_option, verdict_options
from hpcbench.operations.acceptance.accept import Call, accept
from hpcbench.operations.choices import Choices, PlanChoice, PolicyChoice, SuiteChoice
from hpcbench.operations.locations import base_words
from hpcbench.records.run_folder import Base
from hpcbench.report.acceptance.data import as_json as acceptance_json
from hpcbench.report.acceptance.words import terminal_text


@click.command()
@click.argument("name")
@flags.partition_option
@click.option(
    "--repaired", metavar="HOSTS", help="Nodes, or a leaf switch, that were mended. They run in full."
)
@click.option("--note", metavar="TEXT", help="With --repaired: what was done, for the document.")
@verdict_options
@click.option("--no-doctor", is_flag=True, help="Sweep without checking the set-up first.")
@click.option("--dry-run", is_flag=True, help="Say what would run next and its GPU-hours, and queue nothing.")
@flags.suite_flags
@flags.plan_flags
@flags.slurm_policy_flags
@flags.yes_option
@json_option
@base_option
def command(
    name: str,
    suite: SuiteChoice,
    planning: PlanChoice,
    site: PolicyChoice,
    yes: bool,
    as_json: bool,
    base: Base,
    **options: Any,
) -> None:
    """Accept a partition: check the set-up, sweep every node, retest what is in doubt, and write one document.

    Call it again to go on. It remembers its settings, and tests only the nodes that are new, back in service,
    untested or --repaired. Ctrl-C loses nothing.

    \b
    Example:
      hpcbench accept rack7 --partition h100 --reference contract.yaml
      hpcbench accept rack7 --repaired gpu17 --note "GPU 3 replaced"
    """
    call = Call(**options)
    try:
        accepted = accept(base, name, Choices(suite, planning, site), call, starting.asking(yes))
    except KeyboardInterrupt:
        console.progress("Nothing is lost: call `hpcbench accept` again to go on.")
        sys.exit(ExitCode.UNFINISHED)
    if as_json:
        echo_json(acceptance_json(accepted))
    elif not call.dry_run:
        click.echo(terminal_text(accepted, base_words(base)))
    sys.exit(ExitCode.OK if accepted.passed or call.dry_run else ExitCode.FAILED)
