"""The floors that a row carries from its workload, such as a storage benchmark's accelerator utilisation."""

from dataclasses import replace

import numpy as np

from hpcbench.analysis.figures import figures_in
from hpcbench.analysis.judge.dossier import Dossier
from hpcbench.analysis.judge.doubts import doubts_of
from hpcbench.analysis.sentences import amount, sentence
from hpcbench.analysis.verdict import Failure

_CACHED = (
    "some of its data came from memory, so its AU does not show that the storage meets the floor. "
    "Use a dataset several times the nodes' memory, or set reader.cache to evict or direct, "
    "and keep the data and checkpoints on the file system to be tested, with checkpoint.fsync on"
)


def hold_to_row_floors(dossier: Dossier) -> None:
    for position, row in enumerate(dossier.results.rows):
        for name, floor in row.floors.items():
            _hold(dossier, position, name, floor)
        # Memory meets any floor. A tiny dataset is expected to fit there.
        if row.floors and "cached" in row.flags and "tiny" not in row.flags:
            dossier.failures.append(Failure(kind="cached", benchmark=row.name, message=_CACHED))
            message = sentence(f"{row.name} was served from memory: {_CACHED}")
            dossier.not_measured("fail", message, (row.name,))
            dossier.findings[-1] = replace(dossier.findings[-1], part="storage")


def _hold(dossier: Dossier, position: int, name: str, floor: float) -> None:
    """Each node is held to the floor, so that a mean cannot hide one."""
    row, reading = (
        dossier.results.rows[position],
        dossier.results.reading(name, dossier.results.rows[position].name),
    )
    if not (figures := figures_in(dossier.results, position, "devices", reading.name)):
        return
    # As float32, like the figures, so that one exactly at the floor passes.
    under = figures.values < float(np.float32(floor))
    if not under.any():
        return
    dossier.doubts += doubts_of(
        figures, under, floor, "fail", "under_floor", "floor", everywhere=row.node_count > 1
    )
    missed = figures.only(under)
    by_node = {node: value for (node, _), value in zip(missed.places(), missed.values.tolist(), strict=True)}
    for node, value in by_node.items() if row.node_count == 1 else [(None, min(by_node.values()))]:
        found, least = amount(value, reading.unit, 3), amount(floor, reading.unit)
        message = f"{reading.label} is {found}, under its floor of {least}"
        kind = "under_au_floor" if name == "au_pct" else "under_floor"
        dossier.failures.append(Failure(kind=kind, benchmark=row.name, node=node, message=message))
