from pathlib import Path

import click

from hpcbench import console
from hpcbench.cli.common import base_option, run_argument
from hpcbench.files import typed_path
from hpcbench.operations.opening import open_results
from hpcbench.records.run_folder import Base
from hpcbench.results.model import caveats
from hpcbench.results.sharing.aliases import Aliases, key_files
from hpcbench.results.sharing.exporting import export


@click.command()
@run_argument
@base_option
@click.option(
    "--to",
    "site",
    metavar="SITE",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The shared site's folder.",
)
@click.option(
    "--anonymize-hosts", is_flag=True, help="Give nodes, and the names that you chose, lasting aliases."
)
@click.option("--cluster", metavar="NAME", help="Publish under another cluster name.")
@click.option(
    "--keep-text", is_flag=True, help="Also publish the names, descriptions and texts that you wrote."
)
@click.option(
    "--alias-key",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The secret that aliases come from.  [default: <base>/alias.key]",
)
@click.option("--show-aliases", is_flag=True, help="Print what each alias stands for, to standard error.")
def command(
    run: str | None,
    base: Base,
    site: Path,
    anonymize_hosts: bool,
    cluster: str | None,
    keep_text: bool,
    alias_key: Path | None,
    show_aliases: bool,
) -> None:
    """Write a run under SITE/data/<cluster>/, without user, account, paths, addresses, logs or environment.

    \b
    Example:
      hpcbench export --to ~/shared-site --anonymize-hosts
      hpcbench site ~/shared-site
    """
    results = open_results(base, run).results
    aliases = Aliases(*([alias_key] if alias_key else key_files(base, run)))
    options = {"anonymize_hosts": anonymize_hosts, "keep_text": keep_text}
    click.echo(export(results, typed_path(site), cluster=cluster, aliases=aliases, **options))
    for alias, name in sorted(aliases.given.items()) if show_aliases else ():
        click.echo(f"{alias}\t{name}", err=True)
    if labels := [label for label in caveats(results.rows) if label != "incomplete"]:
        console.note(f"the site will label this run ({', '.join(labels)}), and will not rank it.")
