import pytest

from hpcbench.cluster import hostlist
from hpcbench.cluster.policy import Policy
from hpcbench.cluster.system import System
from hpcbench.launch.orders import new_manifest
from hpcbench.launch.slurm.backlog import narrowed
from hpcbench.launch.slurm.sbatch_options import sbatch_environment, sbatch_options
from hpcbench.plan.blocks import Blocks
from hpcbench.plan.planner import make_plan
from hpcbench.plan.request import Request
from hpcbench.records.manifest import Submission
from hpcbench.suite.loading import load_suite
from tests.plan.test_planner import node


def racks(version="26.05.5"):
    nodes = [node(f"{rack}{n}", switch=rack, block=rack) for rack in "abc" for n in range(1, 19)]
    return System(partitions={"p": {}}, nodes=nodes, slurm_version=version)


@pytest.mark.parametrize(
    ("hosts", "nodes", "crosses"),
    [
        ("a[1-18],b[1-18],c[1-18]", 2, False),
        ("a[1-18],b[1-18],c[1-18]", 36, False),
        ("a[1-17],b[1-17],c[1-17]", 18, True),
        ("a[1-17],b[1-17],c[1-17]", 34, False),
        ("a[1-17],b[1-17],c[1-17]", 35, True),
        ("a[1-18]", 18, False),
        ("b[1-18],c[1-18]", 36, True),
        ("a1,b1,c1", 1, False),
        ("a1,b1,c1", 2, True),
    ],
)
def test_a_job_asks_for_segments_where_the_fewest_blocks_do_not_hold_it(hosts, nodes, crosses):
    assert Blocks(racks()).must_cross(hostlist.expand(hosts), nodes) == crosses


@pytest.mark.parametrize(("nodelist", "segment"), [("a1,b1", 1), ("", "9")])
def test_the_site_s_segments_give_way_only_to_a_pinned_job_s(nodelist, segment):
    submission = Submission(jobs=((0,),), nodelist=nodelist, across_blocks=True)
    options = sbatch_options(submission, Policy(sbatch={"segment": "9"}), None, "")
    assert options["segment"] == segment
    assert sbatch_environment({"SBATCH_SEGMENT_SIZE": "18"}, options) == {}


@pytest.mark.parametrize("version", ["24.05.8", "25.05.3", "25.11.0", None])
def test_a_wave_can_land_only_on_its_nodes_also_when_some_pairs_are_sent_again(version):
    system, request = racks(version), Request(each_node=True)
    plan = make_plan(load_suite("fabric", select=["pairs-across-leaves"]), system, request)
    manifest, wave = new_manifest("r", plan, system, request, launcher="slurm"), plan.submissions[0]
    for submission, count in ((wave, 36), (*narrowed(manifest, [wave], wave.jobs[0][:2]), 4)):
        options = sbatch_options(submission, Policy(), None, "")
        assert (options["nodes"], options["segment"]) == (count, 1)
        assert ("nodelist" in options) == (version in ("25.11.0", None))
        allowed = set(hostlist.expand(options.get("nodelist", "a[1-18],b[1-18],c[1-18]")))
        allowed -= set(hostlist.expand(options.get("exclude", "")))
        assert allowed == {host for task in submission.jobs[0] for host in plan.tasks[task].hosts}
