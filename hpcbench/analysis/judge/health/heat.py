"""The GPUs that slowed their own clocks for heat or a hardware fault, whatever rate they reached."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from hpcbench.analysis.finding import Evidence, Finding
from hpcbench.analysis.sentences import listed
from hpcbench.results.model import Results

_ACTION = "Check the fans, the heat sink, the coolant and the power supplies."


def _harmful(reasons: str) -> list[str]:
    """A sound GPU under load runs at its power cap."""
    return [reason for reason in reasons.split(",") if "thermal" in reason or reason.startswith("hw_")]


def overheated(results: Results) -> Iterator[Finding]:
    reasons = results.array("devices", "throttle_reasons")
    if reasons is None or reasons.dtype != object:
        return
    hot = np.zeros(reasons.shape, bool)
    for text in filter(_harmful, set(reasons.ravel().tolist())):
        hot |= reasons == text
    if not hot.any():
        return
    gpus, present = hot.any(axis=0), (reasons != "").any(axis=0).sum(axis=1)
    numbers, hosts = results.labels("devices", "device"), results.hosts
    groups: dict[tuple[int, int] | None, list[tuple[int, int, int]]] = defaultdict(list)
    whole = gpus.sum(axis=1) >= np.maximum(2, 0.8 * present)
    for position, node, slot in np.argwhere(hot).tolist():
        groups[None if whole[node] else (node, slot)].append((position, node, slot))
    temperatures = results.array("devices", "temperature_c")
    for gpu, cells in groups.items():
        names = ", ".join(dict.fromkeys(reason for cell in cells for reason in _harmful(reasons[cell])))
        rows = tuple(dict.fromkeys(results.rows[position].name for position, _, _ in cells))
        evidence = [Evidence("throttle_reasons", names, "none", benchmark=rows[0])]
        if temperatures is not None and np.isfinite(own := temperatures[tuple(np.transpose(cells))]).any():
            usual = float(np.nanmedian(temperatures[cells[0][0]]))
            evidence.append(Evidence("temperature_c", float(np.nanmax(own)), usual, "degC"))
        yield Finding(
            level="fail",
            kind="hot",
            part="gpu" if gpu else "node",
            nodes=tuple(dict.fromkeys(hosts[node] for _, node, _ in cells)),
            device=numbers[gpu[1]] if gpu else None,
            benchmarks=rows,
            message=f"{listed(rows)}: {'it' if gpu else 'the GPUs'} throttled for {names}.",
            action=_ACTION,
            evidence=tuple(evidence),
        )
