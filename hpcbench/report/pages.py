"""Renders the Jinja templates. Everything from a run is escaped, in HTML and in SVG."""

import base64
import hashlib
import math
from dataclasses import replace
from functools import cache
from typing import Any

import jinja2

from hpcbench import __version__
from hpcbench.analysis.compare import QUALIFYING
from hpcbench.analysis.digest import Hardware
from hpcbench.console import printable
from hpcbench.files import packaged
from hpcbench.inputs.units import plural
from hpcbench.records.outcomes import FLAGS
from hpcbench.report import words
from hpcbench.report.run_view import RunView, reading
from hpcbench.report.tabular import as_csv
from hpcbench.report.terminal import link_of
from hpcbench.report.tiles import STATES
from hpcbench.report.verdict_text import by_benchmark, evidence_of, node_name, place_name, shortfall
from hpcbench.results import netcdf
from hpcbench.results.model import Results
from hpcbench.results.site_folder import slug

ASSETS = ("style.css", "tables.js")


def asset(name: str) -> str:
    return (packaged("templates") / name).read_text(encoding="utf-8")


@cache
def edition() -> str:
    """Changes whenever the same results would give other pages."""
    texts = [asset(file.name) for file in sorted(packaged("templates").iterdir()) if file.is_file()]
    return hashlib.sha256(repr((__version__, texts)).encode()).hexdigest()[:16]


def hardware_words(hardware: Hardware) -> str:
    nodes = plural(hardware.nodes, "node")
    gpus = " and ".join(
        f"{count:,} \N{MULTIPLICATION SIGN} {model}" for model, count in hardware.gpus.items()
    )
    return f"{gpus} on {nodes}" if gpus else nodes


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(packaged("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    helpers = (
        words.figure,
        plural,
        words.coverage,
        words.outcomes_of,
        words.outcome_words,
        words.place_of,
        printable,
        words.per,
        words.margin,
    )
    environment.filters |= {
        helper.__name__: helper
        for helper in (
            *helpers,
            slug,
            shortfall,
            by_benchmark,
            node_name,
            evidence_of,
            link_of,
            hardware_words,
        )
    }
    environment.tests["known"] = math.isfinite
    environment.globals |= {"FLAGS": FLAGS, "STATES": STATES, "version": __version__, "asset": asset}
    environment.globals |= {"QUALIFYING": QUALIFYING, "place_name": place_name, "reading": reading}
    return environment


def render(template: str, **context: Any) -> bytes:
    return _environment().get_template(template).render(context).encode(errors="replace")


def single_file(results: Results) -> bytes:
    """A run's pages, styles and table of data in one file, which can be sent by mail."""
    view = RunView(results)
    table = netcdf.to_bytes(replace(results, groups={}, problems=[], private={}))
    downloads = {
        "csv": _data_url("text/csv", as_csv(results).encode()),
        "nc": _data_url("application/x-netcdf", table),
    }
    return render("run.html", run=view, root=None, downloads=downloads)


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
