import json
import shutil
from pathlib import Path

import pytest

from hpcbench.errors import UserError
from hpcbench.suite.loading import load_suite
from tests.programs import write_suite
from tests.released.fingerprints import AS_RELEASED, fingerprints
from tests.workloads.support import build, find, result_of


@pytest.mark.parametrize(("size", "changed"), [("full", {"resnet50", "rwkv", "llama"}), ("tiny", set())])
def test_only_the_rows_that_do_other_work_have_other_fingerprints(size, changed):
    now, then = fingerprints("standard", size), fingerprints("standard", size, AS_RELEASED["standard"])
    assert {name for name in now if now[name] != then[name]} == changed | {"stargan"}


@pytest.mark.parametrize(
    ("name", "setting", "graph"),
    [
        ("resnet50", "options.batch_size=8", True),
        ("resnet50", "options.data=generated", False),
        ("resnet50", "options.model=vgg11", False),
        ("resnet50", "plan=per_node", False),
        ("rwkv", "options.compile=true", False),
        ("llama", "options.model=gpt2", False),
        ("llama", "options.attention=eager", False),
        ("opt-1_3b", "options.graph=Yes", True),
        ("t5", "options.graph=Auto", False),
    ],
)
def test_auto_means_a_graph_only_where_one_has_been_seen_to_work(name, setting, graph):
    (benchmark,) = (b for b in load_suite(select=[name], settings=[f"{name}.{setting}"]) if b.name == name)
    assert benchmark.options.graph is graph


@pytest.mark.parametrize(
    ("name", "more"), [("resnet50-io", {}), ("llama", {"compile": True}), ("llama", {"model": "gpt2"})]
)
def test_what_a_graph_cannot_do_is_refused_with_the_way_out(name, more):
    with pytest.raises(UserError, match=r"graph(: | to )false"):
        build(find(name, graph=True, **more))


def test_llama_does_the_same_work_through_the_engine(tmp_path):
    eager, engine = (build(find("llama", graph=graph, precision="fp32")) for graph in (False, True))
    assert (engine.items, engine.flops) == (eager.items, eager.flops) and engine.replays_itself
    assert result_of(find("llama", graph=True), tmp_path)["metrics"]["time_to_first_token_s"] > 0


def test_a_users_step_is_replayed_or_else_fails_with_the_cause(null_gpus, hpcbench, tmp_path):
    shutil.copy(Path(__file__).with_name("graphed.py"), tmp_path)
    entry = {"workload": "graphed:definition", "measure": {"observations": 3}, "resources": {"memory": "2G"}}
    causes = {
        "read": "stream is capturing",
        "host": "aten::cos_ uses a tensor on the host",
        "idle": "is empty",
    }
    entries = {also or "sound": entry | {"options": {"graph": True, "also": also}} for also in ("", *causes)}
    suite = write_suite(tmp_path, eager=entry, **entries)
    done = hpcbench("run", *suite, env=null_gpus.equip(count=1).environment(), code=1)
    for name, cause in causes.items():
        (line,) = (line for line in done.stdout.splitlines() if line.startswith(f"{name}: failed"))
        assert cause in line and "Set options.graph to false" in line
    rows = {
        row["name"]: row for row in json.loads(hpcbench("report", "--json", code=None).stdout)["benchmarks"]
    }
    assert rows["sound"]["perf"] > 0 and "tflops" in rows["sound"]["metrics"]
    assert len((tmp_path / "calls-True").read_text()) == 5 < len((tmp_path / "calls-False").read_text())
