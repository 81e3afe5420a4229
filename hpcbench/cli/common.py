"""Flags and exit codes that many commands share."""

import json
import os
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

import click

from hpcbench import console
from hpcbench.files import typed_path
from hpcbench.records.run_folder import Base, RunFolder


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    UNFINISHED = 3


def from_milabench(variable: str, ours: str) -> str | None:
    """One of milabench's variables, for where ours is unset."""
    if value := os.environ.get(variable):
        console.note(f"using {variable}={value}, since {ours} is not set.")
    return value or None


def _as_base(ctx: click.Context, param: click.Parameter, value: str | None) -> Base:
    path = value or from_milabench("MILABENCH_BASE", "HPCBENCH_BASE") or "hpcbench-data"
    return Base(typed_path(path).resolve())


base_option = click.option(
    "--base",
    metavar="DIR",
    envvar="HPCBENCH_BASE",
    callback=_as_base,
    help="Holds runs/, data/ and site/.  [HPCBENCH_BASE; default: ./hpcbench-data]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
run_argument = click.argument("run", required=False)


def echo_json(value: Any) -> None:
    """A missing number must already be None: NaN is not JSON."""
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def echo_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    for line in lines:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def base_words(base: Base) -> list[str]:
    usual = typed_path(os.environ.get("HPCBENCH_BASE") or "hpcbench-data").resolve()
    return [] if base.path == usual else ["--base", str(base.path)]


def words_for(base: Base, run: RunFolder) -> list[str]:
    named = run.path.parent == base.path / "runs" and not run.name.startswith("-")
    return [run.name, *base_words(base)] if named else [str(run.path)]
