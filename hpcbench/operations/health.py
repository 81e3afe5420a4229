"""Judges this node by its readings alone. It needs no torch, no xarray and no Slurm, and writes nothing."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcbench.analysis.finding import Finding
from hpcbench.analysis.judge.health import Fleet, judge_fleet
from hpcbench.node.description import host_name
from hpcbench.node.inventory import snapshot
from hpcbench.node.inventory.survey import Survey
from hpcbench.results.inventory import Visit, tabulate


@dataclass(frozen=True)
class Health:
    node: str
    time: float
    findings: list[Finding]
    # `node` holds readings by name, and `gpus` and `adapters` a list of such. `unread` says why others lack.
    readings: dict[str, Any]

    @property
    def passed(self) -> bool:
        return all(finding.level != "fail" for finding in self.findings)


def examine(patience: float = snapshot.PATIENCE_S, root: Path = Path("/")) -> Health:
    node, now, taken = host_name(), time.time(), snapshot.take(root, patience)
    tables = tabulate([Visit({"node": node, "time": now} | taken.sections())], [node])
    readings = {
        "node": _listed(taken.host),
        "gpus": list(map(_listed, taken.gpus)),
        "adapters": list(map(_listed, taken.adapters)),
    }
    return Health(node, now, judge_fleet(Fleet([node], tables, 1)), readings)


def _listed(survey: Survey) -> dict[str, Any]:
    return survey.values | {"unread": survey.unread}
