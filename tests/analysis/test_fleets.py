"""Each kind of fleet gets its verdict. benchmarks/verdict.py measures how often, with more seeds and sizes."""

import numpy as np
import pytest

from hpcbench.analysis.judge.diagnose import diagnose
from hpcbench.results.from_records.gathering import gather
from tests.analysis.fleets import KINDS, one, slow_nodes, tight
from tests.analysis.trial import BURN, COPY, SLOT, Trial
from tests.in_process import call

by_title = pytest.mark.parametrize("kind", [it for it in KINDS if it.goal >= 95], ids=lambda kind: kind.title)


@by_title
def test_from_records_as_the_first_release_wrote_them(base, kind):
    trial = kind.make(np.random.default_rng(1), (kind.sizes or [(16, 8)])[-1])
    assert kind.is_right(trial, diagnose(gather(trial.write(base))))


@by_title
def test_at_another_size(kind):
    for seed in (2, 3):
        rng = np.random.default_rng(seed)
        trial = kind.make(rng, (kind.sizes or [(48, 8)])[0])
        assert kind.is_right(trial, diagnose(trial.results(rng)))


def test_a_slow_group_is_one_finding_and_names_its_nodes():
    rng = np.random.default_rng(0)
    verdict = diagnose(Trial(slow_nodes(rng, (16, 8), 0.75, 0.15)).results(rng))
    (finding,) = verdict.at("fail")
    assert (finding.part, verdict.hostlist, verdict.at("watch")) == ("node", "gpu[01-12]", [])
    assert set(finding.benchmarks) == {"matmul-bf16", "burn"}
    assert len({(it.benchmark, it.node, it.device) for it in finding.measurements}) == 12 * 8 * 2


def test_a_gpu_is_blamed_once_with_what_a_vendor_asks_for(base):
    trial = one(tight(np.random.default_rng(0), (4, 8)), 0.5, (COPY,))
    trial.facts = {"pcie_width": 8}
    trial.write(base, inventory=True)
    verdict = call("check", "--json", code=1).json
    (finding,) = [it for it in verdict["findings"] if it["level"] != "note"]
    assert (finding["part"], finding["nodes"], finding["device"]) == ("gpu", ["gpu01"], SLOT)
    assert {it["reading"] for it in finding["evidence"]} == {"pcie_width", "perf"}
    for text in (finding["action"], call("check", code=1).stdout):
        assert [text.count(it) for it in ("GPU-gpu01-2", "S-gpu01-2", "0000:38:00.0")] == [1, 1, 1]


def test_a_doubt_fails_only_a_strict_check(base):
    one(tight(np.random.default_rng(0), (4, 8)), 0.915, (BURN,)).write(base)
    verdict = call("check", "--json", "--junit", "out.xml").json
    assert (verdict["hostlist"], verdict["watchlist"]) == ("", "gpu01")
    assert verdict["retest"] == "hpcbench submit --retest run --nodelist gpu01 --select burn"
    assert "--strict counts" in call("check", "--strict", code=1).stdout
