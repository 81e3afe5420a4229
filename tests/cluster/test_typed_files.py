from pathlib import Path

import pytest

from hpcbench.cluster.policy import read_policy
from hpcbench.cluster.system import read_system
from hpcbench.errors import UserError

MILABENCH_SYSTEM = """
system:
  sshkey: ~/.ssh/id_ed25519
  arch: CUDA
  docker_image: example.org/bench:${system.arch}-nightly
  gpu: {capacity: 81920 MiB}
  nodes:
    - {name: 0010, ip: 192.0.2.1, port: "5000", main: yes, user: ops}
    - {name: no, ip: 192.0.2.2, main: off, user: ops, memory_mib: 64G}
"""


def typed(tmp_path, reader, text):
    (tmp_path / "typed.yaml").write_text(text)
    return reader(tmp_path / "typed.yaml")


def test_a_system_file_in_milabench_s_form(tmp_path):
    system = typed(tmp_path, read_system, MILABENCH_SYSTEM.replace("arch: CUDA", "arch: cuda"))
    assert (system.docker_image, system.gpu_capacity_mib) == ("example.org/bench:cuda-nightly", 81920)
    assert [(n.name, n.main, n.port, n.memory_mib) for n in system.nodes] == [
        ("0010", True, 5000, None),
        ("no", False, None, 65536),
    ]
    assert typed(tmp_path, read_system, MILABENCH_SYSTEM).arch == "cuda"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("system:\narch: cuda\nnodes: []", "system has no value"),
        ("system:\n  nodes: [{name: a}, {name: a}]", '"a" is listed twice'),
        ("system:\n  nodes: [{name: a, gpu: 4}]", "system.nodes.0.gpu is not a known key. Did you mean gpus"),
        ("system:\n  nodes: [{name: a, ip: -oProxyCommand=x}]", "system.nodes.0.ip should match"),
        ("system:\n  sshkey: ${oc.env:HF_TOKEN}\n  nodes: []", "names no key"),
    ],
)
def test_mistakes_in_a_system_file(tmp_path, text, words):
    with pytest.raises(UserError, match=words):
        typed(tmp_path, read_system, text)


def test_a_policy_as_people_type_it(tmp_path):
    policy = typed(
        tmp_path,
        read_policy,
        "account: 0010\nmax_time: 12:00:00\nexclusive: No\ngpu_flag: --GPUs_per_node\nmax_queued: '100'\n"
        "setup: cd /scratch/${SLURM_JOB_ID}\nenv: {NCCL_IB_DISABLE: 0, ANSWER: no}\n"
        "sbatch: {--mail_type: END, time: 12:00:00, mem: , contiguous: on, nice: 0}\n",
    )
    assert (policy.account, policy.max_time, policy.exclusive, policy.max_queued) == (
        "0010",
        43200,
        False,
        100,
    )
    assert (policy.gpu_flag, policy.setup) == ("gpus-per-node", ("cd /scratch/${SLURM_JOB_ID}",))
    assert policy.env == {"NCCL_IB_DISABLE": "0", "ANSWER": "no"}
    assert policy.sbatch == {
        "mail-type": "END",
        "time": "12:00:00",
        "mem": False,
        "contiguous": True,
        "nice": "0",
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("acount: a", "Did you mean account"),
        ('qos: "a\\n#SBATCH --hold"', "one line"),
        ("sbatch: {A: x}", "not a long option"),
        ("sbatch: {nodelist: a}", "not to be set"),
        ("sbatch: {ntasks-per-node: 2}", "not to be set"),
        ("sbatch: {mail-type: a, mail_type: b}", "given twice"),
        ("env: {'A;B': x}", "env.A;B"),
        ("setup:\n  - echo a: b", "must be quoted"),
    ],
)
def test_mistakes_in_a_policy(tmp_path, text, words):
    with pytest.raises(UserError, match=words):
        typed(tmp_path, read_policy, text)


def test_the_example_policies_load():
    files = Path(__file__).parents[2].glob("jobs/policies/*.yaml")
    accounts, apptainer, pyxis, shared = map(read_policy, sorted(files))
    assert (accounts.max_time, accounts.sbatch) == (12 * 3600, {"mail-type": "FAIL"})
    assert accounts.setup[-1] == "export TMPDIR=/scratch/${SLURM_JOB_ID}"
    assert (apptainer.container.runtime, apptainer.container.mounts) == ("apptainer", ("/scratch",))
    assert (pyxis.container.runtime, pyxis.container.args) == ("pyxis", ("--no-container-mount-home",))
    assert (shared.shares_nodes, shared.gpu_flag, shared.threads_per_core) == (True, "gpus-per-node", 1)
