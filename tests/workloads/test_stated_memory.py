"""h100_peaks.json holds each row's `peak_memory_mib` on an H100 SXM, with one card to a node."""

import json
from pathlib import Path

import pytest

from hpcbench.workloads.definition import Place
from tests.workloads.support import find

PEAKS = json.loads(Path(__file__).with_name("h100_peaks.json").read_text())


@pytest.mark.parametrize("row", PEAKS)
def test_stated_memory_is_at_most_5_percent_under_a_real_cards_peak(row):
    suite, name = row.split("/")
    benchmark = find(name, suite, tiny=False)
    nodes = 2 if benchmark.plan == "multinode" else 1
    place = Place(name, Path(), Path(), nodes, gpus_per_node=1, plan=benchmark.plan)
    assert benchmark.definition.needs(benchmark.options, place).gpu_memory_mib >= 0.95 * PEAKS[row]
