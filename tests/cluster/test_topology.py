import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcbench.cluster import hostlist, topology
from hpcbench.cluster.slurm_commands import SlurmError

TREE = """SwitchName=s1 Level=0 LinkSpeed=1 Nodes=n[1-2]
SwitchName=s2 Level=0 LinkSpeed=1 Nodes=n3
SwitchName=empty Level=0 LinkSpeed=1
SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-3] Switches=s[1-2]
"""
BLOCKS = """BlockName=b1 BlockIndex=0 Nodes=t[1-2] BlockSize=2
BlockName=b2 BlockIndex=1 Nodes=(null) BlockSize=2
AggregatedBlock=b[1-2] BlockIndex=2 Nodes=t[1-2] BlockSize=4
"""


@pytest.mark.parametrize(
    ("text", "leaves"),
    [
        (TREE, {"n1": "s1", "n2": "s1", "n3": "s2"}),
        (TREE.replace("\n", "\r\n  "), {"n1": "s1", "n2": "s1", "n3": "s2"}),
        (BLOCKS, {"t1": "b1", "t2": "b1"}),
        ("BlockName=old BlockIndex=0 Nodes=t1", {"t1": "old"}),
        ("No topology information available\n", {}),
        ("NodeName=n1 Reason=SwitchName=s1 Level=0 Nodes=n1", {}),
    ],
)
def test_only_leaves_and_base_blocks_count(text, leaves):
    assert topology.leaves(text) == leaves


def test_a_node_under_several_leaves_gets_the_same_one_as_its_neighbours():
    lines = [f"SwitchName={name} Level=0 Nodes=n[1-2]" for name in ("rail1", "rail0")]
    lines.insert(1, "SwitchName=all Level=0 Nodes=n[1-3]")
    assert topology.leaves("\n".join(lines)) == {"n1": "rail0", "n2": "rail0", "n3": "all"}


@given(st.dictionaries(st.integers(0, 300).map("gpu{:03}".format), st.sampled_from(["a", "L2-x", "c.1"])))
def test_what_is_written_is_read(switches):
    lines = (
        f"SwitchName={leaf} Level=0 LinkSpeed=1 Nodes={hostlist.compress(n for n in switches if switches[n] == leaf)}"
        for leaf in set(switches.values())
    )
    assert topology.leaves("\n".join(lines)) == switches


@pytest.fixture
def asked(monkeypatch):
    calls = []

    def scontrol(*argv, env):
        assert "SLURM_TOPO_LEN" not in env
        calls.append(argv[3:])
        if argv[3:] == ("gone",):
            raise SlurmError("scontrol refused: no such topology")
        return BLOCKS + "BlockName=b9 Nodes=n1" if argv[3:] else TREE

    monkeypatch.setenv("SLURM_TOPO_LEN", "5")
    monkeypatch.setattr(topology, "call", scontrol)
    return calls


def test_a_controller_that_the_question_could_crash_is_not_asked(asked):
    assert topology.ask({"TopologyPlugin": "topology/default", "SLURM_VERSION": "23.11.4"}, []) == {}
    assert not asked


def test_partitions_bring_their_own_topologies(asked, capsys):
    partitions = [{"Topology": "gone"}, {"Topology": "racks"}, {"Topology": "racks"}, {}]
    found = topology.ask({"TopologyPlugin": "topology/flat", "SLURM_VERSION": "25.05.1"}, partitions)
    assert asked == [(), ("gone",), ("racks",)]
    assert [found[host] for host in ("n1", "n2", "t1")] == [
        {"switch": "s1", "block": "b9"},
        {"switch": "s1"},
        {"switch": "b1", "block": "b1"},
    ]
    assert "no such topology" in capsys.readouterr().err
