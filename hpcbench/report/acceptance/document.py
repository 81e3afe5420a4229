"""The document that is signed: one HTML file that needs no network, and prints."""

from pathlib import Path

from hpcbench.analysis.judge.contract.clause import Clause, Value
from hpcbench.analysis.sentences import place_of
from hpcbench.cluster.hostlist import compress
from hpcbench.report.acceptance import data
from hpcbench.report.acceptance.summary import Acceptance
from hpcbench.report.acceptance.words import EVENTS, STATES, remark_line
from hpcbench.report.html import pages
from hpcbench.report.html.links import data_url
from hpcbench.report.text.verdict_text import evidence_line
from hpcbench.report.words import MISSING, figure

_TESTS = {"floor": "at least ", "ceiling": "at most ", "equals": "", "identical": "the same on every node"}


def html(accepted: Acceptance) -> bytes:
    eventful = [
        (node.name, node.history)
        for node in accepted.nodes
        if any(it.event != "tested" for it in node.history)
    ]
    files = {
        "csv": ("text/csv", data.csv_text(accepted)),
        "json": ("application/json", data.json_text(accepted)),
    }
    return pages.render(
        "acceptance.html",
        root=None,
        accepted=accepted,
        references=[Path(name).name for name in accepted.references],
        histories=(
            [("Switches, links and the fleet", accepted.fleet_history)] if accepted.fleet_history else []
        )
        + eventful,
        downloads={ending: data_url(kind, text.encode()) for ending, (kind, text) in files.items()},
        CASE_STATES=STATES,
        EVENTS=EVENTS,
        place_of=place_of,
        evidence_line=evidence_line,
        remark_line=remark_line,
        compress=compress,
        required=_required,
        shown=_shown,
        day=lambda time: (time or MISSING)[:10],
        minute=lambda time: time[:16].replace("T", " "),
    )


def _shown(value: Value | None) -> str:
    if value is None or isinstance(value, str):
        return value or MISSING
    return f"{value:,.0f}" if float(value).is_integer() else figure(value)


def _required(clause: Clause) -> str:
    return _TESTS[clause.test] + ("" if clause.required is None else _shown(clause.required))
