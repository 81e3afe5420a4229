"""Writes a run, redacted, into a site that others may read."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from hpcbench import console
from hpcbench.errors import UserError
from hpcbench.results import netcdf
from hpcbench.results.model import Results
from hpcbench.results.netcdf.validation import require_detail
from hpcbench.results.sharing.aliases import Aliases, own_key_file
from hpcbench.results.sharing.public_text import PublicText
from hpcbench.results.sharing.redacting import redacted
from hpcbench.results.site_folder import PRIVATE, SHARED, file_for, run_suffix, write_shared


def export(
    results: Results,
    site: Path,
    *,
    anonymize_hosts: bool = False,
    cluster: str | None = None,
    keep_text: bool = False,
    aliases: Aliases | None = None,
) -> Path:
    if cluster is not None and not cluster.strip():
        raise UserError("--cluster needs a name.")
    require_detail(results)
    anonymized = anonymize_hosts or results.info.anonymized
    _check_site(site, anonymized)
    if results.info.anonymized:
        # An alias of an alias would part its nodes from their history.
        shared = replace(results, info=replace(results.info, cluster=cluster or results.info.cluster))
    else:
        text = PublicText(
            results, aliases or Aliases(own_key_file()), anonymize=anonymized, keep_text=keep_text
        )
        shared = redacted(results, text, cluster)
    shared.info.anonymized = anonymized
    shared.info.exported = datetime.now(UTC).isoformat(timespec="microseconds")
    file = file_for(site, SHARED, shared.info)
    write_shared(site, file, netcdf.to_bytes(shared))
    # An earlier export of this run, under another name, may hold what this one hides.
    for earlier in (site / SHARED).glob(f"*/*{run_suffix(shared.info)}"):
        if not earlier.samefile(file):
            earlier.unlink()
    return file


def _check_site(site: Path, anonymized: bool) -> None:
    if next((site / PRIVATE).glob("**/*.nc"), None):
        complaint = f"{site / PRIVATE} holds runs with their host names, logs and paths, which its pages show"
        if anonymized:
            raise UserError(f"{complaint}. Export to a folder of its own.")
        console.warn(f"{complaint}. Share only {site / SHARED}.")
