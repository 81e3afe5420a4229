import json
import os
import shutil
import threading
from pathlib import Path

import pytest

from hpcbench.errors import BenchmarkFailed
from hpcbench.storage.probes import metadata
from hpcbench.storage.probes.client import Client
from hpcbench.storage.spec.metadata_phases import PHASES
from tests.cluster.lab import cannot, eventually, rows_of
from tests.programs import write_suite
from tests.storage.s3_server import KEY, MINIO, SECRET, SETTINGS


def test_both_run_here_leave_nothing_and_clean_removes_what_a_killed_run_left(hpcbench, tmp_path, on_disk):
    chosen = "--config", "storage", "--select", "clients", "--tiny", "--data-dir", "scratch"
    rows = rows_of(hpcbench("run", *chosen, "--json"))
    client, names = rows["io-client"], rows["io-metadata"]["metrics"]
    both = client["metrics"]["read_bytes_per_s"] * client["metrics"]["write_bytes_per_s"]
    assert client["perf"] == pytest.approx(both**0.5 / 1e9) and "cached" not in client["flags"]
    assert all(
        names[f"{call}_{layout}_{what}"] > 0 for layout, call in PHASES for what in ("per_s", "p99_ms")
    )
    changes = [names[f"{call}_{layout}_per_s"] for layout, call in PHASES if call in ("create", "delete")]
    assert rows["io-metadata"]["perf"] == pytest.approx(4 / sum(1 / rate for rate in changes))
    assert "stat, open, list" in json.dumps(rows["io-metadata"])
    scratch = tmp_path / "scratch"
    assert [path for path in scratch.rglob("*") if path.is_file()] == []

    Client(scratch / "io-client", 2**16, 1, "evict", 60).write()
    metadata.Tree(metadata.Tree.root_in(scratch / "io-metadata", "killed"), 1, 1, 1).make(0)
    others = [scratch / "io-client/client-1/stream-0", scratch / "io-metadata/hpcbench-metadata-notes/mine"]
    for path in others:
        path.parent.mkdir()
        path.write_text("precious")
    hpcbench("clean", "--config", "storage", "--select", "clients", "--data-dir", "scratch")
    assert sorted(path for path in scratch.rglob("*") if path.is_file()) == others


@pytest.mark.parametrize("call", ["makedirs", "fsync", "preadv", "unlink"])
def test_a_call_that_never_returns_is_a_hung_mount(tmp_path, monkeypatch, call):
    released, real = threading.Event(), getattr(os, call)
    client = Client(tmp_path, 2**17, 2, "evict", patience=1.5)
    with (
        monkeypatch.context() as patch,
        pytest.raises(BenchmarkFailed, match=f"storage hangs: .* {tmp_path}"),
    ):
        patch.setattr(os, call, lambda *args, **more: released.wait(60) and real(*args, **more))
        client.write(), client.read(), client.remove()
    released.set()


def test_a_listing_that_lacks_a_name_is_a_wrong_answer(tmp_path):
    assert metadata.time_calls("create", str(tmp_path), "a", 50, 50).count == len(os.listdir(tmp_path)) == 50
    (tmp_path / "a.7").unlink()
    with pytest.raises(BenchmarkFailed, match="lists 49 names, and 50 were made"):
        metadata.time_calls("list", str(tmp_path), "a", 50, 50)
    with pytest.raises(BenchmarkFailed, match=r"stat of .*a\.7 failed"):
        metadata.time_calls("stat", str(tmp_path), "a", 50, 50)


@pytest.mark.parametrize(
    ("nodes", "cached"), [(1, "stat open list"), (2, "open list"), (3, "list"), (9, "list")]
)
def test_a_rate_is_called_uncached_only_on_files_that_the_node_has_not_met(nodes, cached):
    tree, met = metadata.Tree(Path(), nodes, 1, 1), set()
    for call in ("create", "stat", "open"):
        [(_, _, owner, _, _)] = tree.work("private", call, 0)
        assert (owner in met) == (call in metadata.maybe_cached(nodes))
        met.add(owner)
    assert metadata.maybe_cached(nodes) == cached.split()


