import os
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from hpcbench.analysis.finding import Finding
from hpcbench.report.formats.prometheus import health_metrics
from tests.in_process import call
from tests.simulation import Bench, Fault, Fleet

ODD = 'a "quoted"\\name\non two lines'


def parsed(text):
    families = list(text_string_to_metric_families(text))
    series = [(one.name, *sorted(one.labels.items())) for family in families for one in family.samples]
    assert len(series) == len(set(series))
    assert all(one.timestamp is None for family in families for one in family.samples)
    return {family.name: family.samples for family in families}


def test_prometheus_reads_status_findings_rates_and_the_time(base):
    faults = Fault("gpu03", 1, speed=0.7), Fault("gpu04", outcome="pending")
    run = Fleet(cluster=ODD, nodes=4, benches=(Bench(ODD, 200),), faults=faults).write(base)
    call("check", "--prometheus", "out/hpcbench.prom", code=3)
    assert os.listdir("out") == ["hpcbench.prom"]
    found = parsed(Path("out/hpcbench.prom").read_text())

    status = {one.labels["node"]: one.labels["status"] for one in found["hpcbench_node_status"] if one.value}
    assert status == {"gpu01": "passed", "gpu02": "passed", "gpu03": "failed", "gpu04": "untested"}
    [slow] = [one.labels for one in found["hpcbench_finding"] if one.labels["kind"] == "slow"]
    assert (slow["level"], slow["node"], slow["device"], slow["cluster"]) == ("fail", "gpu03", "1", ODD)
    rates = {one.labels["node"]: one.value for one in found["hpcbench_node_rate"]}
    assert rates == pytest.approx({"gpu01": 200, "gpu02": 200, "gpu03": 140}, rel=0.05)
    assert [one.labels["benchmark"] for one in found["hpcbench_rate"]] == [ODD]
    assert [one.value for one in found["hpcbench_run_passed"]] == [0]
    [started] = found["hpcbench_run_timestamp_seconds"]
    assert started.value == datetime.fromisoformat(run.manifest.created).timestamp()


@given(st.text(st.characters(codec="utf-8") | st.sampled_from('"\\\n{},= '), min_size=1, max_size=20))
def test_any_name_comes_back_as_it_was(name):
    finding = Finding(level="fail", kind="health", part="gpu", nodes=(name,), device=0, message="")
    found = parsed(health_metrics(name, [finding, finding], 12.5))
    assert [(one.labels["node"], one.value) for one in found["hpcbench_health_finding"]] == [(name, 2)]
    assert [one.value for one in found["hpcbench_health_passed"]] == [0]
