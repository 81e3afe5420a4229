import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcbench.node.hang import Answer, diagnose
from hpcbench.records.scratch import PendingCollective
from hpcbench.worker.pending_collective import oldest_unfinished
from tests.programs import write_suite

WORKING = PendingCollective(time=100, at="step.py:7")


def waiting(name="all_reduce", number=5, since=40, time=100):
    return PendingCollective(time=time, waits_in=name, number=number, since=since)


def events_of(folder, kind):
    lines = (line for file in folder.glob("hpcbench-data/runs/*/records/[0-9]*") for line in file.open())
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def troubled(folder, **settings):
    shutil.copy(Path(__file__).with_name("troubled.py"), folder)
    entry = {"workload": "troubled:definition", "plan": "multinode", "resources": {"cpus": 1, "memory": "2G"}}
    return *write_suite(folder, troubled=entry | settings), "--partition", "cpu", "--device", "cpu"


def test_a_hung_rank_is_named_from_another_node_before_the_deadline(lab, tmp_path):
    lab.hpcbench("submit", *troubled(tmp_path, max_duration="100s"))
    assert lab.finish(code=1)["troubled"]["outcomes"] == {"timeout": 1}
    exits = sorted(events_of(tmp_path, "exit"), key=lambda ended: ended["stopped"])
    assert [ended["stopped"] for ended in exits] == [False, True]
    words = (
        r"1 of 2 ranks waited in all_reduce no\. \d+ for .*; rank 1 on cn02 \(last at troubled.py:\d+\) never"
    )
    assert all(re.search(words, ended["message"]) for ended in exits), exits
    # On a loaded machine the ranks may start so late that the deadline comes first.
    began = min(hello["time"] for hello in events_of(tmp_path, "start"))
    assert exits[0]["message"].startswith("it hung") or exits[0]["time"] - began > 100


def test_a_killed_rank_is_named_with_the_collective_that_it_left(lab, tmp_path):
    lab.hpcbench("submit", *troubled(tmp_path, options={"killed": True}))
    lab.finish(code=1)
    assert "waited in all_reduce; rank 1 on cn02 (it died) never arrived" in lab.hpcbench("logs").stdout


def test_nccls_warning_outlives_a_hang(null_gpus, hpcbench, tmp_path):
    null_gpus.equip(count=2).set(card=1, nccl_hangs_at=6, nccl_warning="NET/IB : mlx5_3 got error 12")
    row = "--config", "hardware", "--select", "all-reduce", "--set", "all-reduce.max_duration=70s"
    done = hpcbench("run", *row, "--set", "all-reduce.options.size=1MiB", env=null_gpus.environment(), code=1)
    assert re.search(r"waited in all_reduce no\. \d+ .*mlx5_3 got error 12", done.stderr), done.stderr
    assert "NCCL WARN NET/IB : mlx5_3" in events_of(tmp_path, "exit")[1]["log"]
    assert all(ended["stopped"] for ended in events_of(tmp_path, "exit"))
    [log] = tmp_path.glob("hpcbench-data/runs/*/logs/all-reduce*")
    assert "NCCL WARN NET/IB : mlx5_3" in log.read_text()


@given(st.integers(1, 5), st.integers(1, 8), st.data())
def test_exactly_the_ranks_that_do_not_wait_are_absent(nodes, slots, data):
    hosts = [f"n{number}" for number in range(nodes)]
    missing = data.draw(st.sets(st.integers(0, nodes * slots - 1), max_size=nodes * slots - 1))
    ranks = [WORKING if rank in missing else waiting() for rank in range(nodes * slots)]
    answers = {host: Answer(ranks[number * slots :][:slots]) for number, host in enumerate(hosts)}
    found = diagnose(answers, hosts, slots)
    assert found.absent == sorted(missing) and len(found.message) < 500
    assert ("none is missing" in found.message) == (not missing)


@pytest.mark.parametrize(
    ("second", "absent", "words"),
    [
        (None, [2, 3], "rank 2 on b (its node is silent), rank 3"),
        (Answer([waiting(), None]), [3], "rank 3 on b (still starting) never arrived"),
        # Rank 2 waits for rank 3 in another group, and so is not to blame.
        (
            Answer([waiting("all_gather", since=50), WORKING]),
            [3],
            "in all_reduce no. 5 for 60 s; rank 3 on b",
        ),
        (Answer([waiting(), waiting(time=60)]), [3], "rank 3 on b (it is frozen)"),
        # torchrun ended rank 2 before it could say that it waits.
        (Answer([WORKING, WORKING], died=1), [3], "; rank 3 on b (it died) never"),
        # The watchdog aborts a rank that waits, and not the one that it waits for.
        (Answer([waiting(), WORKING], died=0), [3], "; rank 3 on b (last at step.py:7) never"),
        (Answer([waiting(), waiting("broadcast", 6)], "link down"), [], "out of step"),
        (Answer([waiting(), waiting()], "link down"), [], "NCCL on b: link down"),
    ],
)
def test_who_is_to_blame(second, absent, words):
    answers = {"a": Answer([waiting(), waiting()])} | ({"b": second} if second else {})
    found = diagnose(answers, ["a", "b"], 2)
    assert found.absent == absent and words in found.message


def test_a_job_that_is_only_slow_accuses_no_rank():
    found = diagnose({"a": Answer([waiting(since=97), WORKING])}, ["a"], 2, least_wait_s=20)
    assert (found.message, found.absent) == ("", [])


def test_a_send_that_was_never_retired_is_not_taken_for_a_hang():
    retired = [False, True, False, False]
    entries = [{"record_id": n, "pg_id": 0, "retired": done} for n, done in enumerate(retired)]

    def trace(completed):
        counts = {"last_enqueued_collective": "4", "last_completed_collective": completed}
        return {"pg_status": {"0": counts}, "entries": entries}

    assert oldest_unfinished(trace("2")) == entries[2] and oldest_unfinished(trace("4")) is None