@pytest.fixture
def storage(lab, tmp_path):
    """An S3 server on the test cluster's login node, and a way to limit what it sends to a node."""
    if not MINIO:
        cannot("there is no S3 server")
    (tmp_path / "s3/bench").mkdir(parents=True)
    server = lab.start(
        MINIO, "server", "--quiet", "--address", "10.77.0.1:9000", "--certs-dir", "certs", "s3", env=SETTINGS
    )
    ready = "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://login:9000/minio/health/cluster')"
    eventually(lambda: not lab.run(shutil.which("python3"), "-c", ready, code=None).returncode)
    options = {"endpoint_url": "http://10.77.0.1:9000", "access_key_id": KEY, "secret_access_key": SECRET}
    yield {"storage_type": "s3", "storage_root": "bench", "storage_options": options}
    server.kill()
    server.communicate()
    for node in ("cn01", "cn02", "gpu01", "gpu02"):
        lab.run("tc", "qdisc", "del", "dev", f"to-{node}", "root", code=None)
        lab.run("tc", "qdisc", "del", "dev", "eth0", "root", code=None, host=node)


def limit(lab, node, rate):
    shape = "root", "tbf", "rate", rate, "burst", "64kb", "latency", "400ms"
    lab.run("tc", "qdisc", "add", "dev", f"to-{node}", *shape)
    lab.run("tc", "qdisc", "add", "dev", "eth0", *shape, host=node)


@pytest.mark.slurm
def test_the_one_slow_client_is_named_and_no_more_than_two_run_at_once(lab, tmp_path, storage):
    for node in ("cn01", "cn02", "gpu01", "gpu02"):
        limit(lab, node, "8mbit" if node == "cn02" else "32mbit")
    options = {"storage": storage, "size": "2MiB", "at_once": 2, "streams": 1}
    suite = write_suite(
        tmp_path, client={"workload": "storage_client", "tags": ["storage"], "options": options}
    )
    done = lab.hpcbench(
        "submit", "-p", "mixed", "--each-node", *suite, "--wait", "--json", env={"no_proxy": "*"}
    )
    assert rows_of(done)["client"]["n"] == 4 and "leaving out" not in done.stderr
    verdict = lab.check(code=1)
    assert [(it["part"], it["nodes"]) for it in verdict["findings"] if it["level"] == "fail"] == [
        ("storage", ["cn02"])
    ]

    records = [file.read_text().splitlines() for file in tmp_path.glob("hpcbench-data/runs/*/records/[0-9]*")]
    spans = [(json.loads(lines[0])["time"], json.loads(lines[-1])["time"]) for lines in records]
    assert max(sum(began <= moment < ended for began, ended in spans) for moment, _ in spans) == 2
    scripts = [file for file in tmp_path.glob("hpcbench-data/**/*") if file.is_file()]
    assert [file for file in scripts if SECRET.encode() in file.read_bytes()] == []


@pytest.mark.slurm
def test_in_a_job_of_two_nodes_each_has_its_own_figures(lab, tmp_path, storage):
    import hpcbench

    limit(lab, "cn02", "2mbit")
    on_two = {"num_machines": 2, "plan": "multinode"}
    entries = {"io-unet3d": on_two | {"options": {"storage": storage}}, "io-metadata": on_two}
    suite = write_suite(tmp_path, include=["storage"], **entries)
    chosen = "--select", ",".join(entries), "--tiny", "--run-name", "two"
    lab.hpcbench("submit", "-p", "cpu", *suite, *chosen, "--wait", env={"no_proxy": "*"})
    nodes = hpcbench.load(tmp_path / "hpcbench-data/runs/two", "devices").isel(device=0)
    reading, names = nodes.sel(benchmark="io-unet3d"), nodes.sel(benchmark="io-metadata")
    fast, slow = reading.node_read_bytes_per_s.values
    assert slow < 2e6 / 8 * 1.5 < fast and reading.node_wait_pct[0] < reading.node_wait_pct[1]
    assert float(reading.node_samples_per_s.sum()) == pytest.approx(float(reading.samples_per_s[0]), rel=1e-3)
    assert names.maybe_cached.values.tolist() == ["open, list"] * 2 and (names.rank_perf > 0).all()
