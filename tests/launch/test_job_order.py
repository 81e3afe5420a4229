"""How the jobs of a run wait for each other."""

from types import SimpleNamespace

import pytest

from hpcbench.cluster.policy import Policy
from hpcbench.launch.slurm.job_order import Line
from hpcbench.launch.slurm.sbatch_options import sbatch_options
from hpcbench.records.ledger import Ledger
from hpcbench.records.manifest import Submission


def line_of(submissions):
    return Line(SimpleNamespace(submissions=submissions, nodes=[{"name": name} for name in "abc"]))


@pytest.mark.parametrize("resumed", [False, True])
def test_a_job_that_runs_alone_waits_for_its_lane(resumed):
    lanes = [None, 0, 1, 0, None, 1]
    submissions = [Submission(jobs=((n,),), alone=True, lane=lane) for n, lane in enumerate(lanes)]
    line, waits = line_of(submissions), []
    for n, submission in enumerate(submissions):
        if resumed:
            line = line_of(submissions)
            line.catch_up(Ledger(job_ids=list(map(str, range(n))), tasks={str(k): [k] for k in range(n)}))
        waits.append("".join(sorted(line.dependencies(submission))))
        line.add([str(n)], submission)
    assert waits == ["", "0", "0", "01", "023", "4"]


def test_a_job_is_allowed_the_time_limits_of_those_ahead_of_it_on_its_nodes():
    plan = [("a", 10), ("b", 30), ("c", 20), ("a,b", 5), ("b,c", 5)]
    line, minutes = line_of([]), []
    for n, (hosts, limit) in enumerate(plan):
        submission = Submission(jobs=((n,),), nodelist=hosts, minutes=limit)
        minutes.append(round(line.longest_wait_s(submission) / 60))
        line.add([str(n)], submission)
    assert minutes == [0, 0, 0, 30, 35]


@pytest.mark.parametrize(("sbatch", "deadline"), [({}, "now+900"), ({"time": "1:00:30"}, "now+3960")])
def test_the_deadline_leaves_the_whole_time_limit_after_the_wait(sbatch, deadline):
    submission = Submission(jobs=((0,),), minutes=10)
    assert (
        sbatch_options(submission, Policy(sbatch=sbatch), None, "", start_within_s=300)["deadline"]
        == deadline
    )
