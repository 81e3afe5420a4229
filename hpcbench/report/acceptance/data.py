"""An acceptance for other programs: JSON, CSV and JUnit."""

import json
from dataclasses import asdict
from typing import Any

from hpcbench.report.acceptance.summary import Acceptance, NodeResult
from hpcbench.report.acceptance.words import event_line, finding_line
from hpcbench.report.formats import junit
from hpcbench.report.formats.tabular import csv_of, without_nan
from hpcbench.report.text.verdict_text import clause_json


def as_json(accepted: Acceptance) -> Any:
    return without_nan(
        {
            "name": accepted.name,
            "passed": accepted.passed,
            "hostlist": accepted.hostlist,
            "watchlist": accepted.verdict.watchlist,
            "findings": [asdict(it) for it in accepted.findings],
            "limits": [asdict(limit) for limit in accepted.verdict.limits],
            "clauses": [clause_json(clause) for clause in accepted.verdict.clauses],
            "runs": [run.info.name for run in accepted.runs],
            "report": str(accepted.report),
            "caveats": accepted.caveats,
            "nodes": [_node(node) for node in accepted.nodes],
            "fleet_history": [asdict(event) for event in accepted.fleet_history],
            "versions": accepted.versions,
        }
    )


def json_text(accepted: Acceptance) -> str:
    return json.dumps(as_json(accepted), indent=2) + "\n"


def _node(node: NodeResult) -> dict[str, Any]:
    return {
        "name": node.name,
        "status": node.status,
        "tested": node.tested,
        "reason": node.reason,
        "gpus": [{"device": number, **asdict(gpu)} for number, gpu in sorted(node.gpus.items())],
        "history": [asdict(event) for event in node.history],
    }


def csv_text(accepted: Acceptance) -> str:
    """A line for each node."""
    findings = _findings_by_node(accepted)
    header = ["node", "status", "tested", "gpu_models", "gpu_serials", "gpu_uuids", "findings", "history"]
    lines = [
        [
            node.name,
            node.status,
            node.tested or "",
            "; ".join(dict.fromkeys(gpu.model for gpu in gpus)),
            " ".join(gpu.serial or "-" for gpu in gpus),
            " ".join(gpu.uuid or "-" for gpu in gpus),
            " | ".join([*findings.get(node.name, ()), *filter(None, [node.reason])]),
            " | ".join(f"{it.time} {event_line(it)}" for it in node.history),
        ]
        for node in accepted.nodes
        for gpus in [[gpu for _, gpu in sorted(node.gpus.items())]]
    ]
    return csv_of([header, *lines])


def junit_xml(accepted: Acceptance) -> bytes:
    """A test for each node, and one for the whole, which also fails for what is no one node's."""
    findings, cases = _findings_by_node(accepted), []
    for node in accepted.nodes:
        lines = [*findings.get(node.name, ()), *filter(None, [node.reason])]
        fails = node.status == "failed" or (node.status == "untested" and not accepted.passed)
        cases.append(
            junit.Case(node.name, lines or [node.status] * fails, node.status * fails, node.reason or "")
        )
    whole = [accepted.headline, *(it.message for it in accepted.verdict.at("fail"))]
    cases.append(junit.Case("verdict", whole, "" if accepted.passed else "failed"))
    return junit.suites_xml(accepted.name, {"accept": cases})


def _findings_by_node(accepted: Acceptance) -> dict[str, list[str]]:
    lines: dict[str, list[str]] = {}
    for finding in accepted.standing:
        for node in accepted.blamed_by(finding):
            lines.setdefault(node, []).append(finding_line(finding))
    return lines
