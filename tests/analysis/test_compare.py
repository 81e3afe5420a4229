import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcbench.analysis.compare import compare
from hpcbench.analysis.digest import mark_retests
from hpcbench.analysis.history import history, trend
from hpcbench.analysis.ranking import contenders, rank
from hpcbench.report.run_view import RunView
from hpcbench.results.gathering import gather
from hpcbench.results.model import RowResult
from tests.in_process import call
from tests.simulation import H100, PER_GPU, STORAGE, Bench, Fault, Fleet

BENCHES = (Bench("light"), Bench("heavy", weight=3.0), Bench("job", plan="per_node", weight=0.0))


def digests(base, *fleets):
    runs = [RunView(gather(fleet.write(base))).digest for fleet in fleets]
    mark_retests(runs)
    return runs


def test_ratios_noise_and_the_weighted_mean(base):
    Fleet("old", benches=BENCHES).write(base)
    Fleet("new", benches=BENCHES, seed=1, faults=(Fault(bench="heavy", speed=2),)).write(base)
    done = call("compare", "old", "new", "--json")
    light, heavy = (done.rows[name]["runs"][1] for name in ("light", "heavy"))
    assert light["within_noise"] and light["low"] < 1 < light["high"]
    assert not heavy["within_noise"] and heavy["low"] < 2 < heavy["high"]
    assert done.json["runs"][1]["ratio"] == pytest.approx(2**0.75, rel=0.02)
    assert "faster than old" in call("compare", "old", "new").stdout


def test_unlike_ranks_are_left_out_unless_asked_for(base):
    Fleet("four", benches=BENCHES, noise=0).write(base)
    Fleet("eight", benches=(*BENCHES, Bench("extra")), gpus=8, noise=0).write(base)
    done = call("compare", "four", "eight", "--price", 100, "--price", 400, "--json")
    reasons = {row["name"]: row["reason"] for row in done.json["left_out"]}
    assert list(reasons) == ["job", "extra"] and "8 ranks against 4" in reasons["job"]
    assert done.json["runs"][1]["per_cost"] == pytest.approx(0.5)
    assert "job" in call("compare", "four", "eight", "--ignore-ranks", "--json").rows


def test_a_node_class_in_the_name_does_not_hide_a_match(base):
    Fleet("plain", benches=BENCHES[:1]).write(base)
    Fleet("mixed", benches=BENCHES[:1], faults=(Fault("gpu02", speed=3, facts={"device": H100}),)).write(base)
    assert call("compare", "plain", "mixed", "--json").json["runs"][1]["ratio"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    "args", [["run"], ["run", "run", "--price", 1], ["run", "run", "--price", 1, "--price", "nan"]]
)
def test_bad_usage(base, args):
    Fleet().write(base)
    assert call("compare", *args, code=2).stdout == ""


@given(st.lists(st.tuples(st.floats(1e-3, 1e6), st.floats(1e-3, 1e6), st.integers(0, 5)), min_size=1))
def test_swapping_the_runs_inverts_the_mean(lines):
    one, other = (
        [
            RowResult(name=str(at), family=str(at), perf=line[side], weight=line[2])
            for at, line in enumerate(lines)
        ]
        for side in (0, 1)
    )
    there, back = compare([one, other], "ab").mean(1), compare([other, one], "ba").mean(1)
    assert there.value * back.value == pytest.approx(1)
    assert there.within_noise is None and math.isnan(there.low)


def test_history_marks_a_regression_beside_what_changed(base):
    entries = history(
        digests(
            base,
            Fleet("first"),
            Fleet("tiny", flags=("tiny",), speed=0.01),
            Fleet("same", seed=1),
            Fleet("upgraded", seed=2, driver="560.1", faults=(Fault(bench="tf32", speed=0.9),)),
            Fleet("other-gpus", model=H100, speed=0.5),
        )
    )
    assert [list(entry.regressions) for entry in entries] == [[], [], [], ["tf32"], []]
    assert entries[3].changes == [("driver", "550.54.15", "560.1")]
    assert [level for _, level in trend(entries)] == pytest.approx([1, 1, 0.9**0.5], abs=0.01)


def test_a_retest_does_not_speak_for_its_cluster(base):
    slow = (Fault("gpu01", speed=0.7),)
    runs = digests(base, Fleet("all", nodes=6, faults=slow), Fleet("again", nodes=1, faults=slow))
    assert [run.labels for run in runs] == [[], ["retest"]]
    assert {run.info.name for _, run in contenders(runs)[0].figures.values()} == {"all"}


def test_only_real_runs_are_ranked_and_only_on_what_they_share(base):
    vision = PER_GPU[7:11]
    runs = digests(
        base,
        Fleet("a", "a", benches=(*vision, STORAGE), noise=0),
        Fleet("b", "b", benches=vision[:3], speed=2, noise=0),
        Fleet("c", "c", benches=(vision[0], STORAGE), speed=4, noise=0),
        Fleet("d", "d", benches=vision, speed=9, flags=("tiny",)),
        Fleet("e", "e", benches=vision, speed=9, faults=(Fault("gpu01", 0, outcome="failed"),)),
    )
    field = contenders(runs)
    shares = {
        title: {one.cluster: share for one, share in rank(field, title).shares.items()}
        for title in ("Vision", "Storage")
    }
    assert shares == {
        "Vision": pytest.approx({"a": 0.5, "b": 1}),
        "Storage": pytest.approx({"a": 0.25, "c": 1}),
    }
    assert rank(field, "Network") is None


def test_cached_rows_are_in_no_ranking_and_no_history(base):
    cached = replace(STORAGE, rate=3 * STORAGE.rate, result={"flags": ["cached"]})
    runs = digests(
        base,
        *(
            Fleet(name, benches=(it,), noise=0)
            for name, it in zip("abc", (STORAGE, cached, STORAGE), strict=True)
        ),
    )
    assert [row.perf for row, _ in contenders(runs[:2])[0].figures.values()] == pytest.approx([STORAGE.rate])
    _, middle, last = history(runs)
    assert (middle.ratio, last.previous.run.info.name, last.regressions) == (None, "a", {})
