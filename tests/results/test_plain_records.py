"""The quick way through a record must give what the way line by line gives, whatever the record holds."""

import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcbench.records.accounting import account
from hpcbench.records.plain import PlainReader
from hpcbench.records.run_folder import Base
from hpcbench.results import netcdf
from hpcbench.results.from_records.gathering import gather
from tests.simulation import PER_GPU, Fleet

# Each replaces one match in one record.
EDITS = [
    (rb"\n", b""),
    (rb"\n", b"\n\n"),
    (rb"\n", b"\r\n"),
    (rb".*\n", b""),
    (rb".*\n", rb"\g<0>\g<0>"),
    (rb"(.*\n)(.*\n)", rb"\2\1"),
    (rb".{9}\n", b"\n"),
    (rb'"slot":1', b'"slot":0'),
    (rb'"slot":1', b'"slot":7'),
    (rb'"slot":1', b'"slot":"1"'),
    (rb'"node_rank":0', b'"node_rank":1'),
    (rb'"perf":', b'"perf":-'),
    (rb'"perf":[^,]+', b'"perf":null'),
    (rb'"perf":[^,]+', b'"perf":19'),
    (rb'"batches":null,', b""),
    (rb'"outcome":"ok"', b'"outcome":"failed"'),
    (rb',"stopped":false', b""),
    (rb'"flags":\[\]', b'"flags":["throttled"]'),
    (rb'"metrics":\{(?=")', b'"metrics":{"a \\\\"b\\\\"":2,'),
    (rb'"metrics":\{(?=")', b'"metrics":{"loss rate":2,'),
    (rb'"facts":\{(?=")', b'"facts":{"driver":"other",'),
    (rb'"facts":\{\}', b'"facts":[]'),
    (rb'"index":\d,', b""),
    (rb'"index":0', b'"index":5'),
    (rb'"power_w":[^,]+', b'"power_w":"high"'),
    (rb'"power_w":[^,]+', b'"power_w":1e999'),
    (rb'"resized":\{\}', b'"resized":{"batch_size":2}'),
    (rb'"event":', b'"not a name":1,"event":'),
    (rb'"items":\[', b'"items":[3,'),
    (rb'"items":\[[^,]+', b'"items":[3'),
    (rb'"items":\[[^,]+', b'"items":[[3]'),
    (rb'"items":\[[^,]+', b'"items":[null'),
    (rb'"items":\[[^\]]+\]', b'"items":3'),
    (rb'\{"event":"end"', b'{"event":"failure","slot":0,"outcome":"failed","message":"wrong answer: x"'),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    fleet = Fleet(nodes=3, gpus=2, benches=PER_GPU[:1], windows=40)
    return fleet.write(Base(tmp_path_factory.mktemp("base")))


def contents(results):
    arrays = {
        (path, name): repr(variable.values.tolist())
        for path, group in results.groups.items()
        for name, variable in group.variables.items()
    }
    return arrays, repr((results.info, results.rows, results.problems, results.declared, results.private))


def assert_both_ways_agree(run, edits):
    originals = {path: path.read_bytes() for path in sorted(run.records.iterdir())}
    try:
        for (pattern, replacement), which, place in edits:
            content = (path := list(originals)[which]).read_bytes()
            if matches := list(re.finditer(pattern, content)):
                match = matches[place % len(matches)]
                path.write_bytes(
                    content[: match.start()] + match.expand(replacement) + content[match.end() :]
                )
        quick = gather(run)
        with mock.patch.object(PlainReader, "read", return_value=None):
            assert contents(quick) == contents(gather(run))
    finally:
        for path, content in originals.items():
            path.write_bytes(content)


def test_whole_records_take_the_quick_way_to_the_same_file(run):
    assert [bool(it.plain) for it in account(run, reader=PlainReader())] == [True] * 3
    quick = netcdf.to_bytes(gather(run))
    with mock.patch.object(PlainReader, "read", return_value=None):
        assert netcdf.to_bytes(gather(run)) == quick


@pytest.mark.parametrize("edit", EDITS, ids=repr)
def test_each_oddity_gives_the_same_results(run, edit):
    assert any(re.search(edit[0], path.read_bytes()) for path in run.records.iterdir())
    for which, place in ((0, -1), (1, 0), (1, 3)):
        assert_both_ways_agree(run, [(edit, which, place)])


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(EDITS), st.integers(0, 2), st.integers(0, 12)), max_size=4))
def test_oddities_together_give_the_same_results(run, edits):
    assert_both_ways_agree(run, edits)
