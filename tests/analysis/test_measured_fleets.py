"""The limit on other people's measurements of real GPUs, and from a run's own CSV."""

import csv
import runpy
import statistics
from pathlib import Path

import pandas as pd
import pytest

from tests.in_process import call
from tests.report.sites import words_of
from tests.simulation import Bench, Fault, Fleet


@pytest.mark.parametrize(
    ("cluster", "benchmark", "repeats", "hostlist"),
    [
        ("longhorn", "sgemm", [1], "unnamed-005"),
        ("longhorn", "bert", [0, 1], ""),
        ("frontera", "pagerank", [0], ""),
        ("lonestar6", "resnet", [0], "c316-008,c317-012"),
    ],
)
def test_real_fleets(base, cases, cluster, benchmark, repeats, hostlist):
    table = pd.read_csv(cases / "real-fleets" / f"{cluster}.csv").assign(cluster=cluster)
    chosen = table[(table.benchmark == benchmark) & table.repeat.isin(repeats)]
    runpy.run_path(str(cases / "real-fleets" / "to_run.py"))["write_run"](base, "real", chosen)
    verdict = call("check", "--json", code=int(bool(hostlist))).json
    assert (verdict["hostlist"], verdict["watchlist"]) == (hostlist, "")


def by_hand(rates):
    """As docs/check.md words it."""
    rates = sorted(rates, reverse=True)
    anchor = rates[min(max(2, len(rates) // 20), (len(rates) - 1) // 2)]
    near = [rate for rate in rates if rate >= 0.9 * anchor]
    standard, percentiles = statistics.median(near), statistics.quantiles(near, n=100, method="inclusive")
    spread = min(abs(percentiles[at - 1] / standard - 1) for at in (16, 84))
    return standard * (1 - max(0.07, min(5 * spread, 0.15))), standard


@pytest.mark.parametrize(("noise", "repeats"), [(0.005, 1), (0.02, 1), (0.02, 3)])
def test_a_limit_follows_from_the_run_s_csv_and_every_output_shows_it(base, noise, repeats):
    # Most nodes are slow, so that the standard is not the median.
    slow = [Fault(f"gpu0{number}", speed=0.75) for number in range(1, 6)]
    Fleet(nodes=8, gpus=8, benches=(Bench("one", 140),), faults=slow, noise=noise, repeats=repeats).write(
        base
    )
    call("report", "--gpu-csv", "gpus.csv", "--html", "page.html")
    lines = list(csv.DictReader(Path("gpus.csv").read_text().splitlines()))
    columns = [name for name in lines[0] if name.startswith("one (")][-repeats:]
    limit, standard = sorted(by_hand([float(line[name]) for line in lines]) for name in columns)[repeats // 2]
    slowest = min(float(line[name]) for line in lines for name in columns)

    (entry,) = call("check", "--json", code=1).json["limits"]
    figures = [entry["standard"], entry["limit"], entry["slowest"]["value"]]
    assert figures == pytest.approx([standard, limit, slowest], rel=1e-5) and entry["count"] == 64
    place = f"{entry['slowest']['node']} device {entry['slowest']['device']}"
    for text in (
        call("check", code=1).stdout.partition("Limits")[2],
        words_of(Path("page.html")).partition("Limits on speed")[2],
    ):
        assert all(f"{it:.4g}" in text for it in figures) and place in text
