"""How a part's readings differ from its peers'. It reports differences, and claims no cause."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcbench.analysis.figures import MIN_PEERS, Figures, Norm, Peers
from hpcbench.analysis.finding import Evidence
from hpcbench.analysis.sentences import amount
from hpcbench.records.readings import READINGS
from hpcbench.records.readings.reading import Reading

# These only say the rate again, or name a part.
_SILENT = {"tflops", "peak_share_pct", "energy_per_item_j", "rank_perf", "uuid", "interface", "binding"}
# These many show what is usual as well as a whole fleet does.
_ENOUGH_PEERS = 512


@dataclass(frozen=True)
class Difference:
    reading: Reading
    value: float | str
    usual: float | str
    # The GPUs that show it, where only some of a node's do.
    devices: tuple[int, ...] = ()

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.reading.name, self.value, self.usual, self.reading.unit)

    def __str__(self) -> str:
        where = f" on device {', '.join(map(str, self.devices))}" if self.devices else ""
        value, usual = (_short(it, self.reading.unit) for it in (self.value, self.usual))
        return f"{self.reading.label}: {value}{where} (peers: {usual})"


def _short(value: float | str, unit: str) -> str:
    return amount(value, unit, digits=2)


@dataclass(frozen=True)
class Testimony:
    # For each figure.
    differences: list[list[Difference]]
    # The labels of the readings that were compared. None where there were too few peers.
    compared: list[str] | None

    def lines(self, which: int) -> tuple[str, ...]:
        return tuple(map(str, self.differences[which])) or self._otherwise

    @cached_property
    def _otherwise(self) -> tuple[str]:
        if self.compared is None:
            return ("It has too few peers to compare its readings with.",)
        if self.compared:
            return (f"Nothing differs from its peers in: {', '.join(self.compared)}.",)
        return ("No readings were recorded that could be compared with its peers'.",)


def testimony(figures: Figures, peers: Peers) -> Testimony:
    """`peers` may be those of another run."""
    differences: list[list[Difference]] = [[] for _ in figures.values]
    if peers.count < MIN_PEERS - 1:
        return Testimony(differences, None)
    # An odd stride, so that every slot is among them.
    stride = peers.count // _ENOUGH_PEERS | 1
    sample = [part.only(np.arange(0, len(part.values), stride)) for part in peers.parts]
    compared, numbers = [], figures.results.labels("devices", "device")
    for group in ("devices", "hosts"):
        for name in figures.results.groups[group].data_vars:
            reading = READINGS.get(str(name))
            if not reading or name in _SILENT or not (reading.worse or reading.type == "text"):
                continue
            values = _values(figures, group, reading.name)
            known = _known(values)
            if not known.any() or not (found := _odd(reading, values, sample, group)):
                continue
            compared.append(reading.label)
            odd, usual = found[0] & known, found[1]
            for which in np.flatnonzero(odd.any(axis=1)).tolist():
                slots = np.flatnonzero(odd[which]).tolist()
                some = tuple(numbers[at] for at in slots) if len(slots) < known[which].sum() else ()
                differences[which].append(
                    Difference(reading, _worst(reading, values[which, slots]), usual, some)
                )
    return Testimony(differences, compared)


def _values(figures: Figures, group: str, name: str) -> np.ndarray:
    """A line for each figure, with a column for each GPU that it covers."""
    array = figures.results.array(group, name)
    if array is None:
        return np.empty((len(figures.nodes), 0))
    if group == "hosts":
        return np.asarray(array[figures.nodes, None])
    plane = array[figures.position]
    if figures.of_nodes:
        return np.asarray(plane[figures.nodes])
    return np.asarray(plane.take(figures.nodes * plane.shape[1] + figures.devices)[:, None])


def _known(values: np.ndarray) -> np.ndarray:
    return np.asarray(values != "" if values.dtype == object else np.isfinite(values))


def _odd(
    reading: Reading, values: np.ndarray, peers: list[Figures], group: str
) -> tuple[np.ndarray, float | str] | None:
    """Which values differ from the peers', and what is usual. None where nothing is."""
    theirs = [_values(part, group, reading.name) for part in peers]
    pooled = [it.ravel() for it in theirs if it.size and (it.dtype == object) == (values.dtype == object)]
    if not pooled:
        return None
    everyone = pooled[0] if len(pooled) == 1 else np.concatenate(pooled)
    if values.dtype == object:
        text = _usual_text(everyone.tolist())
        return (values != text, text) if text else None
    if not len(known := everyone[_known(everyone)]):
        return None
    norm = Norm.of(known)
    ordinary = max(norm.scatter, reading.ordinary_gap, reading.ordinary_share * abs(norm.median))
    return (values - norm.median) * (1 if reading.worse == "higher" else -1) > ordinary, norm.median


def _usual_text(texts: list[str]) -> str:
    """What at least half of those that are known share, or else nothing."""
    # Mostly they are all one, which is far quicker to see than to count.
    if texts.count(texts[0]) == len(texts):
        return texts[0]
    counts = Counter(filter(None, texts))
    text, count = counts.most_common(1)[0]
    return text if 2 * count >= counts.total() else ""


def _worst(reading: Reading, values: np.ndarray) -> float | str:
    if values.dtype == object:
        return ", ".join(dict.fromkeys(values.tolist()))
    return float(values.max() if reading.worse == "higher" else values.min())
