import os
import sys
from dataclasses import asdict
from pathlib import Path

import click

from hpcbench.cli.common import OUTPUT_FILE, ExitCode, echo_json, json_option
from hpcbench.files import write_atomically
from hpcbench.report.formats.prometheus import health_metrics


@click.command()
@json_option
@click.option(
    "--prometheus", type=OUTPUT_FILE, help="Also write metrics, for node_exporter's textfile folder."
)
@click.option(
    "--timeout",
    type=click.IntRange(1, 3600),
    default=30,
    show_default=True,
    help="Seconds after which a GPU that does not answer counts as hung.",
)
def command(as_json: bool, prometheus: Path | None, timeout: int) -> None:
    """Judge this node by its readings alone, without loading it. Fit for an epilog.

    \b
    Example:
      hpcbench health --json
    """
    # As numpy loads, its BLAS would start a busy thread for each of the node's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from hpcbench.operations.health import examine

    health = examine(timeout)
    if as_json:
        findings = list(map(asdict, health.findings))
        echo_json({"passed": health.passed, "findings": findings, "readings": health.readings})
    else:
        gpus, ports = (len(health.readings[key]) for key in ("gpus", "adapters"))
        read = f"{gpus} GPU{'s' * (gpus != 1)} and {ports} RDMA port{'s' * (ports != 1)}"
        click.echo(f"{'PASS' if health.passed else 'FAIL'}: {health.node}, with {read}")
        for finding in health.findings:
            gpu = "" if finding.device is None else f"GPU {finding.device}. "
            click.echo(f"{finding.level:<6} {gpu}{finding.message}")
            if finding.action:
                click.echo(f"{'':<6} {finding.action}")
    if prometheus:
        write_atomically(prometheus, health_metrics(health.node, health.findings, health.time))
    sys.exit(ExitCode.OK if health.passed else ExitCode.FAILED)
